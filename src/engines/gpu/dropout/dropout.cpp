// Launches for the kernels in kernels/dropout.
#include "engines/gpu/dropout/dropout.hpp"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "engines/dropout_axes.hpp"
#include "engines/gpu/chain/map.hpp"
#include "engines/gpu/dropout/boxes.hpp"
#include "engines/gpu/dropout/chained.hpp"
#include "engines/gpu/kernels/dropout/arguments.hpp"
#include "engines/gpu/recipe.hpp"
#include "ops/dropout_state.hpp"

namespace sailfin::impl::gpu {
namespace {

constexpr int64_t pack_bytes = 16;
constexpr int64_t draw_elements = 8;

std::string_view form_of(NoiseKind kind) {
  if (kind == NoiseKind::mask_bits) return "sf::NoiseForm::bits";
  return kind == NoiseKind::mask_bytes ? "sf::NoiseForm::bytes" : "sf::NoiseForm::seed";
}

std::string_view saved_form(bool saves_bits) {
  return saves_bits ? "sf::NoiseForm::bits" : "sf::NoiseForm::none";
}

class Planner {
 public:
  explicit Planner(const Problem& problem)
      : problem_{problem},
        dropout_{problem.as<Dropout>()},
        index_{has_small_offsets(dropout_) ? "int" : "sf::i64"} {}

  Offer packs() {
    DropoutAxes axes = dropout_axes(dropout_);
    const bool shared = axes[0].noise == 0;
    const int64_t lanes = axes[0].noise == 0 || axes[0].noise == 1 ? widest_pack(axes, !shared) : 1;
    if (is_packed(axes) && lanes < widest_pack({axes[0]}, false)) return boxes(axes);
    // Each byte of the mask must come from neighbouring threads, and only from them.
    const bool saves_bits = saves_own_bits() && axes[0].noise == 1 &&
                            (axes.size() == 1 || axes[0].extent % draw_elements == 0);
    sf::DropoutArguments a = common_arguments();
    a.extent = axes[0].extent;
    group(axes[0], lanes);
    set_axes(a, axes);
    add(text("sf::dropout_packs<{}, {}, {}, {}, {}, {}, {}>", kernel_type(dropout_.type()), lanes,
             index_, axes.size(), shared, form_of(dropout_.source_kind), saved_form(saves_bits)),
        ceil_div(a.items, sf::dropout_packs_each), a);
    return finish(text("{}", lanes), saves_bits);
  }

  Offer chained() {
    std::optional<BoundChain> bound =
        dropout_as_chain(problem_, seed_is_on_host() ? Address{} : source());
    if (!bound) return refuse("its chains are too long");
    const sf::DropoutArguments a = common_arguments();
    bound->noise.form = form_of(dropout_.source_kind);
    bound->noise.arguments = {0, 0, chain_constant(a.scale), a.least_draw};
    add_map(recipe_, problem_.device.gpu->info(), *bound);
    if (seed_is_on_host())
      recipe_.launches.front().pointers.push_back(
          {source(), offsetof(sf::MapArguments, chain.noise.seed), sizeof(Seed)});
    return finish("chained", false);
  }

  Offer tiles() {
    DropoutAxes axes = dropout_axes(dropout_);
    const std::size_t crossing = crossing_axis(axes);
    if (crossing == 0 || dropout_.source_kind == NoiseKind::mask_bytes) {
      return refuse("the noise does not run across the memory");
    }
    const int64_t lanes = widest_pack(axes, false);
    const bool aligned = axes[crossing].extent % draw_elements == 0;
    const bool fills_sectors =
        lanes == widest_pack({axes[0]}, false) && axes[0].extent >= 4 * lanes;
    if (is_packed(axes) && !(aligned && fills_sectors)) return boxes(axes);
    std::swap(axes[1], axes[crossing]);
    const int64_t pixels = aligned ? draw_elements : 3 * draw_elements;
    const bool saves_bits = saves_own_bits() && aligned;
    sf::DropoutArguments a = common_arguments();
    a.extent = axes[1].extent;
    a.pixel_in = axes[1].in;
    a.pixel_out = axes[1].out;
    a.lane_noise = axes[0].noise;
    group(axes[0], lanes);
    group(axes[1], pixels);
    if (axes.size() == 2) axes.push_back({});  // So that a batch of one needs no kernel of its own.
    set_axes(a, axes);
    add(text("sf::dropout_tiles<{}, {}, {}, {}, {}, {}, {}>", kernel_type(dropout_.type()), lanes,
             index_, axes.size(), pixels, form_of(dropout_.source_kind), saved_form(saves_bits)),
        a.items, a);
    return finish(text("{}x{}", lanes, pixels), saves_bits);
  }

 private:
  /// Where rows are not whole packs, or not whole draws.
  Offer boxes(const DropoutAxes& axes) {
    const int64_t lanes = widest_pack({axes[0]}, false);
    auto [a, count, threads, shared_bytes, time] =
        cut_into_boxes(axes, lanes, problem_.device.gpu->info());
    a.common = common_arguments();
    const Tensor& noise = dropout_.source_kind == NoiseKind::mask_bytes
                              ? dropout_.tensor(Dropout::source)
                              : dropout_.noise;
    a.lowest_noise = noise.reach().begin;
    a.highest_noise = noise.reach().end - 1;
    const bool saves_bits = dropout_.saved_kind == NoiseKind::mask_bits;
    add({"dropout/boxes.cu",
         text("sf::dropout_boxes<{}, {}, {}, {}, {}, {}>", kernel_type(dropout_.type()), lanes,
              index_, a.period.value > 1, form_of(dropout_.source_kind), saved_form(saves_bits)),
         launch_shape(count, threads, shared_bytes),
         argument_bytes(a),
         {}},
        saves_bits);
    return finish(text("{} in boxes", lanes), saves_bits);
  }

  static bool is_packed(const DropoutAxes& axes) {
    int64_t step = 1;
    return std::ranges::all_of(axes, [&](const DropoutAxis& axis) {
      return axis.extent > 0 && axis.in == step &&
             axis.out == std::exchange(step, step * axis.extent);
    });
  }

  [[nodiscard]] bool saves_own_bits() const {
    return dropout_.saved_kind == NoiseKind::mask_bits && !dropout_.broadcasts();
  }

  /// The most elements along the first axis that one aligned access can move.
  [[nodiscard]] int64_t widest_pack(const DropoutAxes& axes, bool with_noise) const {
    if (!axes[0].is_contiguous()) return 1;
    const int64_t size = size_of(dropout_.type());
    int64_t multiples = (pack_bytes | dropout_.tensor(Dropout::in).alignment |
                         dropout_.tensor(Dropout::out).alignment) /
                        size;
    if (with_noise && dropout_.source_kind == NoiseKind::mask_bytes) {
      multiples |= dropout_.tensor(Dropout::source).alignment;
    }
    for (std::size_t i = 1; i < axes.size(); ++i) {
      multiples |= axes[0].extent | axes[i].in | axes[i].out | (with_noise ? axes[i].noise : 0);
    }
    return multiples & -multiples;
  }

  static void group(DropoutAxis& axis, int64_t size) {
    axis = {ceil_div(axis.extent, size), axis.in * size, axis.out * size, axis.noise * size};
  }

  static void set_axes(sf::DropoutArguments& a, const DropoutAxes& axes) {
    a.items = 1;
    for (std::size_t i = 0; i < axes.size(); ++i) {
      a.axes[i] = {divider(std::max<int64_t>(axes[i].extent, 1)), axes[i].in, axes[i].out,
                   axes[i].noise};
      a.items *= axes[i].extent;
    }
  }

  [[nodiscard]] sf::DropoutArguments common_arguments() const {
    const bool keeps_any = dropout_.threshold() <= 0xFFFF;
    sf::DropoutArguments a{};
    a.scale = keeps_any || is_mask(dropout_.source_kind) ? dropout_.scale() : 0;
    a.least_draw = dropout_.threshold() << 16U;
    a.keeps_any = keeps_any ? ~0U : 0;
    return a;
  }

  [[nodiscard]] bool seed_is_on_host() const { return dropout_.tensor(Dropout::source).on_host; }

  [[nodiscard]] Address source() const {
    return {Dropout::source,
            is_state(dropout_.source_kind) ? int64_t{offsetof(StateImage, seed)} : 0};
  }

  void add(std::string kernel, int64_t threads, const sf::DropoutArguments& a,
           bool saves_seed = false) {
    if (threads == 0) return;
    add({"dropout/dropout.cu",
         std::move(kernel),
         launch_shape(ceil_div(threads, sf::dropout_threads),
                      threads == 1 && saves_seed ? 1 : sf::dropout_threads),
         argument_bytes(a),
         {}},
        saves_seed ? dropout_.saved_kind == NoiseKind::seed : dropout_.saves_mask());
  }

  /// Its arguments start with DropoutArguments.
  void add(Launch launch, bool saves) {
    launch.addresses = {
        {Dropout::in}, {Dropout::out}, seed_is_on_host() ? Address{} : source(), {}};
    if (saves) launch.addresses.back() = {Dropout::saved};
    if (seed_is_on_host())
      launch.pointers.push_back({source(), offsetof(sf::DropoutArguments, seed), sizeof(Seed)});
    recipe_.launches.push_back(std::move(launch));
  }

  void add_mask(NoiseKind kind) {
    const Tensor& saved = dropout_.tensor(Dropout::saved);
    DropoutAxes axes;
    if (kind == NoiseKind::mask_bytes && !saved.has_layout_of(dropout_.noise)) {
      for (std::size_t i = saved.rank(); i-- > 0;)
        axes.push_back({saved.extents[i], 0, saved.strides[i]});
    } else {
      axes.push_back({});
    }
    sf::DropoutArguments a = common_arguments();
    set_axes(a, axes);
    a.extent = dropout_.noise.elements();
    add(text("sf::dropout_mask<{}, {}, {}>", index_, axes.size(), form_of(kind)),
        ceil_div(a.extent, draw_elements), a);
  }

  Offer finish(std::string variant, bool saved_bits) {
    if (dropout_.saves_mask() && !saved_bits) add_mask(*dropout_.saved_kind);
    const bool advances = dropout_.source_kind == NoiseKind::advancing_state;
    if ((advances && !seed_is_on_host()) || dropout_.saved_kind == NoiseKind::seed) {
      add(text("sf::dropout_state<{}>", advances && !seed_is_on_host()), 1, common_arguments(),
          true);
    }
    recipe_.variant = std::move(variant);
    Offer offer = offer_recipe(std::move(recipe_), problem_, widened_guarantees(dropout_.type()));
    if (advances && seed_is_on_host()) advance_on_host(offer.candidates[0]);
    return offer;
  }

  void advance_on_host(Candidate& candidate) const {
    candidate.guarantees.capture_obstacle = "a replay cannot advance a state on the host";
    candidate.build = [&dropout = dropout_, build = std::move(candidate.build)](
                          std::span<const GpuKernel> kernels) -> Executable {
      return [&dropout, launch = build(kernels)](const RunArguments& run) {
        launch(run);
        dropout.advance_state(run.ports);
      };
    };
  }

  const Problem& problem_;
  const Dropout& dropout_;
  std::string_view index_;
  Recipe recipe_;
};

}  // namespace

Offer offer_dropout_tiles(const Problem& problem) { return Planner{problem}.tiles(); }

Offer offer_dropout_packs(const Problem& problem) {
  return problem.is_chained() ? Planner{problem}.chained() : Planner{problem}.packs();
}

}  // namespace sailfin::impl::gpu
