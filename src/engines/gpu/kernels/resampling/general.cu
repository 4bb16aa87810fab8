// Any resize with weights. A team of lanes shares the columns that one result reads.
#include "resampling/tables.cuh"
#include "team.cuh"

namespace sf {

template <class T, class Index>
SF_KERNEL(resample_threads)
void resize_general(const FilterArguments a) {
  using W = Wide<T>;
  const auto [inner, columns, rows, slices] = FilteredAxes<W, Index>{a};
  const int team = 1 << a.general.team_bits;
  const int member = thread_index() & (team - 1);
  const Index result = static_cast<Index>(block_index()) * (resample_threads / team) +
                       static_cast<Index>(thread_index() >> a.general.team_bits);
  Index rest = least(result, static_cast<Index>(a.count) - 1);
  const Index channel = peel(rest, inner.divider());
  const Index column = peel(rest, columns.divider());
  const Index row = peel(rest, rows.divider());
  const Index slice = peel(rest, slices.divider());
  const Offsets<Index> outer = outer_offsets(a, rest);

  await_earlier_kernels();
  const Span across = columns.span(column);
  const Span down = rows.span(row);
  const Span deep = slices.span(slice);
  const Index first = outer.from + slices.first_offset(slice, deep) + down.first * rows.from() +
                      across.first * columns.from() + channel * inner.from();
  Array<W, 1> sum{};
  for (int i = 0; i < deep.count; ++i) {
    for (int j = 0; j < down.count; ++j) {
      const T* from = static_cast<const T*>(a.from) + (first + i * slices.from() + j * rows.from());
      Array<W, 1> part{};
      for (int k = member; k < across.count; k += team)
        add_weighted(part, 0, columns.weight(column, k),
                     widen(load_pack<1>(from + k * columns.from())));
      add_weighted(sum, 0, slices.weight(slice, i) * rows.weight(row, j), part);
    }
  }
  sum = merge_lanes(AddLanes{}, sum, a.general.team_bits);
  if (member != 0 || result >= static_cast<Index>(a.count)) return;
  if (across.count == 0 || down.count == 0 || deep.count == 0)
    sum[0] = static_cast<W>(a.general.value);
  const Index offset = outer.to + slice * slices.to() + row * rows.to() + column * columns.to() +
                       channel * inner.to();
  store_pack(static_cast<T*>(a.to) + offset, narrow<T>(sum));
}

}  // namespace sf
