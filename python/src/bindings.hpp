// The parts of the extension module, and the conversions that they share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>
#include <span>

#include "sailfin/sailfin.hpp"

namespace sailfin::python {

namespace nb = nanobind;

void bind_library(nb::module_& core);
void bind_graph(nb::module_& core);
void bind_arrays(nb::module_& core);
void bind_plan_cache(nb::module_& core);
void bind_libtorch(nb::module_& core);
void bind_torch_launch(nb::module_& core);
void bind_torch_overrides(nb::module_& core);
void bind_torch_threads(nb::module_& core);

/// The host memory of every plan that this thread has built, less those that the cache has counted.
inline thread_local std::size_t uncounted_plan_bytes = 0;

/// Calls handed back to a framework.
inline std::atomic<std::int64_t> fallbacks = 0;

/// Python holds addresses and streams as integers.
inline void* to_pointer(std::uintptr_t address) { return std::bit_cast<void*>(address); }

/// No kernel asks for more than 16 bytes, so telling larger alignments apart would only add plans.
inline std::int64_t alignment_of(std::uintptr_t address) {
  return std::int64_t{1} << std::countr_zero(address | 16U);
}

/// The value of an enum whose names are listed in order.
template <class Enum>
Enum named(std::string_view what, std::string_view given, std::span<const std::string_view> names) {
  const auto found = std::ranges::find_if(
      names, [&](std::string_view known) { return detail::same_but_for_case(known, given); });
  if (found != names.end()) return static_cast<Enum>(found - names.begin());
  std::string message{what};
  message.append(" is '").append(given).append("'; expected one of:");
  for (const std::string_view known : names) message.append(" ").append(known);
  throw Error{Status::bad_argument, message};
}

inline nb::tuple to_tuple(const Dims& values) { return nb::tuple{nb::cast(values)}; }

/// A layout is the tuple (type, shape, strides, alignment, on_host).
nb::tuple to_layout(const TensorDesc& desc);
TensorDesc from_layout(const nb::tuple& layout);

}  // namespace sailfin::python
