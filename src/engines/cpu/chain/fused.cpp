#include "engines/cpu/chain/fused.hpp"

#include <algorithm>

#include "engines/cpu/chain/fused_forms.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/chain/fused.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/chain/streams.hpp"
#include "engines/cpu/chain/vector_math.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {

using forms::Call;
using forms::Leaf;
using forms::Summed;
using Floats = hn::Vec<hn::ScalableTag<float>>;

constexpr hn::ScalableTag<float> d;
constexpr int64_t width = lanes<float>;

// ---- A form as nodes ----

template <std::size_t Number, bool IsLevel>
constexpr void list(Leaf<Number, IsLevel> /*leaf*/, FusedLoop::Node*& to) {
  *to++ = {.leaf = Number, .is_level = IsLevel};
}
template <Function Which, class... Below>
constexpr void list(Call<Which, Below...> /*call*/, FusedLoop::Node*& to) {
  *to++ = {true, Which};
  (list(Below{}, to), ...);
}

template <class... Trees>
struct Nodes {
  constexpr Nodes() {
    FusedLoop::Node* end = all.data();
    (list(Trees{}, end), ...);
    count = static_cast<std::size_t>(end - all.data());
    for (const FusedLoop::Node& node : *this) leaves |= node.is_call ? 0 : 1U << node.leaf;
    for (const FusedLoop::Node& node : *this) levels |= node.is_level ? 1U << node.leaf : 0;
  }
  [[nodiscard]] constexpr const FusedLoop::Node* begin() const { return all.data(); }
  [[nodiscard]] constexpr const FusedLoop::Node* end() const { return all.data() + count; }

  std::array<FusedLoop::Node, 24> all{};
  std::size_t count = 0;
  unsigned leaves = 0;  ///< A bit for each, as in the next.
  unsigned levels = 0;
};

template <class... Trees>
constexpr Nodes<Trees...> nodes_of;

// ---- Loops ----

/// At one row of the leaves, of which the first two are of type T. As a local variable, it is in
/// registers.
template <class T, class... Trees>
class Cursor {
 public:
  HWY_INLINE Cursor(Arguments leaves, int64_t first) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < FusedLoop::most_leaves; ++i) {
      const Rows leaf =
          has(nodes_of<Trees...>.leaves, i) ? Rows{leaves[i].data, leaves[i].pitch} : Rows{};
      pitches_[i] =
          leaf.pitch * (i < FusedLoop::large_leaves ? int64_t{sizeof(T)} : int64_t{sizeof(float)});
      rows_[i] = static_cast<const std::byte*>(leaf.data) + first * pitches_[i];
    }
  }

  HWY_INLINE void start_row() {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < FusedLoop::most_leaves; ++i)
      levels_[i] = has(nodes_of<Trees...>.levels, i) ? *row<float>(i) : 0;
  }
  HWY_INLINE void end_row() {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < FusedLoop::most_leaves; ++i) rows_[i] += pitches_[i];
  }

  template <int64_t Count>
  HWY_INLINE void ask_for(int64_t column, int64_t ahead) const {
    prefetch_lines<Count>(row<T>(0) + column, ahead);
    if (has(nodes_of<Trees...>.leaves, 1)) prefetch_lines<Count>(row<T>(1) + column, ahead);
  }

  template <int64_t Count>
  HWY_INLINE void ask_for_band(int64_t column, int64_t pitch) const {
    prefetch_band<Count>(row<T>(0) + column, pitch);
    if (has(nodes_of<Trees...>.leaves, 1)) prefetch_band<Count>(row<T>(1) + column, pitch);
  }

  template <std::size_t Number, bool IsLevel>
  [[nodiscard]] HWY_INLINE Floats value(Leaf<Number, IsLevel> /*leaf*/, int64_t column,
                                        auto... count) const {
    using Stored = std::conditional_t<(Number < FusedLoop::large_leaves), T, float>;
    return IsLevel ? hn::Set(d, levels_[Number]) : load(d, row<Stored>(Number) + column, count...);
  }
  template <Function Which, class... Below>
  [[nodiscard]] HWY_INLINE Floats value(Call<Which, Below...> /*call*/, int64_t column,
                                        auto... count) const {
    const Floats of[]{value(Below{}, column, count...)...};
    if constexpr (Which == Function::multiply_add)
      return hn::MulAdd(of[0], of[1], of[2]);
    else if constexpr (Which == Function::exp)
      return math::exp(Vector<float>{of[0]}).raw;
    else if constexpr (Which == Function::multiply)
      return of[0] * of[1];
    else
      return Which == Function::add ? of[0] + of[1] : of[0] - of[1];
  }

 private:
  static constexpr bool has(unsigned bits, std::size_t leaf) { return (bits >> leaf & 1U) != 0; }

  template <class Stored>
  [[nodiscard]] HWY_INLINE const Stored* row(std::size_t leaf) const {
    return reinterpret_cast<const Stored*>(rows_[leaf]);
  }

  const std::byte* rows_[FusedLoop::most_leaves];
  int64_t pitches_[FusedLoop::most_leaves];  ///< In bytes.
  float levels_[FusedLoop::most_leaves];
};

template <class T, class Tree>
void compute(Arguments leaves, const Rows& to, TileShape shape, bool is_padded) {
  constexpr int64_t line = line_elements<T>;
  constexpr int64_t together = std::min<int64_t>(2 * width, line);
  Cursor<T, Tree> at{leaves, 0};
  auto* result = static_cast<T*>(to.data);
  const int64_t pitch = to.pitch;
  const int64_t ahead = distance_ahead<T>(leaves[0], shape);
  const int64_t result_ahead = distance_ahead<T>(to, shape);
  const int64_t tail = shape.columns % width;
  const int64_t stored_tail = is_padded ? width : tail;
  for (int64_t r = 0; r < shape.rows; ++r, at.end_row(), result += pitch) {
    at.start_row();
    int64_t column = 0;
    for (; column + together <= shape.columns; column += together) {
      at.template ask_for<line>(column, ahead);
      prefetch(result + column, result_ahead);
#pragma GCC unroll 2
      for (int64_t i = 0; i < together; i += width)
        store(d, at.value(Tree{}, column + i), result + column + i);
    }
    if (together > width && column + width <= shape.columns) {
      store(d, at.value(Tree{}, column), result + column);
      column += width;
    }
    if (tail > 0) store(d, at.value(Tree{}, column, tail), result + column, stored_tail);
  }
}

template <class T, class... Terms>
void sum_along_rows(Arguments leaves, const Sums& given, TileShape shape) {
  const Sums to = given;
  Cursor<T, Terms...> at{leaves, 0};
  const int64_t ahead = distance_ahead<T>(leaves[0], shape);
  const int64_t tail = shape.columns % width;
  const auto is_in_tail = hn::FirstN(d, static_cast<std::size_t>(tail));
  // Short rows that add to the same sum share the work of adding up the lanes.
  const int64_t together = to.row_step == 0 ? 64 / (shape.columns / width + 1) : 1;
  int64_t taken = 0;
  Floats even[]{hn::Zero(d), hn::Zero(d)};
  Floats odd[]{hn::Zero(d), hn::Zero(d)};
  for (int64_t r = 0; r < shape.rows; ++r, at.end_row()) {
    at.start_row();
    int64_t column = 0;
    for (; column + 2 * width <= shape.columns; column += 2 * width) {
      at.template ask_for<2 * width>(column, ahead);
      std::size_t i = 0;
      ((even[i] += at.value(Terms{}, column), odd[i] += at.value(Terms{}, column + width), ++i),
       ...);
    }
    if (std::size_t i = 0; column + width <= shape.columns) {
      ((even[i] += at.value(Terms{}, column), ++i), ...);
      column += width;
    }
    if (std::size_t i = 0; tail > 0)
      ((odd[i] += hn::IfThenElseZero(is_in_tail, at.value(Terms{}, column, tail)), ++i), ...);
    if (++taken < together && r + 1 < shape.rows) continue;
    taken = 0;
#pragma GCC unroll 2
    for (std::size_t i = 0; i < sizeof...(Terms); ++i) {
      to.of[i][r * to.row_step] += hn::GetLane(hn::SumOfLanes(d, even[i] + odd[i]));
      even[i] = odd[i] = hn::Zero(d);
    }
  }
}

HWY_INLINE void add_widened(Floats values, double* to, auto... count) {
  constexpr hn::ScalableTag<double> wide;
  float all[width];
  store(d, values, all);
#pragma GCC unroll 2
  for (int64_t i = 0; i < width; i += lanes<double>) {
    const auto more = hn::PromoteTo(wide, load(hn::Rebind<float, decltype(wide)>{}, all + i));
    if (((i < count) && ...)) add_to(to + i, more, std::min(count - i, lanes<double>)...);
  }
}

/// It writes the value too, unless that is the leaf X.
template <class T, class Value, class... Terms>
void sum_down_columns(Arguments leaves, const Sums& given, TileShape shape) {
  constexpr bool has_value = !std::is_same_v<Value, forms::Tokens::X>;
  const Sums to = given;
  const auto take = [&]<int64_t Vectors>(Range rows, int64_t column, auto... count) HWY_ATTR {
    Floats sums[Vectors][sizeof...(Terms)];
#pragma GCC unroll 4
    for (auto& each : sums) {
      each[0] = hn::Zero(d);
      each[sizeof...(Terms) - 1] = hn::Zero(d);
    }
    Cursor<T, Terms..., Value> at{leaves, rows.begin};
    const int64_t pitch = leaves[0].pitch;
    for (int64_t r = rows.begin; r < rows.end; ++r, at.end_row()) {
      at.start_row();
      T* const result =
          has_value ? static_cast<T*>(to.result.data) + r * to.result.pitch + column : nullptr;
      // With a value, an earlier pass has read the leaves.
      if constexpr (has_value)
        prefetch_band<Vectors * width>(result, to.result.pitch);
      else
        at.template ask_for_band<Vectors * width>(column, pitch);
#pragma GCC unroll 4
      for (int64_t v = 0; v < Vectors; ++v) {
        std::size_t i = 0;
        ((sums[v][i] += at.value(Terms{}, column + v * width, count...), ++i), ...);
        if constexpr (has_value)
          store(d, at.value(Value{}, column + v * width, count...), result + v * width, count...);
      }
    }
#pragma GCC unroll 2
    for (std::size_t i = 0; i < sizeof...(Terms); ++i) {
#pragma GCC unroll 4
      for (int64_t v = 0; v < Vectors; ++v)
        add_widened(sums[v][i], to.of[i] + column + v * width, count...);
    }
  };
  for_each_strip<width>(shape, take);
}

template <class T, class Tree>
constexpr FusedLoop loop_of(Tree /*form*/) {
  return {nodes_of<Tree>, compute<T, Tree>};
}

template <class T, bool AlongRows, class... Terms>
constexpr FusedLoop loop_of(Summed<AlongRows, Terms...> /*form*/) {
  if constexpr (AlongRows)
    return {nodes_of<Terms...>, nullptr, sum_along_rows<T, Terms...>, true, sizeof...(Terms)};
  else
    return {nodes_of<Terms...>, nullptr, sum_down_columns<T, forms::Tokens::X, Terms...>, false,
            sizeof...(Terms)};
}

template <class T, class Value, class... Terms>
constexpr FusedLoop loop_of(forms::Both<Value, Terms...> /*form*/) {
  return {nodes_of<Terms..., Value>, nullptr, sum_down_columns<T, Value, Terms...>, false,
          sizeof...(Terms)};
}

/// Each pass comes with level statistics first, and then without.
template <class T, class... First, class... Level, class... Others>
constexpr auto loops_of(forms::List<First...> /*first*/, forms::List<Level...> /*level*/,
                        forms::List<Others...> /*others*/) {
  std::array<FusedLoop, sizeof...(First) + 2 * sizeof...(Level)> all{loop_of<T>(First{})...};
  std::size_t i = sizeof...(First);
  ((all[i++] = loop_of<T>(Level{}), all[i++] = loop_of<T>(Others{})), ...);
  return all;
}

template <class T>
constexpr auto all_loops =
    loops_of<T>(forms::TokenGradients{}, forms::Passes<true>::All{}, forms::Passes<false>::All{});

}  // namespace

std::span<const FusedLoop> all_fused_loops(DType type) {
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  if (type == DType::bf16) return all_loops<BFloat>;
#endif
  return type == DType::f32 ? all_loops<float> : std::span<const FusedLoop>{};
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(all_fused_loops);

std::span<const FusedLoop> fused_loops(DType type) {
  return HWY_DYNAMIC_DISPATCH(all_fused_loops)(type);
}

}  // namespace sailfin::impl::cpu
#endif
