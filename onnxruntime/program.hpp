// What a region runs for one set of input shapes, and a session's cache of those.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "builder.hpp"

namespace sailfin::onnx {

class Planner;

/// An address that is a multiple of this is an aligned one.
inline constexpr std::size_t alignment = 16;

/// All that a planner's programs depend on.
struct Key {
  explicit Key(std::vector<Argument> varying_inputs);

  bool operator==(const Key&) const = default;

  std::size_t hash = 0;  ///< First, so that most comparisons read no further.
  bool outputs_are_aligned = true;
  std::vector<Argument> varying;
};

/// Tensors in memory of their own.
struct Store {
  std::vector<Buffer> buffers;
  std::vector<Binding> bindings;
};

/// Pairs of a uid and the number of a region's input.
using InputUids = std::vector<std::pair<std::int64_t, std::size_t>>;

/// The work on constants, which each region does once with its own.
struct Setup {
  Graph graph;
  InputUids inputs;
};

struct Program {
  Key key;
  std::vector<Result> outputs;
  std::optional<Plan> plan{};  ///< None if every output is empty.
  std::size_t workspace_bytes = 0;
  InputUids inputs{};
  std::vector<std::pair<std::int64_t, std::size_t>> seeds{};  ///< A uid, and its node's number.
  Store numbers{};
  std::shared_ptr<const Setup> setup{};  ///< Programs whose setups are equal have the same one.
  std::vector<std::int64_t> folded{};    ///< The plan's uids for the setup's outputs.
};

/// Keeps the latest used that fit in a fixed amount of memory. Thread-safe.
class ProgramCache {
 public:
  /// Null if it has none.
  std::shared_ptr<const Program> find(const Planner& maker, const Key& key);
  void add(const Planner& maker, std::shared_ptr<const Program> program);

 private:
  static constexpr std::size_t most_bytes = std::size_t{64} << 20U;

  struct Entry {
    std::shared_ptr<const Program> program;
    const Planner* maker;
    std::size_t bytes;
  };
  /// It points into an entry's program, except while it is looked for.
  using Place = std::pair<const Planner*, const Key*>;
  struct Hash {
    std::size_t operator()(Place place) const {
      return std::hash<const Planner*>{}(place.first) * 1'000'003 + place.second->hash;
    }
  };
  struct Equal {
    bool operator()(Place a, Place b) const { return a.first == b.first && *a.second == *b.second; }
  };

  std::mutex mutex_;
  std::list<Entry> entries_;  ///< The latest used first.
  std::unordered_map<Place, std::list<Entry>::iterator, Hash, Equal> places_;
  std::size_t bytes_ = 0;
};

}  // namespace sailfin::onnx
