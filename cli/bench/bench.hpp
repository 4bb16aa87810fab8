// The bench command.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace sailfin::cli {

/// Flags as they were typed. Empty and zero mean the default.
struct BenchOptions {
  std::string suite{};
  std::map<std::string, std::string> layer_flags{};
  std::vector<std::string> filters{};
  bool quick = false;
  std::string device{};
  std::vector<std::string> types{};
  std::vector<std::string> layouts{};
  std::vector<std::string> passes{};
  int threads = 0;
  int batch_divisor = 0;
  std::string engine{};
  std::string kernel{};
  std::string backward_kernel{};
  bool tf32 = false;
  bool autotune = false;
  bool no_peers = false;
  bool details = false;
  bool overhead = false;
  bool json = false;
  std::string output{};
};

/// False if a case failed, or none could run. Throws if the options are bad.
bool run_bench(const BenchOptions& options);

}  // namespace sailfin::cli
