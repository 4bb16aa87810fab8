#include <array>
#include <atomic>
#include <cstring>
#include <thread>

#include "bench/rig.hpp"

namespace sailfin::cli {
namespace {

constexpr std::size_t most_rounds = 7;
constexpr std::size_t least_rounds = 3;
constexpr double budget_us = 500'000;

/// A vector loop, like a framework's elementwise kernel. Negating keeps the compiler from calling
/// memcpy, whose way of storing changes with the size.
#if defined(__x86_64__)
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
void negate(float* to, const float* from, std::size_t count) {
  constexpr std::size_t lanes = 16;
  std::size_t i = 0;
  for (; i + lanes <= count; i += lanes) {
#pragma omp simd
    for (std::size_t lane = i; lane < i + lanes; ++lane) to[lane] = -from[lane];
  }
  for (; i < count; ++i) to[i] = -from[i];
}

/// Multiply-adds of f32 that stay in registers, in enough chains to fill every pipeline. Returns
/// how many it did.
template <class Vector>
[[gnu::always_inline]] inline double multiply_add() {
  constexpr int steps = 100'000;
  volatile float opaque = 0.5F;
  const Vector half = Vector{} + opaque;
  std::array<Vector, 14> sums;
  for (Vector& sum : sums) sum = Vector{} + opaque;
  for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 14
    for (Vector& sum : sums) sum = sum * half + half;
  }
  Vector total{};
  for (const Vector& sum : sums) total += sum;
  for (std::size_t lane = 0; lane < sizeof total / sizeof(float); ++lane) opaque = total[lane];
  return double{steps} * sizeof sums / sizeof(float);
}

using Floats4 [[gnu::vector_size(16)]] = float;

#if defined(__x86_64__)
using Floats8 [[gnu::vector_size(32)]] = float;
using Floats16 [[gnu::vector_size(64)]] = float;

[[gnu::target("avx512f")]] double multiply_add_avx512() { return multiply_add<Floats16>(); }
[[gnu::target("fma")]] double multiply_add_avx2() { return multiply_add<Floats8>(); }
#endif

double multiply_add_widest() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return multiply_add_avx512();
  if (__builtin_cpu_supports("fma")) return multiply_add_avx2();
#endif
  return multiply_add<Floats4>();
}

/// Threads that never sleep, so that the floor pays nothing to wake them.
class Team {
 public:
  explicit Team(std::size_t size) {
    for (std::size_t member = 1; member < size; ++member) {
      helpers_.emplace_back([this, member](const std::stop_token& stop) { serve(member, stop); });
    }
  }

  void run(const std::function<void(std::size_t member)>& work) {
    work_ = &work;
    busy_ = helpers_.size();
    ++turn_;
    work(0);
    while (busy_ != 0) std::this_thread::yield();
  }

 private:
  void serve(std::size_t member, const std::stop_token& stop) {
    for (std::size_t done = 0; !stop.stop_requested(); std::this_thread::yield()) {
      if (turn_ == done) continue;
      (*work_)(member);
      ++done;
      --busy_;
    }
  }

  const std::function<void(std::size_t)>* work_ = nullptr;
  std::atomic<std::size_t> turn_ = 0;
  std::atomic<std::size_t> busy_ = 0;
  std::vector<std::jthread> helpers_;
};

class CpuRig : public Rig {
 public:
  explicit CpuRig(int threads) : threads_{static_cast<std::size_t>(threads)} {}

  [[nodiscard]] Stream stream() const override { return nullptr; }

  double time(const std::function<void()>& round) override {
    double spent = host_microseconds(round);
    std::vector<double> times;
    while (times.size() < (spent < budget_us ? most_rounds : least_rounds)) {
      spent += times.emplace_back(host_microseconds(round));
    }
    return median(times);
  }

  double time_copies(std::span<const Copy> copies, std::size_t bytes) override {
    const std::size_t count = bytes / sizeof(float);
    const std::size_t share = (count / threads_ / 16 + 1) * 16;
    Team team{threads_};
    return time([&] {
      for (const Copy& copy : copies) {
        team.run([&](std::size_t member) {
          const std::size_t begin = std::min(member * share, count);
          negate(static_cast<float*>(copy.to) + begin, static_cast<const float*>(copy.from) + begin,
                 std::min(share, count - begin));
        });
      }
    });
  }

  /// Measured once. The 16-bit types are widened.
  double product_rate(DType type, bool /*allows_tf32*/) override {
    if (f32_rate_ == 0) {
      Team team{threads_};
      for (int round = 0; round < 50; ++round) {
        std::atomic<double> products = 0;
        const double spent = host_microseconds(
            [&] { team.run([&](std::size_t) { products += multiply_add_widest(); }); });
        f32_rate_ = std::max(f32_rate_, products / spent);
      }
    }
    return type == DType::f64 ? f32_rate_ / 2 : f32_rate_;
  }

  void poison(void* data, std::size_t bytes) override { std::memset(data, poison_byte, bytes); }

  std::int64_t count_poison(const void* data, const TensorDesc& packed) override {
    const auto* bytes = static_cast<const unsigned char*>(data);
    const std::int64_t size = size_of(packed.type);
    const std::int64_t end = packed.elements() * size;
    std::int64_t count = 0;
    // The two highest bytes suffice: they make the element a NaN.
    for (std::int64_t top = size - 1; top < end; top += size) {
      count += bytes[top] == poison_byte && bytes[top - 1] == poison_byte ? 1 : 0;
    }
    return count;
  }

  Bytes gather(const void* data, DType type, const Runs& runs) override {
    const std::int64_t size = size_of(type);
    Bytes values;
    for (const std::int64_t start : runs.starts) {
      for (std::int64_t i = 0; i < runs.length; ++i) {
        const std::byte* value =
            static_cast<const std::byte*>(data) + (start + i * runs.step) * size;
        values.insert(values.end(), value, value + size);
      }
    }
    return values;
  }

 private:
  std::size_t threads_;
  double f32_rate_ = 0;
};

}  // namespace

std::unique_ptr<Rig> make_cpu_rig(const Handle& handle) {
  return std::make_unique<CpuRig>(handle.threads());
}

}  // namespace sailfin::cli
