// sailfin-compiler, which the library starts to compile in the background.
#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "runtime/compiler_process.hpp"

/// Its one argument is the id of the program's process, and its input is a socket to that.
int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  // Even in the middle of a compile, and even if a fork of the program keeps the socket open.
  std::thread{[program = std::stoi(argv[1])] {
    pollfd socket{STDIN_FILENO, POLLRDHUP, 0};
    while (poll(&socket, 1, 500) == 0 && kill(program, 0) == 0) continue;
    _exit(0);
  }}.detach();

  // The program's pipes and locked files must close when it closes them.
  std::vector<int> inherited;
  for (const auto& file : std::filesystem::directory_iterator{"/proc/self/fd"})
    inherited.push_back(std::stoi(file.path().filename()));
  for (const int file : inherited) {
    if (file > STDERR_FILENO) close(file);
  }
  sigset_t blocked;
  sigemptyset(&blocked);
  pthread_sigmask(SIG_SETMASK, &blocked, nullptr);

  // The program comes first, for the cores and for memory. From here on this process may starve.
  const sched_param none{};
  sched_setscheduler(0, SCHED_IDLE, &none);
  std::ofstream{"/proc/self/oom_score_adj"} << 1000;

  sailfin::impl::serve_compiles(STDIN_FILENO);
} catch (const std::exception&) {
  return 1;
}
