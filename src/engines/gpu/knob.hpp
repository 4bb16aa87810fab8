#pragma once
#include <cstdint>
#include <cstdlib>
inline std::int64_t knob(const char* name, std::int64_t value) {
  const char* s = std::getenv(name);
  return s ? std::atoll(s) : value;
}
