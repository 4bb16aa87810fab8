#include "engines/cpu/int8/kernel.hpp"

#include <algorithm>

#include "engines/cpu/int8/families.hpp"

namespace sailfin::impl::cpu {
namespace int8 {
namespace {

/// Fewer products than this are not worth handing to another thread.
constexpr double least_task_products = 1 << 18;
/// Over the widening GEMM.
constexpr double peeling_gain = 1.6;

/// Of the widening GEMM, on one thread.
double gemm_microseconds(const Layer& layer) {
  const Int8Panels& panels = layer.panels;
  const auto quads = static_cast<double>(panels.groups * panels.quads());
  const auto all_panels = static_cast<double>(panels.group_panels());
  const auto pixels = static_cast<double>(layer.pixels());
  const auto results = static_cast<double>(panels.groups) * all_panels * pixels;
  return 2 + (quads * (1.2 * (pixels + 3) * all_panels + 0.3 * pixels) + 2 * results) / 1000;
}

Candidate candidate_of(const Problem& problem, std::string_view name, double gain,
                       const std::shared_ptr<const Kernel>& kernel) {
  const auto& conv = problem.as<Convolution>();
  const Threads& threads = *problem.device.threads;
  const int64_t packed_at = threads.count() * kernel->scratch.bytes();
  const int64_t packed_bytes = conv.weights().opaque ? 0 : kernel->layer.panels.bytes();
  const auto launch = [&conv, &threads, kernel, packed_at,
                       is_chained = problem.is_chained()](const RunArguments& run) {
    std::byte* const workspace = ScratchLayout::aligned(run.workspace);
    const void* weights = run.ports[Convolution::weights_port];
    if (!conv.weights().opaque) {
      pack_weights(conv.weights(), kernel->layer.panels, weights, workspace + packed_at, threads);
      weights = workspace + packed_at;
    }
    const auto chain_ports =
        run.ports.subspan(is_chained ? conv.ports().size() : std::size_t{Convolution::y_port});
    threads.for_each(kernel->tasks, [&](int64_t task, int worker) {
      kernel->run_task(task, {static_cast<const std::uint8_t*>(run.ports[Convolution::x_port]),
                              static_cast<const std::int8_t*>(weights), chain_ports,
                              workspace + worker * kernel->scratch.bytes()});
    });
  };
  return {.variant = text("{}{}", name, kernel->epilogue.is_in_registers() ? ",requantize" : ""),
          .workspace_bytes = packed_at + packed_bytes + ScratchLayout::line_bytes,
          .microseconds = gemm_microseconds(kernel->layer) / gain,
          .guarantees = {.math = DType::i8, .accumulator = DType::i32},
          .host_bytes = 8192,
          .build = [launch](auto) -> Executable { return launch; }};
}

}  // namespace

ProductCut::ProductCut(const Int8Panels& panels, int64_t all_rows, int64_t most_rows,
                       int64_t granule, const Threads& threads)
    : groups{panels.groups},
      rows{all_rows},
      filters{panels.filters},
      part_rows{even_part(rows, most_rows, granule)},
      part_filters{round_up(filters, Int8Panels::width)} {
  const auto products = [&] {
    return static_cast<double>(part_rows * part_filters * panels.taps * panels.channels);
  };
  // Each part of the filters stages the rows again, and each part of the rows widens the weights.
  while (threads.count() > 1 && count() < 4 * int64_t{threads.count()} &&
         products() > least_task_products) {
    if (part_filters > std::max(2 * part_rows, block_filters) || part_rows <= 2 * granule) {
      if (part_filters == Int8Panels::width) break;
      part_filters = round_up(part_filters / 2, Int8Panels::width);
    } else {
      part_rows = round_up(part_rows / 2, granule);
    }
  }
}

ProductCut::Task ProductCut::operator[](int64_t task) const {
  const int64_t filter = task % filter_parts() * part_filters;
  const int64_t group = task / filter_parts() % groups;
  const int64_t row = task / filter_parts() / groups * part_rows;
  return {group,
          {row, std::min(row + part_rows, rows)},
          {filter, std::min(filter + part_filters, filters)}};
}

}  // namespace int8

Offer offer_int8_convolution(const Problem& problem) {
  if (problem.after != nullptr && problem.after->reduced() != nullptr)
    return refuse("its chain reduces");
  using namespace int8;
  const Layer layer{problem.as<Convolution>()};
  if (layer.panels.is_depthwise())
    return propose(
        candidate_of(problem, "int8_depthwise", Int8Panels::width, make_depthwise(problem)));
  Offer offer;
  std::vector<Candidate>& all = offer.candidates;
  const auto add_gemm = [&](const InnerProduct& product, double gain) {
    all.push_back(candidate_of(problem, product.name, gain, make_gemm(problem, product)));
  };
  // x gathers around its zero point, which after a ReLU is the least value.
  const bool peels = loops().peeling != nullptr && layer.coding.zero < 32;
  if (peels) add_gemm(*loops().peeling, peeling_gain);
  add_gemm(loops().widening, 1);
  if (const double gain = winograd_gain(layer); gain > 0) {
    all.insert(gain > (peels ? peeling_gain : 1) ? all.begin() : all.end(),
               candidate_of(problem, "int8_winograd", gain, make_winograd(problem)));
  }
  return offer;
}

}  // namespace sailfin::impl::cpu
