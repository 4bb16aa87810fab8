// Writes each axis's table of taps, so that the kernel after it knows no mode and no direction.
#include "basics.cuh"
#include "resampling/arguments.hpp"

namespace sf {

template <class W, bool Backward>
SF_KERNEL(resample_threads)
void tabulate(const TabulateArguments a) {
  int number = tap_tables - 1;
  while (block_index() < a.parts[number].first_block) --number;
  const TabulateArguments::Part& part = a.parts[number];
  const ResizeMap& map = part.map;
  const i64 thread = (block_index() - part.first_block) * resample_threads + thread_index();
  const i64 extent = Backward ? map.input : map.output;
  const int team = 1 << part.team_bits;
  const auto member = static_cast<int>(thread & (team - 1));
  const auto at = static_cast<i32>(least(thread >> part.team_bits, extent - 1));
  const Span span = Backward ? map.readers(at) : map.taps(at);

  await_earlier_kernels();
  if (thread >> part.team_bits != at) return;
  if (member == 0) a.tables[number].spans[at] = span;
  W* weights = static_cast<W*>(a.tables[number].weights) + at;
  SF_UNROLL_BY(1)
  for (int k = member; k < part.width; k += team) {
    double weight = 0;
    if (k < span.count)
      weight = Backward ? map.weight(span.first + k, at) : map.weight(at, span.first + k);
    weights[k * extent] = static_cast<W>(weight);
  }
}

}  // namespace sf
