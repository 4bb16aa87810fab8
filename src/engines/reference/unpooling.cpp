#include "engines/reference/unpooling.hpp"

#include <optional>

#include "engines/elements.hpp"

namespace sailfin::impl::reference {
namespace {

using enum Unpooling::Port;

/// The element of the unpooled tensor that the index at `at` names, if any.
std::optional<Dims> target(const Unpooling& unpooling, const RunArguments& run, const Dims& at) {
  const Tensor& layout = unpooling.tensor(indices);
  int64_t index = static_cast<const int64_t*>(run.ports[indices])[dot(at, layout.strides)];
  if (index < 0 || index >= unpooling.index_limit()) {
    if (unpooling.skips_bad_indices) return std::nullopt;
    unpooling.reject_index(dot(at, row_major_strides(layout.extents)), index);
  }
  Dims place = at;
  for (std::size_t axis = at.size(); axis-- > (unpooling.indices_span_tensor ? 0 : 2);) {
    place[axis] = index % unpooling.unpooled().extents[axis];
    index /= unpooling.unpooled().extents[axis];
  }
  return place;
}

void check_indices(const Unpooling& unpooling, const RunArguments& run) {
  for_each_index(unpooling.pooled().extents, [&](const Dims& at) { target(unpooling, run, at); });
}

}  // namespace

void unpool_forward(const Unpooling& unpooling, const RunArguments& run) {
  check_indices(unpooling, run);
  const Elements input{unpooling.tensor(x), run.ports[x]};
  const Elements output{unpooling.tensor(y), run.ports[y]};
  for_each_index(unpooling.unpooled().extents, [&](const Dims& at) { output.set(at, 0); });
  for_each_index(unpooling.pooled().extents, [&](const Dims& at) {
    if (const auto place = target(unpooling, run, at)) output.set(*place, input[at]);
  });
}

void unpool_backward(const Unpooling& unpooling, const RunArguments& run) {
  check_indices(unpooling, run);
  const Elements upstream{unpooling.tensor(dy), run.ports[dy]};
  const Elements gradient{unpooling.tensor(dx), run.ports[dx]};
  for_each_index(unpooling.pooled().extents, [&](const Dims& at) {
    const auto place = target(unpooling, run, at);
    gradient.set(at, place ? upstream[*place] : 0);
  });
}

}  // namespace sailfin::impl::reference
