// Checks, then times, each case beside the floor and the peer.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/job.hpp"

namespace sailfin::cli {

enum class Outcome : std::uint8_t { correct, refused, wrong, failed };
inline constexpr auto outcome_names =
    std::to_array<std::string_view>({"correct", "refused", "wrong", "failed"});

constexpr std::string_view name(Outcome outcome) {
  return outcome_names.at(static_cast<std::size_t>(outcome));
}

struct Measurement {
  Outcome outcome = Outcome::correct;
  std::string message{};
  std::vector<std::string> kernels{};  ///< One entry for each stage.
  /// A peer is timed even if wrong, since it may only break ties another way.
  std::optional<double> microseconds{};
  std::vector<double> stage_microseconds{};  ///< If the job asks for details.
};

struct SpeedResult {
  const Case* of = nullptr;
  Pass pass = Pass::forward;
  std::optional<double> floor_microseconds{};  ///< The copy's, or the products' if that is more.
  std::optional<double> copy_microseconds{};
  Measurement ours{};
  std::optional<Measurement> peer{};

  [[nodiscard]] std::optional<double> share_of_floor() const { return versus(floor_microseconds); }
  [[nodiscard]] std::optional<double> speedup() const {
    return versus(peer ? peer->microseconds : std::nullopt);
  }

 private:
  [[nodiscard]] std::optional<double> versus(std::optional<double> other) const {
    if (!other || !ours.microseconds) return std::nullopt;
    return *other / *ours.microseconds;
  }
};

/// Case by case, then pass by pass. Progress goes to stderr.
std::vector<SpeedResult> measure_speed(const Job& job);

/// Nothing of ours is wrong or failed, and something ran.
bool succeeded(std::span<const SpeedResult> results);

}  // namespace sailfin::cli
