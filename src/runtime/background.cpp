#include "runtime/background.hpp"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <thread>
#include <utility>

#include "core/error.hpp"
#include "runtime/forks.hpp"
#include "runtime/log.hpp"
#include "runtime/thread_pool.hpp"

namespace sailfin::impl {
namespace {

using namespace std::chrono_literals;

/// Each compiler's process takes memory.
constexpr int most_threads_by_default = 16;
constexpr int most_threads_on_request = 256;
/// Long enough to bridge a slow compile that the program waits for.
constexpr auto idle_time = 3s;

constinit std::atomic<Background*> current = nullptr;

// At load, since a fork could catch a first use halfway.
const bool survives_fork = pthread_atfork(nullptr, nullptr, [] { current = nullptr; }) == 0;

int threads_from_environment() {
  const char* setting = std::getenv("SAILFIN_BACKGROUND_COMPILES");
  const std::string_view given = setting != nullptr ? setting : "";
  if (given.empty()) return std::clamp(usable_cores() - 1, 1, most_threads_by_default);
  int count = 0;
  const auto [end, error] = std::from_chars(given.begin(), given.end(), count);
  if (error != std::errc{} || end != given.end() || count < 0 || count > most_threads_on_request) {
    reject("SAILFIN_BACKGROUND_COMPILES is {:?}; expected a whole number from 0 to {}", given,
           most_threads_on_request);
  }
  return count;
}

/// Beside the library, or else empty. A relative path may lead elsewhere by now.
std::string find_program() {
  Dl_info library{};
  if (dladdr(&current, &library) == 0 || *library.dli_fname != '/') return {};
  std::error_code error;
  std::string program =
      std::filesystem::canonical(library.dli_fname, error).replace_filename("sailfin-compiler");
  if (!error && access(program.c_str(), X_OK) == 0) return program;
  log_line(text("{} is missing, so nothing compiles in the background", program));
  return {};
}

}  // namespace

Background& Background::get() {
  if (current == nullptr) {
    const int threads = survives_fork ? threads_from_environment() : 0;
    const std::string program = threads > 0 ? find_program() : "";
    auto* const made = new Background{program, program.empty() ? 0 : threads};
    if (Background* none = nullptr; !current.compare_exchange_strong(none, made)) delete made;
  }
  return *current;
}

void Background::replace(std::string program, int most_threads) {
  current = new Background{std::move(program), most_threads};
}

bool Background::knows(std::size_t key) {
  const std::scoped_lock lock{mutex_};
  return known_.contains(key);
}

void Background::add(std::size_t key, double worth, Job job) {
  const std::scoped_lock lock{mutex_};
  if (const auto found = queued_.find(key); found != queued_.end()) found->second.worth += worth;
  if (known_.size() >= most_jobs || !known_.insert(key).second) return;
  queued_.emplace(key, Queued{worth, std::move(job)});
  added_.notify_one();
  if (std::cmp_greater_equal(threads_, most_threads_) ||
      threads_ >= queued_.size() + running_.size())
    return;

  // A thread inherits the mask, and the program's signals are for its own threads.
  sigset_t all;
  sigset_t usual;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &usual);
  try {
    std::thread{[this] { serve(); }}.detach();
    ++threads_;
  } catch (const std::exception& error) {
    log_line(text("cannot start a background thread: {}", error.what()));
  }
  pthread_sigmask(SIG_SETMASK, &usual, nullptr);
}

void Background::take_over(std::size_t key) {
  constexpr auto round = 50ms;
  std::unique_lock lock{mutex_};
  if (queued_.erase(key) != 0) finished_.notify_all();
  while (running_.contains(key)) {
    const std::chrono::nanoseconds before = running_.at(key)->processor_time();
    if (finished_.wait_for(lock, round, [&] { return !running_.contains(key); })) return;
    // On a busy machine it starves, and its priority cannot be raised again.
    if (running_.at(key)->processor_time() - before < round / 2) return;
  }
}

void Background::wait() {
  std::unique_lock lock{mutex_};
  finished_.wait(lock, [&] { return queued_.empty() && running_.empty(); });
}

void Background::serve() {
  CompilerProcess process{program_};
  std::unique_lock lock{mutex_};
  while (added_.wait_for(lock, idle_time, [&] { return !queued_.empty(); })) {
    const auto best =
        std::ranges::max_element(queued_, {}, [](const auto& each) { return each.second.worth; });
    const std::size_t key = best->first;
    std::optional<ForksWait> no_fork;
    try {
      const auto taken = queued_.extract(best);
      running_.emplace(key, &process);
      lock.unlock();
      no_fork.emplace();
      taken.mapped().job(process);
    } catch (const std::exception& error) {
      log_line(text("a background job failed: {}", error.what()));
    }
    if (!lock) lock.lock();
    running_.erase(key);
    finished_.notify_all();
  }
  --threads_;
}

}  // namespace sailfin::impl
