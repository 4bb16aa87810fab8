// MIOpen's "convolution" is cross-correlation, and its transposed mode swaps fprop and dgrad.
#include <map>

#include "miopen/descriptors.hpp"

namespace sailfin::dropin::miopen {
namespace {

using enum ConvDirection;

constexpr int most_spatial_axes = 3;

struct ConvolutionSettings {
  Mode mode{};
  Dims pad{0, 0};
  Dims stride{1, 1};
  Dims dilation{1, 1};
  Dims output_padding{0, 0};
  int groups = 1;
  std::map<int, int>
      attributes{};  ///< None changes sailfin's results, which are exact and deterministic.
};
using ConvolutionId = Id<ConvolutionSettings>*;

void set_convolution(ConvolutionId id, int axes, const int* pad, const int* stride,
                     const int* dilation, Mode mode) {
  const auto conv = find(id);
  if (axes < 1 || axes > most_spatial_axes) reject("a convolution cannot have {} axes", axes);
  if (!is_within(mode, Mode::depthwise)) reject("there is no mode {}", static_cast<int>(mode));
  ConvolutionSettings given{mode, dims(pad, axes), dims(stride, axes), dims(dilation, axes),
                            Dims(axes)};
  if (!all_at_least(given.pad, 0) || !all_at_least(given.stride, 1) ||
      !all_at_least(given.dilation, 1))
    reject("pads may not be negative, and strides and dilations must be positive");
  *conv = std::move(given);
}

void set_convolution_2d(ConvolutionId id, Mode mode, int pad_h, int pad_w, int stride_h,
                        int stride_w, int dilation_h, int dilation_w) {
  set_convolution(id, 2, std::array{pad_h, pad_w}.data(), std::array{stride_h, stride_w}.data(),
                  std::array{dilation_h, dilation_w}.data(), mode);
}

void get_convolution(ConvolutionId id, int wanted, int* axes, int* pad, int* stride, int* dilation,
                     Mode* mode) {
  const auto conv = find(id);
  if (wanted > std::ssize(conv->pad))
    reject("the convolution has {} axes, not {}", conv->pad.size(), wanted);
  if (axes != nullptr) *axes = static_cast<int>(conv->pad.size());
  if (mode != nullptr) *mode = conv->mode;
  put(conv->pad, wanted, pad);
  put(conv->stride, wanted, stride);
  put(conv->dilation, wanted, dilation);
}

void get_convolution_2d(ConvolutionId id, Mode* mode, int* pad_h, int* pad_w, int* stride_h,
                        int* stride_w, int* dilation_h, int* dilation_w) {
  const auto conv = find(id);
  need(mode);
  *mode = conv->mode;
  put_each(conv->pad, pad_h, pad_w);
  put_each(conv->stride, stride_h, stride_w);
  put_each(conv->dilation, dilation_h, dilation_w);
}

void get_axes(ConvolutionId id, int* axes) {
  need(axes);
  get_convolution(id, 0, axes, nullptr, nullptr, nullptr, nullptr);
}

void set_groups(ConvolutionId id, int groups) {
  if (groups < 1) reject("{} groups are too few", groups);
  find(id)->groups = groups;
}

void get_groups(ConvolutionId id, int* groups) {
  need(groups);
  *groups = find(id)->groups;
}

void set_output_padding(ConvolutionId id, int axes, const int* padding) {
  const auto conv = find(id);
  if (axes != std::ssize(conv->pad))
    reject("the convolution has {} axes, not {}", conv->pad.size(), axes);
  conv->output_padding = dims(padding, axes);
}

void set_output_padding_2d(ConvolutionId id, int h, int w) {
  set_output_padding(id, 2, std::array{h, w}.data());
}

void set_attribute(ConvolutionId id, int attribute, int value) {
  find(id)->attributes[attribute] = value;
}

void get_attribute(ConvolutionId id, int attribute, int* value) {
  need(value);
  *value = find(id)->attributes[attribute];
}

Dims convolved_extents(ConvolutionId id, TensorId x_id, TensorId w_id) {
  const auto conv = find(id);
  const bool transposes = conv->mode == Mode::transpose;
  Dims extents = find(x_id)->extents;
  const Dims w = find(w_id)->extents;
  if (extents.size() != conv->pad.size() + 2 || w.size() != extents.size() ||
      extents[1] != (transposes ? w[0] : w[1] * conv->groups))
    reject("x is {} and w is {}, which do not match", impl::list_text(extents), impl::list_text(w));
  extents[1] = transposes ? w[1] * conv->groups : w[0];
  for (std::size_t axis = 0; axis < conv->pad.size(); ++axis) {
    std::int64_t& extent = extents[axis + 2];
    const std::int64_t pads = 2 * conv->pad[axis];
    extent = transposes
                 ? (extent - 1) * conv->stride[axis] + (w[axis + 2] - 1) * conv->dilation[axis] +
                       1 - pads + conv->output_padding[axis]
                 : windows_in(extent + pads, w[axis + 2], conv->stride[axis], conv->dilation[axis]);
  }
  if (!all_at_least(extents, 1)) reject("the filter does not fit in x and its padding");
  return extents;
}

void get_convolved(ConvolutionId id, TensorId x, TensorId w, int* rank, int* extents) {
  need(rank);
  const Dims found = convolved_extents(id, x, w);
  *rank = static_cast<int>(found.size());
  put(found, *rank, extents);
}

void get_convolved_2d(ConvolutionId id, TensorId x, TensorId w_id, int* n, int* c, int* h, int* w) {
  const Dims found = convolved_extents(id, x, w_id);
  if (found.size() != 4) reject("y has {} axes", found.size());
  put_each(found, n, c, h, w);
}

/// The operands come in the order of each direction's run: x and w, dy and w, or dy and x.
template <ConvDirection Direction>
struct Pass {
  /// And whether the two operands change places.
  static std::pair<ConvolutionLayer, bool> layer(TensorId a, TensorId b, ConvolutionId id,
                                                 TensorId out) {
    static const Either<get_axes> count_axes{"miopenGetConvolutionSpatialDim"};
    static const Either<get_convolution> get{"miopenGetConvolutionNdDescriptor"};
    static const Either<get_groups> count_groups{"miopenGetConvolutionGroupCount"};
    int axes = 0;
    int groups = 0;
    std::array<std::array<int, most_spatial_axes>, 3> lists{};
    auto& [pad, stride, dilation] = lists;
    Mode mode{};
    count_axes(id, &axes);
    if (axes > most_spatial_axes) leave("{} axes are too many", axes);
    get(id, axes, nullptr, pad.data(), stride.data(), dilation.data(), &mode);
    count_groups(id, &groups);
    const bool transposes = mode == Mode::transpose;
    const bool swaps = transposes && Direction == wgrad;
    const ConvDirection direction = !transposes || swaps ? Direction
                                    : Direction == fprop ? dgrad
                                                         : fprop;
    const Convolution conv{.stride = dims(stride.data(), axes),
                           .pad = dims(pad.data(), axes),
                           .dilation = dims(dilation.data(), axes),
                           .groups = groups};
    return {{direction, conv, false, read(swaps ? b : a), read(swaps ? a : b), read(out)}, swaps};
  }

  static void workspace(HandleId handle, TensorId a, TensorId b, ConvolutionId conv, TensorId out,
                        std::size_t* bytes) {
    need(bytes);
    const auto session = find(handle);
    // This query alone takes w first.
    if (Direction == fprop) std::swap(a, b);
    *bytes = layer(a, b, conv, out).first.admitted(session->place()).prepare(session->place());
  }

  static void search(HandleId handle, TensorId a, const void*, TensorId b, const void*,
                     ConvolutionId conv, TensorId out, void*, int capacity, int* found,
                     Performance* results, void*, std::size_t, bool) {
    need(found, results);
    if (capacity < 1) reject("there is no room for an algorithm");
    const auto session = find(handle);
    const Place& place = session->place();
    const Problem problem = layer(a, b, conv, out).first.admitted(place);
    *results = {Algorithm::direct, problem.modelled_time(place), problem.prepare(place)};
    *found = 1;
  }

  static void run(HandleId handle, const void* alpha, TensorId a, const void* a_data, TensorId b,
                  const void* b_data, ConvolutionId conv, Algorithm, const void* beta, TensorId out,
                  void* out_data, void* room, std::size_t room_bytes) {
    const auto [made, swaps] = layer(a, b, conv, out);
    if (swaps) std::swap(a_data, b_data);
    made.run(*find(handle), a_data, b_data, alpha, beta, out_data, {room, room_bytes});
  }
};

}  // namespace

Functions convolution_functions() {
  return {
      SAILFIN_IMPLEMENT(miopenCreateConvolutionDescriptor, answers, create<ConvolutionSettings>),
      SAILFIN_IMPLEMENT(miopenDestroyConvolutionDescriptor, answers, destroy<ConvolutionSettings>),
      SAILFIN_IMPLEMENT(miopenInitConvolutionNdDescriptor, stand_in, set_convolution),
      SAILFIN_IMPLEMENT(miopenInitConvolutionDescriptor, stand_in, set_convolution_2d),
      SAILFIN_IMPLEMENT(miopenGetConvolutionNdDescriptor, stand_in, get_convolution),
      SAILFIN_IMPLEMENT(miopenGetConvolutionDescriptor, stand_in, get_convolution_2d),
      SAILFIN_IMPLEMENT(miopenGetConvolutionSpatialDim, stand_in, get_axes),
      SAILFIN_IMPLEMENT(miopenSetConvolutionGroupCount, stand_in, set_groups),
      SAILFIN_IMPLEMENT(miopenGetConvolutionGroupCount, stand_in, get_groups),
      SAILFIN_IMPLEMENT(miopenSetTransposeConvNdOutputPadding, stand_in, set_output_padding),
      SAILFIN_IMPLEMENT(miopenSetTransposeConvOutputPadding, stand_in, set_output_padding_2d),
      SAILFIN_IMPLEMENT(miopenSetConvolutionAttribute, stand_in, set_attribute),
      SAILFIN_IMPLEMENT(miopenGetConvolutionAttribute, stand_in, get_attribute),
      SAILFIN_IMPLEMENT(miopenGetConvolutionNdForwardOutputDim, stand_in, get_convolved),
      SAILFIN_IMPLEMENT(miopenGetConvolutionForwardOutputDim, stand_in, get_convolved_2d),

      SAILFIN_IMPLEMENT(miopenConvolutionForwardGetWorkSpaceSize, answers, Pass<fprop>::workspace),
      SAILFIN_IMPLEMENT(miopenFindConvolutionForwardAlgorithm, answers, Pass<fprop>::search),
      SAILFIN_IMPLEMENT(miopenConvolutionForward, computes, Pass<fprop>::run),

      SAILFIN_IMPLEMENT(miopenConvolutionBackwardDataGetWorkSpaceSize, answers,
                        Pass<dgrad>::workspace),
      SAILFIN_IMPLEMENT(miopenFindConvolutionBackwardDataAlgorithm, answers, Pass<dgrad>::search),
      SAILFIN_IMPLEMENT(miopenConvolutionBackwardData, computes, Pass<dgrad>::run),

      SAILFIN_IMPLEMENT(miopenConvolutionBackwardWeightsGetWorkSpaceSize, answers,
                        Pass<wgrad>::workspace),
      SAILFIN_IMPLEMENT(miopenFindConvolutionBackwardWeightsAlgorithm, answers,
                        Pass<wgrad>::search),
      SAILFIN_IMPLEMENT(miopenConvolutionBackwardWeights, computes, Pass<wgrad>::run),
  };
}

}  // namespace sailfin::dropin::miopen
