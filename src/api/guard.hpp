// Turns exceptions into statuses, so that none crosses the C interface.
#pragma once

#include <string_view>

#include "api/descriptor.hpp"

namespace sailfin::impl {

/// Call in a catch block. The message starts with the subject's label, or else with `call`.
sailfin_status record_failure(const char* call, const sailfin_descriptor_s* subject) noexcept;

template <class Body>
sailfin_status guard(const char* call, const sailfin_descriptor_s* subject, Body body) noexcept {
  try {
    body();
    return SAILFIN_SUCCESS;
  } catch (...) {
    return record_failure(call, subject);
  }
}

template <class T>
T& not_null(T* pointer, std::string_view name) {
  if (pointer == nullptr) reject("{} is null", name);
  return *pointer;
}

inline Descriptor& target_of(sailfin_descriptor descriptor) {
  return *not_null(descriptor, "the descriptor").target;
}

}  // namespace sailfin::impl
