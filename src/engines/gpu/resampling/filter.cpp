// Launches for the kernels that weigh taps: tabulate.cu, and then grow.cu, walk.cu, staged.cu or
// general.cu.
#include <ranges>

#include "engines/gpu/resampling/families.hpp"
#include "engines/gpu/resampling/packing.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr int64_t staged_bytes = 32 << 10;
constexpr int64_t most_staged_bytes = 46 << 10;
constexpr int64_t most_staged_rows = 256;

class Planner {
 public:
  Planner(const Resize& resize, const GpuInfo& gpu)
      : resize_{&resize},
        gpu_{&gpu},
        axes_{filtered_axes(resize)},
        bytes_{size_of(resize.type())},
        wide_bytes_{size_of(wide_type(resize.type()))},
        source_{axes_, true, aligned_units(resize.source(), bytes_)},
        result_{axes_, false, aligned_units(resize.result(), bytes_)} {
    describe_axes(axes_, arguments_);
    arguments_.has_slice_table = !axes_[slice_axis].is_copied;
  }

  /// The faster kernels go through the source in order, and make a result without taps zero.
  [[nodiscard]] bool is_plain() const {
    return std::bit_cast<std::uint64_t>(resize_->value) == 0 &&
           std::ranges::all_of(axes_, [](const auto& axis) { return axis.map.rate > 0; });
  }

  Recipe walk() {
    const int64_t most = std::max({spread(column_axis), spread(row_axis), int64_t{2}});
    if (most > sf::walk_most_taps) return no_recipe("it has too many taps to keep in registers");
    const int64_t results = resize_->result().elements();

    const bool skips = axes_[column_axis].source_extent > 4 * most * axes_[column_axis].extent;
    if (resize_->source().elements() > results && !skips) return no_recipe("the image shrinks");

    const int64_t packed = std::min(source_.inner_lanes(), result_.inner_lanes());
    const bool is_packed = has_packed_channels();
    const int64_t length = axes_[inner_axis].extent * axes_[column_axis].extent;
    // A load of single elements takes a cycle for each line that the warp touches.
    const int64_t gathered =
        std::min<int64_t>(result_.row_lanes(), length < int64_t{8} * gpu_->lanes ? 4 : 8);
    const int64_t lanes = is_packed ? packed : gathered;
    const int64_t packs =
        ceil_div(length / lanes, sf::walk_pieces(static_cast<int>(lanes), is_packed));
    // Each strip starts by filtering a whole window, so they are as long as keeps the device full.
    const int64_t rows = axes_[row_axis].extent;
    const int64_t longest =
        packs * count_from(axes_, row_axis) * most / 2 / resident_threads(*gpu_);
    const bool is_deep = arguments_.has_slice_table;
    const int64_t most_rows = (is_packed && !is_deep && !resize_->is_backward ? 8 : 16) * most;
    const int64_t strip = even_share(rows, std::clamp<int64_t>(longest, 4, most_rows));
    arguments_.walk = {divider(packs), divider(ceil_div(rows, strip)), static_cast<int>(strip)};
    arguments_.count = packs * ceil_div(rows, strip) * count_from(axes_, slice_axis);
    tabulate({most, most, spread(slice_axis)});
    return finish(
        "resampling/walk.cu",
        text("sf::resize_walk<{}, {}, {}, {}, {}, {}>", type(), lanes, is_packed, most, is_deep,
             index()),
        text("x{}{},{}taps{}", lanes, is_packed ? ",packed" : "", most, is_deep ? ",3d" : ""),
        launch_shape(ceil_div(arguments_.count, sf::walk_threads), sf::walk_threads));
  }

  Recipe grow() {
    const int64_t taps = std::max({spread(column_axis), spread(row_axis), int64_t{2}});
    // Wider packs would need the registers of more warps, unless their lanes share a column.
    const int64_t lanes = std::min<int64_t>(result_.row_lanes(), has_packed_channels() ? 8 : 4);
    const int64_t dense = source_.lanes_within(row_axis);
    const int64_t loaded = dense * bytes_ == widest_access ? dense : 1;
    if (const auto why = why_not_grown(taps, lanes, loaded); !why.empty()) return no_recipe(why);
    const int64_t channels = axes_[inner_axis].extent;
    const int64_t row_packs = channels * axes_[column_axis].extent / lanes;
    const int64_t members = even_share(row_packs, sf::walk_threads);
    const int64_t tiles = ceil_div(row_packs, members);
    const int64_t teams = sf::walk_threads / members;
    const int64_t elements = std::min(
        spread(column_axis, ceil_div(members * lanes - 1, channels) + 1) * channels + loaded - 1,
        axes_[column_axis].source_extent * channels);
    if (elements > members * lanes + 64) return no_recipe("a tile's columns do not grow");
    const int64_t items = ceil_div(elements, loaded);
    const int64_t pitch_bytes = sf::grown_bytes(static_cast<int>(items * loaded));
    const int64_t row_bytes = taps == 2 ? sizeof(sf::GrownRow<2>) : sizeof(sf::GrownRow<4>);
    // An odd count of words puts neighbouring teams in different banks.
    const auto team_bytes = [&](int64_t strip) {
      return spread(row_axis, strip) * pitch_bytes | 4;
    };
    const auto bytes = [&](int64_t strip) {
      return teams * (strip * row_bytes + team_bytes(strip));
    };
    // Each strip starts by filtering a whole window, so they are as long as keeps the device full.
    const int64_t rows = axes_[row_axis].extent;
    int64_t longest = std::clamp<int64_t>(
        row_packs * count_from(axes_, row_axis) / resident_threads(*gpu_), 4, 16 * taps);
    while (longest > 1 && bytes(longest) > staged_bytes) --longest;
    if (bytes(longest) > most_staged_bytes)
      return no_recipe("a strip does not fit in shared memory");
    const int64_t strip = even_share(rows, longest);
    arguments_.walk = {divider(members), divider(ceil_div(rows, strip)), static_cast<int>(strip)};
    arguments_.count = ceil_div(rows, strip) * count_from(axes_, slice_axis);
    arguments_.grow = {divider(tiles),
                       divider(items),
                       static_cast<int>(teams),
                       static_cast<int>(teams * strip * row_bytes),
                       static_cast<int>(team_bytes(strip)),
                       static_cast<int>(pitch_bytes)};
    const bool is_deep = arguments_.has_slice_table;
    tabulate({taps, taps, taps});
    if (!is_small_) return no_recipe("it needs 64-bit indices");
    return finish("resampling/grow.cu",
                  text("sf::resize_grow<{}, {}, {}, {}, {}>", type(), loaded, lanes, taps, is_deep),
                  text("x{},x{},{}taps{}", loaded, lanes, taps, is_deep ? ",3d" : ""),
                  launch_shape(tiles * ceil_div(arguments_.count, teams),
                               round_up(teams * members, gpu_->lanes), bytes(strip)));
  }

  Recipe staged() {
    const int64_t room = staged_bytes / wide_bytes_;
    const int64_t row_room = room / 4;
    const int64_t channels = axes_[inner_axis].extent;
    const int64_t width = axes_[column_axis].extent;
    const int64_t chunk = choose_chunk(row_room);
    const int64_t lanes = chunk == channels ? source_.row_lanes() : source_.inner_lanes();
    const int64_t stored =
        result_.inner_lanes() * wide_bytes_ >= widest_access ? widest_access / wide_bytes_ : 1;
    // The bound on taps allows for rounding, so it may be one more than any row has.
    const int64_t batch = spread(row_axis) <= 3 ? 2 : 4;
    const int64_t item =
        sf::staged_item_bytes(static_cast<int>(lanes * bytes_), static_cast<int>(batch)) / bytes_;
    const auto bound = [&](int64_t columns) {
      return spread(column_axis, columns) * chunk + (chunk % lanes != 0 ? lanes : 0);
    };
    const auto candidates = std::views::iota(int64_t{2}, std::min(width, row_room) + 1);
    const auto too_wide = std::ranges::partition_point(
        candidates, [&](int64_t columns) { return bound(columns) <= row_room; });
    const int64_t columns =
        even_share(width, 1 + static_cast<int64_t>(too_wide - candidates.begin()));
    const int64_t pitch =
        round_up(width > 64 * columns ? bound(columns) : widest_tile(columns, chunk, lanes), item);
    if (pitch * wide_bytes_ > most_staged_bytes)
      return no_recipe("the columns that one result reads do not fit in shared memory");

    arguments_.count = count_from(axes_, row_axis);
    const int64_t across = ceil_div(channels, chunk) * ceil_div(width, columns);
    const int64_t rows = choose_rows(room / pitch, pitch / item, across);
    arguments_.staged = {
        divider(chunk),        divider(ceil_div(channels, chunk)), divider(chunk / stored),
        divider(columns),      divider(ceil_div(width, columns)),  divider(pitch / item),
        static_cast<int>(rows)};
    tabulate({spread(column_axis), round_up(spread(row_axis), batch), spread(slice_axis)});
    const int64_t place_bytes =
        is_small_ ? sizeof(sf::StagedRow<int>) : sizeof(sf::StagedRow<sf::i64>);
    return finish(
        "resampling/staged.cu",
        text("sf::resize_staged<{}, {}, {}, {}, {}>", type(), lanes, stored, batch, index()),
        text("x{},x{},{}taps", lanes, stored, batch),
        launch_shape(across * ceil_div(arguments_.count, rows), sf::resample_threads,
                     rows * (pitch * wide_bytes_ + place_bytes)));
  }

  Recipe general() {
    const int team_bits = std::min(bits_below(spread(column_axis) / 4), bits_below(gpu_->lanes));
    arguments_.general = {resize_->value, team_bits};
    arguments_.count = resize_->result().elements();
    tabulate({spread(column_axis), spread(row_axis), spread(slice_axis)});
    return finish("resampling/general.cu", text("sf::resize_general<{}, {}>", type(), index()), "",
                  launch_shape(ceil_div(arguments_.count, sf::resample_threads >> team_bits),
                               sf::resample_threads));
  }

 private:
  [[nodiscard]] std::string_view type() const { return kernel_type(resize_->type()); }
  [[nodiscard]] std::string_view index() const { return is_small_ ? "int" : "sf::i64"; }
  [[nodiscard]] int64_t spread(AxisRole role, int64_t results = 1) const {
    return most_sources(axes_[role].map, resize_->is_backward, results);
  }

  [[nodiscard]] bool has_packed_channels() const {
    const int64_t packed = std::min(source_.inner_lanes(), result_.inner_lanes());
    return packed * bytes_ >= 8 && packed > 1;
  }

  [[nodiscard]] std::string_view why_not_grown(int64_t taps, int64_t lanes, int64_t loaded) const {
    if (resize_->is_backward || resize_->coordinates == Coordinates::crop_and_resize)
      return "some results may have no taps";
    if (wide_bytes_ != 4) return "its sums are not f32";
    if (taps > sf::walk_most_taps || spread(slice_axis) > taps) return "it has too many taps";
    // Copying the source pays only if it is small, or spares the walk its slices.
    const bool is_deep = arguments_.has_slice_table;
    const double across = axes_[column_axis].map.rate;
    const double down = axes_[row_axis].map.rate;
    if (std::min(across, down) < 1 || across * down < (loaded > 1 || is_deep ? 3 : 8))
      return "the image grows too little";
    if (has_packed_channels() && !is_deep) return "a column's channels can be loaded in packs";
    return lanes < 4 ? "its rows cannot be stored in packs" : "";
  }

  /// Of the inner axis: short enough that a tile has a few columns, if lines stay whole.
  [[nodiscard]] int64_t choose_chunk(int64_t row_room) const {
    constexpr int64_t granule = 8;
    const int64_t wanted = resize_->mode == ResizeMode::nearest ? 4 : 12;  // Others overlap.
    const int64_t few = spread(column_axis, std::min(axes_[column_axis].extent, wanted));
    const int64_t one = spread(column_axis);
    int64_t chunk = axes_[inner_axis].extent;
    while ((chunk * bytes_ >= 128 && chunk > row_room / few) ||
           (chunk > granule && chunk > staged_bytes / wide_bytes_ / one))
      chunk = round_up(ceil_div(chunk, 2), granule);
    return chunk;
  }

  /// The most elements that a tile stages from a row of the source. This is tighter than the bound.
  [[nodiscard]] int64_t widest_tile(int64_t columns, int64_t chunk, int64_t lanes) const {
    const ResampledAxis<sf::ResizeMap>& axis = axes_[column_axis];
    const auto span = [&](int64_t at) { return sources(axis.map, resize_->is_backward, at); };
    int64_t widest = 1;
    for (int64_t at = 0; at < axis.extent; at += columns) {
      const int64_t end = span(std::min(at + columns, axis.extent) - 1).end() * chunk;
      widest = std::max(widest, end - span(at).first * chunk / lanes * lanes);
    }
    return widest;
  }

  /// As many as fit, while there are enough blocks; then a number that leaves few threads idle.
  [[nodiscard]] int64_t choose_rows(int64_t room, int64_t items, int64_t across) const {
    int64_t most =
        std::clamp<int64_t>(room, 1, std::min<int64_t>(most_staged_rows, arguments_.count));
    const auto wanted_blocks = [&] {
      const bool has_turns = most * items >= int64_t{2} * sf::resample_threads;
      return has_turns ? resident_threads(*gpu_) / sf::resample_threads : gpu_->multiprocessors;
    };
    while (most > 1 && across * arguments_.count / most < wanted_blocks()) most /= 2;
    const auto cost_of_row = [&](int64_t rows) {
      const int64_t idle_rows = round_up(rows, sf::staged_rows_at_once) - rows;
      const int64_t cost = round_up(rows * items, sf::resample_threads) +
                           (idle_rows * items + sf::resample_threads) / 2;
      return static_cast<double>(cost) / static_cast<double>(rows);
    };
    return std::ranges::min(std::views::iota(ceil_div(most, 2), most + 1), {}, cost_of_row);
  }

  void tabulate(const std::array<int64_t, sf::tap_tables>& widths) {
    constexpr const char* what = "the size of the tables of taps";
    sf::TabulateArguments a{};
    int64_t blocks = 0;
    for (std::size_t i = 0; i < sf::tap_tables; ++i) {
      const ResampledAxis<sf::ResizeMap>& axis = axes_[column_axis + i];
      const int64_t extent = column_axis + i < slice_axis || !axis.is_copied ? axis.extent : 0;
      const int64_t spans = recipe_.workspace_bytes;
      const int64_t weights = spans + extent * int64_t{sizeof(sf::Span)};
      const int64_t weight_bytes = checked_multiply(extent * wide_bytes_, widths.at(i), what);
      recipe_.workspace_bytes = checked_add(weights, weight_bytes, what);
      if (recipe_.workspace_bytes > max_offset)
        fail(Status::not_supported, "its tables of taps need more than 2^44 bytes");
      recipe_.workspace_bytes = round_up(recipe_.workspace_bytes, widest_access);
      // Every member of a team finds the span again, so teams are for a device with time to spare.
      const int team_bits = std::min(bits_below(2 * widths.at(i) - 1),
                                     bits_below(resident_threads(*gpu_) / 8 / (extent + 1)));
      for (const int64_t offset : {spans, weights})
        addresses_.push_back({Address::workspace, offset});
      a.parts[i] = {axis.map, widths.at(i), blocks, team_bits};
      blocks += ceil_div(extent << team_bits, sf::resample_threads);
    }
    is_small_ = has_small_offsets(*resize_) && recipe_.workspace_bytes < INT32_MAX;
    recipe_.launches.push_back({"resampling/tabulate.cu",
                                text("sf::tabulate<{}, {}>",
                                     kernel_type(wide_type(resize_->type())), resize_->is_backward),
                                launch_shape(blocks, sf::resample_threads), argument_bytes(a),
                                addresses_});
  }

  Recipe finish(std::string_view file, std::string instantiation, const std::string& variant,
                LaunchShape shape) {
    addresses_.push_back({Resampling::source_port});
    addresses_.push_back({Resampling::result_port});
    recipe_.variant =
        text("{}{}{}", is_small_ ? "i32" : "i64", variant.empty() ? "" : ",", variant);
    recipe_.launches.push_back(
        {file, std::move(instantiation), shape, argument_bytes(arguments_), addresses_});
    return std::move(recipe_);
  }

  const Resize* resize_;
  const GpuInfo* gpu_;
  ResampledAxes<sf::ResizeMap> axes_;
  int64_t bytes_;
  int64_t wide_bytes_;
  Side source_;
  Side result_;
  bool is_small_ = false;  ///< Known once the tables are.
  sf::FilterArguments arguments_{};
  Addresses addresses_;
  Recipe recipe_;
};

Offer offer(const Problem& problem, Recipe (Planner::*plan)()) {
  const auto& resize = problem.as<Resize>();
  Planner planner{resize, problem.device.gpu->info()};
  if (resize.only_moves()) return refuse("nearest keeps bits, and has no weights");
  if (plan != &Planner::general && !planner.is_plain())
    return refuse("its crop runs backwards, or has a value outside");
  return offer_recipe((planner.*plan)(), problem, widened_guarantees(resize.type()));
}

}  // namespace

Offer offer_resize_grow(const Problem& problem) { return offer(problem, &Planner::grow); }
Offer offer_resize_walk(const Problem& problem) { return offer(problem, &Planner::walk); }
Offer offer_resize_staged(const Problem& problem) { return offer(problem, &Planner::staged); }
Offer offer_resize_general(const Problem& problem) { return offer(problem, &Planner::general); }

}  // namespace sailfin::impl::gpu
