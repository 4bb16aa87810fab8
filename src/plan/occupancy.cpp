#include "plan/occupancy.hpp"

#include <algorithm>
#include <bit>

namespace sailfin::impl {
namespace {

void add_run(std::map<int64_t, int64_t>& runs, int64_t begin, int64_t end) {
  auto next = runs.upper_bound(begin);
  for (; next != runs.end() && next->first <= end; next = runs.erase(next))
    end = std::max(end, next->second);
  if (next != runs.begin() && std::prev(next)->second >= begin) {
    std::prev(next)->second = std::max(std::prev(next)->second, end);
  } else {
    runs.emplace_hint(next, begin, end);
  }
}

/// The lowest place from `begin` on that has room.
int64_t skip_runs(const std::map<int64_t, int64_t>& runs, int64_t begin, int64_t bytes) {
  auto run = runs.upper_bound(begin);
  if (run != runs.begin()) --run;
  for (; run != runs.end() && run->first - begin < bytes; ++run)
    begin = std::max(begin, run->second);
  return begin;
}

}  // namespace

Occupancy::Occupancy(std::size_t stages) : leaves_{std::bit_ceil(stages)}, periods_(2 * leaves_) {}

template <class Visit>
void Occupancy::for_each_period(std::size_t first, std::size_t last, const Visit& visit) {
  const auto descend = [&](const auto& self, std::size_t node, std::size_t start,
                           std::size_t count) -> void {
    if (start > last || start + count <= first) return;
    const bool is_inside = first <= start && start + count <= last + 1;
    visit(periods_[node], is_inside);
    if (is_inside) return;
    self(self, 2 * node, start, count / 2);
    self(self, 2 * node + 1, start + count / 2, count / 2);
  };
  descend(descend, 1, 0, leaves_);
}

int64_t Occupancy::claim(std::size_t first, std::size_t last, int64_t bytes) {
  if (bytes == 0) return 0;
  std::vector<const Runs*> taken;
  for_each_period(first, last, [&](const Period& period, bool is_inside) {
    const Runs& runs = is_inside ? period.sometimes : period.always;
    if (!runs.empty()) taken.push_back(&runs);
  });
  int64_t begin = 0;
  for (int64_t before = -1; begin != before;) {
    before = begin;
    for (const Runs* runs : taken) begin = skip_runs(*runs, begin, bytes);
  }
  const int64_t end = checked_add(begin, bytes, "the workspace");
  for_each_period(first, last, [&](Period& period, bool is_inside) {
    add_run(period.sometimes, begin, end);
    if (is_inside) add_run(period.always, begin, end);
  });
  return begin;
}

}  // namespace sailfin::impl
