// Convolution in the legacy interface. Every algorithm's number runs the same plan.
#include "cudnn/descriptors.hpp"

namespace sailfin::dropin::cudnn {
namespace {

using enum ConvDirection;

void set_convolution(ConvolutionId id, int axes, const int* pad, const int* stride,
                     const int* dilation, Mode mode, Type compute) {
  const auto conv = find(id);
  if (!is_within(mode, Mode::cross_correlation))
    reject("there is no mode {}", static_cast<int>(mode));
  if (!is_within(compute, Type::half) && compute != Type::int32)
    reject("sums cannot be of type {}", static_cast<int>(compute));
  if (axes < 0) reject("{} axes are too few", axes);
  if (axes > most_spatial_axes) leave("{} axes are too many", axes);
  const ConvolutionSettings given{
      dims(pad, axes), dims(stride, axes), dims(dilation, axes), mode, compute,
      conv->groups,    conv->math};
  if (!all_at_least(given.pad, 0) || !all_at_least(given.stride, 1) ||
      !all_at_least(given.dilation, 1))
    reject("pads may not be negative, and strides and dilations must be positive");

  *conv = given;
}

void set_convolution_2d(ConvolutionId id, int pad_h, int pad_w, int stride_h, int stride_w,
                        int dilation_h, int dilation_w, Mode mode, Type compute) {
  set_convolution(id, 2, std::array{pad_h, pad_w}.data(), std::array{stride_h, stride_w}.data(),
                  std::array{dilation_h, dilation_w}.data(), mode, compute);
}

void get_convolution(ConvolutionId id, int capacity, int* axes, int* pad, int* stride,
                     int* dilation, Mode* mode, Type* compute) {
  const auto conv = find(id);
  if (capacity < 0) reject("{} axes are too few", capacity);
  if (capacity > most_spatial_axes) leave("{} axes are too many", capacity);
  if (axes != nullptr) *axes = static_cast<int>(conv->pad.size());
  if (pad != nullptr) put(conv->pad, capacity, pad);
  if (stride != nullptr) put(conv->stride, capacity, stride);
  if (dilation != nullptr) put(conv->dilation, capacity, dilation);
  if (mode != nullptr) *mode = conv->mode;
  if (compute != nullptr) *compute = conv->compute;
}

void get_convolution_2d(ConvolutionId id, int* pad_h, int* pad_w, int* stride_h, int* stride_w,
                        int* dilation_h, int* dilation_w, Mode* mode, Type* compute) {
  const auto conv = find(id);
  put_each(conv->pad, pad_h, pad_w);
  put_each(conv->stride, stride_h, stride_w);
  put_each(conv->dilation, dilation_h, dilation_w);
  get_convolution(id, 0, nullptr, nullptr, nullptr, nullptr, mode, compute);
}

void set_groups(ConvolutionId id, int groups) {
  if (groups < 1) reject("{} groups are too few", groups);
  find(id)->groups = groups;
}

void get_groups(ConvolutionId id, int* groups) {
  need(groups);
  *groups = find(id)->groups;
}

void set_math(ConvolutionId id, Math math) {
  if (!is_within(math, Math::fma_math)) reject("there is no math type {}", static_cast<int>(math));
  find(id)->math = math;
}

void get_math(ConvolutionId id, Math* math) {
  need(math);
  *math = find(id)->math;
}

Dims convolved_extents(ConvolutionId id, TensorId x_id, FilterId w_id) {
  const auto conv = find(id);
  Dims extents = find(x_id)->extents;
  const Dims filter = find(w_id)->extents;
  if (extents.size() != conv->pad.size() + 2 || filter.size() != extents.size())
    reject("x, the filter and the convolution differ in their number of axes");
  if (extents[1] != filter[1] * conv->groups)
    reject("x has {} channels, but {} groups of the filter take {} each", extents[1], conv->groups,
           filter[1]);
  extents[1] = filter[0];
  for (std::size_t axis = 0; axis < conv->pad.size(); ++axis) {
    extents[axis + 2] = windows_in(extents[axis + 2] + 2 * conv->pad[axis], filter[axis + 2],
                                   conv->stride[axis], conv->dilation[axis]);
  }
  if (!all_at_least(extents, 1)) reject("the filter does not fit in x and its padding");
  return extents;
}

void get_convolved(ConvolutionId id, TensorId x, FilterId w, int rank, int* extents) {
  const Dims found = convolved_extents(id, x, w);
  if (rank < 0 || rank > std::ssize(found)) reject("y has {} axes, not {}", found.size(), rank);
  put(found, std::max(rank, 2), extents);
}

void get_convolved_2d(ConvolutionId id, TensorId x, FilterId w_id, int* n, int* c, int* h, int* w) {
  std::array<int, 4> extents{};
  get_convolved(id, x, w_id, 4, extents.data());
  put_each(dims(extents.data(), 4), n, c, h, w);
}

Math math_of(ConvolutionId id) {
  static const Either<get_math> get{"cudnnGetConvolutionMathType"};
  Math math{};
  get(id, &math);
  return math;
}

ConvolutionLayer layer_of(ConvDirection direction, ConvolutionId id, TensorDesc first,
                          TensorDesc second, TensorDesc result) {
  static const Either<get_convolution> get{"cudnnGetConvolutionNdDescriptor"};
  static const Either<get_groups> count_groups{"cudnnGetConvolutionGroupCount"};
  int axes = 0;
  int groups = 0;
  std::array<std::array<int, most_spatial_axes>, 3> lists{};
  auto& [pad, stride, dilation] = lists;
  Mode mode{};
  Type compute{};
  get(id, most_spatial_axes, &axes, pad.data(), stride.data(), dilation.data(), &mode, &compute);
  count_groups(id, &groups);
  if (axes == 0) reject("the convolution's descriptor has not been set");
  Convolution conv{
      .stride = dims(stride.data(), axes),
      .pad = dims(pad.data(), axes),
      .dilation = dims(dilation.data(), axes),
      .groups = groups,
      .mode = mode == Mode::convolution ? ConvMode::true_convolution : ConvMode::cross_correlation};
  if (floating(compute) == DType::f64) conv.compute = DType::f64;
  const bool allows_tf32 =
      first.type == DType::f32 && math_of(id) != Math::fma_math && may_use_tf32();
  return {direction,        std::move(conv),   allows_tf32,
          std::move(first), std::move(second), std::move(result)};
}

/// Each direction's functions take two descriptors, the convolution's, and the result's.
template <ConvDirection Direction, class A, class B, class Out, int Algorithms>
struct Pass {
  /// Sailfin's gradients take dy first.
  template <class T>
  static std::pair<T, T> ordered(T a, T b) {
    if (Direction == fprop) return {std::move(a), std::move(b)};
    return {std::move(b), std::move(a)};
  }

  static ConvolutionLayer layer(A a, B b, ConvolutionId conv, Out out, int algorithm) {
    if (algorithm < 0 || algorithm >= Algorithms) reject("there is no algorithm {}", algorithm);
    auto [first, second] = ordered(read(a), read(b));
    return layer_of(Direction, conv, std::move(first), std::move(second), read(out));
  }

  static void count(HandleId handle, int* algorithms) {
    need(algorithms);
    find(handle);
    *algorithms = Algorithms;
  }

  static void workspace(HandleId handle, A a, B b, ConvolutionId conv, Out out, int algorithm,
                        std::size_t* bytes) {
    need(bytes);
    const auto session = find(handle);
    const std::size_t needed =
        layer(a, b, conv, out, algorithm).admitted(session->place()).prepare(session->place());
    *bytes = algorithm == 0 ? 0 : needed;
  }

  /// Number 1 is what deterministic PyTorch takes unasked. Programs with a limit on memory count on
  /// number 0 needing none, so that one borrows.
  static void choose(HandleId handle, A a, B b, ConvolutionId conv, Out out, int capacity,
                     int* found, Performance* results) {
    need(found, results);
    if (capacity < 1) reject("there is no room for an algorithm");
    const auto session = find(handle);
    const Place& place = session->place();
    const Problem problem = layer(a, b, conv, out, 1).admitted(place);
    *results = {
        1, Code::success, problem.modelled_time(place), problem.prepare(place), 1, math_of(conv),
        {}};
    *found = std::min(capacity, 2);
    if (capacity == 1) return;
    results[1] = results[0];
    results[1].algorithm = 0;
    results[1].milliseconds += 0.005F;
    results[1].workspace_bytes = 0;
  }

  static void search(HandleId handle, A a, const void*, B b, const void*, ConvolutionId conv,
                     Out out, void*, int capacity, int* found, Performance* results, void*,
                     std::size_t) {
    choose(handle, a, b, conv, out, capacity, found, results);
  }

  static void run(HandleId handle, const void* alpha, A a, const void* a_data, B b,
                  const void* b_data, ConvolutionId conv, int algorithm, void* room,
                  std::size_t room_bytes, const void* beta, Out out, void* out_data) {
    need(alpha, beta);
    const auto [first, second] = ordered(a_data, b_data);
    layer(a, b, conv, out, algorithm)
        .run(*find(handle), first, second, alpha, beta, out_data, {room, room_bytes});
  }
};

using Forward = Pass<fprop, TensorId, FilterId, TensorId, 8>;
using Data = Pass<dgrad, FilterId, TensorId, TensorId, 6>;
using Filter = Pass<wgrad, TensorId, TensorId, FilterId, 7>;

void fused_forward(HandleId handle, const void* alpha, TensorId x_id, const void* x, FilterId w_id,
                   const void* w, ConvolutionId conv, int algorithm, void* room,
                   std::size_t room_bytes, const void* z_factor, TensorId z_id, const void* z,
                   TensorId bias_id, const void* bias, ActivationId activation, TensorId y_id,
                   void* y) {
  need(alpha, z_factor);
  convolve_fused(*find(handle), Forward::layer(x_id, w_id, conv, y_id, algorithm),
                 {x, w, y, alpha, z_factor, {read(z_id), z}, {read(bias_id), bias}},
                 read(activation), {room, room_bytes});
}

}  // namespace

Functions convolution_functions() {
  return {
      SAILFIN_IMPLEMENT(cudnnCreateConvolutionDescriptor, answers, create<ConvolutionSettings>),
      SAILFIN_IMPLEMENT(cudnnDestroyConvolutionDescriptor, answers, destroy<ConvolutionSettings>),
      SAILFIN_IMPLEMENT(cudnnSetConvolutionNdDescriptor, stand_in, set_convolution),
      SAILFIN_IMPLEMENT(cudnnSetConvolution2dDescriptor, stand_in, set_convolution_2d),
      SAILFIN_IMPLEMENT(cudnnGetConvolutionNdDescriptor, stand_in, get_convolution),
      SAILFIN_IMPLEMENT(cudnnGetConvolution2dDescriptor, stand_in, get_convolution_2d),
      SAILFIN_IMPLEMENT(cudnnSetConvolutionGroupCount, stand_in, set_groups),
      SAILFIN_IMPLEMENT(cudnnGetConvolutionGroupCount, stand_in, get_groups),
      SAILFIN_IMPLEMENT(cudnnSetConvolutionMathType, stand_in, set_math),
      SAILFIN_IMPLEMENT(cudnnGetConvolutionMathType, stand_in, get_math),
      SAILFIN_IMPLEMENT(cudnnGetConvolutionNdForwardOutputDim, stand_in, get_convolved),
      SAILFIN_IMPLEMENT(cudnnGetConvolution2dForwardOutputDim, stand_in, get_convolved_2d),
      SAILFIN_IMPLEMENT(cudnnConvolutionBiasActivationForward, computes, fused_forward),

      SAILFIN_IMPLEMENT(cudnnGetConvolutionForwardAlgorithmMaxCount, stand_in, Forward::count),
      SAILFIN_IMPLEMENT(cudnnGetConvolutionForwardWorkspaceSize, answers, Forward::workspace),
      SAILFIN_IMPLEMENT(cudnnGetConvolutionForwardAlgorithm_v7, answers, Forward::choose),
      SAILFIN_IMPLEMENT(cudnnFindConvolutionForwardAlgorithm, answers, Forward::choose),
      SAILFIN_IMPLEMENT(cudnnFindConvolutionForwardAlgorithmEx, answers, Forward::search),
      SAILFIN_IMPLEMENT(cudnnConvolutionForward, computes, Forward::run),

      SAILFIN_IMPLEMENT(cudnnGetConvolutionBackwardDataAlgorithmMaxCount, stand_in, Data::count),
      SAILFIN_IMPLEMENT(cudnnGetConvolutionBackwardDataWorkspaceSize, answers, Data::workspace),
      SAILFIN_IMPLEMENT(cudnnGetConvolutionBackwardDataAlgorithm_v7, answers, Data::choose),
      SAILFIN_IMPLEMENT(cudnnFindConvolutionBackwardDataAlgorithm, answers, Data::choose),
      SAILFIN_IMPLEMENT(cudnnFindConvolutionBackwardDataAlgorithmEx, answers, Data::search),
      SAILFIN_IMPLEMENT(cudnnConvolutionBackwardData, computes, Data::run),

      SAILFIN_IMPLEMENT(cudnnGetConvolutionBackwardFilterAlgorithmMaxCount, stand_in,
                        Filter::count),
      SAILFIN_IMPLEMENT(cudnnGetConvolutionBackwardFilterWorkspaceSize, answers, Filter::workspace),
      SAILFIN_IMPLEMENT(cudnnGetConvolutionBackwardFilterAlgorithm_v7, answers, Filter::choose),
      SAILFIN_IMPLEMENT(cudnnFindConvolutionBackwardFilterAlgorithm, answers, Filter::choose),
      SAILFIN_IMPLEMENT(cudnnFindConvolutionBackwardFilterAlgorithmEx, answers, Filter::search),
      SAILFIN_IMPLEMENT(cudnnConvolutionBackwardFilter, computes, Filter::run),
  };
}

}  // namespace sailfin::dropin::cudnn
