// How the kernels that run a chain by itself cut it into items: some lanes along the inner axis.
#pragma once

#include "engines/gpu/chain/program.hpp"

namespace sailfin::impl::gpu {

struct Items {
  explicit Items(const BoundChain& bound);

  /// Whether it is read or stored again for each item of a walk.
  [[nodiscard]] bool moves(std::size_t operand) const {
    return chain.is_visited(operand) && !axes.steady[operand];
  }
  /// The template arguments after the programs: the lanes, the index type, and the axes.
  [[nodiscard]] std::string template_arguments() const;
  void describe_axes(std::span<sf::MapAxis> to) const;

  const Chain& chain;
  ChainAxes axes;
  Lanes lanes;
  int64_t kept = 0;
  int64_t walked = 0;
};

}  // namespace sailfin::impl::gpu
