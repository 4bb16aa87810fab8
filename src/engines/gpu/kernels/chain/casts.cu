// Casts many packed tensors. Each has a run of blocks.
#include "chain/arguments.hpp"
#include "pack.cuh"

namespace sf {

template <class From, class To>
SF_KERNEL(cast_threads)
void cast_many(const CastArguments a) {
  constexpr int lanes = cast_block_elements / cast_threads;
  const int block = static_cast<int>(block_index());
  int own = 0;
  SF_UNROLL
  for (int step = most_casts / 2; step > 0; step /= 2)
    own += a.first_blocks[own + step] <= block ? step : 0;
  const int first = (block - a.first_blocks[own]) * cast_block_elements +
                    static_cast<int>(thread_index()) * lanes;
  const int count = a.elements[own] - first;
  const From* const from = static_cast<const From*>(a.data[2 * own]);
  To* const to = static_cast<To*>(a.data[2 * own + 1]);
  await_earlier_kernels();
  if (count >= lanes)
    return store_pack(to + first, narrow<To, lanes>(widen(load_pack<lanes>(from + first))));
  SF_UNROLL_BY(1)
  for (int i = first; i < first + count; ++i)
    store_pack(to + i, narrow<To, 1>(widen(load_pack<1>(from + i))));
}

}  // namespace sf
