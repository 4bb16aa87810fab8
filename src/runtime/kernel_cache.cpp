#include "runtime/kernel_cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <vector>

#include "core/error.hpp"
#include "runtime/log.hpp"

namespace sailfin::impl {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view format_line = "sailfin kernel 1";
constexpr std::string_view entry_suffix = ".kernel";
constexpr std::string_view tuning_suffix = ".tuning";
constexpr std::string_view draft_suffix = ".draft-XXXXXX";
constexpr std::streamoff most_entry_bytes = 256 << 20;

// ---- The entry format ----

/// Covers the key too, so that an entry under another's name is refused.
std::string checksum(Digest key, std::string_view body) { return key.add(body).hex(); }

std::string encode(const Digest& key, const CompiledKernel& kernel) {
  const std::string body =
      text("{}\n{}\n{}\n{}", kernel.compiler, kernel.symbol, kernel.image.size(), kernel.image);
  return text("{}\n{}\n{}", format_line, checksum(key, body), body);
}

std::string take_line(std::string_view& rest) {
  std::string line{rest.substr(0, rest.find('\n'))};
  rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  return line;
}

std::optional<CompiledKernel> decode(const Digest& key, std::string_view rest) {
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
  if (name.find_first_not_of("0123456789abcdef") != Digest::hex_length) return false;
  std::string_view suffix = name.substr(Digest::hex_length);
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

}  // namespace

KernelCache KernelCache::from_environment() {
  for (const auto& [variable, below] : {std::pair{"SAILFIN_CACHE_DIR", ""},
                                        {"XDG_CACHE_HOME", "/sailfin"},
                                        {"HOME", "/.cache/sailfin"}}) {
    const char* root = std::getenv(variable);
    if (root == nullptr || *root == '\0') continue;
    std::error_code error;
    const fs::path directory = fs::absolute(text("{}{}", root, below), error);
    if (make_directory(directory)) return KernelCache{directory};
  }
  return KernelCache{""};
}

std::string KernelCache::entry_path(const Digest& key) const {
  return text("{}/{}{}", directory_, Digest{key}.add(format_line).hex(), entry_suffix);
}

std::optional<CompiledKernel> KernelCache::find(const Digest& key) const {
  if (directory_.empty()) return std::nullopt;
  const std::string path = entry_path(key);
  const std::optional<std::string> content = read_entry(path);
  if (!content) return std::nullopt;
  std::optional<CompiledKernel> kernel = decode(key, *content);
  if (!kernel) log_line(text("ignoring the damaged cache entry {}", path));
  return kernel;
}

bool KernelCache::store(const Digest& key, const CompiledKernel& kernel) const {
  if (directory_.empty()) return false;
  if (make_directory(directory_) && publish(entry_path(key), encode(key, kernel))) return true;
  log_line(text("cannot write to {}, so a kernel stays in memory only", directory_));
  return false;
}

std::optional<std::string> KernelCache::find_tuning(const Digest& key) const {
  if (directory_.empty()) return std::nullopt;
  return read_entry(text("{}/{}{}", directory_, key.hex(), tuning_suffix));
}

void KernelCache::store_tuning(const Digest& key, std::string_view record) const {
  if (directory_.empty()) return;
  if (!make_directory(directory_) ||
      !publish(text("{}/{}{}", directory_, key.hex(), tuning_suffix), record)) {
    log_line(text("cannot write to {}, so a tuning record is not kept", directory_));
  }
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
