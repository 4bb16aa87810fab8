// Launches for kernels/unpooling/unpooling.cu.
#include "engines/gpu/unpooling/unpooling.hpp"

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
        batch_{unpooling.unpooled().extents[0]},
        channels_{unpooling.unpooled().extents[1]},
        unpooled_plane_{plane_elements(unpooling.unpooled())},
        channels_inner_{has_inner_channels(unpooling.unpooled())},
        is_small_{has_small_offsets(unpooling)},
        group_{channels_},
        span_{unpooled_plane_} {}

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
    if (span_ < unpooled_plane_ || unpooling_->indices_span_tensor) {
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
  [[nodiscard]] int64_t tiles() const {
    return batch_ * groups() * ceil_div(unpooled_plane_, span_);
  }
  [[nodiscard]] int64_t group_slices() const {
    return ceil_div(group_ * plane_elements(unpooling_->pooled()), sf::unpool_threads);
  }
  [[nodiscard]] int64_t slices() const { return batch_ * groups() * group_slices(); }

  /// How many neighbours of y can be stored together.
  [[nodiscard]] int64_t pack_lanes() const {
    const Tensor& y = unpooling_->unpooled();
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
    const int64_t even_share =
        std::max(unpooling_->unpooled().elements() / wanted_tiles, places(56));
    if (least_group * unpooled_plane_ <= std::min(places(3), 8 * even_share)) {
      const int64_t planes = std::min(places(12), even_share) / unpooled_plane_;
      group_ = std::clamp(planes - planes % least_group, least_group, channels_);
      return;
    }
    group_ = least_group;
    const int64_t longest = std::max<int64_t>(std::min(places(7), even_share) / group_, 1);
    span_ = round_up(ceil_div(unpooled_plane_, ceil_div(unpooled_plane_, longest)),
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
    a.unpooled_planes = planes_of(unpooling_->unpooled());
    a.pooled_planes = planes_of(unpooling_->pooled());
    a.index_planes = planes_of(unpooling_->tensor(Unpooling::indices));
    a.channels = divider(channels_);
    a.unpooled_plane = divider(unpooled_plane_);
    a.pooled_plane = divider(plane_elements(unpooling_->pooled()));
    a.group = divider(group_);
    a.groups = divider(groups());
    a.inner_channels = divider(channels_inner_ ? group_ : 1);
    a.slices = divider(group_slices());
    a.span = divider(span_);
    a.spans = divider(ceil_div(unpooled_plane_, span_));
    a.batch = batch_;
    a.index_limit = unpooling_->index_limit();
    recipe_.launches.push_back(
        {"unpooling/unpooling.cu",
         std::move(instantiation),
         launch_shape(blocks, sf::unpool_threads, shared_bytes),
         argument_bytes(a),
         {{unpooling_->unpooled_port()},
          {unpooling_->pooled_port()},
          {Unpooling::indices},
          {recipe_.workspace_bytes > 0 ? Address::workspace : Address::nowhere},
          {unpooling_->skips_bad_indices ? Address::nowhere : Address::bad_index}}});
  }

  const Unpooling* unpooling_;
  const GpuInfo* gpu_;
  int64_t batch_;
  int64_t channels_;
  int64_t unpooled_plane_;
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
