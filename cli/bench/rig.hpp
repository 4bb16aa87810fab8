// What a measurement needs of a device: a clock, the floor's copy and rate, and a look at memory.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "bench/check.hpp"
#include "sailfin/handle.hpp"

namespace sailfin::cli {

struct Copy {
  void* to;
  const void* from;
};

/// Used from the thread that made it.
class Rig {
 public:
  Rig() = default;
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  virtual ~Rig() = default;

  [[nodiscard]] virtual Stream stream() const = 0;

  /// The median microseconds that `round` takes. On a GPU it only launches, on stream().
  virtual double time(const std::function<void()>& round) = 0;

  /// The same for a kernel that copies `bytes`, a multiple of 16, once for each pair.
  virtual double time_copies(std::span<const Copy> copies, std::size_t bytes) = 0;

  /// The most multiply-adds that the whole device does in a microsecond.
  virtual double product_rate(DType type, bool allows_tf32) = 0;

  virtual void poison(void* data, std::size_t bytes) = 0;
  virtual std::int64_t count_poison(const void* data, const TensorDesc& packed) = 0;
  virtual Bytes gather(const void* data, DType type, const Runs& runs) = 0;
};

std::unique_ptr<Rig> make_cpu_rig(const Handle& handle);
std::unique_ptr<Rig> make_rig(const Handle& handle);

/// What is wrong with an output that was poisoned before it was written; empty if nothing is.
inline std::string find_fault(Rig& rig, const void* data, const TensorDesc& packed,
                              const Expected& expected) {
  if (const std::int64_t left = rig.count_poison(data, packed); left != 0) {
    return std::to_string(left) + " elements of " + expected.name + " were not written";
  }
  return compare(packed.type, expected, rig.gather(data, packed.type, expected.runs));
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// A GPU's clock falls as it works, and shared cores change speed by half from one moment to the
/// next, so rivals are timed in alternation. A turn returns the microseconds of one round; a long
/// one evens that out by itself.
inline void alternate(std::span<const std::function<double()>> sides) {
  constexpr int turns = 3;
  constexpr double longest_round_us = 60'000;
  for (int turn = 0; turn < turns; ++turn) {
    double longest = 0;
    for (const auto& take_turn : sides) longest = std::max(longest, take_turn());
    if (sides.size() < 2 || longest > longest_round_us) return;
  }
}

template <class Work>
double host_microseconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>{std::chrono::steady_clock::now() - start}
      .count();
}

}  // namespace sailfin::cli
