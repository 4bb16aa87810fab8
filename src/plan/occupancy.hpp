// Which bytes of a workspace are taken in which stages.
#pragma once

#include <cstddef>
#include <map>
#include <vector>

#include "core/integers.hpp"

namespace sailfin::impl {

/// A segment tree over the stages, so that a claim looks at few of the earlier ones.
class Occupancy {
 public:
  explicit Occupancy(std::size_t stages);

  /// Takes the lowest bytes that are free from stage `first` to stage `last`, and returns where.
  int64_t claim(std::size_t first, std::size_t last, int64_t bytes);

 private:
  /// From where each starts to where it ends. Those that touch are one.
  using Runs = std::map<int64_t, int64_t>;

  struct Period {
    Runs always;     ///< Taken in all of its stages, by claims that do not span its parent.
    Runs sometimes;  ///< Those, and its descendants'.
  };

  /// Calls visit(period, whether it lies inside) from the root down to those that do.
  template <class Visit>
  void for_each_period(std::size_t first, std::size_t last, const Visit& visit);

  std::size_t leaves_;
  std::vector<Period> periods_;  ///< The children of i are 2i and 2i + 1.
};

}  // namespace sailfin::impl
