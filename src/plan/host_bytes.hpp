// About how much of the heap the parts of a plan hold.
#pragma once

#include <cstddef>
#include <vector>

#include "plan/partition.hpp"

namespace sailfin::impl {

/// Without what the elements hold themselves.
template <class T>
std::size_t host_bytes(const std::vector<T>& list) {
  return list.capacity() * sizeof(T);
}

std::size_t host_bytes(const Graph& graph);
std::size_t host_bytes(const Lowered& lowered);
std::size_t host_bytes(const Stage& stage);

}  // namespace sailfin::impl
