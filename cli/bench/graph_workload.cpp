#include "bench/graph_workload.hpp"

namespace sailfin::cli {
namespace {

constexpr auto result_names = std::to_array<std::string_view>({"y", "dx", "dscale", "dbias"});

std::vector<TensorDesc> described(const Directions& directions,
                                  std::map<std::size_t, Tensor> Direction::* list) {
  std::vector<TensorDesc> descs;
  for (const Direction& direction : directions) {
    for (const auto& [place, tensor] : direction.*list) {
      descs.resize(std::max(descs.size(), place + 1));
      descs[place] = tensor.desc();
    }
  }
  return descs;
}

/// Scratch holds what is saved, then the workspace.
Contender contender_of(const Directions& directions, const Handle& handle,
                       const Planning& planning) {
  std::vector<std::size_t> offsets{0};
  for (const TensorDesc& each : described(directions, &Direction::saved))
    offsets.push_back(offsets.back() + padded(each.bytes()));
  Contender contender;
  for (const Direction& each : directions) {
    const Plan plan =
        each.graph.build(handle, contender.stages.empty() ? planning.forward : planning.backward);
    const std::size_t room = plan.workspace_bytes();
    const auto run = [plan, room, offsets, each](const Buffers& at, Stream stream) {
      std::vector<Binding> bindings;
      bindings.reserve(each.inputs.size() + each.outputs.size() + each.saved.size());
      for (const auto& [i, tensor] : each.inputs) bindings.emplace_back(tensor, at.inputs[i]);
      for (const auto& [i, tensor] : each.outputs) bindings.emplace_back(tensor, at.outputs[i]);
      for (const auto& [i, tensor] : each.saved)
        bindings.emplace_back(tensor, at.scratch + offsets[i]);
      plan.run(bindings, {at.scratch + offsets.back(), room}, stream);
    };
    contender.stages.push_back({kernel_names(plan), run});
    contender.scratch_bytes = std::max(contender.scratch_bytes, offsets.back() + room);
  }
  return contender;
}

/// The first run, the last, and evenly spaced ones that hold a few thousand values.
Expected thinned(const Expected& all) {
  const std::size_t count = all.runs.starts.size();
  const std::size_t bytes = all.values.size() / count;
  const auto wanted = static_cast<std::size_t>(4096 / all.runs.length + 2);
  Expected few{all.name, {{}, all.runs.length, all.runs.step}, {}, all.tolerance};
  for (std::size_t i = 0; i < count; ++i) {
    if (i % std::max<std::size_t>(count / wanted, 1) != 0 && i + 1 != count) continue;
    few.runs.starts.push_back(all.runs.starts[i]);
    const auto run = std::span{all.values}.subspan(i * bytes, bytes);
    few.values.insert(few.values.end(), run.begin(), run.end());
  }
  return few;
}

}  // namespace

std::vector<Expected> expect_excerpt(const Excerpt& excerpt, std::span<const InputView> views) {
  const Handle handle{Device::cpu(), {.threads = 1}};
  const Contender reference =
      contender_of(excerpt.directions, handle, {{Engine::reference}, {Engine::reference}});
  const Buffer scratch{handle, reference.scratch_bytes};
  Buffers at{{}, {}, static_cast<std::byte*>(scratch.data())};
  std::vector<Bytes> operands(views.size());
  for (std::size_t i = 0; i < views.size(); ++i)
    at.inputs.push_back((operands[i] = views[i].read(excerpt.inputs[i])).data());
  std::vector<Expected> expected;
  for (const TensorDesc& each : described(excerpt.directions, &Direction::outputs)) {
    const std::size_t i = expected.size();
    expected.push_back({std::string{result_names.at(i)}, excerpt.outputs[i], Bytes(each.bytes()),
                        excerpt.tolerance});
  }
  for (Expected& each : expected) at.outputs.push_back(each.values.data());
  for (const Stage& stage : reference.stages) stage.run(at, {});
  std::ranges::transform(expected, expected.begin(), thinned);
  return expected;
}

std::vector<TensorDesc> GraphWorkload::inputs() const {
  return described(directions_, &Direction::inputs);
}

std::vector<TensorDesc> GraphWorkload::outputs() const {
  return described(directions_, &Direction::outputs);
}

std::size_t GraphWorkload::floor_bytes() const {
  return inputs().front().bytes() + outputs().front().bytes();
}

Contender GraphWorkload::plan(const Handle& handle, const Planning& planning, Pass /*pass*/) const {
  // That engine would run sailfin's own chains.
  if (planning.forward.engine == Engine::cudnn)
    throw Error{Status::not_supported, "the benchmark has no cuDNN form of this layer"};
  return contender_of(directions_, handle, planning);
}

Contender GraphWorkload::plan_onednn(int /*threads*/, Pass /*pass*/) const {
  throw Error{Status::not_supported, "the benchmark has no oneDNN form of this layer"};
}

}  // namespace sailfin::cli
