// Padding, its gradient and nearest resize where rows are too short to repay what is done for each:
// one table says where every element of a plane comes from.
#include <bit>
#include <vector>

#include "engines/cpu/resampling/families.hpp"
#include "engines/cpu/resampling/tiles.hpp"
#include "engines/elements.hpp"

namespace sailfin::impl::cpu {
namespace {

using Offsets = std::vector<std::int32_t>;

constexpr int64_t largest_plane = 4096;
constexpr int64_t longest_moved_row = 20;
constexpr int64_t longest_summed_row = 48;

/// A plane is the axes before this one, which counts the planes.
std::size_t counting_axis(const auto& axes) {
  std::size_t end = axes.size();
  while (end > row_axis && axes[end - 1].is_copied) --end;
  return end;
}

struct Table {
  template <class Map>
  Table(const ResampledAxes<Map>& axes, bool only_moves) {
    std::vector<Offsets> sources{{0}};
    for (const auto& axis : std::span{axes}.first(counting_axis(axes))) {
      std::vector<Offsets> wider;
      for (int64_t at = 0; at < axis.extent; ++at) {
        const sf::Copies<int64_t> copies = sources_along(axis, at, only_moves);
        for (const Offsets& inner : sources) {
          wider.emplace_back();
          for (int64_t k = 0; k < copies.count; ++k) {
            for (const std::int32_t offset : inner)
              wider.back().push_back(static_cast<std::int32_t>(offset + copies[k] * axis.from));
          }
        }
      }
      sources = std::move(wider);
    }
    for (const Offsets& each : sources) {
      const auto place = static_cast<std::int32_t>(firsts.size());
      firsts.push_back(each.empty() ? 0 : each[0]);
      if (each.empty()) blanks.push_back(place);
      if (each.size() < 2) continue;
      sums.insert(sums.end(), {place, static_cast<std::int32_t>(each.size())});
      sums.insert(sums.end(), each.begin(), each.end());
    }
  }

  template <class Map>
  static sf::Copies<int64_t> sources_along(const ResampledAxis<Map>& axis, int64_t at,
                                           bool only_moves) {
    if constexpr (std::is_same_v<Map, sf::PadMap>) {
      if (!only_moves && !axis.is_copied) return axis.map.copies(at);
    }
    const int64_t source = axis.map.source(at);
    return {source == sf::no_source ? 0 : 1, 1, source};
  }

  template <class T>
  void run(const T* from, T blank, T* to) const {
    const std::int32_t* const offsets = firsts.data();
    const std::size_t count = firsts.size();
#pragma GCC unroll 4
    for (std::size_t i = 0; i < count; ++i) to[i] = from[offsets[i]];
    for (const std::int32_t place : blanks) to[place] = blank;
    if constexpr (!std::is_integral_v<T>) {
      using W = std::conditional_t<std::is_class_v<T>, float, T>;
      for (const std::int32_t *at = sums.data(), *end = at + sums.size(); at != end;
           at += 2 + at[1]) {
        W sum = static_cast<W>(from[at[2]]) + static_cast<W>(from[at[3]]);
        for (std::int32_t k = 2; k < at[1]; ++k) sum += static_cast<W>(from[at[2 + k]]);
        if constexpr (std::is_class_v<T>)
          to[at[0]] = T::narrow(sum);
        else
          to[at[0]] = sum;
      }
    }
  }

  Offsets firsts;  ///< For each element, its first source.
  Offsets blanks;  ///< Those that have none.
  Offsets sums;    ///< For each that has more: its place, how many, and all of them.
};

template <class Checked>
std::optional<Candidate> by_table(const Checked& operation, const Threads& threads) {
  const auto axes = resampled_axes(operation);
  const bool only_moves = operation.only_moves();
  const Reach reach = operation.source().reach();
  const int64_t row = axes[inner_axis].extent * axes[column_axis].extent;
  if (row > (only_moves ? longest_moved_row : longest_summed_row) || reach.end == reach.begin ||
      reach.end - reach.begin > INT32_MAX)
    return std::nullopt;
  const std::size_t last = counting_axis(axes);
  int64_t results = 1;
  int64_t sources = 1;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (i > last ? axes[i].extent > 1 : i < last && axes[i].extent > 1 && axes[i].to != results)
      return std::nullopt;
    if (i >= last) continue;
    results *= axes[i].extent;
    sources *= axes[i].source_extent;
  }
  if (std::max(results, sources) > largest_plane) return std::nullopt;

  const auto planes = last < axes.size() ? axes[last] : std::remove_cvref_t<decltype(axes[0])>{};
  const int64_t together = ceil_div(task_elements(threads, planes.extent * results, 2), results);
  const auto build = [=, &operation, &threads](std::span<const GpuKernel>) -> Executable {
    return [=, &threads, table = Table{axes, only_moves}, type = operation.type(),
            value = value_bytes(operation)](const RunArguments& run) {
      with_elements(type, run.ports[Resampling::result_port], [&]<class T>(T* to) {
        const auto* const from = static_cast<const T*>(run.ports[Resampling::source_port]);
        const T blank = only_moves ? std::bit_cast<std::array<T, 8 / sizeof(T)>>(value)[0] : T{};
        threads.for_each(ceil_div(planes.extent, together), [&](int64_t task) {
          for (int64_t i = task * together; i < std::min((task + 1) * together, planes.extent); ++i)
            table.run(from + i * planes.from, blank, to + i * planes.to);
        });
      });
    };
  };
  return Candidate{.variant = "small_planes",
                   .guarantees = only_moves ? Guarantees{operation.type(), operation.type()}
                                            : widened_guarantees(operation.type()),
                   .host_bytes = static_cast<std::size_t>(256 + 4 * (results + sources)),
                   .build = build};
}

}  // namespace

std::optional<Candidate> small_planes(const Padding& padding, const Threads& threads) {
  return by_table(padding, threads);
}

std::optional<Candidate> small_planes(const Resize& nearest, const Threads& threads) {
  return by_table(nearest, threads);
}

}  // namespace sailfin::impl::cpu
