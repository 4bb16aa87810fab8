// A region's constants, and what setups make of them.
#pragma once

#include <deque>

#include "target.hpp"

namespace sailfin::onnx {

/// Thread-safe once it holds all that it will.
class Constants {
 public:
  /// What one program reads.
  struct Bound {
    std::vector<Binding> bindings;
    std::vector<Memory> memory;
  };

  Constants(const Outline& outline, Target& target);

  /// Takes the place of ONNX Runtime's copy, which no run is given then.
  void hold(std::size_t input, Memory memory, std::size_t bytes);
  [[nodiscard]] bool holds(std::size_t input) const { return held_.contains(input); }
  [[nodiscard]] bool is_weights(std::size_t input) const { return is_weights_[input]; }

  /// Runs as much of the program's setup as no earlier one has.
  std::shared_ptr<const Bound> bind(const Program& program, Ort::KernelContext call);

 private:
  /// Nearly every region has one setup for all shapes.
  static constexpr std::size_t most_setups = 4;

  /// Outputs of setups, by their recipes.
  using Results = std::map<std::string, Memory>;

  struct Original {
    std::optional<Memory> memory;  ///< None once weights are laid out.
    std::size_t bytes;
  };

  [[nodiscard]] const Memory* find(const std::string& recipe) const;
  [[nodiscard]] const Memory& original(std::size_t input) const;
  void complete(const Program& program, Ort::KernelContext call);
  /// Those that a part of its setup has laid out.
  bool drop_originals(const Program& program, const Graph& done);

  Target& target_;
  std::vector<bool> is_weights_;

  std::mutex mutex_;
  std::map<std::size_t, Original> held_;
  Results lasting_;  ///< What cannot be made again.
  std::deque<Results> recent_;
};

}  // namespace sailfin::onnx
