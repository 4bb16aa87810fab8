// The layers of resize and pad, which are spelt as in PyTorch.
#include "sailfin/resize.hpp"

#include <fmt/ranges.h>

#include "bench/graph_workload.hpp"
#include "sailfin/padding.hpp"

namespace sailfin::cli {
namespace {

constexpr auto resize_fields = std::to_array<Field>({
    {"kind", Field::choice, "resize or pad"},
    {"x", Field::dims, "The input's extents, such as 32,64,56,56"},
    {"mode", Field::choice,
     "Pooling: max, avg, lp, adaptive_max or adaptive_avg. Resize and pad: as in PyTorch"},
    {"size", Field::dims, "Resize: the output's spatial extents"},
    {"align_corners", Field::flag, "Resize: as in PyTorch"},
    {"antialias", Field::flag, "Resize: as in PyTorch"},
    {"pad", Field::dims,
     "One for each spatial axis (default: 0). Kind pad: two, from the last axis, as in PyTorch"},
});
constexpr auto resize_kinds = std::to_array<std::string_view>({"resize", "pad"});
constexpr std::array resize_types{DType::bf16};
constexpr auto quick_resizes = std::to_array<std::string_view>({"yolo_up"});

bool is_pad(const Layer& layer) { return layer.find<std::string>("kind") == "pad"; }

/// Its number in the list, whose first is the default.
std::size_t mode_among(const Layer& layer, std::initializer_list<std::string_view> modes) {
  const std::string mode = layer.find<std::string>("mode").value_or(std::string{*modes.begin()});
  const auto* found = std::ranges::find(modes, mode);
  if (found == modes.end())
    fail("mode is \"{}\"; expected one of {}", mode, fmt::join(modes, ", "));
  return static_cast<std::size_t>(found - modes.begin());
}

Resize resize_of(const Layer& layer) {
  using enum Coordinates;
  if (layer.dims("size").empty() || layer.fields.contains("pad"))
    fail("kind resize needs size, and has no pad");
  Resize settings{.output = layer.dims("size"), .convention = Convention::pytorch};
  const std::size_t mode =
      mode_among(layer, {"nearest", "nearest-exact", "bicubic", "linear", "bilinear", "trilinear"});
  if (mode < 2) {
    settings.coordinates = mode == 0 ? asymmetric : tf_half_pixel_for_nn;
    settings.rounding = Rounding::down;
    return settings;
  }
  settings.mode = mode == 2 ? ResizeMode::cubic : ResizeMode::linear;
  settings.coordinates = layer.flag("align_corners") ? align_corners : half_pixel;
  settings.antialias = settings.exclude_outside = layer.flag("antialias");
  if (settings.antialias) settings.cubic_a = -0.5;
  return settings;
}

Padding padding_of(const Layer& layer) {
  const Dims amounts = layer.dims("pad");
  const std::size_t rank = layer.x.size();
  if (amounts.empty() || amounts.size() % 2 != 0 || amounts.size() / 2 + 2 > rank ||
      layer.fields.contains("size"))
    fail("kind pad needs pad, with two values for each of some spatial axes, and has no size");
  constexpr std::array borders{Border::constant, Border::reflect, Border::replicate,
                               Border::circular};
  const Border border =
      borders.at(mode_among(layer, {"constant", "reflect", "replicate", "circular"}));
  Padding padding{Dims(rank), Dims(rank), border, {}, border != Border::circular};
  for (std::size_t i = 0; i < amounts.size(); ++i)
    (i % 2 == 0 ? padding.before : padding.after)[rank - 1 - i / 2] = amounts[i];
  return padding;
}

/// Inputs are x and dy. Outputs are y and dx.
Directions describe_resize(const Case& given, Pass pass) {
  const Layer& layer = given.layer;
  const TensorDesc image = given.tensor(layer.x);
  const auto moved = [&](Graph& graph, const std::optional<TensorDesc>& y) {
    const Tensor x = graph.input("x", image);
    return std::pair{x, is_pad(layer) ? pad(graph, x, padding_of(layer), y)
                                      : resize(graph, x, resize_of(layer), y)};
  };
  Graph trial;
  const TensorDesc result = given.tensor(moved(trial, {}).second.desc().extents);
  if (result.elements() == 0) throw Error{Status::bad_argument, "pad leaves nothing of x"};

  Directions both(pass == Pass::forward ? 1 : 2);
  const auto [x, y] = moved(both[0].graph, result);
  both[0].inputs.emplace(0, x);
  both[0].outputs.emplace(0, both[0].graph.output(y));
  if (pass == Pass::forward) return both;
  Graph& graph = both[1].graph;
  const Tensor dy = graph.input("dy", result);
  both[1].inputs.emplace(1, dy);
  both[1].outputs.emplace(
      1, graph.output(is_pad(layer) ? pad_backward(graph, dy, padding_of(layer), image)
                                    : resize_backward(graph, dy, resize_of(layer), image)));
  return both;
}

/// A few planes make a small problem of their own.
std::vector<Expected> expect_resize(Case given, Pass pass, std::span<const InputView> views) {
  const Direction whole = describe_resize(given, Pass::forward).front();
  const TensorDesc x = whole.inputs.at(0).desc();
  const TensorDesc y = whole.outputs.at(0).desc();
  const std::vector<std::int64_t> planes = sample_planes(y.elements() < x.elements() ? y : x);
  given.layout = Layout::channels_first;
  given.layer.x[0] = std::ssize(planes);
  given.layer.x[1] = 1;
  const bool only_moves =
      pass == Pass::forward &&
      (is_pad(given.layer) || resize_of(given.layer).mode == ResizeMode::nearest);
  return expect_excerpt({describe_resize(given, pass),
                         {runs_of_planes(x, planes), runs_of_planes(y, planes)},
                         {runs_of_planes(y, planes), runs_of_planes(x, planes)},
                         only_moves ? 0 : rounding_tolerance(x.type)},
                        views);
}

std::unique_ptr<Workload> load_resize(const Case& given, Pass pass) {
  return std::make_unique<GraphWorkload>(describe_resize(given, pass), 1,
                                         std::bind_front(expect_resize, given, pass));
}

}  // namespace

constexpr Operation resize_operation{"resize",
                                     resize_fields,
                                     resize_types,
                                     forward_and_both,
                                     quick_resizes,
                                     load_resize,
                                     graph_planner<describe_resize>,
                                     resize_kinds};

}  // namespace sailfin::cli
