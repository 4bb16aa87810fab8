#include "engines/cpu/convolution/addresses.hpp"

#include <algorithm>

namespace sailfin::impl::cpu {
namespace {

/// Evenly spaced positions along each axis.
struct Lattice {
  Four first{};
  Four steps{1, 1, 1, 1};
  Four counts{};
};

Four phase_counts(const Layer& layer, const Box& box) {
  Four counts{1, 1, 1, 1};
  for (std::size_t i = 1; i < counts.size() && layer.spreads(i); ++i)
    counts[i] = std::min(layer.axes[i - 1].stride, box.size[i]);
  return counts;
}

Lattice phase_of(const Layer& layer, const Box& box, const Four& counts, int64_t number) {
  Lattice pixels{.first = box.begin, .counts = box.size};
  for (std::size_t i = 3; i > 0; number /= counts[i--]) {
    if (!layer.spreads(i)) continue;
    const int64_t phase = number % counts[i];
    pixels.first[i] += phase;
    pixels.steps[i] = layer.axes[i - 1].stride;
    pixels.counts[i] = ceil_div(box.size[i] - phase, pixels.steps[i]);
  }
  return pixels;
}

/// What those pixels read with one tap, unless it meets none of them.
std::optional<Lattice> read_by(const Layer& layer, Lattice pixels, int64_t tap) {
  for (std::size_t i = 3; i > 0; --i) {
    const WindowAxis& axis = layer.axes[i - 1];
    const int64_t window = layer.path == Path::stem && i == 3 ? 1 : axis.window;
    const int64_t reach = tap % window * axis.dilation - axis.pad_before;
    tap /= window;
    if (layer.spreads(i) && (pixels.first[i] - reach) % axis.stride != 0) return std::nullopt;
    pixels.first[i] = layer.spreads(i) ? (pixels.first[i] - reach) / axis.stride
                                       : pixels.first[i] * axis.stride + reach;
    pixels.steps[i] = layer.spreads(i) ? 1 : axis.stride;
  }
  return pixels;
}

constexpr int64_t most_zoned_taps = 4096;
constexpr int64_t zones_per_axis = 3;
constexpr int64_t zone_count = zones_per_axis * zones_per_axis * zones_per_axis;

/// The part of `box` that lies in a zone.
Lattice zone_of(const Zones& zones, const Box& box, int64_t number) {
  Lattice pixels{.first = box.begin, .counts = box.size};
  for (std::size_t i = 3; i > 0; number /= zones_per_axis, --i) {
    const int64_t* const bounds = &zones.bounds[i - 1][number % zones_per_axis];
    pixels.first[i] = std::max(box.begin[i], bounds[0]);
    pixels.counts[i] =
        std::max<int64_t>(std::min(box.begin[i] + box.size[i], bounds[1]) - pixels.first[i], 0);
  }
  return pixels;
}

bool meets_only_padding(const Layer& layer, const Zones& zones, int64_t zone, int64_t tap) {
  const auto read = read_by(layer, zone_of(zones, {{}, layer.result.extents}, zone), tap);
  for (std::size_t i = 1; read && i < read->first.size(); ++i) {
    const int64_t last = read->first[i] + (read->counts[i] - 1) * read->steps[i];
    if (last < 0 || read->first[i] >= layer.source.extents[i]) return true;
  }
  return false;
}

bool leads(const Layer& layer, int64_t tap, int64_t rank_in_phase) {
  if (layer.backward) return rank_in_phase == 0;
  for (std::size_t i = layer.axes.size(); i-- > 0; tap /= layer.axes[i].window) {
    if (tap % layer.axes[i].window < layer.axes[i].window - layer.axes[i].stride) return false;
  }
  return true;
}

/// Whether most of a tap's list is best copied from the one before it.
bool shifts_lists(const Layer& layer, int64_t row_pixels) {
  // Short windows on short rows share too few sources to gain.
  constexpr int64_t least_row_products = 48;
  const WindowAxis& row = layer.axes[2];
  return layer.path == Path::depthwise && !layer.backward && row.stride == 1 && row.dilation == 1 &&
         row.window > 2 && row.window * row_pixels >= least_row_products;
}

template <class T>
void fill_list(T** list, int64_t length, const Lattice& at, const Grid<T>& grid, T* outside) {
  std::array<Range, 4> inside;
  Four steps{};
  int64_t origin = 0;
  int64_t inner_pixels = 1;
  for (std::size_t i = 0; i < inside.size(); ++i) {
    const int64_t first = at.first[i] - grid.box.begin[i];
    inside[i].begin = std::clamp<int64_t>(ceil_div(-first, at.steps[i]), 0, at.counts[i]);
    inside[i].end =
        std::clamp(ceil_div(grid.box.size[i] - first, at.steps[i]), inside[i].begin, at.counts[i]);
    const int64_t count = inside[i].end - inside[i].begin;
    inner_pixels *= count;
    if (count > 0) origin += (first + inside[i].begin * at.steps[i]) * grid.steps[i];
    if (count > 1) steps[i] = at.steps[i] * grid.steps[i];
  }
  const int64_t pixels = Box{{}, at.counts}.pixels();
  // The list's entries could alias it, and it would be loaded again for each.
  T* const data = grid.data;
  if (inner_pixels < pixels) std::fill_n(list, pixels, outside);
  for (int64_t n = inside[0].begin; n < inside[0].end; ++n) {
    for (int64_t d = inside[1].begin; d < inside[1].end; ++d) {
      for (int64_t h = inside[2].begin; h < inside[2].end; ++h) {
        T** const row = list + ((n * at.counts[1] + d) * at.counts[2] + h) * at.counts[3];
        int64_t offset = origin + (n - inside[0].begin) * steps[0] +
                         (d - inside[1].begin) * steps[1] + (h - inside[2].begin) * steps[2];
        for (int64_t w = inside[3].begin; w < inside[3].end; ++w, offset += steps[3])
          row[w] = data + offset;
      }
    }
  }
  std::fill(list + pixels, list + length, list[pixels - 1]);
}

/// Like fill_list, but copies most of each row from the list before this one.
template <class W>
void shift_list(const W** list, const Phase<W>& phase, Lattice at, const Grid<const W>& grid,
                const W* outside) {
  const int64_t length = at.counts[3];
  const int64_t newest = length - 1;
  const int64_t rows = phase.pixels / length;
  at.first[3] += newest;
  at.counts[3] = 1;
  fill_list(list, rows, at, grid, outside);
  for (int64_t row = rows; row-- > 0;) {
    const W* const fresh = list[row];
    const W** const kept = list + row * length;
    std::copy_n(kept - phase.pitch + 1, newest, kept);
    list[row * length + newest] = fresh;
  }
  std::fill(list + phase.pixels, list + phase.pitch, list[phase.pixels - 1]);
}

}  // namespace

std::optional<Zones> Zones::of(const Layer& layer) {
  if (layer.path != Path::dense || layer.depth < 32 || layer.taps > most_zoned_taps)
    return std::nullopt;
  Zones zones;
  for (std::size_t i = 0; i < layer.axes.size(); ++i) {
    const WindowAxis& axis = layer.axes[i];
    if (layer.backward && axis.stride > 1) return std::nullopt;
    const int64_t extent = layer.result.extents[i + 1];
    // The first window that starts inside the source, and the first that ends outside it.
    const int64_t before = layer.backward ? axis.span() - 1 - axis.pad_before : axis.pad_before;
    const int64_t room = layer.source.extents[i + 1] + before - axis.span();
    const auto [low, high] =
        std::minmax({std::clamp<int64_t>(ceil_div(before, axis.stride), 0, extent),
                     std::clamp<int64_t>(ceil_div(room + 1, axis.stride), 0, extent)});
    zones.bounds[i] = {0, low, high, extent};
  }
  const Box all{{}, layer.result.extents};
  // Tiles have an even number of rows, and four at least.
  const auto rows_for = [](int64_t pixels) {
    return static_cast<double>(std::max<int64_t>(round_up(pixels, 2), 4));
  };
  double zoned = 0;
  for (int64_t zone = 0; zone < zone_count; ++zone) {
    const int64_t pixels = Box{{}, zone_of(zones, all, zone).counts}.pixels();
    for (int64_t tap = 0; pixels > 0 && tap < layer.taps; ++tap) {
      if (!meets_only_padding(layer, zones, zone, tap)) zoned += rows_for(pixels);
    }
  }
  const double whole = rows_for(all.pixels()) * static_cast<double>(layer.taps);
  return zoned < 0.95 * whole ? std::optional{zones} : std::nullopt;
}

int64_t Zones::count_in(const Box& box) const {
  int64_t count = 1;
  for (std::size_t i = 0; i < bounds.size(); ++i) {
    int64_t along = 0;
    for (std::size_t zone = 0; zone < zones_per_axis; ++zone)
      along += bounds[i][zone] < bounds[i][zone + 1] ? 1 : 0;
    const int64_t size = box.size[i + 1];
    count *= std::min(along, size < bounds[i].back() ? std::min<int64_t>(size, 2) : size);
  }
  return count;
}

template <class W>
Addresses<W>::Addresses(ScratchLayout& layout, const Layer& layer, const Box& largest,
                        const std::optional<Zones>& zones)
    : zones_{zones} {
  const int64_t phases = zones ? zone_count : Box{{}, phase_counts(layer, largest)}.pixels();
  phases_ = layout.add<Phase<W>>(phases);
  results_ = layout.add<W*>(2 * (largest.pixels() + phases * most_rows));
  // A tap is in one phase of a strided dgrad, and may be in every zone.
  const int64_t lists = zones ? zone_count : 1;
  tap_numbers_ = layout.add<int64_t>(lists * layer.taps);
  const Box first_phase{{}, phase_of(layer, largest, phase_counts(layer, largest), 0).counts};
  sources_ = layout.add<const W*>(layer.taps * (first_phase.pixels() + lists * most_rows));
}

template <class W>
std::span<const Phase<W>> Addresses<W>::list(std::byte* scratch, const Layer& layer, const Box& box,
                                             const Grid<const W>& source, const Grid<W>& result,
                                             const W* zeros,
                                             const std::optional<Grid<W>>& output) const {
  const Four counts = phase_counts(layer, box);
  Phase<W>* const phases = phases_(scratch);
  std::size_t phase_count = 0;
  W** results = results_(scratch);
  int64_t* tap_numbers = tap_numbers_(scratch);
  const W** sources = sources_(scratch);
  for (int64_t number = 0; number < (zones_ ? zone_count : Box{{}, counts}.pixels()); ++number) {
    const Lattice lattice =
        zones_ ? zone_of(*zones_, box, number) : phase_of(layer, box, counts, number);
    const int64_t pixels = Box{{}, lattice.counts}.pixels();
    if (pixels == 0) continue;
    Phase<W>& phase = phases[phase_count++];
    phase = {pixels, pixels + most_rows, results, results, 0, tap_numbers, sources};
    const bool shifts = shifts_lists(layer, lattice.counts[3]);
    fill_list<W>(results, phase.pitch, lattice, result, nullptr);
    results += phase.pitch;
    if (output) {
      fill_list<W>(phase.outputs = results, phase.pitch, lattice, *output, nullptr);
      results += phase.pitch;
    }
    for (int64_t tap = 0; tap < layer.taps; ++tap) {
      const std::optional<Lattice> read = read_by(layer, lattice, tap);
      if (!read || (zones_ && meets_only_padding(layer, *zones_, number, tap))) continue;
      if (shifts && tap % layer.axes[2].window > 0) {
        shift_list(sources, phase, *read, source, zeros);
      } else {
        fill_list(sources, phase.pitch, *read, source, zeros);
      }
      sources += phase.pitch;
      *tap_numbers++ = layer.flipped ? layer.taps - 1 - tap : tap;
      if (leads(layer, tap, phase.taps) && phase.leaders.size() < 4)
        phase.leaders.push_back(phase.taps);
      ++phase.taps;
    }
  }
  return {phases, phase_count};
}

template <class W>
Partners<W>::Partners(const Phase<W>& phase, const W* zeros, W** lists, int64_t* lengths)
    : results{lists}, tap_step{phase.pixels}, counts{lengths} {
  const int64_t pixels = phase.pixels;
  W* const* const all = phase.results;
  for (int64_t tap = 0; tap < phase.taps; ++tap, lists += pixels) {
    const W** const sources = phase.sources + tap * phase.pitch;
    int64_t kept = 0;
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      const W* const source = sources[pixel];
      sources[kept] = source;
      lists[kept] = all[pixel];
      kept += source != zeros ? 1 : 0;
    }
    lengths[tap] = kept;
  }
}

template struct Partners<float>;
template struct Partners<double>;
template class Addresses<float>;
template class Addresses<double>;

}  // namespace sailfin::impl::cpu
