// Dropout as a node of a graph, and its state as bytes.
#include <array>

#include "bindings.hpp"

namespace sailfin::python {
namespace {

using namespace nb::literals;

NoiseKind noise_kind(std::string_view given) {
  constexpr auto names = std::to_array<std::string_view>({"seed", "bits", "bytes"});
  return static_cast<NoiseKind>(static_cast<int>(NoiseKind::seed) +
                                named<int>("mask_kind", given, names));
}

std::vector<Tensor> add(Graph& graph, const Tensor& x, const Tensor& source, double p,
                        const Dims& noise_shape, std::string_view source_kind,
                        const std::optional<std::string>& save, const MaybeLayout& y) {
  Dropout settings{.p = p, .noise_shape = noise_shape, .source = noise_kind(source_kind)};
  if (save) settings.save = noise_kind(*save);
  const DropoutResults results = dropout(graph, x, source, settings, {.y = desc_if_given(y)});
  if (results.saved) return {results.y, *results.saved};
  return {results.y};
}

nb::bytes save_state(std::uint64_t seed, std::uint64_t offset) {
  const DropoutState::Saved saved = DropoutState{Handle{}, {seed, offset}}.save();
  return nb::bytes{saved.data(), saved.size()};
}

std::pair<std::uint64_t, std::uint64_t> restore_state(const nb::bytes& saved) {
  DropoutState state{Handle{}, {}};
  state.restore({static_cast<const std::byte*>(saved.data()), saved.size()});
  return {state.get().seed, state.get().offset};
}

}  // namespace

void bind_dropout(nb::module_& core) {
  core.def("dropout", add, "graph"_a, "x"_a, "source"_a, "p"_a, "noise_shape"_a,
           "source_kind"_a = "seed", "save"_a = nb::none(), "y"_a = nb::none());
  core.def("save_dropout_state", save_state);
  core.def("restore_dropout_state", restore_state);
}

}  // namespace sailfin::python
