// An operation graph that sailfin runs, and the JSON of a plan for it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "problem.hpp"

namespace sailfin::dropin::cudnn {

struct ServedGraph {
  struct Port {
    std::int64_t programs_uid;
    std::int64_t uid;
  };

  /// With no pointers, it is that of aligned ones. Otherwise there is one for each port.
  [[nodiscard]] Problem problem(bool allows_tf32, std::span<void* const> pointers = {}) const;

  std::string json;
  std::vector<Port> ports;
  bool widens = false;  ///< Its f32 operands came from 16 bits, so TF32 is exact.
  std::shared_ptr<const Place> place{};
};

struct SavedPlan {
  static bool is_in(std::string_view json);
  static SavedPlan from_json(std::string_view json);
  [[nodiscard]] std::string to_json() const;

  ServedGraph graph;
  bool allows_tf32;
};

}  // namespace sailfin::dropin::cudnn
