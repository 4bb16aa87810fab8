// Connected nodes that run as one sailfin graph.
#pragma once

#include <atomic>

#include "constants.hpp"

namespace sailfin::onnx {

/// Thread-safe.
class Region {
 public:
  Region(Outline outline, Target& target);

  [[nodiscard]] const Outline& outline() const { return outline_; }
  [[nodiscard]] bool is_weights(std::size_t input) const { return constants_.is_weights(input); }

  /// Before any run: takes `copy` in the place of a constant input, which ONNX Runtime may free.
  /// `value` must be on the host if a node reads it there.
  void hold(std::size_t input, Ort::ConstValue value, Memory copy);

  void run(Ort::KernelContext call);

 private:
  struct Prepared {
    std::shared_ptr<const Program> program;
    std::shared_ptr<const Constants::Bound> constants;
  };

  struct Generator {
    std::uint64_t seed = 0;
    std::atomic<std::uint64_t> calls{0};
  };

  void run_in_order(Ort::KernelContext call);
  [[nodiscard]] Argument argument_of(Ort::KernelContext call, std::size_t input) const;
  Prepared prepare(Ort::KernelContext call, bool outputs_are_aligned);
  void read_constants(Ort::KernelContext call);
  void naming_block(const auto& work) const;

  const Outline outline_;
  Target& target_;
  Constants constants_;
  std::map<std::size_t, Generator> generators_;  ///< By their nodes' numbers.

  std::mutex latest_mutex_;
  std::string kind_;  ///< The target's name for regions like it. The first run finds that.
  std::string latest_key_;
  Prepared latest_;  ///< Beside the cache, so that a model of any size plans one shape once.

  std::mutex planning_mutex_;
  std::vector<Argument> arguments_;
};

}  // namespace sailfin::onnx
