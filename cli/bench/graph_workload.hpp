// A workload that is one graph for each direction, and so needs no plan class of its own.
#pragma once

#include <map>

#include "bench/operation.hpp"
#include "sailfin/graph.hpp"

namespace sailfin::cli {

/// A graph, and the places of its tensors in Buffers' lists and among what forward saves.
struct Direction {
  Graph graph{};
  std::map<std::size_t, Tensor> inputs{}, outputs{}, saved{};
};

/// Forward, and for training backward.
using Directions = std::vector<Direction>;

/// A smaller problem whose results are some of a workload's.
struct Excerpt {
  Directions directions;  ///< On row-major tensors.
  /// Where the elements of each of its tensors lie in the workload's.
  std::vector<Runs> inputs, outputs;
  double tolerance;
};

/// What the reference engine makes of it.
std::vector<Expected> expect_excerpt(const Excerpt& excerpt, std::span<const InputView> views);

class GraphWorkload : public Workload {
 public:
  using Expect = std::function<std::vector<Expected>(std::span<const InputView>)>;

  GraphWorkload(Directions directions, double backward_copies, Expect expect)
      : directions_{std::move(directions)},
        backward_copies_{backward_copies},
        expect_{std::move(expect)} {}

  [[nodiscard]] std::vector<TensorDesc> inputs() const override;
  [[nodiscard]] std::vector<TensorDesc> outputs() const override;
  [[nodiscard]] std::size_t floor_bytes() const override;
  [[nodiscard]] double backward_copies() const override { return backward_copies_; }
  [[nodiscard]] std::vector<Expected> expect(Pass /*pass*/,
                                             std::span<const InputView> views) const override {
    return expect_(views);
  }
  [[nodiscard]] Contender plan(const Handle&, const Planning&, Pass) const override;
  [[nodiscard]] Contender plan_onednn(int threads, Pass) const override;

 private:
  Directions directions_;
  double backward_copies_;
  Expect expect_;
};

/// An Operation's planner.
template <Directions (*Describe)(const Case&, Pass)>
std::function<void()> graph_planner(const Handle& handle, const Case& given,
                                    const PlanOptions& options, Pass pass) {
  return [=] {
    for (const Direction& each : Describe(given, pass))
      static_cast<void>(each.graph.build(handle, options));
  };
}

}  // namespace sailfin::cli
