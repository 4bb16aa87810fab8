// Launches for kernels/unpooling/unpool.cu.
#include "engines/gpu/unpooling/recipe.hpp"

#include <algorithm>
#include <numeric>

#include "engines/gpu/kernels/unpooling/arguments.hpp"
#include "engines/gpu/recipe.hpp"
#include "ops/unpooling.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr int64_t access_bytes = 16;
constexpr int64_t sector_bytes = 32;

sf::UnpoolPlanes planes_of(const Tensor& tensor) {
  const PlaneAxes axes = merged_plane_axes(tensor);
  sf::UnpoolPlanes planes{tensor.strides[0], tensor.strides[1], {}, {}};
  for (std::size_t i = 0; i < sf::unpool_max_axes; ++i) {
    const PlaneAxis axis = i < axes.size() ? axes[i] : PlaneAxis{};
    planes.extents[i] = divider(axis.extent);
    planes.strides[i] = axis.stride;
  }
  return planes;
}

class Planner {
 public:
  Planner(const Unpooling& unpooling, const GpuInfo& gpu)
      : unpooling_{&unpooling},
        gpu_{&gpu},
        batch_{unpooling.wide().extents[0]},
        channels_{unpooling.wide().extents[1]},
        wide_plane_{plane_elements(unpooling.wide())},
        channels_inner_{has_inner_channels(unpooling.wide())},
        is_small_{has_small_offsets(unpooling)},
        group_{channels_},
        span_{wide_plane_} {}

  Recipe backward() {
    add_launch(text("sf::unpool_backward<{}, {}>", kernel_type(unpooling_->type()), geometry()),
               ceil_div(slices(), sf::unpool_batch), 0);
    recipe_.variant = is_small_ ? "i32" : "i64";
    return std::move(recipe_);
  }

  Recipe forward() {
    const int64_t lanes = pack_lanes();
    choose_tile(lanes);
    if (slices() > max_blocks) return no_recipe("it has more than 2^31 slices");
    if (span_ < wide_plane_ || unpooling_->indices_span_tensor) {
      recipe_.workspace_bytes = tiles() * int64_t{sizeof(sf::UnpoolSources)};
      add_launch("sf::unpool_forget<0>", ceil_div(tiles(), sf::unpool_threads), 0);
      add_launch(text("sf::unpool_survey<{}>", geometry()), ceil_div(slices(), sf::unpool_batch),
                 sf::unpool_threads * int64_t{sizeof(sf::u32)});
    }
    add_launch(text("sf::unpool<{}, {}, {}>", kernel_type(unpooling_->type()), geometry(), lanes),
               tiles(), group_ * span_ * claim_bytes());
    recipe_.variant = text("{},x{}{}", is_small_ ? "i32" : "i64", lanes,
                           recipe_.workspace_bytes > 0 ? ",surveyed" : "");
    return std::move(recipe_);
  }

 private:
  [[nodiscard]] int64_t claim_bytes() const { return is_small_ ? 4 : 8; }
  [[nodiscard]] int64_t groups() const { return ceil_div(channels_, group_); }
  [[nodiscard]] int64_t tiles() const { return batch_ * groups() * ceil_div(wide_plane_, span_); }
  [[nodiscard]] int64_t group_slices() const {
    return ceil_div(group_ * plane_elements(unpooling_->narrow()), sf::unpool_threads);
  }
  [[nodiscard]] int64_t slices() const { return batch_ * groups() * group_slices(); }

  /// How many neighbours of y can be stored together.
  [[nodiscard]] int64_t pack_lanes() const {
    const Tensor& y = unpooling_->wide();
    const PlaneAxes axes = merged_plane_axes(y);
    if ((channels_inner_ ? y.strides[1] : axes[0].stride) != 1) return 1;
    int64_t lanes = std::min(access_bytes, y.alignment) / size_of(y.type);
    if (batch_ > 1) lanes = std::gcd(lanes, y.strides[0]);
    if (!channels_inner_ && channels_ > 1) lanes = std::gcd(lanes, y.strides[1]);
    for (std::size_t i = channels_inner_ ? 0 : 1; i < axes.size(); ++i) {
      lanes = std::gcd(lanes, axes[i].stride);
    }
    return std::gcd(lanes, channels_inner_ ? channels_ : axes[0].extent);
  }

  /// Whole planes if they fit, which saves the survey.
  void choose_tile(int64_t lanes) {
    const auto places = [&](int64_t blocks_per_multiprocessor) {
      const int64_t bytes = gpu_->shared_bytes_per_multiprocessor / (blocks_per_multiprocessor + 1);
      return std::min(bytes, gpu_->shared_bytes_per_block) / claim_bytes();
    };
    const int64_t least_group =
        channels_inner_ ? std::min(channels_, sector_bytes / size_of(unpooling_->type())) : 1;
    const int64_t wanted_tiles = int64_t{4} * gpu_->multiprocessors;
    const int64_t even_share = std::max(unpooling_->wide().elements() / wanted_tiles, places(56));
    if (least_group * wide_plane_ <= std::min(places(3), 8 * even_share)) {
      const int64_t planes = std::min(places(12), even_share) / wide_plane_;
      group_ = std::clamp(planes - planes % least_group, least_group, channels_);
      return;
    }
    group_ = least_group;
    const int64_t longest = std::max<int64_t>(std::min(places(7), even_share) / group_, 1);
    span_ = round_up(ceil_div(wide_plane_, ceil_div(wide_plane_, longest)),
                     channels_inner_ ? 1 : lanes);
  }

  [[nodiscard]] std::string geometry() const {
    const bool is_linear = std::ranges::all_of(unpooling_->ports(), [](const auto& tensor) {
      return !tensor || merged_plane_axes(*tensor).size() == 1;
    });
    return text("sf::UnpoolGeometry<{}, {}, {}>", is_small_ ? "int" : "sf::i64", is_linear,
                unpooling_->indices_span_tensor);
  }

  void add_launch(std::string instantiation, int64_t blocks, int64_t shared_bytes) {
    sf::UnpoolArguments a{};
    a.wide_planes = planes_of(unpooling_->wide());
    a.narrow_planes = planes_of(unpooling_->narrow());
    a.index_planes = planes_of(unpooling_->tensor(Unpooling::indices));
    a.channels = divider(channels_);
    a.wide_plane = divider(wide_plane_);
    a.narrow_plane = divider(plane_elements(unpooling_->narrow()));
    a.group = divider(group_);
    a.groups = divider(groups());
    a.inner_channels = divider(channels_inner_ ? group_ : 1);
    a.slices = divider(group_slices());
    a.span = divider(span_);
    a.spans = divider(ceil_div(wide_plane_, span_));
    a.batch = batch_;
    a.index_limit = unpooling_->index_limit();
    recipe_.launches.push_back(
        {"unpooling/unpool.cu",
         std::move(instantiation),
         launch_shape(blocks, sf::unpool_threads, shared_bytes),
         argument_bytes(a),
         {{unpooling_->wide_port()},
          {unpooling_->narrow_port()},
          {Unpooling::indices},
          {recipe_.workspace_bytes > 0 ? Address::workspace : Address::nowhere},
          {unpooling_->skips_bad_indices ? Address::nowhere : Address::bad_index}}});
  }

  const Unpooling* unpooling_;
  const GpuInfo* gpu_;
  int64_t batch_;
  int64_t channels_;
  int64_t wide_plane_;
  bool channels_inner_;
  bool is_small_;
  int64_t group_;  ///< Channels in a tile.
  int64_t span_;   ///< Positions in a tile.
  Recipe recipe_;
};

}  // namespace

Offer offer_unpooling(const Problem& problem) {
  const auto& unpooling = problem.as<Unpooling>();
  Planner planner{unpooling, problem.device.gpu->info()};
  return offer_recipe(unpooling.is_backward() ? planner.backward() : planner.forward(), problem,
                      {unpooling.type(), unpooling.type()});
}

}  // namespace sailfin::impl::gpu
