// Sums dy over its pixels.
#include "convolution/arguments.hpp"
#include "convolution/formula.cuh"
#include "team.cuh"

namespace sf {

/// A block sums one split of the pixels for Across packs of filters.
template <class T, int Lanes, int Across, class Index>
SF_KERNEL(conv_threads)
void bias_gradient(const BiasArguments a) {
  await_earlier_kernels();
  const Formula& f = a.formula;
  constexpr int members = conv_threads / Across;
  const int member = static_cast<int>(thread_index()) / Across;
  const i64 split = block_index() % a.splits;
  const i64 filter = (block_index() / a.splits * Across + thread_index() % Across) * Lanes;
  const T* const dy = static_cast<const T*>(f.result) + filter * f.result_strides[1];
  const auto end =
      static_cast<Index>(filter < a.filters ? least((split + 1) * a.split_pixels, f.pixels) : 0);

  Array<Wide<T>, Lanes> sums{};
  SF_UNROLL_BY(4)
  for (auto pixel = static_cast<Index>(split * a.split_pixels + member); pixel < end;
       pixel += members) {
    Index image = pixel;
    const Index offset = Point<Index>::peeled(image, f, &FormulaAxis::results)
                             .template offset<Index>(f.result_strides);
    sums =
        AddLanes{}.merge(sums, widen(load_pack<Lanes>(dy + image * f.result_strides[0] + offset)));
  }
  int team_bits = 0;
  while (1 << team_bits < members) ++team_bits;
  sums = merge_team(AddLanes{}, sums, member, team_bits, Across);
  if (member != 0 || filter >= a.filters) return;
  SF_UNROLL
  for (int i = 0; i < Lanes; ++i)
    static_cast<Wide<T>*>(a.partials)[split * a.filters + filter + i] = sums[i];
}

}  // namespace sf
