// One compile by NVRTC or hipRTC, whose interfaces have the same shape.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <string>
#include <vector>

#include "core/text.hpp"
#include "runtime/compiler.hpp"

namespace sailfin::impl {

/// A translation unit that includes the request's file.
template <class Api>
class RtcProgram {
 public:
  RtcProgram(const Api& api, const KernelRequest& request) : api_{api}, request_{request} {
    std::vector<std::string> names;
    std::vector<std::string> texts;
    for (const SourceFile& file : request.sources) {
      names.emplace_back(file.name);
      texts.emplace_back(file.text);
    }
    api_.must(api_.create, &handle_, text("#include \"{}\"\n", request.file).c_str(), "sailfin.cu",
              static_cast<int>(names.size()), c_strings(texts).data(), c_strings(names).data());
  }
  RtcProgram(const RtcProgram&) = delete;
  RtcProgram& operator=(const RtcProgram&) = delete;
  ~RtcProgram() { api_.destroy(&handle_); }

  [[nodiscard]] CompiledKernel compile(const std::vector<std::string>& options,
                                       const std::string& architecture,
                                       const std::string& compiler) const {
    const char* const name = request_.instantiation.c_str();
    api_.must(api_.add_name, handle_, name);
    const auto result =
        api_.compile(handle_, static_cast<int>(options.size()), c_strings(options).data());
    if (result != Api::Result::success)
      api_.raise(result, text("compiling {} for {} with {}", name, architecture, compiler), log());
    const char* symbol = nullptr;
    api_.must(api_.lowered_name, handle_, name, &symbol);
    return {.compiler = compiler,
            .symbol = symbol,
            .image = fetch(api_.image_size, api_.image),
            .log = log()};
  }

 private:
  static std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
    std::vector<const char*> pointers(strings.size());
    std::ranges::transform(strings, pointers.begin(),
                           [](const auto& each) { return each.c_str(); });
    return pointers;
  }

  [[nodiscard]] std::string log() const {
    std::string log = fetch(api_.log_size, api_.log);
    if (log.ends_with('\0')) log.pop_back();
    return log;
  }

  std::string fetch(const auto& get_size, const auto& get_bytes) const {
    std::size_t size = 0;
    api_.must(get_size, handle_, &size);
    std::string bytes(size, '\0');
    if (size > 0) api_.must(get_bytes, handle_, bytes.data());
    return bytes;
  }

  const Api& api_;
  const KernelRequest& request_;
  typename Api::Program handle_ = nullptr;
};

/// The first number after `label`, in the part of a log that follows `heading`; -1 if there is
/// none.
inline int reported_number(const std::string& log, const std::string& heading,
                           std::string_view label) {
  const std::size_t at = log.find(label, log.find(heading));
  const std::size_t digits = log.find_first_of("0123456789", at);
  if (digits == std::string::npos) return -1;
  return static_cast<int>(std::strtol(&log[digits], nullptr, 10));
}

}  // namespace sailfin::impl
