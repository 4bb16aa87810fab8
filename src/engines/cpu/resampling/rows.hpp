// Moves part of a row between a tensor of any float type and strides, and a buffer where its pixels
// lie packed in the wide type. This header is read once for each target.
#if defined(SAILFIN_CPU_RESAMPLING_ROWS) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_RESAMPLING_ROWS
#undef SAILFIN_CPU_RESAMPLING_ROWS
#else
#define SAILFIN_CPU_RESAMPLING_ROWS
#endif

#include <span>

#include "engines/cpu/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {

struct RowPart {
  int64_t pixels;
  int64_t channels;
  int64_t pixel_step;  ///< In the tensor, as is channel_step.
  int64_t channel_step;
};

/// A row, and its weight in a sum.
template <class T, class W>
struct Term {
  const T* row;
  W weight;
};

template <class T>
struct Rows {
  using W = Wide<T>;
  static constexpr hn::ScalableTag<W> d{};
  static constexpr int64_t width = lanes<W>;
  static constexpr std::size_t most_terms = 4;
  static constexpr int64_t ahead = 2048 / sizeof(T);

  /// The buffer becomes the sum of at most most_terms rows, or has it added.
  static void read(std::span<const Term<T, W>> terms, RowPart part, bool adds, W* buffer) {
    with_size(terms, [&](const auto& all) HWY_ATTR {
      for_each_vector(part, [&](int64_t place, int64_t offset, auto... some) HWY_ATTR {
        auto sum = adds ? read_neighbours(buffer + place, some...) : hn::Zero(d);
#pragma GCC unroll 4
        for (const auto& [row, weight] : all) {
          sum = hn::MulAdd(hn::Set(d, weight), read_vector(row + offset, some...), sum);
          prefetch(row + offset, ahead);
        }
        write_buffer(sum, buffer + place, some...);
      });
    });
  }

  /// Writes the sum of at most most_terms buffers.
  static void write_sum(std::span<const Term<W, W>> terms, RowPart part, T* row) {
    with_size(terms, [&](const auto& all) HWY_ATTR {
      for_each_vector(part, [&](int64_t place, int64_t offset, auto... some) HWY_ATTR {
        auto sum = hn::Zero(d);
#pragma GCC unroll 4
        for (const auto& [buffer, weight] : all)
          sum = hn::MulAdd(hn::Set(d, weight), read_neighbours(buffer + place, some...), sum);
        write_vector(sum, row + offset, some...);
        prefetch(row + offset, ahead);
      });
    });
  }

  static void write(const W* buffer, RowPart part, T* row) {
    const Term<W, W> term{buffer, 1};
    write_sum({&term, 1}, part, row);
  }

  static void clear(RowPart part, T* row) {
    if (part.pixel_step != part.channels || (part.channels > 1 && part.channel_step != 1))
      return write_sum({}, part, row);
    std::memset(row, 0, static_cast<std::size_t>(part.pixels * part.channels) * sizeof(T));
  }

 private:
  using Vector = hn::Vec<hn::ScalableTag<W>>;

  /// Less than a whole vector of neighbours.
  struct Some {
    int64_t count;
    int64_t step;
  };

  /// As an array, the terms stay in registers.
  template <class Item, class Use>
  static HWY_INLINE void with_size(std::span<const Item> items, const Use& use) {
    if (items.empty()) return use(std::array<Item, 0>{});
    if (items.size() == 1) return use(std::array{items[0]});
    if (items.size() == 2) return use(std::array{items[0], items[1]});
    if (items.size() == 3) return use(std::array{items[0], items[1], items[2]});
    use(std::array{items[0], items[1], items[2], items[3]});
  }

  template <class Visit>
  static HWY_INLINE void for_each_vector(RowPart part, const Visit& visit) {
    const bool is_one_run =
        part.channels == 1 || part.pixel_step == part.channels * part.channel_step;
    const int64_t runs = is_one_run ? 1 : part.pixels;
    const int64_t count = is_one_run ? part.pixels * part.channels : part.channels;
    const int64_t step = part.channels == 1 ? part.pixel_step : part.channel_step;
    for (int64_t run = 0; run < runs; ++run) {
      int64_t i = 0;
      for (; step == 1 && i + width <= count; i += width)
        visit(run * count + i, run * part.pixel_step + i);
      for (; i < count; i += width) {
        visit(run * count + i, run * part.pixel_step + i * step,
              Some{std::min(count - i, width), step});
      }
    }
  }

  static HWY_INLINE Vector read_vector(const T* from) { return load(d, from); }
  static HWY_NOINLINE Vector read_vector(const T* from, Some some) {
    if (some.step == 1) return load(d, from, some.count);
    T values[width] = {};
    for (int64_t i = 0; i < some.count; ++i) values[i] = from[i * some.step];
    return load(d, values);
  }

  template <class From, class... Few>
  static HWY_INLINE Vector read_neighbours(const From* from, Few... some) {
    return load(d, from, some.count...);
  }

  static HWY_INLINE void write_vector(Vector values, T* to) { store(d, values, to); }
  static HWY_NOINLINE void write_vector(Vector values, T* to, Some some) {
    if (some.step == 1) return store(d, values, to, some.count);
    T narrowed[width];
    store(d, values, narrowed);
    for (int64_t i = 0; i < some.count; ++i) to[i * some.step] = narrowed[i];
  }

  static HWY_INLINE void write_buffer(Vector values, W* to) { hn::StoreU(values, d, to); }
  static HWY_INLINE void write_buffer(Vector values, W* to, Some some) {
    store_lanes(d, values, to, some.count);
  }
};

/// Sums any number of rows into a buffer, a few at a time.
template <class T>
class RowSum {
 public:
  using W = Wide<T>;

  RowSum(RowPart part, W* buffer) : part_{part}, buffer_{buffer} {}

  void add(const T* row, W weight) {
    terms_[count_++] = {row, weight};
    if (count_ == terms_.size()) finish();
  }

  void finish() {
    if (count_ > 0 || !has_sum_) Rows<T>::read({terms_.data(), count_}, part_, has_sum_, buffer_);
    has_sum_ = true;
    count_ = 0;
  }

 private:
  RowPart part_;
  W* buffer_;
  std::array<Term<T, W>, Rows<T>::most_terms> terms_{};
  std::size_t count_ = 0;
  bool has_sum_ = false;
};

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
