// Launches for kernels/resampling/move.cu.
#include "engines/gpu/resampling/families.hpp"
#include "engines/gpu/resampling/packing.hpp"

namespace sailfin::impl::gpu {
namespace {

/// With more, a warp's loads of one lane would span too many banks.
constexpr int64_t gathered_lanes = 4;
constexpr int64_t most_tile_rows = 2048;

template <class Map>
class Planner {
 public:
  Planner(const Resampling& operation, const ResampledAxes<Map>& axes, bool is_small,
          const GpuInfo& gpu)
      : operation_{&operation},
        gpu_{&gpu},
        axes_{axes},
        is_small_{is_small},
        unit_bytes_{size_of(operation.type())} {
    // With too few rows to fill a thread's batch, columns become rows.
    if (count_from(axes_, row_axis) < sf::move_batch && axes_[inner_axis].extent >= 8) {
      axes_.push_back({});
      std::rotate(axes_.begin() + column_axis, axes_.end() - 1, axes_.end());
    }
  }

  Recipe move(std::string_view map_name, bool fills, int64_t most_rounds) {
    widen_units();
    const Side result = side(false);
    const int64_t most = std::min(gathered_lanes, widest_access / unit_bytes_);
    int64_t lanes = std::min(result.row_lanes(), most);
    if (length() >= most)
      lanes = std::max(lanes, std::min(result.lanes_within(axes_.size()), most));
    const int64_t group = lanes / std::gcd(lanes, length());
    constexpr auto units = std::to_array<std::string_view>(
        {"sf::u8", "sf::u16", "sf::u32", "sf::u64", "sf::Pack<sf::u32, 4>"});
    return recipe(text("sf::move<{}, {}, {}, {}, {}, sf::{}>",
                       units.at(static_cast<std::size_t>(bits_below(unit_bytes_))), lanes,
                       group > 1, fills, index(), map_name),
                  text("{}B,x{}{}", unit_bytes_, lanes, group > 1 ? ",straddling" : ""), lanes,
                  group, sf::move_batch, lanes > 1 ? most_rounds : 1, 2);
  }

  Recipe fold() {
    const int64_t packed = packed_lanes();
    const int64_t gathered = std::min(side(false).row_lanes(), gathered_lanes);
    const bool is_packed = packed > 1 && packed >= gathered;
    const int64_t lanes = is_packed ? packed : gathered;
    return recipe(text("sf::fold<{}, {}, {}, {}>", kernel_type(operation_->type()), lanes,
                       is_packed, index()),
                  text("x{}{}", lanes, is_packed ? ",packed" : ""), lanes, 1,
                  sf::fold_batch(static_cast<int>(lanes)), is_packed ? 1 : 4, 3);
  }

 private:
  [[nodiscard]] std::string_view index() const { return is_small_ ? "int" : "sf::i64"; }
  [[nodiscard]] int64_t length() const {
    return axes_[inner_axis].extent * axes_[column_axis].extent;
  }
  [[nodiscard]] Side side(bool is_source) const {
    const Tensor& tensor = is_source ? operation_->source() : operation_->result();
    return {axes_, is_source, aligned_units(tensor, unit_bytes_)};
  }
  [[nodiscard]] int64_t packed_lanes() const {
    return std::min(side(true).inner_lanes(), side(false).inner_lanes());
  }

  /// Elements of the inner axis that can move together become one.
  void widen_units() {
    const int64_t lanes = packed_lanes();
    unit_bytes_ *= lanes;
    axes_[inner_axis].source_extent = axes_[inner_axis].extent /= lanes;
    for (std::size_t i = column_axis; i < axes_.size(); ++i) {
      axes_[i].from /= lanes;
      axes_[i].to /= lanes;
    }
  }

  [[nodiscard]] Recipe recipe(std::string instantiation, const std::string& variant, int64_t lanes,
                              int64_t group, int64_t batch, int64_t most_rounds,
                              int64_t indices_of_a_row) const {
    const int64_t rows = count_from(axes_, row_axis);
    const int64_t row_packs = length() * group / lanes;
    const int64_t packs = row_packs <= sf::resample_threads
                              ? row_packs
                              : round_up(even_share(row_packs, sf::resample_threads), 8);
    const int64_t stacks = std::min(sf::resample_threads / packs, ceil_div(rows / group, batch));
    const int64_t round_rows = batch * stacks * group;
    const int64_t tiles = ceil_div(row_packs, packs);
    // More rounds spread the work on columns, as long as the device stays full.
    const int64_t spare = 2 * (rows / group * row_packs / batch) / (3 * resident_threads(*gpu_));
    const int64_t rounds = std::clamp<int64_t>(
        std::min(spare, std::min(rows, most_tile_rows) / round_rows), 1, most_rounds);
    sf::MoveArguments<Map> a{};
    a.value = std::bit_cast<sf::u64>(value_bytes(*operation_));
    a.rows = rows;
    a.row_packs = row_packs;
    a.length = divider(length());
    a.packs = divider(packs);
    a.tiles = divider(tiles);
    a.group = static_cast<int>(group);
    a.stacks = static_cast<int>(stacks);
    a.rounds = static_cast<int>(rounds);
    describe_axes(axes_, a);
    for (std::size_t i = 0; i < axes_.size(); ++i) a.maps[i] = axes_[i].map;
    const LaunchShape shape = launch_shape(
        tiles * ceil_div(rows, rounds * round_rows), round_up(packs * stacks, gpu_->lanes),
        rounds * round_rows * indices_of_a_row * (is_small_ ? 4 : 8));
    return {.variant = text("{},{}", is_small_ ? "i32" : "i64", variant),
            .launches = {{"resampling/move.cu",
                          std::move(instantiation),
                          shape,
                          argument_bytes(a),
                          {{Resampling::source_port}, {Resampling::result_port}}}}};
  }

  const Resampling* operation_;
  const GpuInfo* gpu_;
  ResampledAxes<Map> axes_;
  bool is_small_;
  int64_t unit_bytes_;
};

}  // namespace

Offer offer_padding(const Problem& problem) {
  const auto& padding = problem.as<Padding>();
  // Twice a reflected period must fit too.
  const auto is_short = [](const Padding::Axis& axis) {
    return std::max({std::abs(axis.before), std::abs(axis.after), axis.input}) < int64_t{1} << 28;
  };
  Planner planner{padding, resampled_axes(padding),
                  has_small_offsets(padding) && std::ranges::all_of(padding.axes, is_short),
                  problem.device.gpu->info()};
  return !padding.only_moves()
             ? offer_recipe(planner.fold(), problem, widened_guarantees(padding.type()))
             : offer_recipe(planner.move("PadMap", padding.border == Border::constant, 4), problem,
                            {padding.type(), padding.type()});
}

Offer offer_resize_nearest(const Problem& problem) {
  const auto& resize = problem.as<Resize>();
  if (!resize.only_moves()) return refuse("its taps have weights");
  Planner planner{resize, resampled_axes(resize), has_small_offsets(resize),
                  problem.device.gpu->info()};
  return offer_recipe(
      planner.move("ResizeMap", resize.coordinates == Coordinates::crop_and_resize, 2), problem,
      {resize.type(), resize.type()});
}

}  // namespace sailfin::impl::gpu
