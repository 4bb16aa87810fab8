// Col2Im, which adds overlapping patches up into an image, an axis at a time.
#include "operators/operators.hpp"
#include "sailfin/padding.hpp"
#include "sailfin/reshape.hpp"

namespace sailfin::onnx {
namespace {

struct PatchAxis {
  std::int64_t pixels;
  std::int64_t taps;
  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t before;
  std::int64_t patches = 0;

  /// Rows of a term for each pixel. Terms are counted by tap and then patch, and a 0 follows them.
  [[nodiscard]] Dims terms() const {
    Dims rows(pixels, taps * patches);
    Dims counts(pixels);
    for (std::int64_t term = 0; term < taps * patches; ++term) {
      const std::int64_t pixel = term % patches * stride + term / patches * dilation - before;
      if (pixel < 0 || pixel >= pixels) continue;
      const std::int64_t place = counts[pixel]++ * pixels + pixel;
      if (place >= std::ssize(rows)) rows.resize(rows.size() + pixels, taps * patches);
      rows[place] = term;
    }
    return rows;
  }
};

std::vector<PatchAxis> patch_axes(const Builder& builder, const Node& node) {
  const std::size_t count = builder.integers(1).size();
  const auto checked = [](const char* name, Dims values, std::size_t size, std::int64_t least) {
    if (values.size() != size ||
        !std::ranges::all_of(values, [&](auto n) { return n >= least && n <= INT32_MAX; }))
      reject("{} is {}; expected {} values from {} to {}", name, values, size, least, INT32_MAX);
    return values;
  };
  const auto attribute = [&](const char* name, std::size_t size, std::int64_t least) {
    return checked(name, node.list(name).empty() ? Dims(size, least) : node.list(name), size,
                   least);
  };
  const Dims image = checked("image_shape", builder.integers(1), count, 1);
  const Dims block = checked("block_shape", builder.integers(2), count, 1);
  const Dims strides = attribute("strides", count, 1);
  const Dims dilations = attribute("dilations", count, 1);
  const Dims pads = attribute("pads", 2 * count, 0);
  std::vector<PatchAxis> axes;
  for (std::size_t i = 0; i < count; ++i) {
    const std::int64_t room =
        image[i] + pads[i] + pads[count + i] - dilations[i] * (block[i] - 1) - 1;
    if (room < 0) reject("block_shape {} does not fit in image_shape {}", block, image);
    axes.push_back({image[i], block[i], strides[i], dilations[i], pads[i], room / strides[i] + 1});
  }
  return axes;
}

void lower_patches(Builder& builder, const Node& node) {
  const std::vector<PatchAxis> axes = patch_axes(builder, node);
  const auto product = [&](std::int64_t PatchAxis::* each) {
    const auto factors = std::views::transform(axes, each);
    return count_of(Dims{factors.begin(), factors.end()});
  };
  std::int64_t taps = product(&PatchAxis::taps);
  std::int64_t patches = product(&PatchAxis::patches);
  const Dims given = builder.shape(0);
  if (given.size() != 3 || given[1] % taps != 0 || given[2] != patches)
    reject("its input has shape {}; expected N, a multiple of {}, and {}", given, taps, patches);
  Dims shape{given[0], given[1] / taps};
  for (const PatchAxis& axis : axes) shape.push_back(axis.pixels);
  if (count_of(shape) == 0)
    return builder.set_output(0, builder.zeros(node.outputs[0].held_type(), shape), shape);

  Graph& graph = builder.graph;
  Tensor x = builder.wide_input(0);
  std::int64_t planes = shape[0] * shape[1];
  for (const PatchAxis& axis : axes) {
    taps /= axis.taps;
    patches /= axis.patches;
    x = builder.reshaped(x, {planes, axis.taps, taps, axis.patches, patches});
    x = builder.reshaped(permute(graph, x, {0, 1, 3, 2, 4}),
                         {planes, axis.taps * axis.patches, taps * patches});
    x = pad(graph, x, {.after = {0, 1, 0}});
    const Dims terms = axis.terms();
    x = builder.reshaped(gathered(builder, x, x.desc().extents, terms),
                         {planes, std::ssize(terms) / axis.pixels, axis.pixels * taps * patches});
    x = reduce(graph, x, {Reducer::sum, Dims{1}});
    planes *= axis.pixels;
  }
  builder.set_output(0, x, shape);
}

}  // namespace

std::vector<Operator> patch_operators() {
  return {
      {"Col2Im", 18, 18, lower_patches, {{"dilations"}, {"pads"}, {"strides"}}, Weight::spare, 1}};
}

}  // namespace sailfin::onnx
