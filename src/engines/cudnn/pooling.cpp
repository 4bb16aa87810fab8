#include "engines/cudnn/pooling.hpp"

#include <memory>

#include "engines/cudnn/session.hpp"
#include "engines/cudnn/tensors.hpp"
#include "ops/pooling.hpp"

namespace sailfin::impl::cudnn {
namespace {

using Ints = InlineVector<int, max_rank>;
using Owned = std::shared_ptr<void>;

InlineVector<const Tensor*, 4> tensors_of(const Pooling& pooling) {
  InlineVector<const Tensor*, 4> tensors{&pooling.unpooled(), &pooling.pooled()};
  if (pooling.is_backward() && pooling.mode == PoolMode::max) {
    tensors.push_back(&pooling.tensor(Pooling::x));
    tensors.push_back(&pooling.tensor(Pooling::y));
  }
  return tensors;
}

/// cuDNN is told the pads before and the output's extents, which imply ceil mode and the pads
/// after.
std::string_view refuse_axis(const WindowAxis& axis, bool count_pads) {
  if (axis.adaptive) {
    return axis.input % axis.output == 0 ? "" : "cuDNN has no windows of unequal sizes";
  }
  if (axis.dilation != 1 && axis.window != 1) return "cuDNN has no dilation";
  if (axis.has_empty_window()) return "cuDNN gets a window that holds only pads wrong";
  if (count_pads && axis.padded_taps(axis.output - 1) != axis.window) {
    return "cuDNN would count what ceil mode adds as pads";
  }
  if (count_pads && axis.start(axis.output - 1) + axis.window > axis.input + axis.pad_before) {
    return "cuDNN counts no more pads after the input than before it";
  }
  if (axis.output * axis.stride > INT32_MAX - axis.window) return "cuDNN's positions have 32 bits";
  return {};
}

std::string_view refuse_pooling(const Pooling& pooling) {
  if (pooling.mode == PoolMode::lp) return "cuDNN has no Lp pooling";
  if (pooling.divisor != 0) return "cuDNN has no fixed divisor";
  if (pooling.has(Pooling::indices)) return "cuDNN's pooling has no indices";
  if (pooling.is_backward() && pooling.mode == PoolMode::max && !pooling.has(Pooling::y)) {
    return "cuDNN's max backward needs y as well as x";
  }
  if (const auto reason = refuse_tensors(tensors_of(pooling)); !reason.empty()) return reason;
  for (const WindowAxis& axis : pooling.axes) {
    if (const auto reason = refuse_axis(axis, pooling.count_pads); !reason.empty()) return reason;
  }
  if (pooling.window_taps() > INT32_MAX) return "cuDNN takes windows of fewer than 2^31 taps";
  return cuda::cudnn_absence();
}

Owned create(const Cudnn::Call<Cudnn::Descriptor*>& make,
             const Cudnn::Call<Cudnn::Descriptor>& destroy) {
  Cudnn::Descriptor descriptor = nullptr;
  cuda::cudnn().must(make, &descriptor);
  return {descriptor, destroy};
}

Ints narrowed(const Dims& values) {
  Ints ints;
  for (const int64_t value : values) ints.push_back(static_cast<int>(value));
  return ints;
}

Owned describe_tensor(const Tensor& tensor, Layout layout) {
  const Cudnn& api = cuda::cudnn();
  const Shape shape{tensor, layout};
  Owned descriptor = create(api.create_tensor, api.destroy_tensor);
  api.must(api.set_tensor, descriptor.get(), type_of(tensor.type),
           static_cast<int>(shape.extents.size()), narrowed(shape.extents).begin(),
           narrowed(shape.strides).begin());
  return descriptor;
}

Owned describe_windows(const WindowAxes& axes, Cudnn::PoolMode mode) {
  Dims window;
  Dims pad;
  Dims stride;
  const auto add = [&](const WindowAxis& axis) {
    window.push_back(axis.window);
    pad.push_back(axis.pad_before);
    stride.push_back(axis.adaptive ? axis.window : axis.stride);
  };
  if (axes.size() == 1) add({});
  for (const WindowAxis& axis : axes) add(axis);

  const Cudnn& api = cuda::cudnn();
  Owned descriptor = create(api.create_pooling, api.destroy_pooling);
  api.must(api.set_pooling, descriptor.get(), mode, Cudnn::Nans::propagate,
           static_cast<int>(window.size()), narrowed(window).begin(), narrowed(pad).begin(),
           narrowed(stride).begin());
  return descriptor;
}

class PoolingCall {
 public:
  PoolingCall(const Pooling& pooling, Gpu& gpu, Layout layout, Cudnn::PoolMode mode)
      : pooling_{pooling},
        session_{Session::of(gpu)},
        unpooled_{describe_tensor(pooling.unpooled(), layout)},
        pooled_{describe_tensor(pooling.pooled(), layout)},
        windows_{describe_windows(pooling.axes, mode)} {}

  void operator()(const RunArguments& run) const {
    session_.launch(run.stream, [&](Cudnn::Handle handle) {
      pooling_.is_backward() ? backward(handle, run.ports) : forward(handle, run.ports);
    });
  }

 private:
  using enum Pooling::Port;

  void forward(Cudnn::Handle handle, std::span<void* const> ports) const {
    api_.must(api_.pool_forward, handle, windows_.get(), one_, unpooled_.get(), ports[x], zero_,
              pooled_.get(), ports[y]);
  }

  /// An average reads neither x nor y, so their gradients' memory stands in for them.
  void backward(Cudnn::Handle handle, std::span<void* const> ports) const {
    const bool is_max = pooling_.mode == PoolMode::max;
    api_.must(api_.pool_backward, handle, windows_.get(), one_, pooled_.get(),
              ports[is_max ? y : dy], pooled_.get(), ports[dy], unpooled_.get(),
              ports[is_max ? x : dx], zero_, unpooled_.get(), ports[dx]);
  }

  const Cudnn& api_ = cuda::cudnn();
  const Pooling& pooling_;
  Session& session_;
  Owned unpooled_;
  Owned pooled_;
  Owned windows_;
  const void* one_ = one(pooling_.type());
  const void* zero_ = zero();
};

Candidate candidate(const Problem& problem, std::string variant, Cudnn::PoolMode mode) {
  const auto& pooling = problem.as<Pooling>();
  return {.variant = std::move(variant),
          .guarantees = widened_guarantees(pooling.type()),
          .build = [&pooling, gpu = problem.device.gpu.get(), mode](auto) -> Executable {
            return PoolingCall{pooling, *gpu, *shared_layout(tensors_of(pooling)), mode};
          }};
}

}  // namespace

Offer offer_pooling(const Problem& problem) {
  const auto& pooling = problem.as<Pooling>();
  if (const auto reason = refuse_pooling(pooling); !reason.empty()) return refuse(reason);
  if (pooling.mode == PoolMode::max) {
    return propose(candidate(problem, "max", Cudnn::PoolMode::max_deterministic));
  }
  return propose(candidate(problem, "average",
                           pooling.count_pads ? Cudnn::PoolMode::average_with_pads
                                              : Cudnn::PoolMode::average_without_pads));
}

}  // namespace sailfin::impl::cudnn
