// The counts of `sailfin run --report`. They are in a file that every process of the program maps,
// so they outlast a crash or an `_exit`.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace sailfin::dropin {

enum class Outcome : std::uint8_t { served, forwarded, refused };

constexpr std::string_view name(Outcome outcome) {
  return outcome == Outcome::served      ? "served"
         : outcome == Outcome::forwarded ? "forwarded"
                                         : "refused";
}

/// It starts as zeros. Each process adds rows of its own, so several may say the same.
struct Report {
  static constexpr const char* variable = "SAILFIN_DROPIN_REPORT";

  struct Row {
    std::atomic<std::uint64_t> calls;
    Outcome outcome;
    std::array<char, 71> function;
    std::array<char, 432> why;
  };

  std::atomic<std::uint64_t> rows_taken;
  std::atomic<std::uint64_t> calls_without_a_row;
  std::array<Row, 16384> rows;
};

/// Does nothing unless a report was asked for.
void count(Outcome outcome, std::string_view function, std::string_view why);

}  // namespace sailfin::dropin
