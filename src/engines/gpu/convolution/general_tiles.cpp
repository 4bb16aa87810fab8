// The model that picks the tile of kernels/convolution/general.cu, and shares out its sums.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "engines/gpu/convolution/general.hpp"

namespace sailfin::impl::gpu::general {
namespace {

constexpr int most_team_bits = 5;
constexpr int64_t longest_loop = 4096;
/// At most 64 threads add up an element's splits. Beyond so many, each takes so many cycles.
constexpr int64_t quick_splits = 1024;
constexpr double split_cycles = 8;

class Model {
 public:
  Model(Steps& steps, Sums& sums) : steps_{steps}, sums_{sums} {}

  Sharing fastest(std::string_view variant) {
    InlineVector<Tile, 7> wanted;
    for (const Tile& tile : tiles()) {
      if (sums_.products_step || steps_.considers(tile.name(), variant)) wanted.push_back(tile);
    }
    // Wgrad and col2im may read far more than they write. Large tiles come first, to rule out
    // others.
    for (const bool follows_reads : {true, false}) {
      if (follows_reads && !sums_.is_wgrad && !sums_.products_step) continue;
      sums_.order_digits(follows_reads);
      for (const Tile& tile : wanted | std::views::reverse)
        consider({.tile = tile, .follows_reads = follows_reads});
    }
    return best_;
  }

 private:
  /// Tries teams along each loop. They only add instructions, so those bound what they can gain.
  void consider(Sharing s) {
    const auto modelled = [&] {
      const Sharing each = split(s);
      if (each.cycles < best_.cycles) best_ = each;
      return each;
    };
    const Sharing alone = modelled();
    for (s.team_loop = 0; s.team_loop < sums_.loops; ++s.team_loop) {
      if (1.1 * alone.issue_cycles > best_.cycles || steps_.cannot_win(alone.issue_cycles)) return;
      if (s.tile.taps > 0 && s.team_loop == s.tile.loop) continue;
      double least = std::numeric_limits<double>::infinity();
      s.team_bits = std::min(bits_below(2 * sums_.terms[s.team_loop] - 1), most_team_bits);
      for (; s.team_bits > 0; --s.team_bits) {
        const double cycles = modelled().cycles;
        if (cycles >= std::exchange(least, cycles)) break;
      }
    }
  }

  /// But for the axis that they slide along, they follow from the layer: few are ever compiled.
  [[nodiscard]] InlineVector<Tile, 7> tiles() const {
    const int64_t columns = sums_.a.columns >= 3 && !sums_.products_step ? 4 : 1;
    InlineVector<Tile, 7> all{Tile{}, {4, columns}};
    if (sums_.products_step) return all;
    if (columns > 1) all.push_back({1, sums_.a.columns >= 7 ? 8 : 4});
    // Most results of a large stride have no terms, and finding that out is all their cost.
    if (sums_.is_dgrad && sums_.a.columns >= 32 && sums_.used_share < 0.25) all.push_back({1, 24});
    if (sums_.source.type == DType::f64 || !sums_.is_small) return all;
    for (std::size_t loop = 1; loop < sums_.loops; ++loop) {
      const WindowAxis& axis = sums_.task.axes.at(max_convolution_axes - loop);
      const bool is_plain = axis.stride == 1 && (axis.dilation == 1 || axis.window == 1);
      // Zeros for padding would meet dy.
      const bool meets_fillers =
          sums_.is_wgrad &&
          (axis.pad_before > 0 || axis.output + axis.window - 1 > axis.input + axis.pad_before);
      if (!is_plain || meets_fillers || sums_.terms[loop] > longest_loop) continue;
      const int64_t rows =
          std::min<int64_t>(columns > 1 ? 8 : 16, sums_.is_wgrad ? axis.window : 16);
      const bool is_short = !sums_.is_wgrad && axis.window <= (columns > 1 ? 7 : 12);
      all.push_back({rows, columns, is_short ? axis.window : columns > 1 ? 4 : 8, loop});
    }
    return all;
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
    for (const Digit& digit : sums_.digits) {
      if (lanes == 1) break;
      spread(sums_.extent_of(digit, s.tile),
             step_of(step_for(digit), sums_.has_rows(digit, s.tile) ? s.tile.rows : 1));
    }
    return static_cast<double>(
        std::min<int64_t>(runs * ceil_div(bytes, piece_bytes), steps_.gpu.lanes));
  }

  /// Blocks that differ only in their column read the same sources. In wgrad so do those that
  /// differ in their taps, and all of them but the columns read the same dy.
  [[nodiscard]] double traffic_cycles(const Sharing& s) const {
    if (sums_.products_step)
      return steps_.memory_cycles(sums_.result.elements() * size_of(sums_.result.type));
    double source_reads = 1;
    double factor_reads = 1;
    int64_t room = sf::conv_threads >> s.team_bits;
    for (const Digit& digit : sums_.digits) {
      const int64_t extent = sums_.extent_of(digit, s.tile);
      const auto blocks = static_cast<double>(ceil_div(extent, room));
      room = ceil_div(room, extent);
      const bool is_column = digit.arguments == &sums_.a.column;
      if (digit.arguments == &sums_.a.group) continue;
      if (is_column || (sums_.is_wgrad && digit.arguments != &sums_.a.images))
        source_reads *= std::max(blocks * digit.share, 1.0);
      if (!is_column && sums_.is_wgrad) factor_reads *= blocks;
    }
    const double dy = steps_.memory_cycles(sums_.task.y.elements() * size_of(sums_.task.type()));
    const double both = steps_.memory_cycles(sums_.task.moved_bytes());
    // The second-level cache is about twice as fast as memory.
    return both +
           sums_.used_share *
               ((source_reads - 1) * (sums_.is_dgrad ? dy : both - dy) + (factor_reads - 1) * dy) /
               2;
  }

  /// Splits the longest loops until the device is full and no sum is very long, and models that.
  [[nodiscard]] Sharing split(Sharing s) const {
    constexpr int64_t shortest_sum = 64;
    constexpr int64_t most_useful_splits = 8192;
    const Tile& tile = s.tile;
    const auto turns = std::span{s.turns}.first(sums_.loops);
    std::ranges::copy(sums_.terms, turns.begin());
    turns[s.team_loop] = ceil_div(turns[s.team_loop], int64_t{1} << s.team_bits);
    // The loop that a tile slides along stays whole.
    const int64_t sliding = tile.taps > 0 ? std::exchange(turns[tile.loop], 1) : 1;
    // A column that a group lacks would be taken for one of the next group's.
    const bool is_ragged = sums_.task.groups > 1 && sums_.a.columns % tile.columns != 0;
    const int64_t room = is_ragged ? 0 : std::min(most_partial_bytes, steps_.workspace_limit);
    const int64_t threads = sums_.count_of(tile) << s.team_bits;
    const int64_t enough = resident_threads(steps_.gpu) * (tile.results() > 4 ? 3 : 8) / 4;
    for (const int64_t bytes = sums_.partial_bytes(tile); 2 * s.splits * bytes <= room;
         s.splits *= 2) {
      const auto longest = std::ranges::max_element(turns);
      const int64_t terms = std::reduce(turns.begin(), turns.end(), sliding, std::multiplies{});
      const bool is_short = *longest == 1 || terms < shortest_sum * (s.splits > 1 ? 1 : 2);
      const bool is_full = threads * s.splits >= enough || s.splits >= most_useful_splits;
      if (*longest <= longest_loop && (is_full || is_short)) break;
      *longest = ceil_div(*longest, int64_t{2});
      ++s.split_bits.at(static_cast<std::size_t>(longest - turns.begin()));
    }
    if (tile.taps > 0) turns[tile.loop] = ceil_div(sliding, tile.taps);
    set_cycles(s, static_cast<double>(threads) * static_cast<double>(s.splits));
    return s;
  }

  void set_cycles(Sharing& s, double threads) const {
    constexpr int64_t line_bytes = 128;
    constexpr int64_t sector_bytes = 32;
    const Tile& tile = s.tile;
    const auto turns = std::span{s.turns}.first(sums_.loops);
    const double longest = std::reduce(turns.begin(), turns.end(), 1.0, std::multiplies<double>{});
    // A warp waits for its longest sum, so it gains only some of what its lanes skip.
    const double steps = longest * std::sqrt(sums_.used_share);
    const double inner_loops =
        steps / static_cast<double>(tile.taps > 0 ? turns[tile.loop] : std::ranges::max(turns));

    // What one step of the innermost loop does.
    const int64_t taps = std::max<int64_t>(tile.taps, 1);
    const auto results = static_cast<double>(tile.results());
    const auto sources = static_cast<double>(tile.rows + taps - 1);
    const auto factors = static_cast<double>(sums_.products_step ? 0 : taps * tile.columns);
    const double products = static_cast<double>(taps) * results;
    const double each_step = (tile.taps > 0 ? 30 : 4) + 4 * sources +
                             (tile.rows == 1 && tile.columns > 1 ? 6 : 4) * factors +
                             1.3 * products;
    const double issued = 150 + 90 * static_cast<double>(sums_.loops) + 42 * inner_loops +
                          (10 + 6 * s.team_bits) * results + steps * each_step;

    const sf::GeneralLoop& team = sums_.a.loops[s.team_loop];
    const int64_t size = size_of(sums_.source.type);
    const int64_t gathers = sums_.products_step ? 1 : 0;
    const double source_lines =
        pieces(s, line_bytes, size, team.source_step + gathers * team.factor_step,
               [&](const Digit& digit) {
                 return digit.source_apart + gathers * digit.arguments->factor_step;
               });
    const double factor_lines =
        pieces(s, line_bytes, size, team.factor_step,
               [](const Digit& digit) { return digit.arguments->factor_step; });
    const double sectors = pieces(s, sector_bytes, size_of(sums_.result.type), 0,
                                  [](const Digit& digit) { return digit.arguments->result_step; });
    const double accesses = 1.6 * steps * (sources * source_lines + factors * factor_lines) +
                            (s.splits > 1 ? 4 : sectors) * results;

    const double latency = (tile.taps > 0 ? 400 : 100) + 1.5 * each_step;
    s.issue_cycles = steps_.issue_cycles(threads * issued);
    s.cycles = std::max({s.issue_cycles, steps_.shared_out(accesses * threads / steps_.gpu.lanes),
                         steps_.product_cycles(threads * steps * products, sums_.source.type,
                                               Units::scalar),
                         traffic_cycles(s)}) +
               longest * latency + 240 * inner_loops +
               (s.splits > 1 ? summing_cycles(s.splits * sums_.partial_bytes(tile)) : 0) +
               split_cycles * static_cast<double>(std::max<int64_t>(s.splits - quick_splits, 0));
  }

  Steps& steps_;
  Sums& sums_;
  Sharing best_;
};

}  // namespace

Sharing fastest_sharing(Steps& steps, Sums& sums, std::string_view variant) {
  return Model{steps, sums}.fastest(variant);
}

}  // namespace sailfin::impl::gpu::general
