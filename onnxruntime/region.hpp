// Connected nodes that run as one sailfin graph.
#pragma once

#include <atomic>
#include <deque>

#include "planner.hpp"

namespace sailfin::onnx {

/// The tensors of one run.
class Call {
 public:
  Call() = default;
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  virtual ~Call() = default;

  [[nodiscard]] virtual Dims extents(std::size_t input) const = 0;
  [[nodiscard]] virtual const void* data(std::size_t input) const = 0;
  [[nodiscard]] virtual void* allocate(std::size_t output, const Dims& extents) const = 0;
  /// Where its inputs were written and its outputs will be read.
  [[nodiscard]] virtual Stream stream() const = 0;
};

/// Thread-safe.
class Region {
 public:
  Region(Outline outline, Planners& planners);

  void run(const Call& call);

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

  void run_in_order(const Call& call);
  [[nodiscard]] Argument argument_of(const Call& call, std::size_t input) const;
  [[nodiscard]] std::vector<Argument> constant_arguments(const Call& call) const;
  Prepared prepare(const Call& call, const Key& key);
  void launch(const Plan& plan, std::span<const Binding> bindings, std::size_t workspace_bytes);
  std::shared_ptr<const Program> program_for(const Call& call, const Key& key);
  std::shared_ptr<const Constants> constants_for(const Call& call,
                                                 const std::shared_ptr<const Setup>& setup);

  const std::shared_ptr<const Outline> outline_;
  Planners& planners_;
  Target& target_;
  bool has_indices_ = false;
  std::map<std::size_t, Generator> generators_;  ///< By their nodes' numbers.

  std::atomic<Planner*> planner_ =
      nullptr;  ///< Chosen at the first run, which shows the constants.

  std::mutex latest_mutex_;
  Prepared
      latest_;  ///< Beside the cache, so that one shape is planned once in a model of any size.

  std::mutex constants_mutex_;
  std::deque<std::pair<std::shared_ptr<const Setup>, std::shared_ptr<const Constants>>> constants_;
};

}  // namespace sailfin::onnx
