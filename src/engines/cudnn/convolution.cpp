#include "engines/cudnn/convolution.hpp"

#include <algorithm>
#include <array>

#include "engines/cudnn/backend.hpp"
#include "engines/cudnn/session.hpp"
#include "engines/cudnn/tensors.hpp"
#include "ops/convolution.hpp"

namespace sailfin::impl::cudnn {
namespace {

using enum Cudnn::Attribute;
using enum Convolution::Port;
using Form = Cudnn::Form;
using Kind = Cudnn::Kind;

/// Heuristics rank hundreds of configurations, and each takes milliseconds to build.
constexpr std::size_t most_configurations = 48;
constexpr std::size_t most_candidates = 10;

std::array<const Tensor*, 3> tensors_of(const Convolution& conv) {
  return {&conv.x(), &conv.weights(), &conv.y()};
}

std::string_view refuse_convolution(const Convolution& conv) {
  if (const auto reason = refuse_tensors(tensors_of(conv)); !reason.empty()) return reason;
  if (conv.weights().type != conv.type()) return "cuDNN's dw has the type of its inputs";
  if (!conv.follows_forward_formula()) return "cuDNN's extents follow the forward formula";
  if (conv.has_bias() &&
      (conv.direction != ConvDirection::fprop || conv.bias().alignment < default_alignment ||
       !conv.bias().is_channels_first())) {
    return "cuDNN takes only fprop's bias, packed and aligned to 16 bytes";
  }
  return cuda::cudnn_absence();
}

/// A port is its tensor's uid.
Node tensor_node(int64_t uid, DType type, const Shape& shape, bool is_virtual = false) {
  return Node{Kind::tensor}
      .set(tensor_uid, uid)
      .set(tensor_type, Form::type, type_of(type))
      .set(tensor_extents, shape.extents)
      .set(tensor_strides, shape.strides)
      .set(tensor_alignment, default_alignment)
      .set(tensor_is_virtual, Form::flag, is_virtual)
      .finalize();
}

Node window_node(const Convolution& conv, DType sums) {
  const auto all = conv.volume_axes();
  const auto axes = std::span{all}.last(std::max<std::size_t>(conv.axes.size(), 2));
  const auto list = [&](int64_t WindowAxis::* member) {
    Dims values;
    for (const WindowAxis& axis : axes) values.push_back(axis.*member);
    return values;
  };
  return Node{Kind::convolution}
      .set(convolution_sum_type, Form::type, type_of(sums))
      .set(convolution_mode, Form::convolution_mode,
           conv.flipped ? Cudnn::ConvMode::flipped : Cudnn::ConvMode::cross_correlation)
      .set(convolution_axes, std::ssize(axes))
      .set(convolution_pads_before, list(&WindowAxis::pad_before))
      .set(convolution_pads_after, list(&WindowAxis::pad_after))
      .set(convolution_dilations, list(&WindowAxis::dilation))
      .set(convolution_strides, list(&WindowAxis::stride))
      .finalize();
}

std::vector<Node> operation_nodes(const Convolution& conv) {
  const Layout layout = shared_layout(tensors_of(conv)).value_or(Layout::channels_first);
  const DType sums = widened_guarantees(conv.type()).accumulator;
  const auto port_node = [&](Convolution::Port port) {
    return tensor_node(port, conv.type(), {conv.tensor(port), layout});
  };
  const Node y = conv.has_bias() ? tensor_node(bias_port + 1, sums, {conv.y(), layout}, true)
                                 : port_node(y_port);

  // Each direction has the same six attributes, one after another.
  const auto direction = static_cast<unsigned>(conv.direction);
  const auto nth = [first = std::array{fprop_alpha, dgrad_alpha, wgrad_alpha}.at(direction)](
                       unsigned n) { return Cudnn::Attribute{static_cast<unsigned>(first) + n}; };
  Node product{std::array{Kind::fprop, Kind::dgrad, Kind::wgrad}.at(direction)};
  for (const unsigned n : {0U, 1U}) {
    const float factor = n == 0 || conv.accumulates() ? 1 : 0;
    sums == DType::f64 ? product.set(nth(n), Form::f64, double{factor})
                       : product.set(nth(n), Form::f32, factor);
  }
  product.set(nth(2), window_node(conv, sums))
      .set(nth(3), port_node(weights_port))
      .set(nth(4), port_node(x_port))
      .set(nth(5), y)
      .finalize();
  if (!conv.has_bias()) return {product};

  Tensor bias = conv.y();
  std::ranges::fill(bias.extents, 1);
  bias.extents[1] = conv.filters();
  const Node add = Node{Kind::pointwise}
                       .set(pointwise_mode, Form::pointwise_mode, Cudnn::Pointwise::add)
                       .set(pointwise_type, Form::type, type_of(sums))
                       .finalize();
  return {product, Node{Kind::pointwise_operation}
                       .set(pointwise_function, add)
                       .set(pointwise_first, y)
                       .set(pointwise_second, tensor_node(bias_port, conv.type(), {bias, layout}))
                       .set(pointwise_result, port_node(y_port))
                       .finalize()};
}

/// None if the options rule the engine out. FFT and Winograd lose precision that none of them gives
/// up.
std::optional<Guarantees> guarantees_of(const Node& engine, const Problem& problem) {
  using enum Cudnn::Note;
  const auto notes = engine.read(engine_notes, Form::note, std::vector<Cudnn::Note>(16));
  const auto has = [&](Cudnn::Note note) { return std::ranges::count(notes, note) > 0; };
  const auto is_winograd = [](Cudnn::Note note) {
    return note >= winograd && note <= largest_winograd;
  };
  const DType type = problem.as<Convolution>().type();
  Guarantees guarantees = widened_guarantees(type);
  guarantees.bit_stable = !has(nondeterministic);
  guarantees.tf32 = type == DType::f32 && has(tensor_core);
  if (has(narrows_inputs) || has(narrows_sums) || has(fft) ||
      std::ranges::any_of(notes, is_winograd) || (guarantees.tf32 && !problem.allowed.tf32) ||
      (!guarantees.bit_stable && !problem.allowed.nondeterminism)) {
    return std::nullopt;
  }
  return guarantees;
}

Executable executable(Session& session, const Node& plan, int64_t tensors) {
  return [&session, plan, tensors](const RunArguments& run) {
    constexpr std::array<int64_t, 4> uids{x_port, weights_port, y_port, bias_port};
    const auto count = static_cast<std::size_t>(tensors);
    Node pack{Kind::bindings};
    pack.set(bindings_uids, std::span{uids}.first(count))
        .set_all(bindings_pointers, Form::pointer, run.ports.first(count))
        .set(bindings_workspace, Form::pointer, run.workspace)
        .finalize();
    session.launch(run.stream, [&](Cudnn::Handle handle) {
      cuda::cudnn().must(cuda::cudnn().execute, handle, plan.get(), pack.get());
    });
  };
}

/// Calls `work`, and ignores cuDNN's refusal.
template <class Work>
void if_supported(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.status() != Status::not_supported) throw;
  }
}

/// Adds the configurations that one kind of heuristics ranks. Their names start with `prefix`.
void add_candidates(Offer& offer, const Problem& problem, Session& session, Cudnn::Handle handle,
                    Cudnn::Heuristics mode, std::string_view prefix) {
  const auto& conv = problem.as<Convolution>();
  const Node graph = Node{Kind::graph}
                         .set(graph_handle, Form::handle, handle)
                         .set(graph_operations, operation_nodes(conv))
                         .finalize();
  const Node ranking = Node{Kind::heuristics}
                           .set(heuristics_graph, graph)
                           .set(heuristics_mode, Form::heuristics_mode, mode)
                           .finalize();
  const std::size_t wanted = problem.allowed.every_variant ? most_candidates : 1;
  int rank = 0;
  for (const Node& configuration :
       ranking.nodes(heuristics_results, Kind::configuration, most_configurations)) {
    if (offer.candidates.size() >= wanted) break;
    const Node engine = configuration.nodes(configuration_engine, Kind::engine, 1).at(0);
    std::string variant = text("{}{}, engine {}", prefix, rank++, engine.integer(engine_index));
    const auto guarantees = guarantees_of(engine, problem);
    if (!guarantees || !text("cudnn_conv<{}>", variant).starts_with(problem.allowed.kernel_prefix))
      continue;
    if_supported([&] {
      const Node plan = Node{Kind::plan}
                            .set(plan_handle, Form::handle, handle)
                            .set(plan_configuration, configuration)
                            .finalize();
      const int64_t workspace = plan.integer(plan_workspace);
      if (workspace > problem.allowed.workspace_bytes) return;
      offer.candidates.push_back(
          {.variant = variant,
           .workspace_bytes = workspace,
           .guarantees = *guarantees,
           .build = [run = executable(session, plan, conv.has_bias() ? 4 : 3)](auto) {
             return run;
           }});
    });
  }
}

}  // namespace

Offer offer_convolution(const Problem& problem) {
  if (const auto reason = refuse_convolution(problem.as<Convolution>()); !reason.empty())
    return refuse(reason);
  Session& session = Session::of(*problem.device.gpu);
  Offer offer;
  session.launch(nullptr, [&](Cudnn::Handle handle) {
    if_supported([&] {
      add_candidates(offer, problem, session, handle, Cudnn::Heuristics::usual, "choice ");
    });
    if (!offer.candidates.empty()) return;
    if_supported([&] {
      add_candidates(offer, problem, session, handle, Cudnn::Heuristics::fallback, "fallback ");
    });
  });
  return offer.candidates.empty()
             ? refuse("none of cuDNN's engines suits the problem and the options")
             : offer;
}

}  // namespace sailfin::impl::cudnn
