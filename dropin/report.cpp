#include "report.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <tuple>

namespace sailfin::dropin {
namespace {

/// Null too for a process that has outlived `sailfin run`.
Report* map_report() {
  const char* path = std::getenv(Report::variable);
  const int file = path != nullptr ? open(path, O_RDWR | O_CLOEXEC) : -1;
  if (file < 0) return nullptr;
  struct stat status{};
  void* memory = fstat(file, &status) == 0 && status.st_size == sizeof(Report)
                     ? mmap(nullptr, sizeof(Report), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                     : MAP_FAILED;
  close(file);
  return memory == MAP_FAILED ? nullptr : static_cast<Report*>(memory);
}

}  // namespace

void count(Outcome outcome, std::string_view function, std::string_view why) {
  static Report* const report = map_report();
  if (report == nullptr) return;
  static std::mutex mutex;
  static auto& rows =
      *new std::map<std::tuple<Outcome, std::string_view, std::string>, Report::Row*>;

  const std::scoped_lock lock{mutex};
  const std::tuple key{outcome, function, std::string{why}};
  auto found = rows.find(key);
  if (found == rows.end()) {
    const std::uint64_t index = report->rows_taken++;
    if (index >= report->rows.size()) {
      ++report->calls_without_a_row;
      return;
    }
    Report::Row& row = report->rows.at(index);
    row.outcome = outcome;
    function.copy(row.function.data(), row.function.size() - 1);
    why.copy(row.why.data(), row.why.size() - 1);
    found = rows.emplace(key, &row).first;
  }
  ++found->second->calls;
}

}  // namespace sailfin::dropin
