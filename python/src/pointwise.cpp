// Pointwise operations, concatenation and batch norm as nodes of a graph.
#include "bindings.hpp"

namespace sailfin::python {
namespace {

using MaybeTensor = std::optional<Tensor>;
using MaybeReal = std::optional<double>;

/// From sailfin._builder.Activation.
Activation to_activation(const nb::tuple& record) {
  return {named<Function>("function", nb::cast<std::string>(record[0]), detail::function_names),
          nb::cast<MaybeReal>(record[1]), nb::cast<MaybeReal>(record[2]),
          nb::cast<MaybeReal>(record[3])};
}

/// From sailfin._builder.NormParameters.
NormParameters to_parameters(const nb::tuple& record) {
  const auto field = [&](std::size_t i) { return nb::cast<MaybeTensor>(record[i]); };
  return {field(0), field(1), field(2), field(3), field(4)};
}

std::vector<MaybeTensor> normalize(Graph& graph, const Tensor& x, const nb::tuple& parameters,
                                   bool training, double epsilon, double momentum) {
  const NormResults results =
      batch_norm(graph, x, to_parameters(parameters), {training, epsilon, momentum});
  return {results.y, results.saved_mean, results.saved_inverse_std, results.next_mean,
          results.next_variance};
}

std::vector<Tensor> normalize_backward(Graph& graph, const Tensor& dy, const Tensor& x,
                                       const nb::tuple& parameters, bool training, double epsilon) {
  const auto [dx, dscale, dbias] =
      batch_norm_backward(graph, dy, x, to_parameters(parameters), {training, epsilon});
  return {dx, dscale, dbias};
}

}  // namespace

void bind_pointwise(nb::module_& core) {
  core.def("add",
           [](Graph& graph, const Tensor& x, const Tensor& other) { return add(graph, x, other); });
  core.def("multiply", [](Graph& graph, const Tensor& x, const Tensor& other) {
    return multiply(graph, x, other);
  });
  core.def("cast", [](Graph& graph, const Tensor& x, const nb::tuple& y) {
    return cast(graph, x, from_layout(y));
  });
  core.def("sum_to", [](Graph& graph, const Tensor& x, const nb::tuple& y) {
    return sum_to(graph, x, from_layout(y));
  });
  core.def("activate", [](Graph& graph, const Tensor& x, const nb::tuple& activation) {
    return activate(graph, x, to_activation(activation));
  });
  core.def("activate_backward",
           [](Graph& graph, const Tensor& dy, const Tensor& at, const nb::tuple& activation) {
             return activate_backward(graph, dy, at, to_activation(activation));
           });
  core.def("concatenate", [](Graph& graph, const std::vector<Tensor>& parts, std::int64_t axis) {
    return concatenate(graph, parts, axis);
  });
  core.def("slice", [](Graph& graph, const Tensor& x, std::int64_t axis, std::int64_t start,
                       std::int64_t count) { return slice(graph, x, {axis, start, count}); });
  core.def("reshape", [](Graph& graph, const Tensor& x, const Dims& extents) {
    return reshape(graph, x, {x.desc().type, extents});
  });
  core.def("batch_norm", normalize);
  core.def("batch_norm_backward", normalize_backward);
}

}  // namespace sailfin::python
