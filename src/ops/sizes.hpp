// Batch and image sizes, drawn so that every choice of kernel that depends on them comes up.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <random>

namespace sailfin::impl {

/// One size of a problem. Kernels are chosen by magnitudes, and by powers of two that divide them.
class Sizes {
 public:
  explicit Sizes(std::uint64_t seed) : random_{seed} {}

  /// What a program that has met one size is likely to meet too: images within a few doublings of
  /// its own, and mostly the same batch.
  static Sizes likely(std::uint64_t seed) {
    Sizes sizes{seed};
    sizes.reach_ = Reach::likely;
    sizes.is_other_batch_ = sizes.choice(4) == 0;
    sizes.is_own_image_ = sizes.is_other_batch_ && sizes.choice(2) == 0;
    return sizes;
  }

  /// The same but for the batch or one extent.
  [[nodiscard]] Sizes neighbour(std::uint64_t seed) const {
    Sizes other = *this;
    other.other_seed_ = seed;
    other.draws_until_other_ = static_cast<int>(seed % 3);
    return other;
  }

  /// First, for a tensor with that batch and that many channels.
  std::int64_t batch(std::int64_t own, std::int64_t channels) {
    room_ /= std::max<std::int64_t>(channels, 1);
    if (reach_ == Reach::likely)
      return is_other_batch_ ? draw(std::max<std::int64_t>(2 * own, 8)) : own;
    return draw(reach_ == Reach::far ? 1 << 16 : 512);
  }

  /// For a spatial axis of that extent.
  std::int64_t extent(std::int64_t own) {
    if (reach_ == Reach::none || is_own_image_) return own;
    if (is_square_ && own == last_own_ && last_ <= room_) return take(last_);
    last_own_ = own;
    if (reach_ == Reach::likely) {
      const double scaled = static_cast<double>(own) * std::pow(5.0, 2 * share() - 1);
      return last_ = rounded(static_cast<std::int64_t>(scaled) + 1);
    }
    const std::int64_t most = reach_ == Reach::far    ? std::max<std::int64_t>(64 * own, 4096)
                              : reach_ == Reach::near ? std::max<std::int64_t>(4 * own, 128)
                                                      : 32;
    return last_ = draw(most);
  }

  /// From 0 to count - 1.
  std::size_t choice(std::size_t count) { return random_() % count; }

 private:
  enum class Reach : std::uint8_t { none, tiny, near, far, likely };

  std::int64_t draw(std::int64_t most) {
    most = std::clamp<std::int64_t>(room_, 1, most);
    const std::int64_t extent = rounded(up_to(most));
    if (draws_until_other_-- != 0) return take(extent);
    Sizes other{other_seed_};
    return take(other.rounded(other.up_to(most)));
  }

  std::int64_t take(std::int64_t extent) {
    room_ /= extent;
    return extent;
  }

  /// Each doubling is as likely as the next.
  std::int64_t up_to(std::int64_t most) {
    return static_cast<std::int64_t>(std::pow(static_cast<double>(most + 1), share()));
  }

  /// From 0 to 1.
  double share() { return static_cast<double>(random_() >> 11U) * 0x1p-53; }

  std::int64_t rounded(std::int64_t value) {
    const std::int64_t multiple = choice(2) == 0 ? 1 : std::int64_t{2} << choice(5);
    return (value + multiple - 1) / multiple * multiple;
  }

  std::mt19937_64 random_;
  Reach reach_ = static_cast<Reach>(std::array{0, 1, 2, 2, 2, 3, 3}.at(choice(7)));
  bool is_other_batch_ = false;
  bool is_own_image_ = false;
  bool is_square_ = choice(3) == 0;
  std::int64_t room_ = std::int64_t{1} << 34;  ///< In elements: what a large GPU holds.
  std::uint64_t other_seed_ = 0;
  int draws_until_other_ = -1;
  std::int64_t last_own_ = 0;
  std::int64_t last_ = 0;
};

}  // namespace sailfin::impl
