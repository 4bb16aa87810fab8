#include "engines/cpu/chain/fused.hpp"

#include <algorithm>

#include "engines/cpu/chain/fused_forms.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/chain/fused.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/simd.hpp"
#include "engines/cpu/view.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<float> whole;
constexpr hn::CappedTag<float, 1> single;
constexpr int64_t band_rows = 8;

struct TileRow {
  HWY_INLINE TileRow(const FusedTile& tile, int64_t number)
      : result{static_cast<float*>(tile.result.data) + number * tile.result.pitch} {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < FusedTile::most_leaves; ++i)
      leaves[i] = static_cast<const float*>(tile.leaves[i].data) + number * tile.leaves[i].pitch;
  }

  template <std::size_t Number, bool IsLevel>
  HWY_INLINE void hold(forms::Leaf<Number, IsLevel> /*leaf*/) {
    if constexpr (IsLevel) levels[Number] = *leaves[Number];
  }
  template <Function Which, class... Arguments>
  HWY_INLINE void hold(forms::Call<Which, Arguments...> /*call*/) {
    (hold(Arguments{}), ...);
  }

  template <class D, std::size_t Number, bool IsLevel>
  [[nodiscard]] HWY_INLINE auto value(D d, int64_t column,
                                      forms::Leaf<Number, IsLevel> /*leaf*/) const {
    if constexpr (IsLevel)
      return hn::Set(d, levels[Number]);
    else
      return hn::LoadU(d, leaves[Number] + column);
  }
  template <class D, Function Which, class... Arguments>
  [[nodiscard]] HWY_INLINE auto value(D d, int64_t column,
                                      forms::Call<Which, Arguments...> /*call*/) const {
    if constexpr (Which == Function::multiply_add)
      return hn::MulAdd(value(d, column, Arguments{})...);
    else if constexpr (Which == Function::multiply)
      return (... * value(d, column, Arguments{}));
    else if constexpr (Which == Function::add)
      return (... + value(d, column, Arguments{}));
    else
      return (... - value(d, column, Arguments{}));
  }

  const float* leaves[FusedTile::most_leaves];
  float levels[FusedTile::most_leaves];
  float* result;
};

template <class Each>
struct Loop;

template <class Result, bool AlongRows, class... Summed>
struct Loop<forms::Form<Result, AlongRows, Summed...>> {
  static void run(const FusedTile& given) {
    const FusedTile tile = given;  // No store can change a copy.
    if constexpr (count == 0 || AlongRows) {
      for (int64_t r = 0; r < tile.shape.rows; ++r) take_row(tile, r);
    } else {
      // A few rows at a time, so that memory is passed through nearly in order.
      for (int64_t first = 0; first < tile.shape.rows; first += band_rows) {
        const Range rows{first, std::min(first + band_rows, tile.shape.rows)};
        int64_t column = 0;
        for (; column + 2 * lanes<float> <= tile.shape.columns; column += 2 * lanes<float>)
          take_columns<2>(whole, tile, rows, column);
        for (; column < tile.shape.columns; ++column) take_columns<1>(single, tile, rows, column);
      }
    }
  }

 private:
  static constexpr std::size_t count = sizeof...(Summed);

  template <class D>
  struct Sums {
    HWY_INLINE Sums() : of{hn::Zero(D{}), hn::Zero(D{})} {}

    hn::Vec<D> of[2];
  };

  static HWY_INLINE TileRow row_of(const FusedTile& tile, int64_t number) {
    TileRow row{tile, number};
    if constexpr (!std::is_void_v<Result>) row.hold(Result{});
    (row.hold(Summed{}), ...);
    return row;
  }

  /// The result comes last, since it may take an input's place.
  template <class D>
  static HWY_INLINE void take(D d, const TileRow& row, int64_t column,
                              [[maybe_unused]] Sums<D>& sums) {
    [[maybe_unused]] std::size_t i = 0;
    ((sums.of[i] = sums.of[i] + row.value(d, column, Summed{}), ++i), ...);
    if constexpr (!std::is_void_v<Result>)
      hn::StoreU(row.value(d, column, Result{}), d, row.result + column);
  }

  static HWY_INLINE void take_row(const FusedTile& tile, int64_t number) {
    const TileRow row = row_of(tile, number);
    Sums<hn::ScalableTag<float>> even;
    Sums<hn::ScalableTag<float>> odd;
    Sums<hn::CappedTag<float, 1>> tail;
    int64_t column = 0;
    for (; column + 2 * lanes<float> <= tile.shape.columns; column += 2 * lanes<float>) {
      take(whole, row, column, even);
      take(whole, row, column + lanes<float>, odd);
    }
    if (column + lanes<float> <= tile.shape.columns) {
      take(whole, row, column, even);
      column += lanes<float>;
    }
    for (; column < tile.shape.columns; ++column) take(single, row, column, tail);
#pragma GCC unroll 2
    for (std::size_t i = 0; i != count; ++i) {
      tile.sums[i][number] +=
          hn::GetLane(hn::SumOfLanes(whole, even.of[i] + odd.of[i])) + hn::GetLane(tail.of[i]);
    }
  }

  template <int64_t Vectors, class D>
  static HWY_INLINE void take_columns(D d, const FusedTile& tile, Range rows, int64_t column) {
    constexpr auto width = static_cast<int64_t>(hn::MaxLanes(D{}));
    Sums<D> sums[Vectors];
    for (int64_t r = rows.begin; r < rows.end; ++r) {
      const TileRow row = row_of(tile, r);
#pragma GCC unroll 2
      for (int64_t v = 0; v < Vectors; ++v) take(d, row, column + v * width, sums[v]);
    }
    constexpr hn::CappedTag<double, width> wide;
#pragma GCC unroll 2
    for (std::size_t i = 0; i != count; ++i) {
      float totals[Vectors * width];
#pragma GCC unroll 2
      for (int64_t v = 0; v < Vectors; ++v) hn::StoreU(sums[v].of[i], d, totals + v * width);
      double* const to = tile.sums[i] + column;
#pragma GCC unroll 4
      for (std::size_t at = 0; at < Vectors * width; at += hn::MaxLanes(wide)) {
        const auto more = hn::LoadU(hn::Rebind<float, decltype(wide)>{}, totals + at);
        hn::StoreU(hn::LoadU(wide, to + at) + hn::PromoteTo(wide, more), wide, to + at);
      }
    }
  }
};

template <class... Each>
constexpr auto loops_of(const std::tuple<Each...>& /*forms*/) {
  return std::array{&Loop<Each>::run...};
}

}  // namespace

decltype(FusedLoop::loop) fused_loop(std::size_t form) { return loops_of(forms::All{}).at(form); }

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(fused_loop);

namespace {

class Matcher {
 public:
  Matcher(const Chain& chain, const FusedLoop::Tiles& tiles)
      : chain_{chain},
        tiles_{tiles},
        steady_{steady_instructions(chain, tiles.steady)},
        level_{tiles.level.any() ? steady_instructions(chain, tiles.level) : InstructionSet{}} {}

  template <class Result, bool AlongRows, class... Summed>
  bool is(forms::Form<Result, AlongRows, Summed...> /*form*/) {
    leaves_ = {};
    if (chain_.stores.size() != (std::is_void_v<Result> ? 0 : 1) ||
        chain_.reductions.size() != sizeof...(Summed) ||
        (sizeof...(Summed) > 0 && AlongRows != tiles_.sums_along_rows))
      return false;
    if constexpr (!std::is_void_v<Result>) {
      const auto [instruction, operand] = chain_.stores[0];
      if (!lies_in_rows(operand) || !is(instruction, Result{})) return false;
    }
    sinks_ = {};
    return (is_summed(Summed{}) && ...);
  }

  /// For the form that it last was.
  [[nodiscard]] FusedLoop fused(std::size_t form) const {
    FusedLoop fused{.rest = {chain_.extents, chain_.compute, chain_.operands, chain_.constants},
                    .sinks = sinks_,
                    .loop = HWY_DYNAMIC_DISPATCH(fused_loop)(form)};
    for (std::size_t i = 0; i < chain_.instructions.size(); ++i) {
      // A result costs the interpreter nothing, and keeps the others' numbers.
      fused.rest.instructions.push_back(is_small(i) ? chain_.instructions[i]
                                                    : Instruction{Math::result});
    }
    for (std::size_t i = 0; i < leaves_.size(); ++i) {
      const std::optional<std::size_t> leaf = leaves_[i];
      if (leaf && is_small(*leaf)) fused.instructions[i] = leaf;
      if (leaf && !is_small(*leaf)) fused.operands[i] = chain_.instructions[*leaf].slot;
    }
    if (!chain_.stores.empty()) fused.result = chain_.stores[0].operand;
    return fused;
  }

 private:
  [[nodiscard]] bool is_small(std::size_t number) const {
    return steady_[number] || level_[number];
  }
  [[nodiscard]] bool lies_in_rows(std::size_t operand) const {
    return chain_.operands[operand].type == DType::f32 && tiles_.columns.steps.at(operand) == 1;
  }

  /// The chain's sums may be in any order.
  template <class Terms>
  bool is_summed(Terms terms) {
    const auto known = leaves_;
    for (std::size_t i = 0; i < chain_.reductions.size(); ++i) {
      leaves_ = known;
      if (std::ranges::count(sinks_, i) > 0 || !is(chain_.reductions[i].instruction, terms))
        continue;
      sinks_.push_back(i);
      return true;
    }
    return false;
  }

  template <std::size_t Number, bool IsLevel>
  bool is(std::size_t number, forms::Leaf<Number, IsLevel> /*leaf*/) {
    const Instruction& instruction = chain_.instructions[number];
    return std::exchange(leaves_[Number], number).value_or(number) == number &&
           level_[number] == IsLevel &&
           (is_small(number) || (instruction.math == Math::read && lies_in_rows(instruction.slot)));
  }

  template <Function Which, class... Arguments>
  bool is(std::size_t number, forms::Call<Which, Arguments...> /*call*/) {
    const Instruction& instruction = chain_.instructions[number];
    const std::size_t* argument = instruction.arguments.begin();
    return instruction.is(Which) && (is(*argument++, Arguments{}) && ...);
  }

  const Chain& chain_;
  const FusedLoop::Tiles& tiles_;
  InstructionSet steady_;
  InstructionSet level_;
  std::array<std::optional<std::size_t>, FusedTile::most_leaves> leaves_;
  FusedLoop::Sinks sinks_;
};

}  // namespace

std::shared_ptr<const FusedLoop> FusedLoop::of(const Chain& chain, const Tiles& tiles) {
  if (chain.compute != DType::f32 || chain.moments || chain.reducer == Reducer::max) return nullptr;
  Matcher matcher{chain, tiles};
  std::size_t tried = 0;
  const auto has_any = [&](auto... each) { return ((++tried, matcher.is(each)) || ...); };
  if (!std::apply(has_any, forms::All{})) return nullptr;
  return std::make_shared<FusedLoop>(matcher.fused(tried - 1));
}

void FusedLoop::finish(const Interpreter::Run& run, const Patches& patches, TileShape shape,
                       const FusedTile::Sums& sums) const {
  const auto rows_of = [&](std::optional<std::size_t> operand) {
    return operand ? Rows{patches[*operand].data, patches[*operand].row_step} : Rows{};
  };
  FusedTile tile{{}, rows_of(result), {}, shape};
  std::ranges::transform(sinks, tile.sums.begin(), [&](std::size_t sink) { return sums[sink]; });
  for (std::size_t i = 0; i < tile.leaves.size(); ++i) {
    const std::optional<std::size_t> instruction = instructions[i];
    tile.leaves[i] = instruction ? run.values(*instruction) : rows_of(operands[i]);
  }
  loop(tile);
}

}  // namespace sailfin::impl::cpu
#endif
