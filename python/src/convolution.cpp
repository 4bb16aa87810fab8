// Convolution as a node of a graph.
#include <array>

#include "bindings.hpp"

namespace sailfin::python {
namespace {

using namespace nb::literals;

/// `geometry` is sailfin.torch._convolution.Geometry. The inputs are x and w, dy and w, or dy and
/// x.
std::vector<Tensor> add(Graph& graph, std::string_view direction, const nb::tuple& geometry,
                        const nb::tuple& result, const Tensor& a, const Tensor& b,
                        const std::optional<Tensor>& bias) {
  constexpr auto names = std::to_array<std::string_view>({"fprop", "dgrad", "wgrad"});
  const auto way = named<ConvDirection>("direction", direction, names);
  const Convolution conv{.stride = nb::cast<Dims>(geometry[0]),
                         .pad = nb::cast<Dims>(geometry[1]),
                         .pad_after = nb::cast<Dims>(geometry[2]),
                         .dilation = nb::cast<Dims>(geometry[3]),
                         .groups = nb::cast<std::int64_t>(geometry[4])};
  const TensorDesc desc = from_layout(result);
  if (way == ConvDirection::fprop) return {conv_fprop(graph, a, b, conv, bias, desc)};
  if (way == ConvDirection::wgrad) return {conv_wgrad(graph, a, b, desc, conv).dw};
  const auto output_padding = nb::cast<Dims>(geometry[5]);
  if (output_padding.empty()) return {conv_dgrad(graph, a, b, desc, conv)};
  return {conv_transpose(graph, a, b, conv, {.output_padding = output_padding}, bias, desc)};
}

}  // namespace

void bind_convolution(nb::module_& core) {
  core.def("convolve", add, "graph"_a, "direction"_a, "geometry"_a, "result"_a, "a"_a, "b"_a,
           "bias"_a = nb::none());
}

}  // namespace sailfin::python
