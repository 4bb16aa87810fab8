#include "runtime/cuda/cudnn.hpp"

#include <array>
#include <cstdlib>
#include <filesystem>
#include <optional>

#include "core/error.hpp"
#include "runtime/find_library.hpp"
#include "runtime/log.hpp"

namespace sailfin::impl::cuda {
namespace {

SharedLibrary open_cudnn() {
  std::string reason;
  if (const auto library = find_cudnn(reason)) return *library;
  fail(Status::not_supported,
       "cuDNN 9 is missing ({}); `pip install nvidia-cudnn-cu13` (or -cu12) provides it", reason);
}

/// A failure is remembered too, since searching is slow.
struct Loaded {
  std::optional<Cudnn> api;
  std::string absence;

  Loaded() {
    try {
      api = Cudnn{open_cudnn()};
      log_line(text("using cuDNN {} from {}", api->version(), api->library.path()));
    } catch (const Error& error) {
      absence = error.what();
    }
  }
};

const Loaded& loaded() {
  // Never destroyed: plans may outlive static objects.
  static const Loaded& once = *new Loaded;
  return once;
}

}  // namespace

std::optional<SharedLibrary> find_cudnn(std::string& reason) {
  if (const char* path = std::getenv("SAILFIN_CUDNN"); path != nullptr && *path != '\0')
    return open_vendors_library(path, reason);
  const std::string name = "libcudnn.so.9";
  reason = text("{} was not found", name);
  if (auto library = find_nvidia_library({&name, 1}, reason)) return library;
  // The drop-in hides that name in the loader's cache, but not its neighbour's.
  const auto neighbour = SharedLibrary::open("libcudnn_graph.so.9");
  if (!neighbour) return std::nullopt;
  return open_vendors_library(std::filesystem::path{neighbour->path()}.replace_filename(name),
                              reason);
}

std::string Cudnn::version() const {
  const std::size_t number = get_version();
  return text("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

void Cudnn::raise(Result result, const std::string& action) const {
  std::array<char, 512> details{};
  last_error(details.data(), details.size() - 1);
  Status status = Status::execution_failed;
  if (Result{static_cast<unsigned>(result) / 1000 * 1000} == Result::not_supported) {
    status = Status::not_supported;
  } else if (result == Result::host_allocation_failed ||
             result == Result::device_allocation_failed) {
    status = Status::allocation_failed;
  }
  fail(status, "{} failed: {}{}{}", action, error_string(result), details[0] == '\0' ? "" : "; ",
       details.data());
}

const Cudnn& cudnn() {
  if (!loaded().api) throw Error{Status::not_supported, loaded().absence};
  return *loaded().api;
}

std::string_view cudnn_absence() { return loaded().absence; }

}  // namespace sailfin::impl::cuda
