// Pooling as nodes of a graph.
#include <array>

#include "bindings.hpp"

namespace sailfin::python {
namespace {

using namespace nb::literals;
using MaybeTensor = std::optional<Tensor>;

constexpr auto mode_names = std::to_array<std::string_view>({"max", "average", "lp"});
constexpr auto index_kind_names =
    std::to_array<std::string_view>({"compact", "pytorch", "onnx", "onnx_column_major"});

template <class T>
T field(nb::handle record, const char* label) {
  if (T value{}; nb::try_cast(record.attr(label), value)) return value;
  const std::string shown = nb::repr(record.attr(label)).c_str();
  throw Error{Status::bad_argument, std::string{label} + " cannot be " + shown};
}

/// From sailfin._pooling.Pooling.
Pooling to_pooling(nb::handle record) {
  Pooling pooling{.mode = named<PoolMode>("mode", field<std::string>(record, "mode"), mode_names),
                  .window = field<Dims>(record, "window"),
                  .stride = field<Dims>(record, "stride"),
                  .pad = field<Dims>(record, "pad"),
                  .pad_after = field<Dims>(record, "pad_after"),
                  .dilation = field<Dims>(record, "dilation"),
                  .auto_pad = auto_pad_named(field<std::string>(record, "auto_pad")),
                  .ceil_mode = field<bool>(record, "ceil_mode"),
                  .adaptive = field<Dims>(record, "adaptive"),
                  .count_pads = field<bool>(record, "count_pads"),
                  .divisor = field<std::optional<std::int64_t>>(record, "divisor"),
                  .p = field<std::optional<double>>(record, "p")};
  if (const auto kind = field<std::optional<std::string>>(record, "indices")) {
    pooling.indices = named<IndexKind>("indices", *kind, index_kind_names);
  }
  return pooling;
}

std::vector<Tensor> add_forward(Graph& graph, nb::handle pooling, const Tensor& x,
                                const MaybeLayout& y, const MaybeLayout& indices) {
  const PoolingResults results = pool(graph, x, to_pooling(pooling),
                                      {.y = desc_if_given(y), .indices = desc_if_given(indices)});
  if (results.indices) return {results.y, *results.indices};
  return {results.y};
}

std::vector<Tensor> add_backward(Graph& graph, nb::handle pooling, const nb::tuple& dx,
                                 const Tensor& dy, const MaybeTensor& x, const MaybeTensor& y,
                                 const MaybeTensor& indices) {
  return {pool_backward(graph, dy, {x, y, indices}, to_pooling(pooling), from_layout(dx))};
}

}  // namespace

void bind_pooling(nb::module_& core) {
  core.def("pool", add_forward, "graph"_a, "pooling"_a, "x"_a, "y"_a = nb::none(),
           "indices"_a = nb::none());
  core.def("pool_backward", add_backward, "graph"_a, "pooling"_a, "dx"_a, "dy"_a,
           "x"_a = nb::none(), "y"_a = nb::none(), "indices"_a = nb::none());
}

}  // namespace sailfin::python
