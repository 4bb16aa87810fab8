// Convolution as a node of a graph.
#include <array>

#include "bindings.hpp"

namespace sailfin::python {
namespace {

using namespace nb::literals;

/// `geometry` is sailfin._builder.Geometry. The inputs are x and w, dy and w, or dy and
/// x.
std::vector<Tensor> add(Graph& graph, std::string_view direction, const nb::tuple& geometry,
                        const MaybeLayout& result, const Tensor& a, const Tensor& b,
                        const std::optional<Tensor>& bias, bool with_dbias,
                        std::string_view auto_pad) {
  constexpr auto names = std::to_array<std::string_view>({"fprop", "dgrad", "wgrad"});
  const auto way = named<ConvDirection>("direction", direction, names);
  const Convolution conv{.stride = nb::cast<Dims>(geometry[0]),
                         .pad = nb::cast<Dims>(geometry[1]),
                         .pad_after = nb::cast<Dims>(geometry[2]),
                         .dilation = nb::cast<Dims>(geometry[3]),
                         .auto_pad = auto_pad_named(auto_pad),
                         .groups = nb::cast<std::int64_t>(geometry[4])};
  const std::optional<TensorDesc> desc = desc_if_given(result);
  if (way == ConvDirection::fprop) return {conv_fprop(graph, a, b, conv, bias, desc)};
  if (const auto padding = nb::cast<Dims>(geometry[5]);
      way == ConvDirection::dgrad && !padding.empty()) {
    return {conv_transpose(graph, a, b, conv, {.output_padding = padding}, bias, desc)};
  }
  if (!desc) throw Error{Status::bad_argument, "a gradient needs its layout"};
  if (way == ConvDirection::dgrad) return {conv_dgrad(graph, a, b, *desc, conv)};
  const auto [dw, dbias] = conv_wgrad(graph, a, b, *desc, conv, with_dbias);
  return dbias ? std::vector{dw, *dbias} : std::vector{dw};
}

}  // namespace

void bind_convolution(nb::module_& core) {
  core.def("convolve", add, "graph"_a, "direction"_a, "geometry"_a, "result"_a.none(), "a"_a, "b"_a,
           "bias"_a = nb::none(), "with_dbias"_a = false, "auto_pad"_a = "none");
}

}  // namespace sailfin::python
