// The chains around a pooling, as kernels/pooling/chained_view.cuh runs them.
#pragma once

#include <optional>

#include "engines/gpu/chain/program.hpp"

namespace sailfin::impl::gpu {

class PoolChains {
 public:
  PoolChains() = default;
  explicit PoolChains(const Problem& problem);

  /// Whether a thread that has so many channels can run them.
  [[nodiscard]] bool suit(int64_t lanes) const;

  /// The kernel's last two template arguments.
  [[nodiscard]] std::string types(int64_t lanes) const;
  /// For a launch whose arguments start with PoolDirectArguments.
  void bind(Launch& launch, int64_t lanes) const;

 private:
  struct Side {
    BoundChain bound;
    Tensor tensor;       ///< That it stands for.
    std::size_t offset;  ///< Among the arguments.

    [[nodiscard]] std::optional<Lanes> seen(int64_t count) const;
  };

  std::array<std::optional<Side>, 2> sides_;
};

}  // namespace sailfin::impl::gpu
