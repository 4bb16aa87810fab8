#include "plan/rejoined_slices.hpp"

#include <map>

#include "ops/concatenation.hpp"

namespace sailfin::impl {
namespace {

using Slices = std::map<int64_t, const Slice*>;  ///< By the result's uid.

/// How many of the parts from `first` on make up a tensor; or 0.
std::size_t count_slices(const Concatenation& joined, std::size_t first, const Slices& slices) {
  int64_t covered = 0;
  for (std::size_t i = first; i < joined.parts && slices.contains(joined.tensor(i).uid); ++i) {
    const Slice& slice = *slices.at(joined.tensor(i).uid);
    const Tensor& whole = slices.at(joined.tensor(first).uid)->tensor(Slice::whole);
    if (slice.tensor(Slice::whole).uid != whole.uid || slice.axis != joined.axis ||
        slice.step != 1 || slice.start != covered)
      break;
    covered += joined.tensor(i).extents[joined.axis];
    if (covered == whole.extents[joined.axis]) return i + 1 - first;
  }
  return 0;
}

Ports rejoined_ports(const Concatenation& joined, const Slices& slices) {
  Ports ports = joined.ports();
  std::fill_n(ports.begin(), joined.parts, std::nullopt);
  for (std::size_t from = 0, to = 0; from < joined.parts; ++to) {
    const Tensor& part = joined.tensor(from);
    const std::size_t count = count_slices(joined, from, slices);
    ports[to] = count > 0 ? slices.at(part.uid)->tensor(Slice::whole) : part;
    from += std::max<std::size_t>(count, 1);
  }
  return ports;
}

}  // namespace

std::shared_ptr<const Graph> with_rejoined_slices(const Graph& graph) {
  std::vector<std::shared_ptr<const Operation>> operations;
  Slices slices;
  for (const auto& operation : graph.operations()) {
    operations.push_back(operation);
    if (&operation->spec() == &slice_spec) {
      slices.emplace(operation->tensor(Slice::part).uid,
                     static_cast<const Slice*>(operation.get()));
    } else if (&operation->spec() == &concatenation_spec) {
      operations.back() =
          Operation::make(concatenation_spec, operation->attributes(),
                          rejoined_ports(static_cast<const Concatenation&>(*operation), slices));
    }
  }
  return std::make_shared<Graph>(std::move(operations), graph.virtual_uids());
}

}  // namespace sailfin::impl
