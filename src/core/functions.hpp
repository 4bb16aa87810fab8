// What the host knows of each pointwise function: the rows of function_table.hpp, less formulas.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <span>
#include <string_view>

#include "sailfin/types.hpp"

namespace sailfin::impl {

inline constexpr std::size_t most_function_arguments = 4;

/// An operand, which is a tensor or a number, or else a parameter, which has a default.
struct FunctionArgument {
  sailfin_attribute number = 0;  ///< The attribute that holds it, if it is a number.
  std::string_view name{};
  std::optional<double> usual{};
  bool may_be_infinite = true;
};

struct FunctionTraits {
  [[nodiscard]] constexpr std::span<const FunctionArgument> arguments() const {
    return {padded.begin(), std::ranges::find(padded, 0, &FunctionArgument::number)};
  }

  std::string_view name;
  std::array<FunctionArgument, most_function_arguments> padded;
};

namespace function_arguments {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

inline constexpr FunctionArgument x{SAILFIN_POINTWISE_X_NUMBER, "x"};
inline constexpr FunctionArgument other{SAILFIN_POINTWISE_OTHER_NUMBER, "other"};
inline constexpr FunctionArgument third{SAILFIN_POINTWISE_THIRD_NUMBER, "third"};
inline constexpr FunctionArgument low{SAILFIN_POINTWISE_LOW, "low", -infinity};
inline constexpr FunctionArgument high{SAILFIN_POINTWISE_HIGH, "high", infinity};
inline constexpr FunctionArgument slope{SAILFIN_POINTWISE_SLOPE, "slope", 0.01, false};
inline constexpr FunctionArgument alpha{SAILFIN_POINTWISE_ALPHA, "alpha", 1, false};
inline constexpr FunctionArgument beta{SAILFIN_POINTWISE_BETA, "beta", 1, false};
inline constexpr FunctionArgument threshold{SAILFIN_POINTWISE_THRESHOLD, "threshold", 20};
inline constexpr FunctionArgument scale{SAILFIN_POINTWISE_SCALE, "scale", 1.0 / 6, false};
inline constexpr FunctionArgument shift{SAILFIN_POINTWISE_SHIFT, "shift", 0.5, false};

}  // namespace function_arguments

#define SF_LIST(...) __VA_ARGS__

/// A function without a row fails to compile here. A value that is no function has no name.
constexpr FunctionTraits traits(Function function) {
  using namespace function_arguments;
  switch (function) {
#define SF_FUNCTION(name, arguments, ...) \
  case Function::name:                    \
    return {#name, {SF_LIST arguments}};
#define SF_GRADIENT(...)
#define SF_HELPER(...)
#include "core/function_table.hpp"
  }
  return {};
}

/// "x" or "y": where an activation's gradient is taken. Empty for any other function.
constexpr std::string_view gradient_point(Function function) {
#define SF_POINT(dy, at, ...) #at
#define SF_FUNCTION(...)
#define SF_GRADIENT(name, arguments, ...) \
  if (function == Function::name) return SF_POINT arguments;
#define SF_HELPER(...)
#include "core/function_table.hpp"
#undef SF_POINT
  return {};
}

inline constexpr auto function_names =
    detail::names_of<[](int value) { return traits(static_cast<Function>(value)).name; }>();

/// A function, or its gradient, which takes dy, the point, and then the function's parameters.
struct Formula {
  Function function = Function::cast;
  bool is_gradient = false;

  bool operator==(const Formula&) const = default;
};

}  // namespace sailfin::impl
