#include "support/convolution_cases.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <deque>
#include <set>

#include "api/graph_descriptors.hpp"
#include "engines/elements.hpp"
#include "engines/reference/convolution.hpp"

namespace sailfin::testing {
namespace {

using Values = std::vector<double>;
using enum impl::Convolution::Port;

/// Products that the reference may spend on one case.
constexpr std::int64_t reference_budget = 8'000'000;

bool one_in(Random& random, std::int64_t odds) { return between(random, 1, odds) == 1; }

TensorDesc desc_of(const impl::Tensor& tensor) {
  return {tensor.type,
          {tensor.extents.begin(), tensor.extents.end()},
          {tensor.strides.begin(), tensor.strides.end()},
          tensor.alignment};
}

TensorDesc inferred_y(const ConvolutionCase& problem) {
  Graph graph;
  const Tensor w = graph.input("w", {problem.x.type, problem.w.extents});
  return conv_fprop(graph, graph.input("x", problem.x), w, problem.convolution).desc();
}

/// A case as a graph, with the checked operation that the reference reads.
class Stated {
 public:
  /// Weights are packed by a plan of their own, since a forced kernel is forced on a whole plan.
  explicit Stated(const ConvolutionCase& problem) {
    const bool fprop = problem.direction == ConvDirection::fprop;
    const bool dgrad = problem.direction == ConvDirection::dgrad;
    const TensorDesc y = problem.y ? *problem.y : inferred_y(problem);
    Graph::Node node = detail::convolution_node(graph, problem.direction, problem.convolution);
    if (problem.transposed) detail::set_transposed(node, *problem.transposed);
    if (dgrad) node.write(SAILFIN_CONVOLUTION_DX, "dx", problem.x);
    if (!dgrad) node.read(SAILFIN_CONVOLUTION_X, graph.input("x", problem.x));
    if (fprop) node.write(SAILFIN_CONVOLUTION_Y, "y", y);
    if (!fprop) node.read(SAILFIN_CONVOLUTION_DY, graph.input("dy", y));

    const TensorDesc bias{
        problem.w.type, {(dgrad ? problem.x : y).extents[1]}, {}, problem.w.alignment};
    if (fprop || dgrad) {
      if (problem.packed_weights) {
        Graph packer;
        const Tensor plain = packer.input("w", problem.w);
        const Tensor result = packer.output(
            pack_weights(packer, plain, problem.convolution.groups, problem.direction));
        packing = Packing{std::move(packer), plain.uid(), result.uid(), result.desc()};
      }
      node.read(SAILFIN_CONVOLUTION_W, graph.input("w", packing ? packing->desc : problem.w));
      if (problem.bias) node.read(SAILFIN_CONVOLUTION_BIAS, graph.input("bias", bias));
    } else {
      node.write(SAILFIN_CONVOLUTION_DW, "dw", problem.w);
      if (problem.bias) node.write(SAILFIN_CONVOLUTION_DBIAS, "dbias", bias);
    }
    node.add();
    operation_ = static_cast<const impl::OperationDescriptor&>(*node.get()->target).operation();
    for (std::size_t port = 0; port <= bias_port; ++port) {
      if (conv().writes(port)) graph.output(node.result(conv().spec().ports[port].id));
    }
  }

  [[nodiscard]] const impl::Convolution& conv() const {
    return static_cast<const impl::Convolution&>(*operation_);
  }

  struct Packing {
    Graph graph;
    std::int64_t plain_uid;
    std::int64_t packed_uid;
    TensorDesc desc;
  };

  Graph graph;
  std::optional<Packing> packing;

 private:
  std::shared_ptr<const impl::Operation> operation_;
};

ConvolutionCase unpacked(ConvolutionCase problem) {
  problem.packed_weights = false;
  return problem;
}

/// Real values have 8 bits in 16-bit types, so that those hold them exactly.
Values convolution_values(Random& random, const impl::Tensor& tensor, bool exact) {
  const std::int64_t steps = exact ? 2 : size_of(tensor.type) == 2 ? 255 : (1 << 23) - 1;
  const double unit = exact ? 1 : 1.0 / static_cast<double>(steps + 1);
  Values values(static_cast<std::size_t>(tensor.elements()));
  // A congruential generator's high bits, since tensors for a GPU have tens of millions of values.
  std::uint64_t state = random();
  for (double& value : values) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    const auto step = static_cast<std::int64_t>((state >> 32U) * (2 * steps + 1) >> 32U);
    value = static_cast<double>(step - steps) * unit;
  }
  return values;
}

/// It favours the borders.
impl::Dims random_index(Random& random, impl::Dims extents) {
  for (std::int64_t& index : extents) {
    const std::int64_t last = index - 1;
    index = one_in(random, 4) ? between(random, 0, 1) * last : between(random, 0, last);
  }
  return extents;
}

/// Row-major positions: all of them, or `count` at random.
std::vector<impl::Dims> sample(const impl::Dims& extents, std::int64_t elements,
                               std::int64_t count) {
  std::vector<impl::Dims> indices;
  if (count >= elements) {
    impl::for_each_index(extents, [&](const impl::Dims& at) { indices.push_back(at); });
    return indices;
  }
  Random random{static_cast<std::uint64_t>(elements)};
  while (std::ssize(indices) < count) indices.push_back(random_index(random, extents));
  return indices;
}

/// About `count` of the positions whose values are not finite, evenly spread.
std::vector<impl::Dims> non_finite_sample(const impl::Dims& extents, const Values& values,
                                          std::int64_t count) {
  const auto is_odd = [](double value) { return !std::isfinite(value); };
  const std::int64_t step = std::ranges::count_if(values, is_odd) / count + 1;
  std::vector<impl::Dims> indices;
  auto value = values.begin();
  std::int64_t seen = 0;
  impl::for_each_index(extents, [&](const impl::Dims& at) {
    if (is_odd(*value++) && seen++ % step == 0) indices.push_back(at);
  });
  return indices;
}

/// Mostly infinities, since a NaN hides a second one. The first lies in a corner of an image.
void plant(Random& random, const impl::Dims& extents, Values& values) {
  const impl::Dims strides = impl::row_major_strides(extents);
  const std::int64_t count = values.empty() ? 0 : between(random, 1, 3);
  for (std::int64_t i = 0; i < count; ++i) {
    impl::Dims at = random_index(random, extents);
    for (std::size_t axis = 2; i == 0 && axis < at.size(); ++axis)
      at[axis] = between(random, 0, 1) * (extents[axis] - 1);
    values[static_cast<std::size_t>(impl::dot(at, strides))] =
        pick<double>(random, {INFINITY, INFINITY, -INFINITY, NAN});
  }
}

/// What each port held before one run, and what the written ones hold after it.
struct Outcome {
  std::array<Values, 4> before{};
  std::array<Values, 4> after{};
  bool tf32 = false;
};

Outcome run_convolution(const Handle& handle, const ConvolutionCase& problem,
                        const PlanOptions& options) {
  const Stated stated{problem};
  const impl::Convolution& conv = stated.conv();
  const Plan plan = stated.graph.build(handle, options);
  Outcome outcome;
  for (const KernelInfo& kernel : plan.kernels()) outcome.tf32 |= kernel.guarantees.tf32;

  Random random{problem.seed};
  std::deque<TestTensor> tensors;
  std::optional<Buffer> packed;
  std::vector<Binding> bindings;
  for (std::size_t port = 0; port <= bias_port && conv.has(port); ++port) {
    const impl::Tensor& tensor = conv.tensor(port);
    if (!conv.writes(port) || conv.accumulates())
      outcome.before[port] = convolution_values(random, tensor, problem.exact);
    const bool is_weights = port == weights_port;
    if (!conv.writes(port) && port != bias_port &&
        problem.planted == (is_weights ? Planted::weights : Planted::images))
      plant(random, tensor.extents, outcome.before[port]);
    tensors.emplace_back(handle, is_weights ? problem.w : desc_of(tensor), outcome.before[port]);
    // A broadcast input holds only one of the values that share a place.
    if (!conv.writes(port) && tensor.may_overlap_itself())
      outcome.before[port] = tensors.back().values();
    void* data = tensors.back().data();
    if (const auto& packing = stated.packing; packing && is_weights) {
      void* const kept = packed.emplace(handle, packing->desc.bytes()).data();
      packing->graph.build(handle).run({{packing->plain_uid, data}, {packing->packed_uid, kept}});
      data = kept;
    }
    bindings.emplace_back(tensor.uid, data);
  }
  // One element at each end spans the workspace without an offset for every byte of it.
  const auto workspace_bytes = static_cast<std::int64_t>(plan.workspace_bytes());
  const TestTensor workspace{handle,
                             {DType::u8, {2}, {std::max<std::int64_t>(workspace_bytes - 1, 1)}}};
  plan.run(bindings, {workspace.data(), plan.workspace_bytes()});
  const std::vector<std::uint8_t> poison(plan.workspace_bytes(), 0xFF);
  if (!poison.empty()) handle.copy(workspace.data(), poison.data(), poison.size());
  EXPECT_TRUE(workspace.untouched()) << "memory outside the workspace was written";

  for (std::size_t port = 0; port < tensors.size(); ++port) {
    if (conv.writes(port)) outcome.after[port] = tensors[port].values();
  }
  return outcome;
}

double rounded(DType type, double value) {
  double storage = 0;
  impl::store(type, &storage, 0, value);
  return impl::load(type, &storage, 0);
}

double tolerance(const impl::reference::Sum& sum, DType type, bool tf32) {
  const double step = epsilon(wide_type(type));
  const double summing = step * (2 + std::sqrt(static_cast<double>(sum.terms)) / 2);
  return (summing + (tf32 ? 0x1p-9 : 0)) * sum.magnitude + epsilon(type) / 2 * std::abs(sum.value) +
         (type == DType::f16 ? 0x1p-25 : 0);
}

/// Padding times a weight that is not finite is NaN in some kernels, as it is in PyTorch.
std::set<std::int64_t> channels_with_non_finite_weights(const impl::Convolution& conv,
                                                        const Values& weights) {
  std::set<std::int64_t> channels;
  for (const impl::Dims& at : non_finite_sample(conv.weights().extents, weights, INT64_MAX)) {
    channels.insert(conv.direction == ConvDirection::fprop
                        ? at[0]
                        : at[0] / conv.group_filters() * conv.group_channels() + at[1]);
  }
  return channels;
}

/// The same problem in row-major f64, which is how an Outcome holds it.
ConvolutionCase in_doubles(ConvolutionCase problem) {
  const Dims y = (problem.y ? *problem.y : inferred_y(problem)).extents;
  problem.x = {DType::f64, problem.x.extents};
  problem.w = {DType::f64, problem.w.extents};
  problem.y = TensorDesc{DType::f64, y};
  problem.convolution.compute.reset();
  return unpacked(problem);
}

TensorDesc convolution_layout(Random& random, Layout layout, DType type, const Dims& extents) {
  const std::int64_t choice =
      layout == Layout::mixed ? between(random, 0, 3) : static_cast<int>(layout);
  if (choice >= 2) return random_strides(random, type, extents);
  TensorDesc desc = choice == 0 ? TensorDesc::channels_first(type, extents)
                                : TensorDesc::channels_last(type, extents);
  if (layout == Layout::mixed && one_in(random, 2)) desc.alignment = size_of(type);
  return desc;
}

/// Appends one spatial axis to x and w.
void add_random_axis(Random& random, const ConvolutionKnobs& knobs, std::int64_t longest,
                     ConvolutionCase& problem) {
  Convolution& conv = problem.convolution;
  const bool repeats = knobs.square && !conv.stride.empty();
  problem.w.extents.push_back(repeats ? problem.w.extents.back() : pick(random, knobs.windows));
  conv.stride.push_back(repeats ? conv.stride.back() : pick(random, knobs.strides));
  conv.dilation.push_back(repeats ? conv.dilation.back() : pick(random, knobs.dilations));
  const std::int64_t span = (problem.w.extents.back() - 1) * conv.dilation.back() + 1;
  const std::int64_t most_pad = !knobs.plain_geometry && one_in(random, 8) ? span + 1 : span / 2;
  conv.pad.push_back(between(random, 0, most_pad));
  conv.pad_after.push_back(one_in(random, 2) ? conv.pad.back() : between(random, 0, most_pad));
  problem.x.extents.push_back(
      std::max(between(random, 1, longest), span - conv.pad.back() - conv.pad_after.back()));
}

/// Keeps y, and lets the transposed convolution's rules decide x, unless they leave it empty.
void transpose(Random& random, ConvolutionCase& problem, const Dims& y) {
  Convolution conv = problem.convolution;
  Transposition transposition;
  const bool gives_extents = one_in(random, 3);
  if (gives_extents) conv.pad = conv.pad_after = {};
  for (std::size_t i = 0; i < conv.stride.size(); ++i) {
    transposition.output_padding.push_back(
        between(random, 0, std::max(conv.stride[i], conv.dilation[i]) - 1));
    if (gives_extents)
      transposition.output_extents.push_back(problem.x.extents[2 + i] + between(random, 0, 4));
  }
  Graph graph;
  const Tensor input = graph.input("x", {DType::f32, y});
  try {
    const Tensor w = graph.input("w", {DType::f32, problem.w.extents});
    problem.x.extents = conv_transpose(graph, input, w, conv, transposition).desc().extents;
  } catch (const Error& error) {
    if (std::string_view{error.what()}.find("has no output") == std::string_view::npos) throw;
    return;
  }
  problem.convolution = conv;
  problem.transposed = transposition;
}

}  // namespace

std::string describe(const ConvolutionCase& problem) {
  return impl::text("{} alignments={},{} exact={} seed={} planted={}",
                    Stated{problem}.conv().describe(), problem.x.alignment, problem.w.alignment,
                    problem.exact, problem.seed, static_cast<int>(problem.planted));
}

ConvolutionCase random_convolution_case(Random& random, ConvDirection direction,
                                        const ConvolutionKnobs& knobs) {
  ConvolutionCase problem{
      .direction = direction, .x = {}, .w = {}, .exact = !one_in(random, 3), .seed = random()};
  Convolution& conv = problem.convolution;
  conv.groups = pick(random, knobs.groups);
  const std::int64_t channels = pick(random, knobs.group_channels);
  problem.x.extents = {pick(random, knobs.batches), conv.groups * channels};
  problem.w.extents = {conv.groups * pick(random, knobs.group_filters), channels};
  const std::int64_t axes = pick(random, knobs.axes);
  const auto longest = std::llround(std::pow(knobs.positions, 1 / static_cast<double>(axes)));
  for (std::int64_t axis = 0; axis < axes; ++axis) add_random_axis(random, knobs, longest, problem);
  if (knobs.width_multiple > 1) {
    const std::int64_t reach = (problem.w.extents.back() - 1) * conv.dilation.back();
    problem.x.extents.back() =
        impl::round_up(problem.x.extents.back(), knobs.width_multiple * conv.stride.back());
    conv.pad.back() = std::min(conv.pad.back(), reach);
    conv.pad_after.back() = reach - conv.pad.back();
  }

  if (!knobs.plain_geometry && one_in(random, 4)) conv.mode = ConvMode::true_convolution;
  if (!knobs.plain_geometry && one_in(random, 8)) {
    conv.pad = conv.pad_after = {};
    conv.auto_pad = pick<AutoPad>(random, {AutoPad::same_upper, AutoPad::same_lower});
  }
  const Dims y = inferred_y(problem).extents;
  if (!knobs.plain_geometry && direction == ConvDirection::dgrad && one_in(random, 3))
    transpose(random, problem, y);

  const DType type = pick(random, knobs.types);
  DType weight_type = type;
  if (!knobs.plain_outputs) {
    problem.bias = one_in(random, 2);
    conv.accumulate = direction != ConvDirection::fprop && one_in(random, 4);
    if (direction == ConvDirection::wgrad && size_of(type) == 2 && one_in(random, 2))
      weight_type = DType::f32;
  }
  const Layout layout = pick(random, knobs.layouts);
  problem.x = convolution_layout(random, layout, type, problem.x.extents);
  problem.w = convolution_layout(random, layout, weight_type, problem.w.extents);
  problem.y = convolution_layout(random, layout, type, y);
  return problem;
}

Plan plan_convolution(const Handle& handle, const ConvolutionCase& problem,
                      const PlanOptions& options) {
  return Stated{problem}.graph.build(handle, options);
}

std::vector<Plan> convolution_plans(const Handle& handle, const ConvolutionCase& problem,
                                    const PlanOptions& options) {
  const Stated stated{problem};
  std::vector<Plan> plans;
  if (stated.packing) plans.push_back(stated.packing->graph.build(handle));
  plans.push_back(stated.graph.build(handle, options));
  return plans;
}

void expect_matches_reference(const Handle& handle, const ConvolutionCase& problem,
                              const PlanOptions& options) {
  SCOPED_TRACE(describe(problem));
  PlanOptions dry = options;
  dry.dry_run = true;
  const std::vector<KernelInfo> kernels = plan_convolution(handle, problem, dry).kernels();
  SCOPED_TRACE(kernels.empty() ? "no kernel" : kernels.back().name);
  Outcome outcome = run_convolution(handle, problem, options);

  const Stated oracle{in_doubles(problem)};
  const impl::Convolution& conv = oracle.conv();
  const std::array<void*, 4> ports{outcome.before[0].data(), outcome.before[1].data(),
                                   outcome.before[2].data(), outcome.before[3].data()};
  const DType type = problem.direction == ConvDirection::wgrad ? problem.w.type : problem.x.type;
  const std::int64_t products =
      conv.y().elements() * conv.window_taps() * (conv.group_channels() + 4);
  const auto excused = problem.planted == Planted::weights
                           ? channels_with_non_finite_weights(conv, outcome.before[weights_port])
                           : std::set<std::int64_t>{};
  for (const std::size_t port : {conv.result_port(), bias_port}) {
    if (!conv.writes(port)) continue;
    const impl::Tensor& tensor = conv.tensor(port);
    const Values& actual = outcome.after[port];
    const std::int64_t affordable = std::max<std::int64_t>(
        reference_budget * tensor.elements() / std::max<std::int64_t>(products, 1), 256);
    std::vector<impl::Dims> checked = sample(tensor.extents, tensor.elements(), affordable);
    if (problem.planted == Planted::none) {
      EXPECT_EQ(std::ranges::count_if(actual, [](double value) { return std::isnan(value); }), 0)
          << "elements were left unwritten, or read poison";
    } else if (affordable < tensor.elements()) {
      std::ranges::copy(non_finite_sample(tensor.extents, actual, affordable),
                        std::back_inserter(checked));
    }
    std::int64_t wrong = 0;
    for (const impl::Dims& at : checked) {
      const auto i = static_cast<std::size_t>(impl::dot(at, tensor.strides));
      auto sum = port == bias_port ? impl::reference::bias_gradient_element(conv, ports, at[0])
                                   : impl::reference::convolution_element(conv, ports, at);
      if (conv.accumulates()) sum.add(outcome.before[port][i]);
      if (actual[i] == rounded(type, sum.value)) continue;
      if (std::isnan(actual[i]) &&
          (std::isnan(sum.value) || (!excused.empty() && excused.contains(at[1]))))
        continue;
      if (!problem.exact && std::isfinite(sum.value) &&
          std::abs(actual[i] - sum.value) <= tolerance(sum, type, outcome.tf32))
        continue;
      if (++wrong <= 3) {
        ADD_FAILURE() << conv.spec().ports[port].name << impl::list_text(at) << " is " << actual[i]
                      << ", not " << sum.value;
      }
    }
    EXPECT_EQ(wrong, 0) << "of " << tensor.elements() << " elements";
  }
}

void expect_non_finite_stays_local(const Handle& handle, ConvolutionCase problem,
                                   const PlanOptions& options) {
  problem.planted = Planted::images;
  expect_matches_reference(handle, problem, options);
  problem.planted = Planted::weights;
  // Weights stay local by construction, which small problems show as well.
  if (problem.direction != ConvDirection::wgrad && problem.x.elements() < 1'000'000)
    expect_matches_reference(handle, problem, options);
}

std::vector<double> convolution_results(const Handle& handle, const ConvolutionCase& problem,
                                        const PlanOptions& options) {
  Values results;
  for (const Values& values : run_convolution(handle, problem, options).after) {
    results.insert(results.end(), values.begin(), values.end());
  }
  return results;
}

}  // namespace sailfin::testing
