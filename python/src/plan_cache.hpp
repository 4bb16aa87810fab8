// Remembers what a planner returned for the layouts of some tensors and the values of the rest.
#pragma once

#include "torch_launch.hpp"

namespace sailfin::python {

/// Arguments as a string of words, equal only if one plan serves both.
class Key {
 public:
  enum class Tag : char { identity, integer, real, text, list, tensor };

  Key() { bytes_.reserve(1000); }

  /// Needs the GIL. False for a tensor whose memory is not simply its elements, or whose type is
  /// derived from the first of `tensor_types` but is not one of them.
  bool add(nb::handle value, std::span<const nb::object> tensor_types, int depth = 0);
  bool add_tensor(Body body);
  void put(Tag tag, std::int64_t word);
  /// For an object that outlives the key.
  void put(const PyObject* object) { put(Tag::identity, std::bit_cast<std::intptr_t>(object)); }

  [[nodiscard]] std::string_view bytes() const { return bytes_; }

 private:
  template <class Item>
  void append(const Item* items, std::int64_t count) {
    bytes_.append(reinterpret_cast<const char*>(items), count * sizeof(Item));
  }

  std::string bytes_;
  bool has_switches_ = false;
  std::vector<nb::object> named_;  ///< Kept alive, so that no other object takes their addresses.

  friend class Plans;
};

class Plans {
 public:
  struct Entry {
    nb::object plan;
    const TorchLaunch* launch;  ///< The plan, if it is no more than that.
    bool is_refusal;            ///< Whether the plan is the reason why there is none.
    std::vector<nb::object> named;
  };

  Plans(std::size_t capacity, std::vector<nb::object> tensor_types)
      : capacity_{capacity}, tensor_types_{std::move(tensor_types)}, entries_{capacity} {}

  /// Needs no GIL. Null if there is none.
  [[nodiscard]] std::shared_ptr<const Entry> find(const Key& key) const {
    return entries_.find(key.bytes()).value_or(nullptr);
  }
  /// planner(*arguments), perhaps from an earlier call; None if a tensor cannot be described.
  [[nodiscard]] nb::object find_or_make(nb::handle planner, const nb::args& arguments) const;

 private:
  bool describe(Key& key, nb::handle planner, const nb::args& arguments) const;

  std::size_t capacity_;
  std::vector<nb::object> tensor_types_;
  PlanCache<std::shared_ptr<const Entry>> entries_;

  friend void bind_plan_cache(nb::module_& core);
};

}  // namespace sailfin::python
