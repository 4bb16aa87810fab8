#include "emulation/tensor_cores.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/half.hpp"

namespace sailfin::testing {
namespace {

using sf::host::Format;
using sf::host::Wgmma;

constexpr unsigned warp_lanes = 32;
constexpr unsigned warp_rows = 16;
constexpr unsigned most_columns = 256;
constexpr unsigned most_depth = 16;

/// An instruction sums over two granules.
unsigned granule_values(Format format) { return format == Format::tf32 ? 4 : 8; }

void widen_granule(float* to, const void* from, Format format) {
  if (format == Format::tf32) {
    std::array<unsigned, 4> words{};
    std::memcpy(&words, from, granule_bytes);
    // Tensor cores ignore the low bits.
    for (unsigned i = 0; i < 4; ++i) to[i] = std::bit_cast<float>(words[i] & ~0x1FFFU);
    return;
  }
  std::array<std::uint16_t, 8> halves{};
  std::memcpy(&halves, from, granule_bytes);
  if (format == Format::f16) {
    for (unsigned i = 0; i < 8; ++i) to[i] = static_cast<float>(impl::Half{halves[i]});
  } else {
    for (unsigned i = 0; i < 8; ++i) to[i] = std::bit_cast<float>(unsigned{halves[i]} << 16U);
  }
}

/// Rows of the left operand, or columns of the right one, by one instruction's part of the sum.
template <unsigned Count>
struct Operand {
  float& at(unsigned index, unsigned k) {
    return values[is_across ? k * Count + index : index * most_depth + k];
  }

  bool is_across;
  std::array<float, std::size_t{Count} * most_depth> values;
};

/// A warp's rows of one column.
using Quad [[gnu::vector_size(16)]] = float;
using Column = std::array<Quad, warp_rows / 4>;

template <unsigned Count>
void add_products(std::span<Column> sums, Operand<warp_rows>& left, Operand<Count>& right,
                  Format format) {
  const unsigned depth = 2 * granule_values(format);
  std::array<Column, most_depth> rows;
  for (unsigned k = 0; k < depth; ++k) {
    for (unsigned row = 0; row < warp_rows; ++row) rows[k][row / 4][row % 4] = left.at(row, k);
  }
  const std::ptrdiff_t step = &right.at(0, 1) - &right.at(0, 0);
  for (unsigned column = 0; column < sums.size(); column += 2) {
    Column even = sums[column];
    Column odd = sums[column + 1];
    const float* const evens = &right.at(column, 0);
    const float* const odds = &right.at(column + 1, 0);
    for (unsigned k = 0; k < depth; ++k) {
#pragma GCC unroll 4
      for (unsigned i = 0; i < even.size(); ++i) {
        even[i] += rows[k][i] * evens[k * step];
        odd[i] += rows[k][i] * odds[k * step];
      }
    }
    sums[column] = even;
    sums[column + 1] = odd;
  }
}

/// mma.sync and wgmma share out their sums alike.
void add_to_lane(float* own, unsigned lane, std::span<const Column> sums) {
  const unsigned row = lane / 4;
  for (unsigned column = lane % 4 * 2; column < sums.size(); column += 8, own += 4) {
#pragma GCC unroll 4
    for (unsigned i = 0; i < 4; ++i) own[i] += sums[column + i % 2][row / 4 + i / 2 * 2][row % 4];
  }
}

/// Reads `count` rows or columns from `first` on, as a matrix descriptor lays them out.
template <unsigned Count>
void read_operand(Operand<Count>& to, SharedMemory& shared, unsigned rank, SharedMemory::Time since,
                  std::uint64_t descriptor, unsigned first, unsigned count, Format format) {
  constexpr std::uint64_t known_bits = 0xC000'3FFF'3FFF'3FFF;
  if ((descriptor & ~known_bits) != 0 || descriptor >> 62U == 0)
    throw Fault{"has a descriptor with stray bits, a base offset or no swizzle"};
  const auto field = [&](unsigned bit) {
    return static_cast<unsigned>(descriptor >> bit & 0x3FFFU) * granule_bytes;
  };
  const unsigned span = 256U >> (descriptor >> 62U);
  const auto granule = [&](unsigned line, unsigned offset) {
    const unsigned address = field(0) + line / 8 * field(32) + line % 8 * span + offset;
    return shared.read_async(at_rank(swizzled(address, span), rank), since);
  };
  const unsigned each = granule_values(format);
  for (unsigned i = 0; i < count; i += to.is_across ? each : 1) {
    if (to.is_across) {
      const unsigned byte = (first + i) / each * granule_bytes;
      const unsigned offset = byte / span * field(16) + byte % span;
      for (unsigned k = 0; k < 2 * each; ++k)
        widen_granule(&to.at(i, k), granule(k, offset), format);
    } else {
      widen_granule(&to.at(i, 0), granule(first + i, 0), format);
      widen_granule(&to.at(i, each), granule(first + i, granule_bytes), format);
    }
  }
}

bool is_same_instruction(const Wgmma& a, const Wgmma& b) {
  return a.left == b.left && a.right == b.right && a.columns == b.columns;
}

template <class Own>
Own& own_of(std::span<void* const> warp, unsigned lane) {
  return *static_cast<Own*>(warp[lane]);
}

}  // namespace

void TensorCores::reset() {
  for (Queue& queue : queues_) queue.started.clear();
}

void TensorCores::load_matrices(unsigned* words, unsigned row, bool transposed) {
  struct Own {
    unsigned* words;
    unsigned row;
  } own{words, row};
  const auto warp = scheduler_.meet_whole(&own);
  if (warp.empty()) return;
  std::array<std::array<std::uint16_t, 8>, warp_lanes> rows{};
  for (unsigned lane = 0; lane < warp_lanes; ++lane)
    std::memcpy(&rows[lane], shared_.read(own_of<Own>(warp, lane).row), granule_bytes);
  for (unsigned lane = 0; lane < warp_lanes; ++lane) {
    for (unsigned i = 0; i < 4; ++i) {
      const auto half = [&](unsigned column) -> unsigned {
        return transposed ? rows[8 * i + column][lane / 4] : rows[8 * i + lane / 4][column];
      };
      own_of<Own>(warp, lane).words[i] = half(lane % 4 * 2) | half(lane % 4 * 2 + 1) << 16U;
    }
  }
}

void TensorCores::store_matrices(unsigned row, const unsigned* words) {
  struct Own {
    const unsigned* words;
    unsigned row;
    unsigned thread;
  } own{words, row, scheduler_.thread()};
  const auto warp = scheduler_.meet_whole(&own);
  for (unsigned lane = 0; lane < warp.size(); ++lane) {
    std::array<unsigned, 4> granule{};
    for (unsigned i = 0; i < 4; ++i)
      granule[i] = own_of<Own>(warp, lane % 8 * 4 + i).words[lane / 8];
    const Own& named = own_of<Own>(warp, lane);
    shared_.write(named.row, &granule, granule_bytes, named.thread);
  }
}

void TensorCores::multiply_matrices(float* sums, const unsigned* left, const unsigned* right,
                                    Format format) {
  struct Own {
    float* sums;
    std::array<unsigned, 6> words;
  } own{sums, {left[0], left[1], left[2], left[3], right[0], right[1]}};
  const auto warp = scheduler_.meet_whole(&own);
  if (warp.empty()) return;
  Operand<warp_rows> rows;
  Operand<8> columns;
  rows.is_across = columns.is_across = false;
  const unsigned each = granule_values(format);
  for (unsigned row = 0; row < 8; ++row) {
    for (unsigned matrix = 0; matrix < 6; ++matrix) {
      std::array<unsigned, 4> granule{};
      for (unsigned i = 0; i < 4; ++i) granule[i] = own_of<Own>(warp, 4 * row + i).words[matrix];
      widen_granule(matrix < 4 ? &rows.at(matrix % 2 * 8 + row, matrix / 2 * each)
                               : &columns.at(row, matrix % 2 * each),
                    &granule, format);
    }
  }
  std::array<Column, 8> products{};
  add_products(products, rows, columns, format);
  for (unsigned lane = 0; lane < warp_lanes; ++lane)
    add_to_lane(own_of<Own>(warp, lane).sums, lane, products);
}

void TensorCores::start_wgmma(const Wgmma& wgmma) {
  if ((scheduler_.place().thread | (4 * warp_lanes - 1)) >= scheduler_.place().block_threads)
    throw Fault{"starts a wgmma without a whole warpgroup"};
  Queue& queue = queues_[scheduler_.thread()];
  queue.started.push_back({wgmma, queue.groups, shared_.now()});
}

void TensorCores::await_wgmmas(unsigned pending) {
  if (scheduler_.meet_whole(this).empty()) return;
  const std::size_t first = scheduler_.thread() - scheduler_.thread() % warp_lanes;
  retire(std::span{queues_}.subspan(first, warp_lanes), pending);
}

void TensorCores::retire(std::span<Queue> warp, unsigned pending) {
  const std::vector<Started>& started = warp[0].started;
  for (const Queue& lane : warp) {
    if (!std::ranges::equal(lane.started, started, is_same_instruction, &Started::wgmma,
                            &Started::wgmma))
      throw Fault{"waits for wgmmas that differ between the lanes of its warp"};
  }
  const auto due = static_cast<std::size_t>(std::ranges::count_if(
      started, [&](const Started& each) { return each.group + pending < warp[0].groups; }));
  const unsigned first_row = scheduler_.place().thread / warp_lanes % 4 * warp_rows;
  const unsigned rank = scheduler_.place().rank;

  Operand<warp_rows> left;
  Operand<most_columns> right;
  std::array<Column, most_columns> columns;
  for (std::size_t first = 0; first < due; ++first) {
    // Sharing out is slow, so it is done once for all that have the same sums.
    const auto has_these_sums = [&](const Started& each) {
      return each.wgmma.sums == started[first].wgmma.sums &&
             each.wgmma.columns == started[first].wgmma.columns;
    };
    if (std::ranges::any_of(std::span{started}.first(first), has_these_sums)) continue;
    const std::span products = std::span{columns}.first(started[first].wgmma.columns);
    std::ranges::fill(products, Column{});
    for (std::size_t i = first; i < due; ++i) {
      if (!has_these_sums(started[i])) continue;
      const Wgmma& wgmma = started[i].wgmma;
      SharedMemory::Time since = started[i].time;
      for (const Queue& lane : warp) since = std::min(since, lane.started[i].time);
      left.is_across = wgmma.left_across;
      right.is_across = wgmma.right_across;
      read_operand(left, shared_, rank, since, wgmma.left, first_row, warp_rows, wgmma.format);
      read_operand(right, shared_, rank, since, wgmma.right, 0, wgmma.columns, wgmma.format);
      add_products(products, left, right, wgmma.format);
    }
    for (unsigned lane = 0; lane < warp_lanes; ++lane)
      add_to_lane(warp[lane].started[first].wgmma.sums, lane, products);
  }
  for (Queue& lane : warp)
    lane.started.erase(lane.started.begin(),
                       lane.started.begin() + static_cast<std::ptrdiff_t>(due));
}

}  // namespace sailfin::testing
