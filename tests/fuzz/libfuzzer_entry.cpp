// Makes a libFuzzer program of the target that SAILFIN_FUZZ_TARGET names.
#include <filesystem>
#include <fstream>

#include "fuzz/targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  sailfin::fuzz::SAILFIN_FUZZ_TARGET({data, size});
  return 0;
}

/// Puts the seeds in the corpus, if the last argument is one.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  const std::filesystem::path corpus{(*arguments)[*count - 1]};
  if (!std::filesystem::is_directory(corpus)) return 0;
  for (int number = 0; const std::string& seed : sailfin::fuzz::SAILFIN_FUZZ_SEEDS())
    std::ofstream{corpus / ("seed-" + std::to_string(number++))} << seed;
  return 0;
}
