// Connected nodes that run as one sailfin graph.
#pragma once

#include <atomic>
#include <deque>

#include "target.hpp"

namespace sailfin::onnx {

/// Thread-safe.
class Region {
 public:
  Region(Outline outline, Target& target);

  void run(Ort::KernelContext call);

 private:
  /// Nearly every region has one setup for all shapes, and each holds a copy of its weights.
  static constexpr std::size_t most_setups = 4;

  /// The outputs of a setup, in order.
  using Constants = std::vector<Buffer>;

  struct Prepared {
    std::shared_ptr<const Program> program;
    std::shared_ptr<const Constants> constants;  ///< What its setup made of this region's, if any.
  };

  struct Generator {
    std::uint64_t seed = 0;
    std::atomic<std::uint64_t> calls{0};
  };

  void run_in_order(Ort::KernelContext call);
  [[nodiscard]] Argument argument_of(Ort::KernelContext call, std::size_t input) const;
  Prepared prepare(Ort::KernelContext call, bool outputs_are_aligned);
  void read_constants(Ort::KernelContext call);
  std::shared_ptr<const Constants> constants_for(Ort::KernelContext call, const Setup& setup);
  void launch(const Plan& plan, std::span<const Binding> bindings, std::size_t workspace_bytes);

  const Outline outline_;
  Target& target_;
  bool has_indices_ = false;
  std::map<std::size_t, Generator> generators_;  ///< By their nodes' numbers.

  std::mutex latest_mutex_;
  std::string kind_;  ///< The target's name for regions like it. The first run finds that.
  std::string latest_key_;
  Prepared latest_;  ///< Beside the cache, so that a model of any size plans one shape once.

  std::mutex planning_mutex_;
  std::vector<Argument> arguments_;

  std::mutex constants_mutex_;
  std::deque<std::pair<Setup, std::shared_ptr<const Constants>>> constants_;
};

}  // namespace sailfin::onnx
