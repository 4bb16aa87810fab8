// Launches for kernels/convolution/hopper/fprop_dgrad.cu.
#include <algorithm>
#include <cstddef>

#include "engines/gpu/chain/finish.hpp"
#include "engines/gpu/convolution/epilogue.hpp"
#include "engines/gpu/convolution/formula.hpp"
#include "engines/gpu/convolution/hopper/pixel_choice.hpp"

namespace sailfin::impl::gpu {
namespace {

/// Merging more would cost as much as reading the result again.
constexpr int64_t most_moment_splits = 1024;
/// From here on, a tile takes long enough for one warp to work out moments without tensor cores.
constexpr int64_t long_sum = 512;
/// More would push what the earlier kernel still needs out of the cache.
constexpr int64_t most_prefetched_bytes = 8 << 20;

class PixelLaunch {
 public:
  PixelLaunch(Steps& steps, LinedGemm& gemm, const PixelChoice& choice)
      : steps_{steps},
        task_{gemm.task},
        gemm_{gemm},
        c_{choice},
        stream_{choice.shifts ? gemm.stream.with_halo() : gemm.stream} {}

  void add() {
    gemm_.open_result(steps_, stream_,
                      {.tile_columns = c_.tile.columns, .splits = c_.splits, .elements = true});
    const BoundChain* moments = describe_moments() ? moments_after(steps_, gemm_.result) : nullptr;
    std::optional<Epilogue> epilogue;
    if (moments == nullptr || !only_takes_moments(moments->chain)) {
      epilogue = Epilogue::of(steps_, gemm_, granule_of(task_.type()), moments != nullptr);
      if (epilogue) a_.epilogue = epilogue->arguments();
      if (!epilogue) moments = nullptr;
    }
    describe_loads();
    a_.drain = epilogue ? sf::Drain::lines : drain();

    steps_.recipe.variant = variant_name(c_.tile, c_.teamwork);
    LaunchShape shape = launch_shape(c_.clusters * c_.cluster, c_.tile.threads(), c_.shared_bytes);
    shape.cluster = static_cast<std::uint32_t>(c_.cluster);
    Launch& launch =
        steps_.add("convolution/hopper/fprop_dgrad.cu",
                   text("sf::hopper_fprop_dgrad<sf::PixelGemm<{}, sf::Stages<{}, {}, {}, {}, {}, "
                        "{}, {}, {}>, {}, {}, {}>>",
                        c_.tile.kernel_warpgroups, kernel_type(task_.type()), c_.tile.slabs,
                        c_.tile.columns, gemm_.quarters, gemm_.tail, gemm_.across,
                        task_.diagonal && c_.tile.columns == sf::line_halves, task_.planar,
                        gemm_.meets_fillers, Epilogue::type_of(epilogue),
                        moments != nullptr ? moments_type() : "sf::NoMoments"),
                   shape, a_, {gemm_.written.address, gemm_.bias()});
    launch.pointers.push_back({task_.weights.address, offsetof(sf::PixelArguments, prefetched)});
    launch.maps = {{source_map(), gemm_.source.address, offsetof(sf::PixelArguments, source)},
                   {weight_map(), task_.weights.address, offsetof(sf::PixelArguments, weights)}};
    if (a_.drain == sf::Drain::boxes)
      launch.maps.push_back(
          {result_map(), gemm_.written.address, offsetof(sf::PixelArguments, boxes)});
    if (epilogue) epilogue->bind(steps_, offsetof(sf::PixelArguments, epilogue));
    if (gemm_.meets_fillers) bind_formula(steps_, offsetof(sf::PixelArguments, formula));
    if (moments != nullptr) {
      add_finish(steps_.recipe, *moments, a_.moments.splits, offsetof(sf::PixelArguments, moments));
      steps_.has_run_chain = true;
    }
    if (gemm_.writes_elements) {
      const double each = gemm_.written.strides[4] == 1 ? 0.06 : 0.46;
      steps_.cycles += steps_.shared_out(each * static_cast<double>(gemm_.result.elements()));
    }
    gemm_.close_result(steps_);
  }

 private:
  void describe_loads() {
    const bool streams = c_.splits > 1;
    a_.problem = gemm_.problem;
    a_.schedule = {.cluster = divider(c_.cluster),
                   .clusters = divider(c_.clusters),
                   .tiles = divider(c_.tiles),
                   .units = divider(streams ? c_.clusters : c_.cluster / c_.sharers()),
                   .spread = divider(c_.spread),
                   .rounds = divider(gemm_.phases / c_.spread),
                   .warpgroups = narrowed(c_.tile.warpgroups),
                   .tile_rows = narrowed(c_.rows()),
                   .sharers = narrowed(c_.sharers())};
    a_.chunks = divider(gemm_.chunks);
    a_.plane_step = gemm_.written.strides[1];
    a_.rows = narrowed(stream_.pixels());
    a_.source_bytes = narrowed(c_.source_lines * gemm_.line_bytes);
    a_.source_stride = narrowed(round_up(a_.source_bytes, 1024));
    a_.source_ring_bytes = narrowed(c_.source_slots * a_.source_stride);
    a_.stages = narrowed(c_.stages);
    a_.stage_taps = narrowed(c_.stage_taps);
    a_.weight_bytes = narrowed(c_.weight_bytes);
    a_.staging_slots = narrowed(c_.staging_slots);
    a_.is_flat = !task_.planar && is_pointwise(task_) && matrix_pitch(gemm_.source) &&
                 c_.source_lines <= 256;
    a_.shifts = c_.shifts;
    a_.keeps_weights = c_.keeps_weights;
    // Weights in the workspace have only just been written.
    const int64_t bytes = task_.weights.reach() * size_of(task_.type());
    if (task_.weights.address.port == Address::workspace || bytes > most_prefetched_bytes) return;
    a_.prefetched_bytes = narrowed(bytes / sf::granule_bytes * sf::granule_bytes);
    a_.prefetch_piece = narrowed(round_up(ceil_div(bytes, c_.clusters * c_.cluster), 1024));
  }

  /// Returns whether the kernel can take those of the steps' chain.
  bool describe_moments() {
    const BoundChain* const after = moments_after(steps_, gemm_.result);
    if (after == nullptr || gemm_.problem.partial || gemm_.writes_elements || c_.spread > 1)
      return false;
    const int64_t images = after->chain.reduced()->extents[0];
    const int64_t column_tiles = gemm_.column_tiles(c_.tile.columns);
    const int64_t band = c_.tile.slabs * sf::slab_lines;
    const int64_t rows =
        images > 1 ? stream_.pixels() / images : c_.tiles / column_tiles * c_.rows();
    // Phases would come back to an image.
    if (images > 1 && (rows < sf::slab_lines || gemm_.phases > 1)) return false;
    const bool keeps_columns = c_.clusters % column_tiles == 0;
    int64_t splits = ceil_div(rows + (rows % band == 0 ? 0 : band - 1), band);
    if (keeps_columns) splits = std::min(splits, c_.clusters / column_tiles * c_.rows() / band);
    a_.moments = {nullptr,          divider(rows),    divider(band),
                  narrowed(images), narrowed(splits), keeps_columns};
    return splits <= most_moment_splits && 3 * splits * images * gemm_.problem.columns <= INT32_MAX;
  }

  [[nodiscard]] std::string moments_type() const {
    // Narrow tiles leave shared memory no time for many small reads.
    const bool has_time =
        task_.taps() * gemm_.depth >= long_sum * gemm_.phases && c_.tile.columns > 32;
    return task_.type() == DType::bf16 && !has_time
               ? "sf::MatrixMoments"
               : text("sf::ScalarMoments<{}>", kernel_type(task_.type()));
  }

  [[nodiscard]] sf::Drain drain() const {
    const Operand& written = gemm_.written;
    if (gemm_.writes_elements) {
      if (written.strides[4] != 1) return sf::Drain::unaligned_lines;
      const bool paired =
          size_of(written.type) == 2 &&
          (written.granule({4}) | written.extents[4] | stream_.axes[2].extent) % 2 == 0;
      return paired ? sf::Drain::paired_planes : sf::Drain::planes;
    }
    return gemm_.stores_boxes(c_.tile, c_.shifts) && !gemm_.problem.partial ? sf::Drain::boxes
                                                                            : sf::Drain::lines;
  }

  [[nodiscard]] TensorMapSpec source_map() const {
    if (task_.planar) return planar_map(gemm_.source);
    return a_.is_flat ? matrix_map(gemm_.source, c_.source_lines, gemm_.line_bytes)
                      : im2col_map(stream_, gemm_.source, c_.source_lines, gemm_.line_bytes);
  }

  [[nodiscard]] TensorMapSpec weight_map() const {
    const Operand& weights = task_.weights;
    const int64_t filters = weights.extents[0] / task_.groups;
    const int64_t lines = gemm_.box_lines(c_.tile) / c_.sharers();
    return tiled_map(
        weights.type, {weights.extents[1], task_.taps(), filters, task_.groups},
        {weights.flat_step().value_or(0), weights.strides[0], weights.strides[0] * filters},
        {gemm_.weight_line_bytes(c_.tile) / size_of(weights.type), 1, lines, 1});
  }

  [[nodiscard]] TensorMapSpec result_map() const {
    const Operand& written = gemm_.written;
    TensorMapSpec map =
        tiled_map(written.type, {gemm_.pitch, stream_.pixels()},
                  {matrix_pitch(written).value_or(0)}, {gemm_.line_elements, sf::slab_lines});
    if (written.type == DType::f32) map.element = TensorMapSpec::Element::f32;
    return map;
  }

  Steps& steps_;
  const ConvTask& task_;
  LinedGemm& gemm_;
  const PixelChoice& c_;
  Stream stream_;
  sf::PixelArguments a_{};
};

}  // namespace

Refusal add_hopper_fprop_dgrad(Steps& steps, const ConvTask& task, std::string_view variant) {
  LinedGemm gemm{task};
  if (!fits_im2col(gemm.stream, gemm.source)) return "TMA cannot reach so far";
  const std::optional<PixelChoice> choice = choose_for_pixels(steps, gemm, variant);
  if (!choice) return "no tile fits";
  PixelLaunch{steps, gemm, *choice}.add();
  return {};
}

}  // namespace sailfin::impl::gpu
