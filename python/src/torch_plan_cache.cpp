// Remembers what a planner returned for the layouts of some tensors and the values of the rest.
#include <list>
#include <unordered_map>

#include "torch_names.hpp"
#include "torch_tensors.hpp"

namespace sailfin::python {
namespace {

/// Arguments as a string of words, equal only if one plan serves both.
class Key {
 public:
  Key() { bytes_.reserve(1000); }

  /// False for a tensor whose memory is not simply its elements on a CPU or CUDA device.
  bool add(nb::handle value, int depth = 0) {
    PyObject* object = value.ptr();
    if (PyFloat_Check(object)) {
      put(Tag::real, std::bit_cast<std::int64_t>(PyFloat_AsDouble(object)));
    } else if (depth < deepest && (PyTuple_Check(object) || PyList_Check(object))) {
      put(Tag::list, PySequence_Fast_GET_SIZE(object));
      for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
        if (!add(nb::borrow(PySequence_Fast_GET_ITEM(object, i)), depth + 1)) return false;
      }
    } else if (PyType_IsSubtype(Py_TYPE(object), tensor_type()) != 0) {
      return add_tensor(value);
    } else if (std::int64_t integer = 0; is_integer(value, integer)) {
      put(Tag::integer, integer);
    } else {
      add_identity(value);
    }
    return true;
  }

  [[nodiscard]] std::string_view bytes() const { return bytes_; }

 private:
  enum class Tag : char { identity, integer, real, list, cpu_threads, cuda_index, alignment, type };
  /// Deep enough for any real argument; a list may contain itself.
  static constexpr int deepest = 4;

  static PyTypeObject* tensor_type() {
    return reinterpret_cast<PyTypeObject*>(torch_names().tensor_type.ptr());
  }

  static bool is_integer(nb::handle value, std::int64_t& integer) {
    return PyIndex_Check(value.ptr()) != 0 && !PyBool_Check(value.ptr()) &&
           nb::try_cast(value, integer);
  }

  void put(Tag tag, std::int64_t word) {
    bytes_.push_back(static_cast<char>(tag));
    bytes_.append(reinterpret_cast<const char*>(&word), sizeof word);
  }

  void add_identity(nb::handle value) {
    put(Tag::identity, std::bit_cast<std::intptr_t>(value.ptr()));
    named_.push_back(nb::borrow(value));
  }

  void add_dims(std::span<const std::int64_t> dims) {
    bytes_.append(reinterpret_cast<const char*>(dims.data()), dims.size_bytes());
  }

  bool add_tensor(nb::handle tensor) {
    const TorchNames& names = torch_names();
    if (!tensor.type().is(names.tensor_type) && !tensor.type().is(names.parameter_type)) {
      return false;
    }
    try {
      put(Tag::alignment, alignment_of(address_of(tensor)));
    } catch (const nb::python_error& error) {
      // Sparse and batched tensors have no address.
      if (error.matches(PyExc_RuntimeError)) return false;
      throw;
    }
    if (tensor.attr(names.is_nested).is(Py_True)) return false;
    const std::optional<TorchLayout> layout = torch_layout(tensor);
    if (!layout || !(layout->is_on_cpu() || layout->is_on_cuda())) return false;
    if (layout->is_on_cuda()) {
      put(Tag::cuda_index, layout->device_index);
    } else {
      put(Tag::cpu_threads, nb::cast<std::int64_t>(names.get_num_threads()));
    }
    put(Tag::type, layout->type);
    put(Tag::list, std::ssize(layout->shape));
    add_dims(layout->shape);
    add_dims(layout->strides);
    return tensor.attr(names.is_neg)().is(Py_False);
  }

  std::string bytes_;
  std::vector<nb::object> named_;  ///< Kept alive, so that no other object takes their addresses.
};

/// Drops the least recently used. The GIL guards it: no Python code runs while it is changing.
class TorchPlanCache {
 public:
  explicit TorchPlanCache(std::size_t capacity) : capacity_{capacity} {}

  /// planner(*arguments), perhaps from an earlier call; None if a tensor cannot be described.
  nb::object find(nb::handle planner, const nb::args& arguments) {
    Key key;
    key.add(planner);
    for (const nb::handle argument : arguments) {
      if (!key.add(argument)) return nb::none();
    }
    if (const auto found = index_.find(key.bytes()); found != index_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
      return found->second->plan;
    }
    nb::object plan = planner(*arguments);
    insert(std::move(key), plan);
    return plan;
  }

  void clear() {
    index_.clear();
    std::list<Entry> dropped;
    dropped.swap(entries_);
  }

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }

 private:
  struct Entry {
    Key key;
    nb::object plan;
  };

  void insert(Key&& key, const nb::object& plan) {
    // Another thread may have planned the same while the GIL was released.
    if (index_.contains(key.bytes())) return;
    entries_.push_front({std::move(key), plan});
    index_.emplace(entries_.front().key.bytes(), entries_.begin());
    if (entries_.size() <= capacity_) return;
    index_.erase(entries_.back().key.bytes());
    std::list<Entry> dropped;
    dropped.splice(dropped.begin(), entries_, std::prev(entries_.end()));
  }

  std::size_t capacity_;
  std::list<Entry> entries_;  ///< The most recently used first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index_;
};

}  // namespace

void bind_torch_plan_cache(nb::module_& core) {
  nb::class_<TorchPlanCache>(core, "TorchPlanCache")
      .def(nb::init<std::size_t>())
      .def("find", &TorchPlanCache::find)
      .def("clear", &TorchPlanCache::clear)
      .def("__len__", &TorchPlanCache::size)
      .def_prop_ro("capacity", &TorchPlanCache::capacity);
}

}  // namespace sailfin::python
