#include "runtime/compiler_process.hpp"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <ctime>
#include <utility>
#include <vector>

#include "core/error.hpp"
#include "runtime/cuda/nvrtc_compiler.hpp"
#include "runtime/forks.hpp"
#include "runtime/hip/hiprtc_compiler.hpp"

namespace sailfin::impl {
namespace {

/// A request is these, and then the name and text of each source. A reply is a CompiledKernel's
/// compiler, symbol and image, or else an error's text.
enum Field : std::uint8_t { library, options, target, file, instantiation, first_source };

using Message = std::vector<std::string>;

template <class Byte>
void transfer(auto call, int socket, Byte* data, std::size_t bytes) {
  while (bytes > 0) {
    const ForksPass forks;
    const ssize_t done = call(socket, data, bytes, MSG_NOSIGNAL);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) break;
    data += done;
    bytes -= static_cast<std::size_t>(done);
  }
  if (bytes > 0) fail(Status::compile_failed, "the compiler's process has ended");
}

void send_message(int socket, const Message& message) {
  std::string bytes;
  const auto add = [&](std::size_t count) {
    bytes.append(reinterpret_cast<const char*>(&count), sizeof count);
  };
  add(message.size());
  for (const std::string& field : message) {
    add(field.size());
    bytes += field;
  }
  transfer(send, socket, bytes.data(), bytes.size());
}

Message receive_message(int socket) {
  const auto count = [&] {
    std::size_t value = 0;
    transfer(recv, socket, reinterpret_cast<char*>(&value), sizeof value);
    return value;
  };
  Message message(count());
  for (std::string& field : message) {
    field.resize(count());
    transfer(recv, socket, field.data(), field.size());
  }
  return message;
}

Message answer(const Message& request) try {
  const cuda::NvrtcCompiler nvrtc;
  const hip::HiprtcCompiler hiprtc;
  const bool is_amd = request.at(options) == hiprtc.options();
  const Compiler& compiler = is_amd ? static_cast<const Compiler&>(hiprtc) : nvrtc;
  if (request[options] != compiler.options()) return {"the program is of another version"};
  setenv(is_amd ? "SAILFIN_HIPRTC" : "SAILFIN_NVRTC", request[library].c_str(), 1);

  std::vector<SourceFile> sources;
  for (std::size_t i = first_source; i < request.size(); i += 2)
    sources.push_back({request[i], request.at(i + 1)});
  const CompiledKernel kernel =
      compiler.compile({sources, request.at(file), request.at(instantiation)}, request[target]);
  return {kernel.compiler, kernel.symbol, kernel.image};
} catch (const Error& error) {
  return {error.what()};
}

/// Calls `spawn` in a process that shares our memory, ends at once and signals nobody. What that
/// starts is an orphan, so the program's own wait() and SIGCHLD never learn of it.
template <class Spawn>
void through_go_between(Spawn spawn) {
  alignas(16) std::array<char, 1 << 16> stack;
  const pid_t id = clone([](void* given) { return (*static_cast<Spawn*>(given))(), 0; },
                         stack.data() + stack.size(), CLONE_VM | CLONE_VFORK, &spawn);
  if (id > 0) waitpid(id, nullptr, static_cast<int>(__WCLONE));
}

}  // namespace

CompiledKernel CompilerProcess::compile(const Compiler& compiler, const KernelRequest& request,
                                        const std::string& architecture) {
  Message message{compiler.library(), compiler.options(), architecture, std::string{request.file},
                  request.instantiation};
  for (const SourceFile& source : request.sources) {
    message.emplace_back(source.name);
    message.emplace_back(source.text);
  }
  try {
    if (socket_ < 0) start();
    send_message(socket_, message);
    message = receive_message(socket_);
  } catch (...) {
    stop();
    throw;
  }
  if (message.size() != 3) fail(Status::compile_failed, "{}", message.at(0));
  return {.compiler = message[0], .symbol = message[1], .image = message[2]};
}

std::chrono::nanoseconds CompilerProcess::processor_time() const {
  clockid_t clock{};
  timespec time{};
  if (const pid_t id = id_; id != 0 && clock_getcpuclockid(id, &clock) == 0)
    clock_gettime(clock, &time);
  return std::chrono::seconds{time.tv_sec} + std::chrono::nanoseconds{time.tv_nsec};
}

void CompilerProcess::start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail(Status::compile_failed, "cannot make a socket for {}", program_);
  socket_ = ends[0];
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
  for (const int output : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&files, output, "/dev/null", O_WRONLY, 0);
  std::string own_id = text("{}", getpid());
  const std::array<char*, 3> arguments{program_.data(), own_id.data(), nullptr};
  through_go_between([&] {
    if (pid_t id = 0;
        posix_spawn(&id, arguments[0], &files, nullptr, arguments.data(), environ) == 0)
      id_ = id;
  });
  posix_spawn_file_actions_destroy(&files);
  close(ends[1]);
  if (id_ == 0) fail(Status::compile_failed, "cannot start {}", program_);
}

void CompilerProcess::stop() {
  if (socket_ < 0) return;
  shutdown(socket_, SHUT_RDWR);  // A fork of the program may hold a copy.
  close(std::exchange(socket_, -1));
  const ForksPass forks;
  // Orphans come back to the first process of a container.
  if (const pid_t id = id_.exchange(0); id != 0) waitpid(id, nullptr, 0);
}

void serve_compiles(int socket) try {
  for (;;) send_message(socket, answer(receive_message(socket)));
} catch (const Error&) {
  return;
}

}  // namespace sailfin::impl
