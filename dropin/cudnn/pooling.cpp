#include "cudnn/descriptors.hpp"

namespace sailfin::dropin::cudnn {
namespace {

void set_pooling(PoolingId id, Pool mode, Nans nans, int axes, const int* window, const int* pad,
                 const int* stride) {
  const auto pooling = find(id);
  if (axes < 1) reject("{} axes are too few", axes);
  if (axes > most_spatial_axes) leave("{} axes are too many", axes);
  if (!is_within(mode, Pool::max_deterministic) || !is_within(nans, Nans::propagate_nan))
    reject("there is no such mode, or no such treatment of NaN");
  PoolingSettings given{mode, nans, dims(window, axes), dims(pad, axes), dims(stride, axes)};
  if (!all_at_least(given.window, 1) || !all_at_least(given.stride, 1))
    reject("windows and strides must be positive");
  *pooling = std::move(given);
}

void set_pooling_2d(PoolingId id, Pool mode, Nans nans, int window_h, int window_w, int pad_h,
                    int pad_w, int stride_h, int stride_w) {
  set_pooling(id, mode, nans, 2, std::array{window_h, window_w}.data(),
              std::array{pad_h, pad_w}.data(), std::array{stride_h, stride_w}.data());
}

void get_pooling(PoolingId id, int capacity, Pool* mode, Nans* nans, int* axes, int* window,
                 int* pad, int* stride) {
  const auto pooling = find(id);
  if (capacity > most_spatial_axes) leave("{} axes are too many", capacity);
  need(mode, nans, axes);
  std::tie(*mode, *nans) = std::pair{pooling->mode, pooling->nans};
  *axes = static_cast<int>(pooling->window.size());
  put(pooling->window, capacity, window);
  put(pooling->pad, capacity, pad);
  put(pooling->stride, capacity, stride);
}

void get_pooling_2d(PoolingId id, Pool* mode, Nans* nans, int* window_h, int* window_w, int* pad_h,
                    int* pad_w, int* stride_h, int* stride_w) {
  const auto pooling = find(id);
  need(mode, nans);
  std::tie(*mode, *nans) = std::pair{pooling->mode, pooling->nans};
  put_each(pooling->window, window_h, window_w);
  put_each(pooling->pad, pad_h, pad_w);
  put_each(pooling->stride, stride_h, stride_w);
}

void get_pooled(PoolingId id, TensorId x, int rank, int* extents) {
  const auto pooling = find(id);
  Dims found = find(x)->extents;
  if (rank != std::ssize(found) || found.size() != pooling->window.size() + 2)
    reject("x, y and the window differ in their number of axes");
  for (std::size_t axis = 0; axis < pooling->window.size(); ++axis) {
    found[axis + 2] = windows_in(found[axis + 2] + 2 * pooling->pad[axis], pooling->window[axis],
                                 pooling->stride[axis]);
  }
  if (!all_at_least(found, 1)) reject("the window does not fit in x and its padding");
  put(found, rank, extents);
}

void get_pooled_2d(PoolingId id, TensorId x, int* n, int* c, int* h, int* w) {
  std::array<int, 4> extents{};
  get_pooled(id, x, 4, extents.data());
  put_each(dims(extents.data(), 4), n, c, h, w);
}

PoolingLayer pooling_of(PoolingId id, const TensorDesc& x, const TensorDesc& y) {
  static const Either<get_pooling> get{"cudnnGetPoolingNdDescriptor"};
  Pool mode{};
  Nans nans{};
  int axes = 0;
  std::array<std::array<int, most_spatial_axes>, 3> lists{};
  auto& [window, pad, stride] = lists;
  get(id, most_spatial_axes, &mode, &nans, &axes, window.data(), pad.data(), stride.data());
  const bool is_max = mode == Pool::max || mode == Pool::max_deterministic;
  return {{.mode = is_max ? PoolMode::max : PoolMode::average,
           .window = dims(window.data(), axes),
           .stride = dims(stride.data(), axes),
           .pad = dims(pad.data(), axes),
           .count_pads = mode == Pool::average_count_include_padding},
          x,
          y,
          nans == Nans::not_propagate_nan};
}

void pool_forward(HandleId handle, PoolingId id, const void* alpha, TensorId x_id, const void* x,
                  const void* beta, TensorId y_id, void* y) {
  need(alpha, beta);
  Operand source{read(x_id), x};
  Result result{read(y_id), y, alpha, beta};
  PoolingLayer layer = pooling_of(id, source.desc, result.tensor.desc);
  std::move(layer).forward(*find(handle), std::move(source), std::move(result));
}

/// An average needs neither x nor y, which may then be null.
void pool_backward(HandleId handle, PoolingId id, const void* alpha, TensorId, const void*,
                   TensorId dy_id, const void* dy, TensorId x_id, const void* x, const void* beta,
                   TensorId dx_id, void* dx) {
  need(alpha, beta);
  Operand source{read(dy_id), dy};
  Result result{read(dx_id), dx, alpha, beta};
  PoolingLayer layer = pooling_of(id, result.tensor.desc, source.desc);
  std::move(layer).backward(*find(handle), std::move(source),
                            {read(x_id != nullptr ? x_id : dx_id), x}, std::move(result));
}

}  // namespace

Functions pooling_functions() {
  return {
      SAILFIN_IMPLEMENT(cudnnCreatePoolingDescriptor, answers, create<PoolingSettings>),
      SAILFIN_IMPLEMENT(cudnnDestroyPoolingDescriptor, answers, destroy<PoolingSettings>),
      SAILFIN_IMPLEMENT(cudnnSetPoolingNdDescriptor, stand_in, set_pooling),
      SAILFIN_IMPLEMENT(cudnnSetPooling2dDescriptor, stand_in, set_pooling_2d),
      SAILFIN_IMPLEMENT(cudnnGetPoolingNdDescriptor, stand_in, get_pooling),
      SAILFIN_IMPLEMENT(cudnnGetPooling2dDescriptor, stand_in, get_pooling_2d),
      SAILFIN_IMPLEMENT(cudnnGetPoolingNdForwardOutputDim, stand_in, get_pooled),
      SAILFIN_IMPLEMENT(cudnnGetPooling2dForwardOutputDim, stand_in, get_pooled_2d),
      SAILFIN_IMPLEMENT(cudnnPoolingForward, computes, pool_forward),
      SAILFIN_IMPLEMENT(cudnnPoolingBackward, computes, pool_backward),
  };
}

}  // namespace sailfin::dropin::cudnn
