// Results as a table for people, and as JSON for programs.
#pragma once

#include <span>
#include <string>

#include "bench/overhead.hpp"
#include "bench/speed.hpp"

namespace sailfin::cli {

std::string table(const Job& job, std::span<const SpeedResult> results);
std::string table(const Job& job, std::span<const OverheadResult> results);

std::string json(const Job& job, std::span<const SpeedResult> results);
std::string json(const Job& job, std::span<const OverheadResult> results);

}  // namespace sailfin::cli
