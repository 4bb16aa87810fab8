#include "run.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <map>
#include <string>
#include <tuple>

#include "../dropin/report.hpp"
#include "error.hpp"
#include "sailfin/sailfin.h"

namespace sailfin::cli {
namespace {

using dropin::Report;

void prepend(const char* variable, const std::string& value) {
  const char* old = std::getenv(variable);
  setenv(variable, (old != nullptr && *old != '\0' ? value + ':' + old : value).c_str(), 1);
}

/// Preloading beats a program's RPATH, and the path catches the names without a version.
void put_dropin_first() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&sailfin_version), &library);
  const auto folder =
      std::filesystem::canonical(library.dli_fname).parent_path() / "sailfin-dropin";
  if (!std::filesystem::exists(folder / "libsailfin_dropin.so"))
    fail("{} is missing: sailfin was built without SAILFIN_BUILD_DROPIN", folder.native());
  if (folder.native().find_first_of(":;") != std::string::npos)
    fail("the loader cannot search {}, which has a colon or a semicolon", folder.native());
  prepend("LD_LIBRARY_PATH", folder);
  // A space would split LD_PRELOAD, and a bare name is found on that path.
  const bool has_space = folder.native().find(' ') != std::string::npos;
  for (const char* name : {"libsailfin_miopen.so", "libsailfin_cudnn.so"})
    prepend("LD_PRELOAD", has_space ? name : (folder / name).native());
}

/// With a shell's statuses if it cannot.
[[noreturn]] void become(std::span<char*> program) {
  execvp(program[0], program.data());
  const int error = errno;
  fmt::print(stderr, "sailfin: cannot run {}: {}\n", program[0], std::strerror(error));
  _exit(error == ENOENT ? 127 : 126);
}

/// Returns its wait status.
int supervise(std::span<char*> program) {
  sigset_t watched;
  sigset_t before;
  sigemptyset(&watched);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM})
    sigaddset(&watched, signal);
  sigprocmask(SIG_BLOCK, &watched, &before);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = fork();
  if (child < 0) fail("cannot start a process: {}", std::strerror(errno));
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    static_cast<void>(std::signal(SIGCHLD, on_child));
    sigprocmask(SIG_SETMASK, &before, nullptr);
    become(program);
  }
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t info{};
    const int signal = sigwaitinfo(&watched, &info);
    // A terminal sends its own to the program too.
    const bool is_from_terminal =
        info.si_code == SI_KERNEL && (signal == SIGINT || signal == SIGQUIT);
    if (signal > 0 && signal != SIGCHLD && !is_from_terminal) kill(child, signal);
  }
  return status;
}

void print_report(const Report& report) {
  const auto text_in = [](const auto& field) {
    return std::string{field.data(), strnlen(field.data(), field.size())};
  };
  std::map<std::tuple<dropin::Outcome, std::string, std::string>, std::uint64_t> calls;
  std::size_t width = 0;
  for (const Report::Row& row :
       std::span{report.rows}.first(std::min<std::size_t>(report.rows_taken, report.rows.size()))) {
    if (row.calls == 0) continue;
    calls[{row.outcome, text_in(row.function), text_in(row.why)}] += row.calls;
    width = std::max(width, text_in(row.function).size());
  }
  if (calls.empty())
    return fmt::print(stderr, "sailfin: the program asked cuDNN or MIOpen to compute nothing\n");
  fmt::print(stderr, "{:>10}  {:9}  {:{}}  why\n", "calls", "outcome", "function", width);
  for (const auto& [what, count] : calls) {
    const auto& [outcome, function, why] = what;
    fmt::print(stderr, "{:>10}  {:9}  {:{}}{}{}\n", count, name(outcome), function,
               why.empty() ? 0 : width, why.empty() ? "" : "  ", why);
  }
  if (const std::uint64_t rest = report.calls_without_a_row)
    fmt::print(stderr, "{:>10}  found the table full\n", rest);
}

int end_like(int status) {
  if (!WIFSIGNALED(status)) return WEXITSTATUS(status);
  // The program's core is the one to keep.
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  static_cast<void>(std::signal(WTERMSIG(status), SIG_DFL));
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, WTERMSIG(status));
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  static_cast<void>(std::raise(WTERMSIG(status)));
  return 128 + WTERMSIG(status);
}

}  // namespace

std::span<char*> program_in(std::span<char*> arguments) {
  if (arguments.size() < 2 || std::string_view{arguments[1]} != "run") return {};
  auto rest = arguments.subspan(2);
  while (!rest.empty() && rest[0][0] == '-') {
    const bool is_last = std::string_view{rest[0]} == "--";
    rest = rest.subspan(1);
    if (is_last) break;
  }
  return rest;
}

int run_program(std::span<char*> program, bool reports) {
  put_dropin_first();
  if (!reports) become(program);

  // It has no name to leave behind, and the program's processes reach it through ours.
  const int file = memfd_create("sailfin-report", MFD_CLOEXEC);
  void* memory = file >= 0 && ftruncate(file, sizeof(Report)) == 0
                     ? mmap(nullptr, sizeof(Report), PROT_READ, MAP_SHARED, file, 0)
                     : MAP_FAILED;
  if (memory == MAP_FAILED) fail("cannot make room for the report: {}", std::strerror(errno));
  setenv(Report::variable, fmt::format("/proc/{}/fd/{}", getpid(), file).c_str(), 1);
  const int status = supervise(program);
  // The program's status matters more than a reader that has gone.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  try {
    print_report(*static_cast<const Report*>(memory));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
  }
  return end_like(status);
}

}  // namespace sailfin::cli
