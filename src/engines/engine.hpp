// What an engine is: an ordered list of kernel families, each of which makes an offer or says why
// not.
#pragma once

#include <functional>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/operation.hpp"
#include "runtime/device.hpp"

namespace sailfin::impl {

/// What the plan's options permit.
struct Allowances {
  bool tf32 = false;
  bool nondeterminism = false;
  int64_t workspace_bytes = std::numeric_limits<int64_t>::max();
  std::string_view kernel_prefix{};  ///< For a family that offers only the best of many.
  bool every_variant = false;        ///< Asks such a family for the others too.
  /// A candidate that takes longer has lost already, so a family may give up on it.
  double microseconds = std::numeric_limits<double>::infinity();
};

struct Cast;
struct Chain;

struct Problem {
  const Operation& anchor;
  const Device& device;
  Allowances allowed{};
  /// If set, the anchor's result goes to it and not to memory. Its ports follow the anchor's.
  const Chain* after = nullptr;
  /// If set, what it stores is the anchor's first input, and never goes to memory. Its ports come
  /// last. Only forward pooling and dropout are shown one.
  const Chain* before = nullptr;

  [[nodiscard]] bool is_chained() const { return after != nullptr || before != nullptr; }

  /// A family sees only the kinds of operation that it is listed for.
  template <class Checked>
  [[nodiscard]] const Checked& as() const {
    return static_cast<const Checked&>(anchor);
  }
};

struct RunArguments {
  std::span<void* const> ports;  ///< In the spec's order; null where absent.
  void* workspace;
  void* stream;
};

/// Only launches, and may be called from many threads at once. The plan keeps the problem's
/// operation and device alive for it.
using Executable = std::function<void(const RunArguments&)>;

/// One way to run a problem. Making it compiles nothing and calls no device.
struct Candidate {
  std::string variant{};  ///< Follows the family's name in the kernel's identity.
  int64_t workspace_bytes = 0;
  /// Modelled, for ranking. An operation's families all give it, or none does.
  double microseconds = 0;
  bool is_near_floor = false;  ///< If it leads, no later family need be asked.
  Guarantees guarantees{};
  std::size_t host_bytes = 512;  ///< About what its Executable holds.
  std::vector<KernelRequest> gpu_kernels{};
  /// Called once if this candidate is chosen, with gpu_kernels loaded.
  std::function<Executable(std::span<const GpuKernel>)> build{};
};

struct Offer {
  std::vector<Candidate> candidates{};  ///< The best first.
  std::string_view refusal{};           ///< Static text; set if there are none.
};

inline Offer refuse(std::string_view reason) { return {.refusal = reason}; }

inline Offer propose(Candidate candidate) {
  Offer offer;
  offer.candidates.push_back(std::move(candidate));
  return offer;
}

struct Family {
  std::string_view name;
  sailfin_kind operation;
  Offer (*offer)(const Problem&);
  bool reads_packed_weights = false;  ///< If not, it is never shown a problem that has them.
  bool takes_chain = false;           ///< Likewise.
};

struct EngineSpec {
  Engine id;
  bool runs_on_gpu;
  std::span<const Family> families;  ///< The fastest first, the most general last.
  std::string (*architecture)(const Device&);
  /// Each device's own engine runs any chain that has no anchor.
  Candidate (*run_chain)(const Chain&, const Device&) = nullptr;
  /// Where a kernel costs time to start. All have the same types, and each has two ports.
  Candidate (*run_casts)(std::span<const Cast>, const Device&) = nullptr;
  /// Whether a chain with totals beats a kernel for each of its passes.
  bool (*takes_rows)(const Chain&, const Device&) = nullptr;
};

const EngineSpec& find_engine(Engine id);

/// The types that our own kernels work in: 16-bit floats widen to f32.
inline Guarantees widened_guarantees(DType type) {
  return {.math = wide_type(type), .accumulator = wide_type(type)};
}

}  // namespace sailfin::impl
