// The one list of seeded cases, which feeds each engine's tests, the compilers' and the fuzzer.
#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "runtime/gpu.hpp"
#include "support/test_tensor.hpp"

namespace sailfin::testing {

/// One problem.
struct Case {
  /// Runs it in poisoned buffers with guard bands, and compares with the reference.
  std::function<void(const Handle&)> check;
  /// What `check` runs, so that its kernels can be compiled in a batch and its graphs be read.
  std::function<std::vector<Plan>(const Handle&)> plans = [](const Handle&) {
    return std::vector<Plan>{};
  };
  /// If set, they must have the same bits on every run and with any number of threads.
  std::function<std::vector<double>(const Handle&)> results{};
};
using Cases = std::vector<Case>;

enum class Way : std::uint8_t { cpu, emulated, gpu, compiled, fuzzed };

/// Where cases go.
struct Place {
  /// Of a GPU that is emulated, or compiled for.
  [[nodiscard]] impl::GpuInfo info() const;

  Way way;
  const char* name;
  std::string_view architecture{};  ///< On a real GPU, the oldest that will do, or just sm_90a.
  int lanes = 0;
  int multiprocessors = 0;
  bool is_tiny = false;  ///< Each multiprocessor has few threads and little shared memory.
};

namespace on {

/// On each SIMD target that the machine has.
inline constexpr Place cpu{Way::cpu, "Cpu"};

inline constexpr Place gpu{Way::gpu, "Gpu"};
inline constexpr Place tensor_cores{Way::gpu, "TensorCores", "sm_80"};
inline constexpr Place hopper{Way::gpu, "Hopper", "sm_90a"};

// Small problems fill the smaller of these, and are cut into tiles, as large ones are on a real
// GPU.
inline constexpr Place full_32{Way::emulated, "Full32", "sm_90a", 32};
inline constexpr Place full_64{Way::emulated, "Full64", "sm_90a", 64};
inline constexpr Place single_32{Way::emulated, "Single32", "sm_90a", 32, 1};
inline constexpr Place single_64{Way::emulated, "Single64", "sm_90a", 64, 1};
inline constexpr Place tiny_32{Way::emulated, "Tiny32", "sm_90a", 32, 1, true};
inline constexpr Place tiny_64{Way::emulated, "Tiny64", "sm_90a", 64, 1, true};
inline constexpr Place turing_32{Way::emulated, "Turing32", "sm_75", 32, 2};
inline constexpr Place turing_64{Way::emulated, "Turing64", "sm_75", 64, 2};

inline constexpr Place sm_75{Way::compiled, "sm_75", "sm_75"};
inline constexpr Place sm_90a{Way::compiled, "sm_90a", "sm_90a"};
inline constexpr Place gfx942{Way::compiled, "gfx942", "gfx942"};

/// It draws one at a time, with seeds of its own, and alters their graphs.
inline constexpr Place fuzzer{Way::fuzzed, "Fuzzer"};

}  // namespace on

/// What a compiled kernel may keep outside its registers.
enum class Memory : std::uint8_t { none, stack, spills };

/// How many cases a suite draws for one place.
struct Run {
  Place place;
  int count = 1;
  std::uint64_t seed = 0;  ///< Default: an emulated GPU's lanes, or else 1.
  std::size_t parts = 1;   ///< Tests that share the cases, so that none is long.
  std::size_t every = 1;   ///< Compiles only every so many of the kernels.
  Memory may_use = Memory::none;

  [[nodiscard]] Random random() const {
    return Random{seed != 0 ? seed : static_cast<std::uint64_t>(std::max(place.lanes, 1))};
  }
};

/// `planner` chooses kernels as the place would, but may be unable to run them.
using Source = std::function<Cases(Random&, const Run&, const Handle& planner)>;

struct Suite {
  std::string name;
  Source draw;
  std::vector<Run> runs;
};
using Suites = std::vector<Suite>;

Suites pooling_suites();
Suites indexed_suites();
Suites resampling_suites();
Suites dropout_suites();
Suites convolution_suites();
Suites graph_suites();
Suites matmul_suites();
Suites norm_suites();

/// For a check that makes its own problem.
inline Source only(std::function<void(const Handle&)> check) {
  return [check](Random&, const Run&, const Handle&) { return Cases{{check}}; };
}

/// A suite in one place, or a part of it: a test.
struct Entry {
  [[nodiscard]] Cases draw(Random& random, const Handle& planner) const;
  friend std::ostream& operator<<(std::ostream& out, const Entry& entry) {
    return out << entry.name;
  }

  std::string name;
  Source source;
  Run run;
  std::size_t part = 0;
};

std::vector<Entry> entries(Way way);

/// An entry's cases for a GPU, and the kernels that it would run them with.
struct Drawn {
  Drawn(const Entry& entry, const impl::GpuInfo& info);

  /// Compiles all the kernels in one batch, and then checks each case.
  void check(const Handle& handle, impl::Gpu& gpu) const;

  Cases cases;
  std::vector<impl::KernelRequest> kernels;
};

/// The graph that a plan was made from.
Graph graph_of(const Plan& plan);

}  // namespace sailfin::testing
