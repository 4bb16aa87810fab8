#include "engines/cpu/chain/loops.hpp"

#include "engines/elements.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/chain/loops.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/chain/formulas.hpp"
#include "engines/cpu/staging.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct Rounding {
  static constexpr std::size_t arguments = 1;

  static HWY_INLINE Vector<float> of(Vector<float> x) {
    return widen<T>(Vector<float>::d, narrow<T>(Vector<float>::d, x.raw));
  }
};

template <class Each>
constexpr bool is_arithmetic =
    std::is_same_v<Each, math::add_function> || std::is_same_v<Each, math::subtract_function> ||
    std::is_same_v<Each, math::multiply_function> ||
    std::is_same_v<Each, math::multiply_add_function>;

template <class W>
class Loops {
  static constexpr hn::ScalableTag<W> d{};

 public:
  static void read(DType type, const Patch& from, const Rows& to, TileShape shape) {
    if (const Movers<W> movers = movers_for(type, from); movers.read != nullptr) {
      return movers.read(from.data, run_of(from, to, shape), row(to, 0));
    }
    if (type == DType::f64 && from.column_step == 0) return repeat<double>(from, to, shape);
    if (type == DType::f32 && from.column_step == 0) return repeat<float>(from, to, shape);
    for (int64_t r = 0; r < shape.rows; ++r) {
      const auto load = [&](int64_t column) {
        return static_cast<W>(
            impl::load(type, from.data, r * from.row_step + column * from.column_step));
      };
      std::fill_n(row(to, r), round_up(shape.columns, lanes<W>), load(0));
      for (int64_t column = 1; from.column_step != 0 && column < shape.columns; ++column)
        row(to, r)[column] = load(column);
    }
  }

  static void write(const Rows& from, DType type, const Patch& to, TileShape shape) {
    if (const Movers<W> movers = movers_for(type, to); movers.write != nullptr) {
      return movers.write(row(from, 0), run_of(to, from, shape), to.data);
    }
    for (int64_t r = 0; r < shape.rows; ++r) {
      for (int64_t column = 0; column < shape.columns; ++column)
        impl::store(type, to.data, r * to.row_step + column * to.column_step, row(from, r)[column]);
    }
  }

  static void apply(const Instruction& instruction, const std::array<Rows, 4>& arguments,
                    const Rows& to, TileShape shape) {
    const auto map = [&]<class Each>(Each) HWY_ATTR {
      map_rows<Each>(arguments, to, shape, std::make_index_sequence<Each::arguments>{});
    };
    if (instruction.math == Math::formula) return with_formula(instruction.formula, map);
    if constexpr (std::is_same_v<W, float>) {
      if (instruction.type == DType::f16) return map(Rounding<Half>{});
      map(Rounding<BFloat>{});
    } else {
      for (int64_t r = 0; r < shape.rows; ++r) {
        std::transform(row(arguments[0], r), row(arguments[0], r) + shape.columns, row(to, r),
                       [&](double value) {
                         float narrowed = 0;
                         impl::store(instruction.type, &narrowed, 0, value);
                         return impl::load(instruction.type, &narrowed, 0);
                       });
      }
    }
  }

  static void add_up(const Rows& from, const ColumnSums& to, TileShape shape) {
    const int64_t whole = shape.columns / lanes<double> * lanes<double>;
    const auto add = [&]<bool Squares>(std::bool_constant<Squares>) HWY_ATTR {
      add_columns<Squares>(hn::ScalableTag<double>{}, from, to, shape.rows, {0, whole});
      add_columns<Squares>(hn::CappedTag<double, 1>{}, from, to, shape.rows,
                           {whole, shape.columns});
    };
    to.squares != nullptr ? add(std::true_type{}) : add(std::false_type{});
  }

  static void add_along(const Rows& from, const RowSums& to, TileShape shape) {
    to.squares != nullptr ? add_rows<true>(from, to, shape) : add_rows<false>(from, to, shape);
  }

  static void take_max_along(const Rows& from, double* largest, TileShape shape) {
    for (int64_t r = 0; r < shape.rows; ++r) {
      const W* const values = row(from, r);
      auto best = hn::Set(d, static_cast<W>(-HUGE_VAL));
      auto is_number = hn::Eq(best, best);
      int64_t column = 0;
      for (; column + lanes<W> <= shape.columns; column += lanes<W>) {
        const auto next = hn::LoadU(d, values + column);
        best = hn::Max(best, next);
        is_number = hn::And(is_number, hn::Eq(next, next));
      }
      largest[r] = larger(largest[r], hn::AllTrue(d, is_number)
                                          ? double{hn::GetLane(hn::MaxOfLanes(d, best))}
                                          : double{NAN});
      for (; column < shape.columns; ++column) largest[r] = larger(largest[r], values[column]);
    }
  }

  static void take_max(const Rows& from, double* largest, TileShape shape) {
    for (int64_t first = 0; first < shape.columns; first += lanes<W>) {
      Vector<W> best{-HUGE_VAL};
      for (int64_t r = 0; r < shape.rows; ++r)
        best = math::maximum_function::of(best, Vector<W>{hn::LoadU(d, row(from, r) + first)});
      W values[lanes<W>];
      hn::StoreU(best.raw, d, values);
      for (int64_t i = 0; i < std::min(lanes<W>, shape.columns - first); ++i)
        largest[first + i] = larger(largest[first + i], values[i]);
    }
  }

 private:
  static W* row(const Rows& rows, int64_t number) {
    return static_cast<W*>(rows.data) + number * rows.pitch;
  }

  static Run run_of(const Patch& patch, const Rows& rows, TileShape shape) {
    return {shape.rows, shape.columns, patch.row_step, patch.column_step, rows.pitch};
  }

  /// None where single elements must do.
  static Movers<W> movers_for(DType type, const Patch& patch) {
    if (patch.column_step == 0) return {};
    View view;
    view.lane_step = patch.column_step;
    view.pixel_step = patch.row_step;
    if constexpr (std::is_same_v<W, float>) {
      if (type == DType::f16) return movers_of<W, Half>(view);
      if (type == DType::bf16) return movers_of<W, BFloat>(view);
    }
    return size_of(type) == sizeof(W) ? movers_of<W, W>(view) : Movers<W>{};
  }

  template <class Each, std::size_t... I>
  static HWY_NOINLINE void map_rows(const std::array<Rows, 4> arguments, const Rows to,
                                    TileShape shape, std::index_sequence<I...>) {
    // Arithmetic takes no longer than a loop's own work.
    constexpr int64_t together = is_arithmetic<Each> ? 4 : 1;
    const int64_t steps[]{(arguments[I].is_level ? 0 : lanes<W>)...};
    for (int64_t r = 0; r < shape.rows; ++r) {
      const W* from[]{row(arguments[I], r)...};
      W* at = row(to, r);
      const auto take = [&](int64_t vectors) HWY_ATTR {
#pragma GCC unroll 4
        for (int64_t i = 0; i < vectors; ++i) {
          const auto value = Each::of(Vector<W>{hn::LoadU(d, from[I] + i * steps[I])}...);
          hn::StoreU(value.raw, d, at + i * lanes<W>);
        }
        ((from[I] += vectors * steps[I]), ...);
        at += vectors * lanes<W>;
      };
      int64_t left = ceil_div(shape.columns, lanes<W>);
      for (; left >= together; left -= together) take(together);
      for (; together > 1 && left > 0; --left) take(1);
    }
  }

  template <class T>
  static void repeat(const Patch& from, const Rows& to, TileShape shape) {
    for (int64_t r = 0; r < shape.rows; ++r) {
      const auto value = hn::Set(d, static_cast<W>(static_cast<T*>(from.data)[r * from.row_step]));
      for (int64_t column = 0; column < shape.columns; column += lanes<W>)
        hn::StoreU(value, d, row(to, r) + column);
    }
  }

  /// Adds the values at one place to a sum; or their distances from an origin, and the squares.
  template <bool Squares, class D, class V>
  static HWY_INLINE void add_wide(D wide, const W* at, V origin, V& sum, V& squares) {
    V values;
    if constexpr (std::is_same_v<W, double>)
      values = hn::LoadU(wide, at);
    else
      values = hn::PromoteTo(wide, hn::LoadU(hn::Rebind<W, D>{}, at));
    if constexpr (Squares) {
      values = values - origin;
      squares = hn::MulAdd(values, values, squares);
    }
    sum = sum + values;
  }

  template <bool Squares, class D>
  static void add_columns(D wide, const Rows from, const ColumnSums to, int64_t rows,
                          Range columns) {
    for (int64_t column = columns.begin; column < columns.end;
         column += static_cast<int64_t>(hn::MaxLanes(wide))) {
      const auto origin = Squares ? hn::LoadU(wide, to.origins + column) : hn::Zero(wide);
      auto sum = hn::Zero(wide);
      auto squares = hn::Zero(wide);
      for (int64_t r = 0; r < rows; ++r)
        add_wide<Squares>(wide, row(from, r) + column, origin, sum, squares);
      hn::StoreU(hn::LoadU(wide, to.sums + column) + sum, wide, to.sums + column);
      if constexpr (Squares)
        hn::StoreU(hn::LoadU(wide, to.squares + column) + squares, wide, to.squares + column);
    }
  }

  template <bool Squares>
  static void add_rows(const Rows from, const RowSums to, TileShape shape) {
    constexpr hn::ScalableTag<double> wide;
    constexpr int64_t ways = 4;  // Each addition waits for the one before it.
    const auto total = [&](const auto* parts) HWY_ATTR {
      return hn::GetLane(hn::SumOfLanes(wide, (parts[0] + parts[1]) + (parts[2] + parts[3])));
    };
    for (int64_t r = 0; r < shape.rows; ++r) {
      const W* const values = row(from, r);
      const double origin = Squares ? to.origins[r] : 0;
      const auto zero = hn::Zero(wide);
      hn::Vec<decltype(wide)> sums[ways]{zero, zero, zero, zero};
      hn::Vec<decltype(wide)> squares[ways]{zero, zero, zero, zero};
      int64_t column = 0;
      for (; column + ways * lanes<double> <= shape.columns; column += ways * lanes<double>) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < ways; ++i) {
          add_wide<Squares>(wide, values + column + i * lanes<double>, hn::Set(wide, origin),
                            sums[i], squares[i]);
        }
      }
      for (; column + lanes<double> <= shape.columns; column += lanes<double>)
        add_wide<Squares>(wide, values + column, hn::Set(wide, origin), sums[0], squares[0]);
      to.sums[r] += total(sums);
      if constexpr (Squares) to.squares[r] += total(squares);
      for (; column < shape.columns; ++column) {
        const double distance = values[column] - origin;
        to.sums[r] += distance;
        if constexpr (Squares) to.squares[r] += distance * distance;
      }
    }
  }
};

template <class W>
constexpr ChainLoops loops_of{
    lanes<W>,         Loops<W>::read,     Loops<W>::write,     Loops<W>::apply,
    Loops<W>::add_up, Loops<W>::take_max, Loops<W>::add_along, Loops<W>::take_max_along};

}  // namespace

const ChainLoops* loops_for(DType compute) {
  return compute == DType::f64 ? &loops_of<double> : &loops_of<float>;
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(loops_for);

const ChainLoops& chain_loops(DType compute) { return *HWY_DYNAMIC_DISPATCH(loops_for)(compute); }

}  // namespace sailfin::impl::cpu
#endif
