// Launches for kernels/convolution/general.cu, and the model that shares out its sums.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/limits.hpp"
#include "engines/gpu/convolution/gemm.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr int most_team_bits = 5;
constexpr int64_t image_tile = 4;

/// Of two numbers with no common divisor, by Euclid's algorithm.
int64_t inverse_modulo(int64_t value, int64_t modulus) {
  int64_t inverse = 1;
  for (int64_t next = 0, rest = modulus; rest != 0; value = std::exchange(rest, value % rest))
    inverse = std::exchange(next, inverse - value / rest * next);
  return (inverse % modulus + modulus) % modulus;
}

/// One that leaves every tensor is never taken, and must only not overflow.
int64_t step_of(int64_t stride, int64_t count) {
  return stride * std::min(count, 2 * max_offset / std::max<int64_t>(std::abs(stride), 1) + 1);
}

/// A coordinate of the result.
struct Digit {
  sf::GeneralDigit* arguments;
  Five moves;
  int64_t source_apart;  ///< About how far the reads of neighbouring results are.
};

/// How the terms of each sum are dealt out.
struct Sharing {
  int64_t images = 1;
  std::size_t team_loop = 0;
  int team_bits = 0;
  std::array<int, 4> split_bits{};
  std::array<int64_t, 4> terms{};  ///< That a thread then has in each loop.
  int64_t splits = 1;
  double cycles = std::numeric_limits<double>::infinity();
};

class Planner {
 public:
  Planner(Steps& steps, const ConvTask& task)
      : steps_{steps},
        task_{task},
        is_wgrad_{task.is(ConvDirection::wgrad)},
        is_dgrad_{task.is(ConvDirection::dgrad)},
        source_{is_dgrad_ ? task.y : task.x},
        factors_{is_wgrad_ ? task.y : task.unflipped_weights()},
        result_{is_wgrad_   ? task.unflipped_weights()
                : is_dgrad_ ? task.x
                            : task.y},
        loops_{static_cast<std::size_t>(task.spatial_rank) + 1} {
    describe_channels();
    for (std::size_t i = 1; i < loops_; ++i) describe_axis(sf::conv_rank - i, a_.loops[i]);
    auto most = static_cast<double>(result_.elements());
    for (const int64_t terms : terms_) most *= static_cast<double>(terms);
    used_share_ = std::min(task.products() / most, 1.0);
    // Neighbouring lanes write neighbouring results. Wgrad reads far more than it writes.
    std::ranges::stable_sort(digits_, {}, [&](const Digit& digit) {
      return is_wgrad_ && digit.source_apart > 0 ? digit.source_apart
             : is_wgrad_                         ? std::abs(digit.arguments->factor_step)
                                                 : std::abs(digit.arguments->result_step);
    });
  }

  void add() {
    Sharing best;
    for (const int64_t images : {int64_t{1}, image_tile}) {
      for (std::size_t loop = 0; loop < loops_ && images <= a_.image_count; ++loop) {
        const int most = std::min(bits_below(2 * terms_[loop] - 1), most_team_bits);
        for (int bits = loop == 0 ? 0 : 1; bits <= most; ++bits) {
          const Sharing each = split({images, loop, bits});
          if (each.cycles < best.cycles) best = each;
        }
      }
    }
    steps_.cycles += best.cycles;
    launch(best);
  }

 private:
  void add_digit(sf::GeneralDigit& digit, int64_t extent, std::size_t axis, int64_t distance,
                 int64_t source_apart) {
    Five moves{};
    moves.at(axis) = distance;
    digit.extent = divider(extent);
    digit.result_step = distance * result_.strides.at(axis);
    digits_.push_back({&digit, moves, std::abs(source_apart)});
  }

  void describe_channels() {
    const int64_t columns = is_dgrad_ ? task_.group_channels : task_.group_filters;
    const int64_t sources = is_dgrad_ ? task_.group_filters : task_.group_channels;
    const std::size_t image_axis = is_wgrad_ ? 1 : 0;
    a_.column.factor_step = factors_.strides[is_wgrad_ || is_dgrad_ ? 1 : 0];
    a_.group.factor_step = task_.group_filters * factors_.strides.at(image_axis);
    a_.group.source_step = sources * source_.strides[1];
    a_.images.source_step = source_.strides.at(image_axis);
    a_.image_count = result_.extents.at(image_axis);
    add_digit(a_.column, columns, 1 - image_axis, 1, 0);
    add_digit(a_.group, task_.groups, 1 - image_axis, columns, a_.group.source_step);
    add_digit(a_.images, a_.image_count, image_axis, 1, a_.images.source_step);

    // The loop over channels, or in wgrad over the batch, is an axis with one result.
    const int64_t depth = is_wgrad_ ? task_.batch() : sources;
    sf::GeneralLoop& loop = a_.loops[0];
    loop.digit.inner = loop.digit.extent = divider(1);
    loop.source_stride = source_.strides.at(1 - image_axis);
    loop.factor_stride = factors_.strides[is_wgrad_ || is_dgrad_ ? 0 : 1];
    if (is_dgrad_) {
      factors_.address.offset += (depth - 1) * loop.factor_stride * size_of(task_.type());
      loop.factor_stride = -loop.factor_stride;
    }
    describe_loop(loop, {.input = depth,
                         .output = depth,
                         .window = depth,
                         .pad_before = is_dgrad_ ? depth - 1 : 0});
  }

  void describe_axis(std::size_t axis, sf::GeneralLoop& loop) {
    WindowAxis window = task_.axes.at(axis - 2);
    // Steps that are never taken may be of any size.
    if (window.window == 1) window.dilation = 1;
    if (window.output == 1) window.stride = is_dgrad_ ? window.input + window.pad_before : 1;
    if (is_wgrad_) {
      std::swap(window.window, window.output);
      std::swap(window.stride, window.dilation);
    }
    loop.source_stride = source_.strides.at(axis);
    loop.factor_stride = factors_.strides.at(axis);
    describe_loop(loop, window);
    add_digit(loop.digit, result_.extents.at(axis), axis, 1,
              is_dgrad_ ? loop.source_stride : step_of(loop.source_stride, window.stride));
  }

  void describe_loop(sf::GeneralLoop& loop, const WindowAxis& axis) {
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    const int64_t skip = axis.dilation / common;
    const int64_t period = axis.stride / common;
    loop.stride = divider(axis.stride);
    loop.dilation = divider(axis.dilation);
    loop.common = divider(common);
    loop.skip = divider(skip);
    loop.inverse = inverse_modulo(period, skip);
    loop.window = axis.window;
    loop.sources = is_dgrad_ ? axis.output : axis.input;
    loop.pad = axis.pad_before;
    loop.source_step = step_of(loop.source_stride, is_dgrad_ ? skip : axis.dilation);
    loop.factor_step = is_dgrad_ ? -step_of(loop.factor_stride, period) : loop.factor_stride;
    is_small_ &= std::max(axis.dilation, axis.stride) < 1 << 29 && (!is_dgrad_ || skip < 1 << 15);
    const int64_t terms = is_dgrad_
                              ? std::min(ceil_div(axis.window, period), ceil_div(axis.output, skip))
                              : std::min(axis.window, ceil_div(axis.input, axis.dilation));
    terms_.push_back(std::max<int64_t>(terms, 1));
  }

  [[nodiscard]] int64_t extent_of(const Digit& digit, int64_t images) const {
    return digit.arguments == &a_.images ? ceil_div(a_.image_count, images)
                                         : digit.arguments->extent.value;
  }

  [[nodiscard]] int64_t tiles(int64_t images) const {
    return result_.elements() / a_.image_count * ceil_div(a_.image_count, images);
  }

  /// How many lines of the cache a warp's load of sources touches, or of factors.
  [[nodiscard]] double lines(const Sharing& s, bool of_factors) const {
    constexpr int64_t line_bytes = 128;
    const int64_t size = size_of(task_.type());
    int64_t lanes = steps_.gpu.lanes;
    int64_t runs = 1;
    int64_t bytes = size;
    const auto spread = [&](int64_t count, int64_t apart) {
      count = std::min(count, lanes);
      lanes = ceil_div(lanes, count);
      if (std::abs(apart) * size >= line_bytes) {
        runs *= count;
      } else {
        bytes += (count - 1) * std::abs(apart) * size;
      }
    };
    const sf::GeneralLoop& loop = a_.loops[s.team_loop];
    spread(int64_t{1} << s.team_bits, of_factors ? loop.factor_step : loop.source_step);
    for (const Digit& digit : digits_)
      spread(extent_of(digit, s.images),
             of_factors ? digit.arguments->factor_step : digit.source_apart);
    return static_cast<double>(
        std::min<int64_t>(runs * ceil_div(bytes, line_bytes), steps_.gpu.lanes));
  }

  /// Blocks that differ only in their column read the same sources. In wgrad so do those that
  /// differ in their taps, and all of them but the columns read the same dy.
  [[nodiscard]] double traffic_cycles(const Sharing& s) const {
    double source_reads = 1;
    double factor_reads = 1;
    int64_t room = sf::conv_threads >> s.team_bits;
    for (const Digit& digit : digits_) {
      const int64_t extent = extent_of(digit, s.images);
      const auto blocks = static_cast<double>(ceil_div(extent, room));
      room = ceil_div(room, extent);
      const bool is_column = digit.arguments == &a_.column;
      if (digit.arguments == &a_.group) continue;
      if (is_column || (is_wgrad_ && digit.arguments != &a_.images)) source_reads *= blocks;
      if (!is_column && is_wgrad_) factor_reads *= blocks;
    }
    const double dy = steps_.memory_cycles(task_.y.elements() * size_of(task_.type()));
    const double both = steps_.memory_cycles(task_.moved_bytes());
    // The second-level cache is about twice as fast as memory.
    return both +
           used_share_ *
               ((source_reads - 1) * (is_dgrad_ ? dy : both - dy) + (factor_reads - 1) * dy) / 2;
  }

  /// Splits the longest loops until the device is full and no sum is very long, and models that.
  [[nodiscard]] Sharing split(Sharing s) const {
    constexpr int64_t shortest_sum = 64;
    constexpr int64_t longest_loop = 4096;
    const auto terms = std::span{s.terms}.first(loops_);
    std::ranges::copy(terms_, terms.begin());
    terms[s.team_loop] = ceil_div(terms[s.team_loop], int64_t{1} << s.team_bits);
    const auto all_terms = [&] {
      return std::reduce(terms.begin(), terms.end(), int64_t{1}, std::multiplies{});
    };
    const int64_t threads = tiles(s.images) << s.team_bits;
    const int64_t bytes = tiles(s.images) * s.images * size_of(sum_type(task_.type()));
    const int64_t room = std::min(most_partial_bytes, steps_.workspace_limit);
    for (; 2 * s.splits * bytes <= room; s.splits *= 2) {
      const auto longest = std::ranges::max_element(terms);
      const bool is_idle = threads * s.splits < 2 * resident_threads(steps_.gpu);
      const bool is_short = all_terms() < shortest_sum * (s.splits > 1 ? 1 : 2);
      if (*longest <= longest_loop && (!is_idle || is_short)) break;
      *longest = ceil_div(*longest, int64_t{2});
      ++s.split_bits.at(static_cast<std::size_t>(longest - terms.begin()));
    }

    const auto images = static_cast<double>(s.images);
    const auto longest = static_cast<double>(all_terms());
    // A warp waits for its longest sum, so it gains only some of what its lanes skip.
    const double steps = longest * std::sqrt(used_share_);
    const double rows = steps / static_cast<double>(std::ranges::max(terms));
    const double lanes = static_cast<double>(threads) * static_cast<double>(s.splits);
    const double instructions = 80 + 45 * static_cast<double>(loops_) + rows * (20 + images) +
                                steps * (4 + 3 * images) + 3 * s.team_bits * images;
    const double loads = steps * (images * lines(s, false) + lines(s, true));
    constexpr double latency = 120;
    s.cycles = std::max({steps_.issue_cycles(2 * lanes * instructions),
                         1.6 * loads * lanes / steps_.gpu.lanes / steps_.gpu.multiprocessors,
                         steps_.product_cycles(lanes * steps * images, task_.type(), Units::scalar),
                         traffic_cycles(s)}) +
               (longest + 2 * rows) * latency +
               (s.splits > 1 ? summing_cycles(s.splits * bytes) : 0);
    return s;
  }

  void launch(const Sharing& s) {
    Remap remap{result_};
    for (Digit& digit : digits_) {
      digit.arguments->inner = divider(remap.elements());
      if (digit.arguments == &a_.images) digit.moves.at(is_wgrad_ ? 1 : 0) = s.images;
      remap.then(extent_of(digit, s.images), digit.moves);
    }
    a_.images.extent = divider(ceil_div(a_.image_count, s.images));
    a_.results = divider(remap.elements());
    remap.then_axis(is_wgrad_ ? 1 : 0, s.images);
    a_.threads = (a_.results.value * s.splits) << s.team_bits;
    a_.team_bits = a_.loops[s.team_loop].team_bits = s.team_bits;
    a_.bias_step = task_.bias ? task_.bias->strides[1] : 0;
    a_.accumulate = task_.accumulate;

    // The longest loop is the innermost.
    std::array<std::size_t, 4> order{0, 3, 2, 1};
    const auto unused = std::ranges::remove_if(order, [&](std::size_t i) { return i >= loops_; });
    std::ranges::stable_sort(order.begin(), unused.begin(), {},
                             [&](std::size_t i) { return s.terms.at(i); });
    sf::GeneralArguments a = a_;
    int shift = 0;
    for (std::size_t i = 0; i < loops_; ++i) {
      a.loops[i] = a_.loops[order.at(i)];
      a.loops[i].split_bits = s.split_bits.at(order.at(i));
      a.loops[i].split_shift = std::exchange(shift, shift + a.loops[i].split_bits);
    }

    const DType sums = sum_type(task_.type());
    const Partials partials{
        s.splits > 1 ? steps_.allocate(s.splits * remap.elements() * size_of(sums)) : Address{},
        sums, s.splits};
    steps_.add("convolution/general.cu",
               text("sf::conv_general<{}, {}, {}, {}, {}, {}>", kernel_type(task_.type()),
                    kernel_type(result_.type), index_type(is_small_ && a.threads < 1 << 30), loops_,
                    s.images, is_dgrad_),
               launch_shape(ceil_div(a.threads, sf::conv_threads), sf::conv_threads), a,
               {source_.address, factors_.address, result_.address,
                task_.bias ? task_.bias->address : Address{}, partials.address});
    if (s.splits > 1) add_scatter(steps_, remap, partials, task_.accumulate, task_.bias);
  }

  Steps& steps_;
  const ConvTask& task_;
  bool is_wgrad_;
  bool is_dgrad_;
  bool is_small_ = task_.small;
  Operand source_;
  Operand factors_;
  Operand result_;
  std::size_t loops_;
  sf::GeneralArguments a_{};
  InlineVector<Digit, 6> digits_;   ///< The innermost first.
  InlineVector<int64_t, 4> terms_;  ///< Of each loop, at most.
  double used_share_ = 1;           ///< Of those, on average.
};

}  // namespace

Refusal add_general(Steps& steps, ConvTask task, std::string_view /*variant*/) {
  Planner{steps, task}.add();
  return {};
}

}  // namespace sailfin::impl::gpu
