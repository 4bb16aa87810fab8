// `sailfin info --check`: runs every family of kernels against the reference.
#pragma once

#include <cstdint>
#include <string>

#include "check/samples.hpp"

namespace sailfin::cli {

struct Finding {
  enum Outcome : std::uint8_t { correct, skipped, wrong };

  Outcome outcome;
  std::string text;  ///< The families that ran, or else the cause.
};

Finding check_sample(const Handle& handle, const Sample& sample);

/// Prints a line for each device and sample. False if any is wrong.
bool check_devices();

}  // namespace sailfin::cli
