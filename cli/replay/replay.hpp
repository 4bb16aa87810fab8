// `sailfin replay`: runs a graph's JSON on seeded inputs, checks it, and times it.
#pragma once

#include <cstdint>
#include <string>

namespace sailfin::cli {

struct ReplayOptions {
  std::string file;
  std::string device;
  std::string engine;
  int threads = 0;
  std::uint64_t seed = 0;
  double tolerance = 1;
  bool tf32 = false;
  bool unfused = false;
  bool no_check = false;
  bool draw = false;
};

/// Throws if the file is bad, or a result is wrong.
void run_replay(const ReplayOptions& options);

}  // namespace sailfin::cli
