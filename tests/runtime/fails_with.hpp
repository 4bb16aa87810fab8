#pragma once

#include <gmock/gmock.h>

#include <string>

#include "sailfin/types.hpp"

namespace sailfin::testing {

/// Matches a function that throws an Error with this status, whose message contains the pattern.
inline auto fails_with(Status status, const std::string& pattern) {
  using ::testing::Property;
  return ::testing::Throws<Error>(::testing::AllOf(
      Property(&Error::status, status), Property(&Error::what, ::testing::ContainsRegex(pattern))));
}

}  // namespace sailfin::testing
