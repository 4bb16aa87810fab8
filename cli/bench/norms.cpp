// The layers of group, instance, layer and RMS norm.
#include <cmath>
#include <numeric>

#include "bench/graph_workload.hpp"
#include "sailfin/norm.hpp"

namespace sailfin::cli {
namespace {

constexpr auto norm_fields = std::to_array<Field>({
    {"kind", Field::choice, "A norm: group, instance, layer or rms; or resize, or pad"},
    {"x", Field::dims, "The input's extents, such as 32,64,56,56"},
    {"groups", Field::number, "Group norm and convolution: default 1"},
});
constexpr auto norm_kinds = std::to_array<std::string_view>({"group", "instance", "layer", "rms"});
constexpr std::array norm_types{DType::bf16};
constexpr auto quick_norms = std::to_array<std::string_view>({"sd_unet_16"});

/// With no groups, it is over the last axis.
Norm norm_of(const Layer& layer) {
  const std::string kind = layer.find<std::string>("kind").value();
  const std::optional<double> groups = layer.find<double>("groups");
  if (groups && kind != "group") fail("kind {} has no groups", kind);
  if (kind == "layer" || kind == "rms") return {.rms = kind == "rms"};
  if (layer.x.size() < 2) fail("kind {} needs a batch and channels", kind);
  return {.groups = kind == "instance" ? layer.x[1] : layer.groups()};
}

/// Inputs are x, scale, any bias and dy. Outputs are y, dx, dscale and any dbias.
Directions norm_directions(const TensorDesc& image, const Norm& settings, Pass pass) {
  Dims extents{image.extents.back()};
  if (settings.groups) {
    extents.assign(image.extents.size() - 1, 1);
    extents[0] = image.extents[1];
  }
  Directions both(pass == Pass::forward ? 1 : 2);
  const auto read = [](Direction& to, const char* name, std::size_t place, const TensorDesc& desc) {
    return to.inputs.emplace(place, to.graph.input(name, desc)).first->second;
  };

  Direction& forward = both.front();
  const Tensor x = read(forward, "x", 0, image);
  NormParameters parameters{read(forward, "scale", 1, {image.type, extents})};
  if (!settings.rms) parameters.bias = read(forward, "bias", 2, {image.type, extents});
  const NormResults results = norm(forward.graph, x, parameters, settings, image);
  forward.outputs.emplace(0, forward.graph.output(results.y));
  if (pass == Pass::forward) return both;

  Direction& backward = both.back();
  const auto save = [&](const char* name, const Tensor& result) {
    const std::size_t place = forward.saved.size();
    forward.saved.emplace(place, forward.graph.output(result));
    return backward.saved.emplace(place, backward.graph.input(name, result.desc())).first->second;
  };
  const Tensor dy = read(backward, "dy", forward.inputs.size(), image);
  const Tensor same_x = read(backward, "x", 0, image);
  parameters.scale = read(backward, "scale", 1, {image.type, extents});
  parameters.inverse_std = save("inverse_std", results.saved_inverse_std.value());
  if (results.saved_mean) parameters.mean = save("mean", *results.saved_mean);
  const auto [dx, dscale, dbias] =
      norm_backward(backward.graph, dy, same_x, parameters, settings, image);
  backward.outputs = {{1, backward.graph.output(dx)}, {2, backward.graph.output(dscale)}};
  if (!settings.rms) backward.outputs.emplace(3, backward.graph.output(dbias));
  return both;
}

/// A norm over the last axis has no channels to lay out.
TensorDesc norm_input(const Case& given) {
  return norm_of(given.layer).groups ? given.tensor(given.layer.x)
                                     : TensorDesc::channels_first(given.type, given.layer.x);
}

Directions describe_norm(const Case& given, Pass pass) {
  return norm_directions(norm_input(given), norm_of(given.layer), pass);
}

/// dscale and dbias of a norm over the last axis, in f64. They sum every row, on which the
/// reference engine would spend minutes.
void sum_all_rows(const TensorDesc& x, const Norm& settings, std::span<const InputView> views,
                  std::span<Expected> sums) {
  const std::int64_t length = x.extents.back();
  const auto count = static_cast<double>(length);
  std::vector<double> row(length);
  std::array totals{row, row};
  for (std::int64_t start = 0, end = x.elements(); start < end; start += length) {
    for (std::int64_t i = 0; i < length; ++i) row[i] = views.front().at(start + i);
    const double mean = settings.rms ? 0 : std::reduce(row.begin(), row.end()) / count;
    for (double& each : row) each -= mean;
    const double variance = std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / count;
    const double inverse_std = 1 / std::sqrt(variance + settings.epsilon);
    for (std::int64_t i = 0; i < length; ++i) {
      const double dy = views.back().at(start + i);
      totals[0][i] += dy * row[i] * inverse_std;
      totals[1][i] += dy;
    }
  }
  for (std::size_t i = 0; i < sums.size(); ++i) {
    sums[i].values.clear();
    for (const double total : totals.at(i)) append_value(sums[i].values, x.type, total);
  }
}

/// From the last group of every image, or from a few rows.
std::vector<Expected> expect_norm(const Case& given, Pass pass, std::span<const InputView> views) {
  const TensorDesc x = norm_input(given);
  Norm settings = norm_of(given.layer);
  Dims extents = x.extents;
  Runs image;
  Runs parameter{{0}, extents.back(), 1};
  if (settings.groups) {
    const std::int64_t channels = extents[1];
    extents[1] /= std::exchange(*settings.groups, 1);
    parameter = {{channels - extents[1]}, extents[1], 1};
    std::vector<std::int64_t> planes(extents[0] * extents[1]);
    for (std::int64_t i = 0; i < std::ssize(planes); ++i)
      planes[i] = i / extents[1] * channels + parameter.starts[0] + i % extents[1];
    image = runs_of_planes(x, planes);
  } else {
    const auto rows =
        TensorDesc::channels_first(x.type, {x.elements() / extents.back(), 1, extents.back()});
    image = runs_of_planes(rows, sample_planes(rows));
    extents = {std::ssize(image.starts), image.length};
  }
  std::vector<Expected> expected =
      expect_excerpt({norm_directions({x.type, extents}, settings, pass),
                      {image, parameter, settings.rms ? image : parameter, image},
                      {image, image, parameter, parameter},
                      rounding_tolerance(x.type)},
                     views);
  if (!settings.groups && pass != Pass::forward)
    sum_all_rows(x, settings, views, std::span{expected}.subspan(2));
  return expected;
}

std::unique_ptr<Workload> load_norm(const Case& given, Pass pass) {
  // Backward reads x again.
  return std::make_unique<GraphWorkload>(describe_norm(given, pass), 1.5,
                                         std::bind_front(expect_norm, given, pass));
}

}  // namespace

constexpr Operation norm_operation{"norms",
                                   norm_fields,
                                   norm_types,
                                   forward_and_both,
                                   quick_norms,
                                   load_norm,
                                   graph_planner<describe_norm>,
                                   norm_kinds};

}  // namespace sailfin::cli
