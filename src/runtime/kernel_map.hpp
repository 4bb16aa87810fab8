// A table keyed by kernel request, whose look-ups copy nothing and read no source text.
#pragma once

#include <string>
#include <unordered_map>

#include "runtime/gpu.hpp"

namespace sailfin::impl {

struct RequestHash {
  std::size_t operator()(const KernelRequest& request) const {
    return std::hash<std::string>{}(request.instantiation);
  }
};

/// Sources live for ever, so their address identifies them.
struct SameRequest {
  bool operator()(const KernelRequest& a, const KernelRequest& b) const {
    return a.instantiation == b.instantiation && a.file == b.file &&
           a.sources.data() == b.sources.data() && a.sources.size() == b.sources.size();
  }
};

template <class Value>
using KernelMap = std::unordered_map<KernelRequest, Value, RequestHash, SameRequest>;

}  // namespace sailfin::impl
