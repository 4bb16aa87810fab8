#include "run.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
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

void append(const char* variable, const std::string& value) {
  const char* old = std::getenv(variable);
  setenv(variable, (old != nullptr && *old != '\0' ? old + (':' + value) : value).c_str(), 1);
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
  for (const char* name : {"libsailfin_cudnn.so", "libsailfin_miopen.so"})
    append("LD_PRELOAD", has_space ? name : (folder / name).native());
  // AddressSanitizer would refuse to follow a preloaded library, though ours replace none of its
  // functions.
  prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
}

/// With a shell's statuses if it cannot.
[[noreturn]] void become(std::span<char*> program) {
  execvp(program[0], program.data());
  const int error = errno;
  fmt::print(stderr, "sailfin: cannot run {}: {}\n", program[0], std::strerror(error));
  _exit(error == ENOENT ? 127 : 126);
}

sigset_t set_of(int signal) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  return only;
}

/// Zero in the new process, which ends with this one.
pid_t fork_dependant() {
  const pid_t child = fork();
  if (child < 0) fail("cannot start a process: {}", std::strerror(errno));
  if (child == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
  return child;
}

/// A signal for a whole group, as from a terminal, has reached the program already, and a second
/// would cut its shutdown short. Only another process of the group can tell which those are.
class Witness {
 public:
  /// Signals must be blocked.
  Witness() {
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends_.data()) != 0)
      fail("cannot make a socket: {}", std::strerror(errno));
    if (fork_dependant() == 0) testify();
    close(ends_[1]);
  }

  [[nodiscard]] bool saw(int signal) const {
    bool answer = false;
    return send(ends_[0], &signal, sizeof signal, MSG_NOSIGNAL) > 0 &&
           read(ends_[0], &answer, 1) > 0 && answer;
  }

 private:
  [[noreturn]] void testify() const {
    for (const int file : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, ends_[0]}) close(file);
    for (int signal = 0; read(ends_[1], &signal, sizeof signal) > 0;) {
      const sigset_t only = set_of(signal);
      const timespec patience{0, 50'000'000};
      const bool answer = sigtimedwait(&only, nullptr, &patience) == signal;
      send(ends_[1], &answer, 1, MSG_NOSIGNAL);
    }
    _exit(0);
  }

  std::array<int, 2> ends_{};
};

/// Returns its wait status.
int supervise(std::span<char*> program) {
  sigset_t watched;
  sigset_t before;
  sigfillset(&watched);
  // A shell must see its job stop.
  for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&watched, signal);
  sigprocmask(SIG_BLOCK, &watched, &before);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = fork_dependant();
  if (child == 0) {
    static_cast<void>(std::signal(SIGCHLD, on_child));
    sigprocmask(SIG_SETMASK, &before, nullptr);
    become(program);
  }
  const Witness witness;
  // So that a pipe closes when the program closes it.
  close(STDIN_FILENO);
  close(STDOUT_FILENO);
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    const int signal = sigwaitinfo(&watched, nullptr);
    if (signal > 0 && signal != SIGCHLD && !witness.saw(signal)) kill(child, signal);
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
  if (calls.empty()) return fmt::print(stderr, "sailfin: no call was counted\n");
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
  const sigset_t only = set_of(WTERMSIG(status));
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
  try {
    print_report(*static_cast<const Report*>(memory));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
  }
  return end_like(status);
}

}  // namespace sailfin::cli
