// Space to depth. A pixel of a copy of x holds one stride of positions, or a whole window if an
// axis has only one. Over that copy the layer has a stride of 1, few taps and many channels, which
// suits a GEMM, and no element is stored twice however the windows overlap. Im2col is the case in
// which every patch is a whole window.
#include <algorithm>
#include <numeric>
#include <utility>

#include "engines/gpu/convolution/gemm.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr std::array<std::size_t, 3> inside_out{4, 3, 2};

Five along(std::size_t axis, int64_t distance) {
  Five moves{};
  moves.at(axis) = distance;
  return moves;
}

/// Whether all windows together are far smaller than the image.
bool skips_most(const ConvTask& task) {
  return !task.is(ConvDirection::dgrad) && task.taps() <= task.x.plane() / 5 / task.y.plane();
}

class Patches {
 public:
  Patches(Steps& steps, const ConvTask& task, bool whole_windows)
      : steps_{steps}, task_{task}, inner_{task} {
    patch_[1] = task.group_channels;
    for (const std::size_t axis : inside_out) whole_windows ? unfold(axis) : fold(axis);
    inner_.flipped = false;
  }

  Refusal add(std::string_view variant) {
    constexpr Refusal too_large = "the tensors need 64-bit offsets";
    if (task_.groups != 1) return "it takes one group";
    if (!task_.small) return too_large;
    double size = 1;
    auto pixels = static_cast<double>(task_.batch());
    for (const std::size_t axis : inside_out) {
      size *= static_cast<double>(patch_.at(axis));
      pixels *= static_cast<double>(pixels_.at(axis));
    }
    if (size == 1 && !skips_most(task_)) return "a patch would be one pixel";
    if (size >= 1 << 28) return too_large;
    choose_innermost();
    if (pixels * static_cast<double>(depth_) >= 1 << 30) return too_large;
    inner_.group_channels = depth_;
    pixels_[0] = task_.batch();
    pixels_[1] = depth_;
    inner_.x = Operand::interleaved(task_.type(), pixels_, depth_);
    return task_.is(ConvDirection::dgrad) ? add_dgrad(variant) : add_fprop_or_wgrad(variant);
  }

 private:
  void fold(std::size_t axis) {
    const WindowAxis& outer = task_.axes.at(axis - 2);
    WindowAxis& inner = inner_.axes.at(axis - 2);
    const bool is_dgrad = task_.is(ConvDirection::dgrad);
    if (outer.span() > outer.window) {
      inner.pad_before = 0;
    } else {
      steps_apart_.at(axis) = outer.output == 1 ? outer.window : outer.stride;
      // Dgrad must also write what lies between windows.
      patch_.at(axis) =
          is_dgrad ? steps_apart_.at(axis) : std::min(steps_apart_.at(axis), outer.window);
      inner = {.output = outer.output, .window = ceil_div(outer.window, patch_.at(axis))};
      overhangs_ |= outer.window % patch_.at(axis) != 0;
    }
    inner.input = pixels_.at(axis) = is_dgrad
                                         ? ceil_div(outer.input + outer.pad_before, patch_.at(axis))
                                         : (inner.output - 1) * inner.stride + inner.span();
  }

  void unfold(std::size_t axis) {
    const WindowAxis& outer = task_.axes.at(axis - 2);
    patch_.at(axis) = outer.window;
    dilations_.at(axis) = outer.window > 1 ? outer.dilation : 1;
    steps_apart_.at(axis) = outer.stride;
    pixels_.at(axis) = outer.output;
    inner_.axes.at(axis - 2) = {.input = outer.output, .output = outer.output};
  }

  /// It is padded until a patch is whole granules. Copies are quicker if it is whole granules too.
  void choose_innermost() {
    const int64_t granule = granule_of(task_.type());
    const int64_t size = patch_[1] * patch_[2] * patch_[3] * patch_[4];
    std::pair least{INT64_MAX, INT64_MAX};
    for (std::size_t axis = 1; axis < patch_.size(); ++axis) {
      const int64_t others = size / patch_.at(axis);
      for (const int64_t multiple : {granule, granule / std::gcd(granule, others)}) {
        const int64_t pitch = round_up(patch_.at(axis), multiple);
        const int64_t apart = std::abs(task_.x.strides.at(axis)) * dilations_.at(axis);
        const int64_t work = 8 + 8 / std::gcd(pitch, granule) + (apart > granule ? 8 : 0);
        if (const std::pair cost{pitch * others * work, apart}; cost < least) {
          least = cost;
          innermost_ = axis;
          pitch_ = pitch;
          depth_ = pitch * others;
        }
      }
    }
  }

  // Axes of extent 1 are left out, since a remap has only eight.
  static void then(Remap& remap, int64_t extent, const Five& moves) {
    if (extent > 1) remap.then(extent, moves);
  }

  void then_patch(Remap& remap, const Five& steps = {1, 1, 1, 1, 1}) const {
    if (remap.digits.empty()) remap.filled = patch_.at(innermost_);
    remap.then(pitch_, along(innermost_, steps.at(innermost_)));
    const bool is_planar = task_.x.channel_lanes() == 0;
    for (const std::size_t axis : is_planar ? std::array{4, 3, 2, 1} : std::array{1, 4, 3, 2}) {
      if (axis != innermost_) then(remap, patch_.at(axis), along(axis, steps.at(axis)));
    }
  }

  void then_taps(Remap& weights, bool reversed) const {
    for (const std::size_t axis : inside_out) {
      const int64_t taps = inner_.axes.at(axis - 2).window;
      then(weights, taps, along(axis, reversed ? -patch_.at(axis) : patch_.at(axis)));
      if (reversed) weights.origin.at(axis) = (taps - 1) * patch_.at(axis);
    }
  }

  [[nodiscard]] Remap image() const {
    Remap remap{task_.x};
    then_patch(remap, dilations_);
    for (const std::size_t axis : inside_out) {
      if (std::cmp_less_equal(sf::conv_rank - axis, task_.spatial_rank))
        remap.then(pixels_.at(axis), along(axis, steps_apart_.at(axis)));
      remap.origin.at(axis) = -task_.axes.at(axis - 2).pad_before;
    }
    return remap.then_axis(0, task_.batch());
  }

  Refusal add_fprop_or_wgrad(std::string_view variant) {
    if (const Refusal refusal = take_best_units(steps_.gpu, inner_); !refusal.empty())
      return refusal;
    inner_.meets_fillers |= overhangs_;
    inner_.x.address = add_gather(steps_, image());
    Remap weights{task_.unflipped_weights()};
    then_patch(weights);
    then_taps(weights, false);
    weights.then_axis(0, task_.group_filters);
    if (task_.is(ConvDirection::fprop)) {
      use_packed_weights(inner_, add_gather(steps_, weights));
      return add_fprop_dgrad_gemm(steps_, inner_, variant);
    }
    inner_.y = readable(steps_, inner_, inner_.y);
    Partials partials{};
    const Refusal refusal = add_wgrad_gemm(steps_, inner_, variant, partials);
    if (refusal.empty()) add_scatter(steps_, weights, partials, task_.accumulate);
    return refusal;
  }

  /// For each place in a patch.
  Operand spread(Operand bias) {
    std::ranges::copy(std::span{patch_}.subspan(2), bias.extents.begin() + 2);
    Remap remap{bias};
    then_patch(remap);
    return {add_gather(steps_, remap), bias.type, {1, depth_, 1, 1, 1}, {0, 1}};
  }

  /// An fprop from dy, whose filters are the places in a patch.
  Refusal add_dgrad(std::string_view variant) {
    if (std::ranges::max(inner_.axes, {}, &WindowAxis::stride).stride > 1)
      return "its dgrad has no axis that is both dilated and strided";
    for (WindowAxis& axis : inner_.axes) {
      std::swap(axis.input, axis.output);
      axis.pad_before = axis.span() - 1;
    }
    inner_.direction = ConvDirection::fprop;
    std::swap(inner_.x, inner_.y);
    std::swap(inner_.group_channels, inner_.group_filters);
    inner_.accumulate = false;
    // The GEMM adds a bias, unless a sum may be worked out again. Nothing is added to a rounded
    // sum.
    std::optional<Operand> later_bias = std::exchange(inner_.bias, std::nullopt);
    if (later_bias && !overhangs_ && !task_.accumulate)
      inner_.bias = spread(*std::exchange(later_bias, std::nullopt));
    inner_.keeps_sums = size_of(task_.type()) == 2 && (later_bias || task_.accumulate);
    if (const Refusal refusal = take_best_units(steps_.gpu, inner_); !refusal.empty())
      return refusal;
    if (!inner_.keeps_sums)
      inner_.y.address = steps_.allocate(inner_.y.elements() * size_of(task_.type()));
    steps_.sums = {inner_.y.address, task_.type()};

    Remap weights{task_.unflipped_weights()};
    weights.then_axis(0, round_up(task_.group_filters, granule_of(task_.type())));
    then_taps(weights, true);
    then_patch(weights);
    use_packed_weights(inner_, add_gather(steps_, weights));
    inner_.x = readable(steps_, inner_, inner_.x);
    const Refusal refusal = add_fprop_dgrad_gemm(steps_, inner_, variant);
    steps_.sums.met_fillers = overhangs_;
    if (refusal.empty()) add_scatter(steps_, image(), steps_.sums, task_.accumulate, later_bias);
    return refusal;
  }

  Steps& steps_;
  const ConvTask& task_;
  ConvTask inner_;
  Five patch_{1, 1, 1, 1, 1};        ///< Its extents in x.
  Five dilations_{1, 1, 1, 1, 1};    ///< From one element of a patch to the next.
  Five steps_apart_{1, 1, 1, 1, 1};  ///< From one patch to the next.
  Five pixels_{};                    ///< The copy's extents.
  bool overhangs_ = false;           ///< Whether the last tap reaches beyond the window.
  std::size_t innermost_ = 1;
  int64_t pitch_ = 0;  ///< The innermost axis's extent, with its padding.
  int64_t depth_ = 0;
};

}  // namespace

Refusal add_patches(Steps& steps, ConvTask task, std::string_view variant) {
  return Patches{steps, task, false}.add(variant);
}

Refusal add_im2col(Steps& steps, ConvTask task, std::string_view variant) {
  if (task.group_channels > 2 * granule_of(task.type()) && !skips_most(task))
    return "the input has many channels";
  return Patches{steps, task, true}.add(variant);
}

}  // namespace sailfin::impl::gpu
