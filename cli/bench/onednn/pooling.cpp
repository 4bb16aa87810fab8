#include "sailfin/pooling.hpp"

#include "bench/onednn.hpp"
#include "bench/onednn/session.hpp"

namespace sailfin::cli {
namespace {

[[noreturn]] void refuse(const char* reason) { throw Error{Status::not_supported, reason}; }

struct Window {
  dnnl_dims_t extents{};
  dnnl_dims_t strides{};
  dnnl_dims_t gaps{};
  dnnl_dims_t before{};
  dnnl_dims_t after{};
};

Window window_of(const TensorDesc& x, const TensorDesc& y, const Pooling& pooling) {
  Window window;
  for (std::size_t i = 0; i + 2 < x.extents.size(); ++i) {
    const std::int64_t input = x.extents[i + 2];
    const std::int64_t output = y.extents[i + 2];
    if (!pooling.adaptive.empty()) {
      // Window o starts at floor(o * input / output), and ends at the next one's ceiling.
      const std::int64_t rest = input % output;
      if (rest > 1) refuse("its windows are not evenly spaced");
      window.strides[i] = std::max<std::int64_t>(input / output, 1);
      window.extents[i] = input / output + rest;
      if (input < output) refuse("its windows repeat");
      continue;
    }
    window.extents[i] = pooling.window[i];
    window.strides[i] = pooling.stride.empty() ? pooling.window[i] : pooling.stride[i];
    window.gaps[i] = pooling.dilation.empty() ? 0 : pooling.dilation[i] - 1;
    window.before[i] = pooling.pad.empty() ? 0 : pooling.pad[i];
    // Ceil mode is a longer pad, unless pads count.
    const std::int64_t span = (window.gaps[i] + 1) * (window.extents[i] - 1) + 1;
    const std::int64_t reach = (output - 1) * window.strides[i] + span - input - window.before[i];
    if (reach > window.before[i] && pooling.count_pads)
      refuse("it would count ceil mode's overhang");
    window.after[i] = std::max(reach, window.before[i]);
  }
  return window;
}

}  // namespace

Contender onednn_pooling(const TensorDesc& x, const TensorDesc& y, const Pooling& pooling,
                         int threads, Pass pass) {
  using namespace onednn;
  if (pooling.mode == PoolMode::lp) refuse("it has no Lp pooling");
  if (x.extents.size() > 5) refuse("it has at most three spatial axes");
  const Window window = window_of(x, y, pooling);
  const dnnl_alg_kind_t algorithm = pooling.mode == PoolMode::max ? dnnl_pooling_max
                                    : pooling.count_pads          ? dnnl_pooling_avg_include_padding
                                                         : dnnl_pooling_avg_exclude_padding;
  const Description wide = description_of(x);
  const Description narrow = description_of(y);
  const Choice forward =
      make(ONEDNN(dnnl_primitive_desc_destroy), ONEDNN(dnnl_pooling_forward_primitive_desc_create),
           engine(threads), pass == Pass::forward ? dnnl_forward_inference : dnnl_forward_training,
           algorithm, wide.get(), narrow.get(), window.strides, window.extents, window.gaps,
           window.before, window.after, nullptr);

  const auto* saved =
      ONEDNN(dnnl_primitive_desc_query_md)(forward.get(), dnnl_query_workspace_md, 0);
  Contender contender{.scratch_bytes = ONEDNN(dnnl_memory_desc_get_size)(saved), .rest = rest};
  const Argument workspace{DNNL_ARG_WORKSPACE, contender.scratch_bytes == 0 ? nullptr : saved,
                           [](const Buffers& at) { return at.scratch; }};
  contender.stages.push_back(make_stage(
      forward, {{DNNL_ARG_SRC, wide.get(), [](const Buffers& at) { return at.inputs[0]; }},
                {DNNL_ARG_DST, narrow.get(), [](const Buffers& at) { return at.outputs[0]; }},
                workspace}));
  if (pass == Pass::forward) return contender;

  const Choice backward =
      make(ONEDNN(dnnl_primitive_desc_destroy), ONEDNN(dnnl_pooling_backward_primitive_desc_create),
           engine(threads), algorithm, wide.get(), narrow.get(), window.strides, window.extents,
           window.gaps, window.before, window.after, forward.get(), nullptr);
  contender.stages.push_back(make_stage(
      backward, {{DNNL_ARG_DIFF_DST, narrow.get(), [](const Buffers& at) { return at.inputs[1]; }},
                 {DNNL_ARG_DIFF_SRC, wide.get(), [](const Buffers& at) { return at.outputs[1]; }},
                 workspace}));
  return contender;
}

}  // namespace sailfin::cli
