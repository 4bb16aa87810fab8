#include "engines/cpu/chain/loops.hpp"

#include "engines/elements.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/chain/loops.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/chain/formulas.hpp"
#include "engines/cpu/chain/moves.hpp"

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

/// To the nearest that T holds. NaN becomes the least, and -0 becomes 0.
template <class T, class W>
struct Saturation {
  static HWY_INLINE Vector<W> of(Vector<W> x) {
    const Vector<W> least = std::numeric_limits<T>::lowest();
    const Vector<W> most = std::numeric_limits<T>::max();
    return math::rint(math::at_most(math::select(x > least, x, least), most)) + 0;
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
  /// A row in runs is moved as a tile of its own. Each run's padding lies under the next run.
  static void read(DType type, const Patch& from, const Rows& to, TileShape shape) {
    if (from.run == 1) return read_tile(type, from, to, shape);
    for (int64_t r = 0; r < shape.rows; ++r)
      read_tile(type, runs_of(type, from, r), {row(to, r), from.run},
                {shape.columns / from.run, from.run});
  }

  static void write(const Rows& from, DType type, const Patch& to, TileShape shape) {
    if (to.run == 1) return write_tile(from, type, to, shape);
    for (int64_t r = 0; r < shape.rows; ++r)
      write_tile({row(from, r), to.run}, type, runs_of(type, to, r),
                 {shape.columns / to.run, to.run});
  }

  static ValueLoop formula(const Instruction& instruction) {
    if (instruction.math == Math::round && !is_floating(instruction.type))
      return instruction.type == DType::u8 ? map_rows<Saturation<std::uint8_t, W>, 0>
                                           : map_rows<Saturation<std::int8_t, W>, 0>;
    if (instruction.math == Math::round)
      return instruction.type == DType::f16    ? round_to<Half>
             : instruction.type == DType::bf16 ? round_to<BFloat>
                                               : round_to<float>;
    ValueLoop loop = nullptr;
    with_formula(instruction.formula, [&]<class Each>(Each) {
      loop = loop_of<Each>(std::make_index_sequence<Each::arguments>{});
    });
    return loop;
  }

 private:
  static void read_tile(DType type, const Patch& from, const Rows& to, TileShape shape) {
    const Run run = run_of(from, to, shape);
    if (const Movers<W> movers = movers_for(type, run); movers.read != nullptr)
      return movers.read(from.data, run, row(to, 0));
    // Highway's portable conversion loses infinity.
    if constexpr (std::is_same_v<W, float> && HWY_TARGET != HWY_SCALAR &&
                  HWY_TARGET != HWY_EMU128) {
      if (type == DType::f64 && from.column_step == 1) return read_doubles(from, to, shape);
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

  static void write_tile(const Rows& from, DType type, const Patch& to, TileShape shape) {
    const Run run = run_of(to, from, shape);
    if (const Movers<W> movers = movers_for(type, run); movers.write != nullptr)
      return movers.write(row(from, 0), run, to.data);
    for (int64_t r = 0; r < shape.rows; ++r) {
      for (int64_t column = 0; column < shape.columns; ++column)
        impl::store(type, to.data, r * to.row_step + column * to.column_step, row(from, r)[column]);
    }
  }

  static W* row(const Rows& rows, int64_t number) {
    return static_cast<W*>(rows.data) + number * rows.pitch;
  }

  static Patch runs_of(DType type, const Patch& patch, int64_t row) {
    return {static_cast<std::byte*>(patch.data) + row * patch.row_step * size_of(type),
            patch.column_step, 1};
  }

  static Run run_of(const Patch& patch, const Rows& rows, TileShape shape) {
    return {shape.rows, shape.columns, patch.row_step, patch.column_step, rows.pitch};
  }

  /// None where single elements must do.
  static Movers<W> movers_for(DType type, const Run& run) {
    if (run.lane_step == 0) return {};
    if constexpr (std::is_same_v<W, float>) {
      if (type == DType::f16) return tile_movers<W, Half>(run);
      if (type == DType::bf16) return tile_movers<W, BFloat>(run);
      if (type == DType::u8) return tile_movers<W, std::uint8_t>(run);
      if (type == DType::i8) return tile_movers<W, std::int8_t>(run);
    }
    return type == (sizeof(W) == 4 ? DType::f32 : DType::f64) ? tile_movers<W, W>(run)
                                                              : Movers<W>{};
  }

  template <class T>
  static void round_to(Arguments from, const Rows& to, TileShape shape, bool is_padded) {
    if constexpr (std::is_same_v<W, float> && std::is_class_v<T>) {
      map_rows<Rounding<T>, 0>(from, to, shape, is_padded);
    } else {
      for (int64_t r = 0; r < shape.rows; ++r) {
        for (int64_t column = 0; column < round_up(shape.columns, lanes<W>); ++column) {
          const W value = row(from[0], r)[from[0].is_level ? 0 : column];
          if constexpr (std::is_class_v<T>)
            row(to, r)[column] = static_cast<float>(T::round(value));
          else
            row(to, r)[column] = static_cast<T>(value);
        }
      }
    }
  }

  template <class Each, std::size_t... I>
  static ValueLoop loop_of(std::index_sequence<I...> /*arguments*/) {
    return map_rows<Each, I...>;
  }

  template <class Each, std::size_t... I>
  static void map_rows(Arguments given, const Rows& result, TileShape shape, bool /*is_padded*/) {
    const Rows arguments[]{{given[I].data, given[I].pitch}...};  // No store can change a copy.
    const Rows to{result.data, result.pitch};
    // Arithmetic takes no longer than a loop's own work.
    constexpr int64_t together = is_arithmetic<Each> ? 4 : 1;
    const int64_t steps[]{(given[I].is_level ? 0 : lanes<W>)...};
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

  /// Totals come this way.
  static void read_doubles(const Patch& from, const Rows& to, TileShape shape) {
    constexpr hn::ScalableTag<double> wide;
    constexpr hn::Rebind<float, decltype(wide)> narrow;
    for (int64_t r = 0; r < shape.rows; ++r) {
      const double* const values = static_cast<double*>(from.data) + r * from.row_step;
      for (int64_t at = 0; at < round_up(shape.columns, lanes<W>); at += lanes<double>) {
        const int64_t count = std::clamp<int64_t>(shape.columns - at, 0, lanes<double>);
        const auto next = count == lanes<double> ? load(wide, values + at)
                                                 : load(wide, values + (count > 0 ? at : 0), count);
        hn::StoreU(hn::DemoteTo(narrow, next), narrow, row(to, r) + at);
      }
    }
  }
};

template <class W>
constexpr ChainLoops loops_of{lanes<W>, Loops<W>::read, Loops<W>::write, Loops<W>::formula};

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
