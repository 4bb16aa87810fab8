// Launches for kernels/convolution/general.cu, and the model that shares out its sums.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <tuple>

#include "core/limits.hpp"
#include "engines/gpu/convolution/gemm.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr int most_team_bits = 5;
constexpr int64_t longest_loop = 4096;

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

bool suits_tensor_cores(const Steps& steps, ConvTask task) {
  constexpr int64_t wide = 32;
  constexpr double launches = 35'000;
  return std::min(task.group_channels, task.group_filters) >= wide &&
         steps.product_cycles(task.products(), task.type(), Units::scalar) > launches &&
         take_best_units(steps.gpu, task).empty() && task.units != Units::scalar;
}

/// A coordinate of the result.
struct Digit {
  sf::GeneralDigit* arguments;
  int64_t extent;
  Five moves;
  int64_t source_apart;  ///< About how far the reads of neighbouring results are.
  double share = 1;      ///< Of the source, that one result reads.
};

/// As sf::GeneralTile.
struct Tile {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t taps = 0;
  std::size_t loop = 0;  ///< That it slides along, if it has taps.

  [[nodiscard]] int64_t results() const { return rows * columns; }
  [[nodiscard]] std::string name() const {
    return taps > 0 ? text("sliding{} {}x{}", loop, rows, columns) : text("{}x{}", rows, columns);
  }
};

/// How the terms of each sum are dealt out.
struct Sharing {
  Tile tile{};
  bool follows_reads = false;
  std::size_t team_loop = 0;
  int team_bits = 0;
  std::array<int, 4> split_bits{};
  std::array<int64_t, 4> turns{};  ///< That a thread then makes of each loop.
  int64_t splits = 1;
  double cycles = std::numeric_limits<double>::infinity();
};

class Planner {
 public:
  /// With a step from one group's products to the next's, it is for col2im.
  Planner(Steps& steps, const ConvTask& task, std::optional<int64_t> products_step = {})
      : steps_{steps},
        task_{task},
        products_step_{products_step},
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
  }

  Refusal add(std::string_view variant) {
    InlineVector<Tile, 7> all;
    for (const Tile& tile : tiles()) {
      if (products_step_ || steps_.considers(tile.name(), variant)) all.push_back(tile);
    }
    Sharing best;
    // Wgrad and col2im may read far more than they write.
    for (const bool follows_reads : {false, true}) {
      if (follows_reads && !is_wgrad_ && !products_step_) break;
      order_digits(follows_reads);
      for (const Tile& tile : all) improve(best, {.tile = tile, .follows_reads = follows_reads});
    }
    if (std::isinf(best.cycles)) return "it has no such tile for this layer";
    order_digits(best.follows_reads);
    if (!products_step_) steps_.recipe.variant = best.tile.name();
    steps_.cycles += best.cycles;
    launch(best);
    return {};
  }

 private:
  /// Neighbouring lanes either write neighbouring results, or read neighbouring terms.
  void order_digits(bool follows_reads) {
    std::ranges::sort(digits_, {}, [&](const Digit& digit) {
      const int64_t reads =
          digit.source_apart > 0 ? digit.source_apart : std::abs(digit.arguments->factor_step);
      return std::tuple{follows_reads ? reads : 0, std::abs(digit.arguments->result_step),
                        digit.arguments};
    });
  }

  /// Tries teams along each loop.
  void improve(Sharing& best, Sharing s) const {
    const auto consider = [&] {
      if (const Sharing each = split(s); each.cycles < best.cycles) best = each;
    };
    consider();
    for (s.team_loop = 0; s.team_loop < loops_ && !is_last_resort_; ++s.team_loop) {
      if (s.tile.taps > 0 && s.team_loop == s.tile.loop) continue;
      const int most = std::min(bits_below(2 * terms_[s.team_loop] - 1), most_team_bits);
      for (s.team_bits = 1; s.team_bits <= most; ++s.team_bits) consider();
    }
  }

  /// But for the axis that they slide along, they follow from the layer: few are ever compiled.
  [[nodiscard]] InlineVector<Tile, 7> tiles() const {
    const int64_t columns = a_.columns >= 3 && !products_step_ ? 4 : 1;
    InlineVector<Tile, 7> all{Tile{}, {4, columns}};
    if (products_step_ || is_last_resort_) return all;
    if (columns > 1) all.push_back({1, a_.columns >= 7 ? 8 : 4});
    // Most results of a large stride have no terms, and finding that out is all their cost.
    if (is_dgrad_ && a_.columns >= 32 && used_share_ < 0.25) all.push_back({1, 24});
    if (source_.type == DType::f64 || !is_small_) return all;
    for (std::size_t loop = 1; loop < loops_; ++loop) {
      const WindowAxis& axis = task_.axes.at(max_convolution_axes - loop);
      const bool is_plain = axis.stride == 1 && (axis.dilation == 1 || axis.window == 1);
      // Zeros for padding would meet dy.
      const bool meets_fillers =
          is_wgrad_ &&
          (axis.pad_before > 0 || axis.output + axis.window - 1 > axis.input + axis.pad_before);
      if (!is_plain || meets_fillers || terms_[loop] > longest_loop) continue;
      const int64_t rows = std::min<int64_t>(columns > 1 ? 8 : 16, is_wgrad_ ? axis.window : 16);
      const bool is_short = !is_wgrad_ && axis.window <= (columns > 1 ? 7 : 12);
      all.push_back({rows, columns, is_short ? axis.window : columns > 1 ? 4 : 8, loop});
    }
    return all;
  }

  void add_digit(sf::GeneralDigit& digit, int64_t extent, std::size_t axis, int64_t distance,
                 int64_t source_apart) {
    Five moves{};
    moves.at(axis) = distance;
    digit.result_step = distance * result_.strides.at(axis);
    digits_.push_back({&digit, extent, moves, std::abs(source_apart)});
  }

  void describe_channels() {
    a_.columns = is_dgrad_ ? task_.group_channels : task_.group_filters;
    const int64_t sources = is_dgrad_ ? task_.group_filters : task_.group_channels;
    const std::size_t image_axis = is_wgrad_ ? 1 : 0;
    a_.column.factor_step = factors_.strides[is_wgrad_ || is_dgrad_ ? 1 : 0];
    a_.group.factor_step =
        products_step_ ? 0 : task_.group_filters * factors_.strides.at(image_axis);
    a_.group.source_step = products_step_.value_or(sources * source_.strides[1]);
    a_.images.source_step = source_.strides.at(image_axis);
    add_digit(a_.column, a_.columns, 1 - image_axis, 1, 0);
    add_digit(a_.group, task_.groups, 1 - image_axis, a_.columns, a_.group.source_step);
    add_digit(a_.images, result_.extents.at(image_axis), image_axis, 1, a_.images.source_step);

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
    if (is_wgrad_)
      digits_.back().share =
          std::min(static_cast<double>(window.span()) / static_cast<double>(window.input), 1.0);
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

  [[nodiscard]] bool has_rows(const Digit& digit, const Tile& tile) const {
    return digit.arguments == (tile.taps > 0 ? &a_.loops[tile.loop].digit : &a_.images);
  }

  /// In tiles.
  [[nodiscard]] int64_t extent_of(const Digit& digit, const Tile& tile) const {
    return ceil_div(digit.extent, has_rows(digit, tile)           ? tile.rows
                                  : digit.arguments == &a_.column ? tile.columns
                                                                  : 1);
  }

  [[nodiscard]] int64_t count_of(const Tile& tile) const {
    int64_t count = 1;
    for (const Digit& digit : digits_) count *= extent_of(digit, tile);
    return count;
  }

  /// How many pieces of memory a warp's access touches, given the step for a term and for a digit.
  [[nodiscard]] double pieces(const Sharing& s, int64_t piece_bytes, int64_t size,
                              int64_t term_step, const auto& step_for) const {
    int64_t lanes = steps_.gpu.lanes;
    int64_t runs = 1;
    int64_t bytes = size;
    const auto spread = [&](int64_t count, int64_t apart) {
      count = std::min(count, lanes);
      lanes = ceil_div(lanes, count);
      if (std::abs(apart) * size >= piece_bytes) {
        runs *= count;
      } else {
        bytes += (count - 1) * std::abs(apart) * size;
      }
    };
    spread(int64_t{1} << s.team_bits, term_step);
    for (const Digit& digit : digits_) {
      if (lanes == 1) break;
      spread(extent_of(digit, s.tile),
             step_of(step_for(digit), has_rows(digit, s.tile) ? s.tile.rows : 1));
    }
    return static_cast<double>(
        std::min<int64_t>(runs * ceil_div(bytes, piece_bytes), steps_.gpu.lanes));
  }

  /// Blocks that differ only in their column read the same sources. In wgrad so do those that
  /// differ in their taps, and all of them but the columns read the same dy.
  [[nodiscard]] double traffic_cycles(const Sharing& s) const {
    if (products_step_) return steps_.memory_cycles(result_.elements() * size_of(result_.type));
    double source_reads = 1;
    double factor_reads = 1;
    int64_t room = sf::conv_threads >> s.team_bits;
    for (const Digit& digit : digits_) {
      const int64_t extent = extent_of(digit, s.tile);
      const auto blocks = static_cast<double>(ceil_div(extent, room));
      room = ceil_div(room, extent);
      const bool is_column = digit.arguments == &a_.column;
      if (digit.arguments == &a_.group) continue;
      if (is_column || (is_wgrad_ && digit.arguments != &a_.images))
        source_reads *= std::max(blocks * digit.share, 1.0);
      if (!is_column && is_wgrad_) factor_reads *= blocks;
    }
    const double dy = steps_.memory_cycles(task_.y.elements() * size_of(task_.type()));
    const double both = steps_.memory_cycles(task_.moved_bytes());
    // The second-level cache is about twice as fast as memory.
    return both +
           used_share_ *
               ((source_reads - 1) * (is_dgrad_ ? dy : both - dy) + (factor_reads - 1) * dy) / 2;
  }

  [[nodiscard]] int64_t partial_bytes(const Tile& tile) const {
    return count_of(tile) * tile.results() * size_of(sum_type(source_.type));
  }

  /// Splits the longest loops until the device is full and no sum is very long, and models that.
  [[nodiscard]] Sharing split(Sharing s) const {
    constexpr int64_t shortest_sum = 64;
    const Tile& tile = s.tile;
    const auto turns = std::span{s.turns}.first(loops_);
    std::ranges::copy(terms_, turns.begin());
    turns[s.team_loop] = ceil_div(turns[s.team_loop], int64_t{1} << s.team_bits);
    // The loop that a tile slides along stays whole.
    const int64_t sliding = tile.taps > 0 ? std::exchange(turns[tile.loop], 1) : 1;
    // A column that a group lacks would be taken for one of the next group's.
    const bool is_ragged = task_.groups > 1 && a_.columns % tile.columns != 0;
    const int64_t room = is_ragged ? 0 : std::min(most_partial_bytes, steps_.workspace_limit);
    const int64_t threads = count_of(tile) << s.team_bits;
    const int64_t enough = resident_threads(steps_.gpu) * (tile.results() > 4 ? 3 : 8) / 4;
    for (const int64_t bytes = partial_bytes(tile); 2 * s.splits * bytes <= room; s.splits *= 2) {
      const auto longest = std::ranges::max_element(turns);
      const int64_t terms = std::reduce(turns.begin(), turns.end(), sliding, std::multiplies{});
      const bool is_short = *longest == 1 || terms < shortest_sum * (s.splits > 1 ? 1 : 2);
      if (*longest <= longest_loop && (threads * s.splits >= enough || is_short)) break;
      *longest = ceil_div(*longest, int64_t{2});
      ++s.split_bits.at(static_cast<std::size_t>(longest - turns.begin()));
    }
    if (tile.taps > 0) turns[tile.loop] = ceil_div(sliding, tile.taps);
    s.cycles = cycles_of(s, static_cast<double>(threads) * static_cast<double>(s.splits));
    return s;
  }

  [[nodiscard]] double cycles_of(const Sharing& s, double threads) const {
    constexpr int64_t line_bytes = 128;
    constexpr int64_t sector_bytes = 32;
    const Tile& tile = s.tile;
    const auto turns = std::span{s.turns}.first(loops_);
    const double longest = std::reduce(turns.begin(), turns.end(), 1.0, std::multiplies<double>{});
    // A warp waits for its longest sum, so it gains only some of what its lanes skip.
    const double steps = longest * std::sqrt(used_share_);
    const double inner_loops =
        steps / static_cast<double>(tile.taps > 0 ? turns[tile.loop] : std::ranges::max(turns));

    // What one step of the innermost loop does.
    const int64_t taps = std::max<int64_t>(tile.taps, 1);
    const auto results = static_cast<double>(tile.results());
    const auto sources = static_cast<double>(tile.rows + taps - 1);
    const auto factors = static_cast<double>(products_step_ ? 0 : taps * tile.columns);
    const double products = static_cast<double>(taps) * results;
    const double each_step = (tile.taps > 0 ? 30 : 4) + 4 * sources +
                             (tile.rows == 1 && tile.columns > 1 ? 6 : 4) * factors +
                             1.3 * products;
    const double issued = 150 + 90 * static_cast<double>(loops_) + 42 * inner_loops +
                          (10 + 6 * s.team_bits) * results + steps * each_step;

    const sf::GeneralLoop& team = a_.loops[s.team_loop];
    const int64_t size = size_of(source_.type);
    const int64_t gathers = products_step_ ? 1 : 0;
    const double source_lines =
        pieces(s, line_bytes, size, team.source_step + gathers * team.factor_step,
               [&](const Digit& digit) {
                 return digit.source_apart + gathers * digit.arguments->factor_step;
               });
    const double factor_lines =
        pieces(s, line_bytes, size, team.factor_step,
               [](const Digit& digit) { return digit.arguments->factor_step; });
    const double sectors = pieces(s, sector_bytes, size_of(result_.type), 0,
                                  [](const Digit& digit) { return digit.arguments->result_step; });
    const double accesses = 1.6 * steps * (sources * source_lines + factors * factor_lines) +
                            (s.splits > 1 ? 4 : sectors) * results;

    const double latency = (tile.taps > 0 ? 400 : 100) + 1.5 * each_step;
    return std::max({steps_.issue_cycles(threads * issued),
                     steps_.shared_out(accesses * threads / steps_.gpu.lanes),
                     steps_.product_cycles(threads * steps * products, source_.type, Units::scalar),
                     traffic_cycles(s)}) +
           longest * latency + 240 * inner_loops +
           (s.splits > 1 ? summing_cycles(s.splits * partial_bytes(tile)) : 0);
  }

  /// Describes the threads' tiles, and returns where the partial sums of one split belong.
  Remap place_tiles(const Tile& tile) {
    const auto times = [](Five moves, int64_t count) {
      for (int64_t& move : moves) move *= count;
      return moves;
    };
    Remap remap{result_};
    for (const Digit& digit : digits_) {
      digit.arguments->inner = divider(remap.elements());
      digit.arguments->extent = divider(extent_of(digit, tile));
      remap.then(extent_of(digit, tile), times(digit.moves, has_rows(digit, tile) ? tile.rows : 1));
    }
    a_.tiles = divider(remap.elements());
    const Digit& rows =
        *std::ranges::find_if(digits_, [&](auto& each) { return has_rows(each, tile); });
    const Digit& columns = *std::ranges::find(digits_, &a_.column, &Digit::arguments);
    a_.rows = rows.extent;
    return remap.then(tile.rows, rows.moves)
        .then(tile.columns, times(columns.moves, a_.column.extent.value));
  }

  void launch(const Sharing& s) {
    const Tile& tile = s.tile;
    const Remap remap = place_tiles(tile);
    a_.threads = (a_.tiles.value * s.splits) << s.team_bits;
    a_.team_bits = a_.loops[s.team_loop].team_bits = s.team_bits;
    a_.bias_step = task_.bias ? task_.bias->strides[1] : 0;
    a_.accumulate = task_.accumulate;

    // The innermost loop is the one that slides, or else the longest.
    std::array<std::size_t, 4> order{0, 3, 2, 1};
    const auto unused = std::ranges::remove_if(order, [&](std::size_t i) { return i >= loops_; });
    std::ranges::stable_sort(order.begin(), unused.begin(), {}, [&](std::size_t i) {
      return std::pair{tile.taps > 0 && i == tile.loop, s.turns.at(i)};
    });
    sf::GeneralArguments a = a_;
    int shift = 0;
    for (std::size_t i = 0; i < loops_; ++i) {
      a.loops[i] = a_.loops[order.at(i)];
      a.loops[i].split_bits = s.split_bits.at(order.at(i));
      a.loops[i].split_shift = std::exchange(shift, shift + a.loops[i].split_bits);
    }

    const Partials partials{
        s.splits > 1 ? steps_.allocate(s.splits * partial_bytes(tile)) : Address{},
        sum_type(source_.type), s.splits};
    const std::string_view type = kernel_type(source_.type);
    steps_.add("convolution/general.cu",
               text("sf::conv_general<{}, {}, {}, {}, {}>",
                    products_step_ ? text("sf::GatherTile<{}, {}>", type, tile.rows)
                                   : text("sf::GeneralTile<{}, {}, {}, {}>", type, tile.rows,
                                          tile.columns, tile.taps),
                    kernel_type(result_.type), index_type(is_small_ && a.threads < 1 << 30), loops_,
                    is_dgrad_),
               launch_shape(ceil_div(a.threads, sf::conv_threads), sf::conv_threads), a,
               {source_.address, factors_.address, result_.address,
                task_.bias ? task_.bias->address : Address{}, partials.address});
    if (s.splits > 1) add_scatter(steps_, remap, partials, task_.accumulate, task_.bias);
  }

  Steps& steps_;
  const ConvTask& task_;
  std::optional<int64_t> products_step_;
  bool is_wgrad_;
  bool is_dgrad_;
  /// A GEMM is so much faster that a search would only slow planning.
  bool is_last_resort_ = !products_step_ && steps_.may_defer && suits_tensor_cores(steps_, task_);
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

Refusal add_general(Steps& steps, ConvTask task, std::string_view variant) {
  return Planner{steps, task}.add(variant);
}

void add_overlap_sums(Steps& steps, const ConvTask& task, int64_t group_step) {
  Planner{steps, task, group_step}.add({});
}

}  // namespace sailfin::impl::gpu
