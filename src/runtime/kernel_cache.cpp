#include "runtime/kernel_cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <vector>

#include "core/error.hpp"
#include "runtime/digest.hpp"
#include "runtime/log.hpp"

namespace sailfin::impl {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view format_line = "sailfin kernel 2";
constexpr std::string_view entry_suffix = ".kernel";
constexpr std::string_view tuning_suffix = ".tuning";
constexpr std::string_view draft_suffix = ".draft-XXXXXX";
constexpr std::streamoff most_entry_bytes = 256 << 20;

// ---- The entry format ----

/// Covers the key too, so that an entry under another's name is refused.
std::string checksum(std::string_view key, std::string_view body) {
  return digest(text("{}\n{}", key, body));
}

std::string encode(std::string_view key, const CompiledKernel& kernel) {
  const std::string body =
      text("{}\n{}\n{}\n{}", kernel.compiler, kernel.symbol, kernel.image.size(), kernel.image);
  return text("{}\n{}\n{}", format_line, checksum(key, body), body);
}

std::string take_line(std::string_view& rest) {
  std::string line{rest.substr(0, rest.find('\n'))};
  rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  return line;
}

std::optional<CompiledKernel> decode(std::string_view key, std::string_view rest) {
  if (take_line(rest) != format_line) return std::nullopt;
  if (const std::string stored = take_line(rest); stored != checksum(key, rest))
    return std::nullopt;
  CompiledKernel kernel{.compiler = take_line(rest), .symbol = take_line(rest), .is_on_disk = true};
  if (const std::string length = take_line(rest); length != text("{}", rest.size())) {
    return std::nullopt;
  }
  kernel.image = rest;
  return kernel;
}

// ---- Files ----

std::optional<std::string> read_entry(const std::string& path) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return std::nullopt;
  // The size is the open file's: another process may put a new one under its name at any time.
  std::ifstream file{path, std::ios::binary | std::ios::ate};
  const std::streamoff size = file.tellg();
  if (size < 0 || size > most_entry_bytes) return std::nullopt;
  std::string content(static_cast<std::size_t>(size), '\0');
  file.seekg(0).read(content.data(), size);
  return content;
}

bool write_all(int file, std::string_view content) {
  while (!content.empty()) {
    const ssize_t written = write(file, content.data(), content.size());
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    content.remove_prefix(static_cast<std::size_t>(written));
  }
  return true;
}

/// Readers see a whole file or none. There is no fsync: the checksum exposes what a crash tore.
bool publish(const std::string& path, std::string_view content) {
  std::string draft = text("{}{}", path, draft_suffix);
  const int file = mkostemp(draft.data(), O_CLOEXEC);
  if (file < 0) return false;
  fchmod(file, 0644);  // One user may fill a cache for others.
  const bool written = write_all(file, content);
  if (close(file) == 0 && written && std::rename(draft.c_str(), path.c_str()) == 0) return true;
  unlink(draft.c_str());
  return false;
}

bool is_ours(std::string_view name) {
  if (name.find_first_not_of("0123456789abcdef") != digest_length) return false;
  std::string_view suffix = name.substr(digest_length);
  const std::size_t draft = suffix.find(draft_suffix.substr(0, draft_suffix.find('X')));
  if (draft != suffix.npos && draft + draft_suffix.size() == suffix.size())
    suffix = suffix.substr(0, draft);
  return suffix == entry_suffix || suffix == tuning_suffix;
}

std::vector<fs::path> our_files(const std::string& directory) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry{directory, error}; entry != fs::directory_iterator{};
       entry.increment(error)) {
    if (is_ours(entry->path().filename().native()) && entry->is_regular_file(error)) {
      files.push_back(entry->path());
    }
  }
  return files;
}

bool make_directory(const fs::path& directory) {
  std::error_code error;
  fs::create_directories(directory, error);
  return fs::is_directory(directory, error);
}

// ---- The size limit ----

using Clock = fs::file_time_type::clock;

struct Stored {
  fs::file_time_type used_at;
  std::int64_t bytes;
  fs::path path;
};

/// Those used longest ago first. It deletes the drafts of writers that were killed.
std::vector<Stored> list_kernels(const std::string& directory) {
  const auto abandoned_before = Clock::now() - std::chrono::hours{1};
  std::vector<Stored> kernels;
  for (const fs::path& file : our_files(directory)) {
    std::error_code no_time;
    std::error_code no_size;
    const Stored stored{fs::last_write_time(file, no_time),
                        static_cast<std::int64_t>(fs::file_size(file, no_size)), file};
    if (no_time || no_size || file.extension() == tuning_suffix) continue;
    if (file.extension() == entry_suffix) {
      kernels.push_back(stored);
    } else if (stored.used_at < abandoned_before) {
      unlink(file.c_str());
    }
  }
  std::ranges::sort(kernels, {}, &Stored::used_at);
  return kernels;
}

/// File systems stamp a write by a coarser clock than ours.
void mark_used(const std::string& path) {
  std::error_code error;
  fs::last_write_time(path, Clock::now(), error);
}

std::int64_t limit_from_environment() {
  const char* setting = std::getenv("SAILFIN_CACHE_LIMIT_MB");
  const std::string_view given = setting != nullptr ? setting : "";
  if (given.empty()) return KernelCache::default_limit_bytes;
  std::int32_t megabytes = 0;
  const auto [end, error] = std::from_chars(given.begin(), given.end(), megabytes);
  if (error != std::errc{} || end != given.end() || megabytes < 1)
    reject("SAILFIN_CACHE_LIMIT_MB is {:?}; expected a whole number from 1 to {}", given,
           INT32_MAX);
  return megabytes * std::int64_t{1'000'000};
}

}  // namespace

/// Spares most stores a look at every file.
struct KernelCache::Ledger {
  fs::file_time_type opened_at = Clock::now();
  std::mutex mutex;
  std::int64_t bytes_until_count = 0;
};

KernelCache::KernelCache(std::string directory, std::int64_t limit_bytes)
    : directory_{std::move(directory)},
      limit_bytes_{limit_bytes},
      ledger_{std::make_shared<Ledger>()} {}

bool KernelCache::keep_within_limit(std::int64_t added_bytes) const {
  const std::scoped_lock lock{ledger_->mutex};
  ledger_->bytes_until_count -= added_bytes;
  if (ledger_->bytes_until_count >= 0) return true;

  const std::vector<Stored> kernels = list_kernels(directory_);
  std::int64_t bytes = 0;
  for (const Stored& kernel : kernels) bytes += kernel.bytes;
  const std::int64_t low_mark = bytes > limit_bytes_ ? limit_bytes_ / 10 * 9 : limit_bytes_;
  bool has_room = true;
  for (const Stored& kernel : kernels) {
    const bool is_in_use = kernel.used_at >= ledger_->opened_at;
    if (bytes <= (is_in_use ? limit_bytes_ : low_mark)) break;
    unlink(kernel.path.c_str());
    bytes -= kernel.bytes;
    has_room = has_room && !is_in_use;
  }
  // Other processes may be filling the rest.
  ledger_->bytes_until_count = (limit_bytes_ - bytes) / 32;
  return has_room;
}

KernelCache KernelCache::from_environment() {
  const std::int64_t limit_bytes = limit_from_environment();
  for (const auto& [variable, below] : {std::pair{"SAILFIN_CACHE_DIR", ""},
                                        {"XDG_CACHE_HOME", "/sailfin"},
                                        {"HOME", "/.cache/sailfin"}}) {
    const char* root = std::getenv(variable);
    if (root == nullptr || *root == '\0') continue;
    std::error_code error;
    const fs::path directory = fs::absolute(text("{}{}", root, below), error);
    if (make_directory(directory)) return KernelCache{directory, limit_bytes};
  }
  return KernelCache{""};
}

std::string KernelCache::path_of(std::string_view key, std::string_view suffix) const {
  return text("{}/{}{}", directory_, digest(key), suffix);
}

std::optional<CompiledKernel> KernelCache::find(std::string_view key) const {
  if (directory_.empty()) return std::nullopt;
  const std::string path = path_of(key, entry_suffix);
  const std::optional<std::string> content = read_entry(path);
  if (!content) return std::nullopt;
  std::optional<CompiledKernel> kernel = decode(key, *content);
  if (kernel) {
    mark_used(path);
  } else {
    log_line(text("ignoring the damaged cache entry {}", path));
  }
  return kernel;
}

bool KernelCache::store(std::string_view key, const CompiledKernel& kernel) const {
  if (directory_.empty()) return false;
  const std::string path = path_of(key, entry_suffix);
  const std::string content = encode(key, kernel);
  if (!make_directory(directory_) || !publish(path, content)) {
    log_line(text("cannot write to {}, so a kernel stays in memory only", directory_));
    return false;
  }
  mark_used(path);
  if (keep_within_limit(std::ssize(content))) return true;
  log_line(
      text("{} is too small for the kernels in use: raise SAILFIN_CACHE_LIMIT_MB", directory_));
  return false;
}

std::optional<std::string> KernelCache::find_tuning(std::string_view key) const {
  if (directory_.empty()) return std::nullopt;
  return read_entry(path_of(key, tuning_suffix));
}

void KernelCache::store_tuning(std::string_view key, std::string_view record) const {
  if (directory_.empty()) return;
  if (!make_directory(directory_) || !publish(path_of(key, tuning_suffix), record))
    log_line(text("cannot write to {}, so a tuning record is not kept", directory_));
}

CacheUsage KernelCache::usage() const {
  CacheUsage usage{.directory = directory_, .entries = 0, .bytes = 0};
  for (const fs::path& file : our_files(directory_)) {
    std::error_code error;
    const std::uintmax_t size = fs::file_size(file, error);
    if (error) continue;  // Another process has just removed it.
    usage.entries += file.extension() == entry_suffix ? 1 : 0;
    usage.bytes += static_cast<std::int64_t>(size);
  }
  return usage;
}

void KernelCache::clear() const {
  for (const fs::path& file : our_files(directory_)) {
    std::error_code error;
    fs::remove(file, error);
    if (error)
      fail(Status::execution_failed, "cannot delete {}: {}", file.native(), error.message());
  }
}

const KernelCache& kernel_cache() {
  // Never destroyed, so that threads may still use it while the process exits.
  static const KernelCache& cache = *new KernelCache{KernelCache::from_environment()};
  return cache;
}

}  // namespace sailfin::impl
