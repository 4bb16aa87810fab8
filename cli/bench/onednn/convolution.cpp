#include "sailfin/convolution.hpp"

#include "bench/onednn.hpp"
#include "bench/onednn/session.hpp"

namespace sailfin::cli {
namespace {

using namespace onednn;

/// oneDNN gives groups an axis of their own.
TensorDesc grouped(TensorDesc w, std::int64_t groups) {
  if (groups == 1) return w;
  w.extents[0] /= groups;
  w.strides.insert(w.strides.begin(), w.extents[0] * w.strides[0]);
  w.extents.insert(w.extents.begin(), groups);
  return w;
}

Description any_layout(const TensorDesc& tensor) {
  dnnl_data_type_t type{};
  check(ONEDNN(dnnl_memory_desc_query)(description_of(tensor).get(), dnnl_query_data_type, &type));
  return make(ONEDNN(dnnl_memory_desc_destroy), ONEDNN(dnnl_memory_desc_create_with_tag),
              static_cast<int>(tensor.extents.size()), tensor.extents.data(), type,
              dnnl_format_tag_any);
}

using Address = std::function<void*(const Buffers&)>;

Stage reorder(const_dnnl_memory_desc_t from, const Address& source, const_dnnl_memory_desc_t to,
              const Address& result, int threads) {
  const Choice choice =
      make(ONEDNN(dnnl_primitive_desc_destroy), ONEDNN(dnnl_reorder_primitive_desc_create), from,
           engine(threads), to, engine(threads), nullptr);
  return make_stage(choice, {{DNNL_ARG_FROM, from, source}, {DNNL_ARG_TO, to, result}});
}

}  // namespace

Contender onednn_convolution(const std::array<TensorDesc, 3>& tensors, const Convolution& conv,
                             int threads, Pass pass) {
  const auto& [x, w, y] = tensors;
  Dims gaps = conv.dilation;
  for (std::int64_t& gap : gaps) --gap;
  const Description wide = description_of(x);
  const Description narrow = description_of(y);
  const Description plain = description_of(grouped(w, conv.groups));
  const Description any = any_layout(grouped(w, conv.groups));
  auto* const destroy = ONEDNN(dnnl_primitive_desc_destroy);
  Choice choice =
      make(destroy, ONEDNN(dnnl_convolution_forward_primitive_desc_create), engine(threads),
           pass == Pass::forward ? dnnl_forward_inference : dnnl_forward_training,
           dnnl_convolution_auto, wide.get(), any.get(), nullptr, narrow.get(), conv.stride.data(),
           gaps.data(), conv.pad.data(), conv.pad.data(), nullptr);
  if (pass == Pass::dgrad) {
    choice =
        make(destroy, ONEDNN(dnnl_convolution_backward_data_primitive_desc_create), engine(threads),
             dnnl_convolution_auto, wide.get(), any.get(), narrow.get(), conv.stride.data(),
             gaps.data(), conv.pad.data(), conv.pad.data(), choice.get(), nullptr);
  } else if (pass == Pass::wgrad) {
    choice = make(destroy, ONEDNN(dnnl_convolution_backward_weights_primitive_desc_create),
                  engine(threads), dnnl_convolution_auto, wide.get(), any.get(), nullptr,
                  narrow.get(), conv.stride.data(), gaps.data(), conv.pad.data(), conv.pad.data(),
                  choice.get(), nullptr);
  }
  const auto* packed = ONEDNN(dnnl_primitive_desc_query_md)(
      choice.get(), pass == Pass::wgrad ? dnnl_query_diff_weights_md : dnnl_query_weights_md, 0);

  const Address first = [](const Buffers& at) { return at.inputs[0]; };
  const Address second = [](const Buffers& at) { return at.inputs[1]; };
  const Address output = [](const Buffers& at) { return at.outputs[0]; };
  const Address scratch = [](const Buffers& at) { return at.scratch; };
  Contender contender{.scratch_bytes = ONEDNN(dnnl_memory_desc_get_size)(packed), .rest = rest};
  if (pass == Pass::forward) {
    contender.before = reorder(plain.get(), second, packed, scratch, threads).run;
    contender.stages = {make_stage(choice, {{DNNL_ARG_SRC, wide.get(), first},
                                            {DNNL_ARG_WEIGHTS, packed, scratch},
                                            {DNNL_ARG_DST, narrow.get(), output}})};
  } else if (pass == Pass::dgrad) {
    contender.before = reorder(plain.get(), first, packed, scratch, threads).run;
    contender.stages = {make_stage(choice, {{DNNL_ARG_DIFF_DST, narrow.get(), second},
                                            {DNNL_ARG_WEIGHTS, packed, scratch},
                                            {DNNL_ARG_DIFF_SRC, wide.get(), output}})};
  } else {
    contender.stages = {make_stage(choice, {{DNNL_ARG_SRC, wide.get(), first},
                                            {DNNL_ARG_DIFF_DST, narrow.get(), second},
                                            {DNNL_ARG_DIFF_WEIGHTS, packed, scratch}})};
    contender.after = reorder(packed, scratch, plain.get(), output, threads).run;
  }
  return contender;
}

}  // namespace sailfin::cli
