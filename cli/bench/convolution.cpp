// Convolution's layers, its plans and its reference values.
#include "sailfin/convolution.hpp"

#include <cmath>
#include <random>

#include "bench/onednn.hpp"
#include "bench/operation.hpp"

namespace sailfin::cli {
namespace {

constexpr auto fields = std::to_array<Field>({
    {"w", Field::dims, "Convolution: the weights' extents, such as 64,64,3,3"},
    {"x", Field::dims, "The input's extents, such as 32,64,56,56"},
    {"stride", Field::dims, "Default: 1"},
    {"pad", Field::dims, "Default: 0"},
    {"dilation", Field::dims, "Default: 1"},
    {"groups", Field::number, "Convolution: default 1"},
    {"family", Field::text, "Convolution: a label that summaries go by"},
});

Convolution convolution_of(const Layer& layer) {
  return {.stride = layer.dims("stride"),
          .pad = layer.dims("pad"),
          .dilation = layer.dims("dilation"),
          .groups = layer.groups()};
}

ConvDirection direction_of(Pass pass) {
  if (pass == Pass::forward) return ConvDirection::fprop;
  return pass == Pass::dgrad ? ConvDirection::dgrad : ConvDirection::wgrad;
}

std::int64_t offset_of(const TensorDesc& tensor, const Dims& at) {
  std::int64_t offset = 0;
  for (std::size_t i = 0; i < at.size(); ++i) offset += at[i] * tensor.strides[i];
  return offset;
}

/// Moves to the next spatial position; false after the last.
bool advance(Dims& at, const Dims& extents) {
  for (std::size_t axis = at.size(); axis-- > 2;) {
    if (++at[axis] < extents[axis]) return true;
    at[axis] = 0;
  }
  return false;
}

/// One direction. It reads two of x, w and y, in that order, and writes the third.
class ConvolutionWorkload : public Workload {
 public:
  ConvolutionWorkload(const Case& given, Pass pass)
      : conv_{convolution_of(given.layer)},
        written_{pass == Pass::forward ? y
                 : pass == Pass::dgrad ? x
                                       : w},
        tensors_{given.tensor(given.layer.x), given.tensor(given.layer.dims("w"))} {
    Graph graph;
    const Tensor input = graph.input("x", tensors_[x]);
    tensors_[y] =
        given.tensor(conv_fprop(graph, input, graph.input("w", tensors_[w]), conv_).desc().extents);
    const std::size_t axes = given.layer.x.size() - 2;
    conv_.stride.resize(axes, 1);
    conv_.pad.resize(axes, 0);
    conv_.dilation.resize(axes, 1);
  }

  [[nodiscard]] std::vector<TensorDesc> inputs() const override {
    return {tensors_[first()], tensors_[second()]};
  }
  [[nodiscard]] std::vector<TensorDesc> outputs() const override { return {tensors_[written_]}; }
  [[nodiscard]] std::size_t floor_bytes() const override {
    return tensors_[x].bytes() + tensors_[w].bytes() + tensors_[y].bytes();
  }
  /// Not those with padding.
  [[nodiscard]] double floor_products() const override {
    const Dims& weights = tensors_[w].extents;
    auto products =
        static_cast<double>(tensors_[x].extents[0]) * static_cast<double>(weights[0] * weights[1]);
    for (std::size_t i = 2; i < weights.size(); ++i) {
      const std::int64_t stride = conv_.stride[i - 2];
      const auto outputs_before = [&](std::int64_t position) {
        return std::clamp<std::int64_t>((position + stride - 1) / stride, 0,
                                        tensors_[y].extents[i]);
      };
      std::int64_t inside = 0;
      for (std::int64_t tap = 0; tap < weights[i]; ++tap) {
        const std::int64_t begin = conv_.pad[i - 2] - tap * conv_.dilation[i - 2];
        inside += outputs_before(begin + tensors_[x].extents[i]) - outputs_before(begin);
      }
      products *= static_cast<double>(inside);
    }
    return products;
  }

  /// Single elements, summed here in f64: a plan cannot be asked for a few of them.
  [[nodiscard]] std::vector<Expected> expect(Pass /*pass*/,
                                             std::span<const InputView> views) const override {
    constexpr std::int64_t budget = 4'000'000;
    const TensorDesc& result = tensors_[written_];
    const std::int64_t terms = tensors_[y].elements() / tensors_[w].extents[0] *
                               tensors_[w].elements() / result.elements();
    Expected expected{
        std::array{"dx", "dw", "y"}.at(written_), {{}, 1, 1}, {}, rounding_tolerance(result.type)};
    std::mt19937_64 random;  // NOLINT(cert-msc*): every run checks the same elements
    for (auto left = std::clamp<std::int64_t>(budget / (terms + 1), 8, 4096); left > 0; --left) {
      Dims at = result.extents;
      for (std::int64_t& index : at) {
        const auto any = static_cast<std::int64_t>(random() >> 1U);
        index = random() % 4 == 0 ? any % 2 * (index - 1) : any % index;
      }
      expected.runs.starts.push_back(offset_of(result, at));
      append_value(expected.values, result.type, sum_at(at, views));
    }
    return {expected};
  }

  [[nodiscard]] Contender plan(const Handle& handle, const Planning& planning,
                               Pass pass) const override {
    const ConvDirection direction = direction_of(pass);
    const ConvolutionPlan plan{
        handle,
        tensors_[x],
        tensors_[w],
        conv_,
        {.directions = {direction}, .layouts = {.y = tensors_[y]}, .plan = planning.forward}};
    const auto run = [plan, pass, room = plan.workspace_bytes()](const Buffers& at, Stream stream) {
      const Workspace workspace{at.scratch, room};
      if (pass == Pass::forward)
        plan.fprop({at.inputs[0], at.inputs[1], nullptr, at.outputs[0]}, workspace, stream);
      if (pass == Pass::dgrad)
        plan.dgrad({at.inputs[1], at.inputs[0], at.outputs[0]}, workspace, stream);
      if (pass == Pass::wgrad)
        plan.wgrad({at.inputs[1], at.inputs[0], at.outputs[0]}, workspace, stream);
    };
    return {.stages = {{kernel_names(plan.plan(direction)), run}},
            .scratch_bytes = plan.workspace_bytes(),
            .saves_nothing = true};
  }

  [[nodiscard]] Contender plan_onednn(int threads, Pass pass) const override {
    return onednn_convolution(tensors_, conv_, threads, pass);
  }

 private:
  static constexpr std::size_t x = 0, w = 1, y = 2;

  [[nodiscard]] std::size_t first() const { return written_ == x ? w : x; }
  [[nodiscard]] std::size_t second() const { return written_ == y ? w : y; }

  /// Fills in the spatial position of x, or of y for dgrad. False if there is none.
  bool meet(std::array<Dims, 3>& at) const {
    for (std::size_t i = 2; i < at[x].size(); ++i) {
      const std::int64_t stride = conv_.stride[i - 2];
      const std::int64_t reach = at[w][i] * conv_.dilation[i - 2] - conv_.pad[i - 2];
      if (written_ == x) at[y][i] = (at[x][i] - reach) / stride;
      if (written_ != x) at[x][i] = at[y][i] * stride + reach;
      if (at[x][i] != at[y][i] * stride + reach || std::min(at[x][i], at[y][i]) < 0 ||
          at[x][i] >= tensors_[x].extents[i] || at[y][i] >= tensors_[y].extents[i]) {
        return false;
      }
    }
    return true;
  }

  [[nodiscard]] double sum_at(const Dims& result, std::span<const InputView> views) const {
    const std::int64_t channels = tensors_[w].extents[1];
    const std::int64_t filters = tensors_[w].extents[0] / conv_.groups;
    std::array<Dims, 3> at;
    at.fill(Dims(result.size()));
    at.at(written_) = result;
    const std::int64_t group =
        written_ == x ? result[1] / channels : result[written_ == y ? 1 : 0] / filters;
    if (written_ != w) at[x][0] = at[y][0] = result[0];
    if (written_ == x) at[w][1] = result[1] % channels;
    at[w][0] = at[y][1] = written_ == x ? group * filters : result[written_ == y ? 1 : 0];
    at[x][1] = group * channels + at[w][1];

    // The sum runs over the walked tensor's positions, and over one more axis of each input.
    const std::size_t walked = written_ == w ? y : w;
    const std::int64_t depth = written_ == y   ? channels
                               : written_ == x ? filters
                                               : tensors_[x].extents[0];
    const std::int64_t first_step = tensors_.at(first()).strides[written_ == y ? 1 : 0];
    const std::int64_t second_step = tensors_.at(second()).strides[written_ == w ? 0 : 1];
    double sum = 0;
    do {
      if (!meet(at)) continue;
      const std::int64_t a = offset_of(tensors_.at(first()), at.at(first()));
      const std::int64_t b = offset_of(tensors_.at(second()), at.at(second()));
      for (std::int64_t i = 0; i < depth; ++i)
        sum += views[0].at(a + i * first_step) * views[1].at(b + i * second_step);
    } while (advance(at.at(walked), tensors_.at(walked).extents));
    return sum;
  }

  Convolution conv_;
  std::size_t written_;
  std::array<TensorDesc, 3> tensors_;
};

std::unique_ptr<Workload> load(const Case& given, Pass pass) {
  return std::make_unique<ConvolutionWorkload>(given, pass);
}

std::function<void()> planner(const Handle& handle, const Case& given, const PlanOptions& options,
                              Pass pass) {
  return [handle, x = given.tensor(given.layer.x), w = given.tensor(given.layer.dims("w")),
          conv = convolution_of(given.layer),
          all = ConvolutionPlan::Options{.directions = {direction_of(pass)}, .plan = options}] {
    const ConvolutionPlan plan{handle, x, w, conv, all};
  };
}

constexpr std::array gpu_types{DType::bf16};
constexpr std::array passes{Pass::forward, Pass::dgrad, Pass::wgrad};
constexpr auto quick_layers = std::to_array<std::string_view>({"mobilenet_112_s2"});

}  // namespace

constexpr Operation convolution_operation{"conv",       fields, gpu_types, passes,
                                          quick_layers, load,   planner};

}  // namespace sailfin::cli
