// Max backward with no saved indices: pools again into the workspace, a bounded batch of planes at
// a time, and follows the winners.
#include <algorithm>
#include <memory>

#include "engines/cpu/pooling/families.hpp"
#include "ops/pooling.hpp"

namespace sailfin::impl::cpu {
namespace {

constexpr int64_t most_workspace_bytes = 8 << 20;
/// About what an operation and its kernel hold.
constexpr std::size_t pass_host_bytes = 3 << 10;

/// Both passes over some images and channels.
struct Part {
  std::shared_ptr<const Operation> forward;
  std::shared_ptr<const Operation> backward;
  Offer find;
  Offer follow;
  int64_t indices_offset = 0;
  int64_t workspace_bytes = 0;
};

Part plan_part(const Problem& problem, int64_t images, int64_t channels) {
  const auto& pooling = problem.as<Pooling>();
  const auto cut = [&](Pooling::Port port) {
    Tensor tensor = pooling.tensor(port);
    tensor.extents[0] = images;
    tensor.extents[1] = channels;
    return tensor;
  };
  Tensor y = cut(Pooling::dy);
  y.strides = pooling.tensor(Pooling::x).strides_like(y.extents);
  Tensor indices = y;
  indices.type = compact_index_type(pooling.window_taps());

  Part part;
  part.forward = Operation::make(pooling_forward_spec, pooling.attributes(),
                                 {cut(Pooling::x), y, indices, {}, {}});
  part.backward = Operation::make(pooling_backward_spec, pooling.attributes(),
                                  {{}, {}, indices, cut(Pooling::dy), cut(Pooling::dx)});
  part.find = offer_sweep({*part.forward, problem.device});
  part.follow = offer_scatter({*part.backward, problem.device});
  part.indices_offset = round_up(y.elements() * size_of(y.type), default_alignment);
  part.workspace_bytes = part.indices_offset + y.elements() * size_of(indices.type);
  return part;
}

/// Its kernels refer to the operations.
Executable build(const Part& part) {
  return [operations = std::pair{part.forward, part.backward}, offset = part.indices_offset,
          find = part.find.candidates[0].build({}),
          follow = part.follow.candidates[0].build({})](const RunArguments& run) {
    std::array<void*, 5> ports{};
    std::ranges::copy(run.ports, ports.begin());
    ports[Pooling::y] = run.workspace;
    ports[Pooling::indices] = static_cast<std::byte*>(run.workspace) + offset;
    find({ports, nullptr, nullptr});
    follow({ports, nullptr, nullptr});
  };
}

}  // namespace

Offer offer_recompute(const Problem& problem) {
  const auto& pooling = problem.as<Pooling>();
  if (pooling.mode != PoolMode::max || pooling.has(Pooling::indices) || pooling.batch() == 0) {
    return refuse("there are no winners to find");
  }
  int64_t plane_bytes =
      size_of(pooling.type()) + size_of(compact_index_type(pooling.window_taps()));
  for (const WindowAxis& axis : pooling.axes) plane_bytes *= axis.output;
  const int64_t planes = (most_workspace_bytes - default_alignment) / plane_bytes;
  if (planes == 0) return refuse("one plane's winners would overfill its workspace");

  const int64_t channels = std::min(planes, pooling.channels());
  const int64_t images = std::clamp<int64_t>(planes / pooling.channels(), 1, pooling.batch());
  const Part whole = plan_part(problem, images, channels);
  const Part last = plan_part(problem, (pooling.batch() - 1) % images + 1,
                              (pooling.channels() - 1) % channels + 1);
  for (const Offer* offer : {&whole.find, &whole.follow, &last.find, &last.follow}) {
    if (offer->candidates.empty()) return refuse(offer->refusal);
  }

  const auto build_all = [=, &pooling](std::span<const GpuKernel>) -> Executable {
    return [=, &pooling, run_whole = build(whole),
            run_last = build(last)](const RunArguments& run) {
      for (int64_t n = 0; n < pooling.batch(); n += images) {
        for (int64_t c = 0; c < pooling.channels(); c += channels) {
          std::array<void*, 5> ports{};
          for (const auto port : {Pooling::x, Pooling::dy, Pooling::dx}) {
            const Tensor& tensor = pooling.tensor(port);
            ports[port] = static_cast<std::byte*>(run.ports[port]) +
                          (n * tensor.strides[0] + c * tensor.strides[1]) * size_of(tensor.type);
          }
          const bool fits = n + images <= pooling.batch() && c + channels <= pooling.channels();
          (fits ? run_whole : run_last)({ports, run.workspace, nullptr});
        }
      }
    };
  };
  return propose({.workspace_bytes = whole.workspace_bytes,
                  .guarantees = widened_guarantees(pooling.type()),
                  .host_bytes = 4 * pass_host_bytes,
                  .build = build_all});
}

}  // namespace sailfin::impl::cpu
