// Runs a chain without totals on a block: some neighbours along the first kept axis, and all that
// lies along the walked ones.
#pragma once

#include "core/window.hpp"
#include "engines/cpu/chain/grid.hpp"
#include "engines/cpu/chain/interpreter.hpp"

namespace sailfin::impl::cpu {

/// Less work is not worth handing to another thread.
inline constexpr int64_t least_task_elements = 1 << 14;

/// Once there are several, small tasks even out the load.
inline int64_t tasks_for(const Chain& chain, int64_t blocks) {
  const int64_t elements = chain.elements();
  return std::min(elements < 2 * least_task_elements ? 1 : 2 * elements / least_task_elements,
                  blocks);
}

/// The first of those axes gives tiles their rows. If they would be tiny, the longest comes first.
void prefer_tall_tiles(std::span<ChainAxis> axes, int64_t columns);

/// Whether some operand's neighbours lie along that axis, and not along the inner one.
bool is_transposed(const Chain& chain, const ChainAxes& axes, const ChainAxis& along);

/// If the inner axis is walked: how many neighbours a block should have, when each adds `elements`
/// to what must stay in cache.
int64_t block_rows(const Chain& chain, const ChainAxes& axes, int64_t elements);

/// Rounds them to that type.
void store_all(const double* values, int64_t count, DType type, void* to, int64_t step);

/// If the inner axis is kept, a tile's columns are the block's neighbours. Otherwise its rows are,
/// unless the block has just one.
class Walk {
 public:
  /// The chain's reductions have a value for each of the block's neighbours; or with `sums_across`,
  /// for each place of the walk.
  Walk(const Chain& chain, const ChainAxes& axes, int64_t block, bool sums_across = false);

  /// These operands' steps along the kept inner axis are then from run to run.
  void take_in_runs(const OperandSet& operands, int64_t run);

  [[nodiscard]] int64_t tiles() const { return grid_.count(); }
  [[nodiscard]] int64_t scratch_bytes() const { return interpreter_.scratch_bytes(); }
  [[nodiscard]] DType accumulator() const { return interpreter_.program().accumulator; }
  [[nodiscard]] std::size_t host_bytes() const;

  /// Returns how many places it passed.
  int64_t run(const Pointers& start, int64_t block, Range tiles, std::byte* scratch,
              Totals totals) const;

 private:
  struct Cut;
  Walk(const Chain& chain, Cut&& cut, bool sums_across);

  Patches patches_;
  std::size_t operands_;
  bool columns_are_kept_;
  bool rows_are_kept_;
  bool sums_across_;
  Interpreter interpreter_;
  Grid grid_;
};

}  // namespace sailfin::impl::cpu
