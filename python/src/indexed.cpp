// Fractional pooling and unpooling as nodes of a graph, with PyTorch's indices.
#include "bindings.hpp"

namespace sailfin::python {
namespace {

using Results = std::vector<Tensor>;

FractionalPooling fractional(const Dims& window, const Dims& output, std::string_view placement) {
  return {window, output, IndexKind::pytorch, named<DType>("type", placement, detail::type_names)};
}

}  // namespace

void bind_indexed(nb::module_& core) {
  core.def("fractional_pool",
           [](Graph& graph, const Dims& window, const Dims& output, std::string_view placement,
              const Tensor& x, const Tensor& samples) {
             const auto [y, indices] =
                 fractional_pool(graph, x, samples, fractional(window, output, placement));
             return Results{y, indices.value()};
           });
  core.def(
      "fractional_pool_backward",
      [](Graph& graph, const Dims& window, const Dims& output, std::string_view placement,
         const nb::tuple& dx, const Tensor& dy, const Tensor& indices, const Tensor& samples) {
        return Results{fractional_pool_backward(
            graph, dy, samples, indices, fractional(window, output, placement), from_layout(dx))};
      });
  core.def("unpool", [](Graph& graph, const nb::tuple& y, const Tensor& x, const Tensor& indices) {
    const TensorDesc desc = from_layout(y);
    const Dims output(desc.extents.begin() + 2, desc.extents.end());
    return Results{unpool(graph, x, indices, {.output = output}, desc)};
  });
  core.def("unpool_backward",
           [](Graph& graph, const nb::tuple& dx, const Tensor& dy, const Tensor& indices) {
             return Results{unpool_backward(graph, dy, indices, {}, from_layout(dx))};
           });
}

}  // namespace sailfin::python
