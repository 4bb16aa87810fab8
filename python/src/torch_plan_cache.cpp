// Remembers what a planner returned for the layouts of some tensors and the values of the rest.
#include <list>
#include <unordered_map>
#include <utility>

#include "torch_names.hpp"
#include "torch_plan_bytes.hpp"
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
    } else if (PyUnicode_Check(object)) {
      const auto text = nb::cast<std::string_view>(value);
      put(Tag::text, std::ssize(text));
      bytes_.append(text);
    } else if (std::int64_t integer = 0; is_integer(value, integer)) {
      put(Tag::integer, integer);
    } else {
      add_identity(value);
    }
    return true;
  }

  [[nodiscard]] std::string_view bytes() const { return bytes_; }
  [[nodiscard]] bool is_on_cuda() const { return is_on_cuda_; }

 private:
  enum class Tag : char { identity, integer, real, text, list, cuda_index, alignment, type };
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
    std::uintptr_t address = 0;
    try {
      address = address_of(tensor);
    } catch (const nb::python_error& error) {
      // Sparse and batched tensors have no address.
      if (error.matches(PyExc_RuntimeError)) return false;
      throw;
    }
    if (tensor.attr(names.is_nested).is(Py_True)) return false;
    const std::optional<TorchLayout> layout = torch_layout(tensor);
    if (!layout || !(layout->is_on_cpu() || layout->is_on_cuda())) return false;
    // Autograd's lazy zeros have no memory, nor has a tensor whose storage was freed.
    if (address == 0 && std::ranges::find(layout->shape, 0) == layout->shape.end()) return false;
    if (layout->is_on_cuda()) {
      put(Tag::cuda_index, layout->device_index);
      is_on_cuda_ = true;
    }
    put(Tag::alignment, alignment_of(address));
    put(Tag::type, layout->type);
    put(Tag::list, std::ssize(layout->shape));
    add_dims(layout->shape);
    add_dims(layout->strides);
    return tensor.attr(names.is_neg)().is(Py_False);
  }

  std::string bytes_;
  bool is_on_cuda_ = false;
  std::vector<nb::object> named_;  ///< Kept alive, so that no other object takes their addresses.
};

/// Drops the least recently used, to stay within a number of bytes. The GIL guards it: no Python
/// code runs while it is changing.
class TorchPlanCache {
 public:
  /// Each switch is a function, whose value joins the keys of that device's plans.
  TorchPlanCache(std::size_t capacity, nb::tuple cpu_switches, nb::tuple cuda_switches)
      : capacity_{capacity},
        cpu_switches_{std::move(cpu_switches)},
        cuda_switches_{std::move(cuda_switches)} {}

  /// planner(*arguments), perhaps from an earlier call; None if a tensor cannot be described.
  nb::object find(nb::handle planner, const nb::args& arguments) {
    Key key;
    if (!describe(key, planner, arguments)) return nb::none();
    if (const auto found = index_.find(key.bytes()); found != index_.end()) {
      entries_.splice(entries_.begin(), entries_, found->second);
      return found->second->plan;
    }
    const std::size_t before = uncounted_plan_bytes;
    nb::object plan = planner(*arguments);
    const std::size_t kept = std::exchange(uncounted_plan_bytes, before) - before;
    // Meanwhile, another thread may have turned a switch.
    if (Key after; describe(after, planner, arguments) && after.bytes() == key.bytes())
      insert(std::move(key), plan, kept);
    return plan;
  }

  void clear() {
    index_.clear();
    bytes_ = 0;
    std::list<Entry> dropped;
    dropped.swap(entries_);
  }

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }

 private:
  /// About what an entry and the planner's closures take, beside its launches.
  static constexpr std::size_t entry_bytes = 4096;

  struct Entry {
    Key key;
    nb::object plan;
    std::size_t bytes;
  };

  bool describe(Key& key, nb::handle planner, const nb::args& arguments) const {
    key.add(planner);
    for (const nb::handle argument : arguments) {
      if (!key.add(argument)) return false;
    }
    for (const nb::handle read : key.is_on_cuda() ? cuda_switches_ : cpu_switches_) key.add(read());
    return true;
  }

  void insert(Key&& key, const nb::object& plan, std::size_t kept) {
    // Another thread may have planned the same while the GIL was released.
    if (index_.contains(key.bytes())) return;
    const std::size_t bytes = entry_bytes + key.bytes().size() + kept;
    entries_.push_front({std::move(key), plan, bytes});
    index_.emplace(entries_.front().key.bytes(), entries_.begin());
    bytes_ += bytes;
    std::list<Entry> dropped;
    while (bytes_ > capacity_ && entries_.size() > 1) {
      bytes_ -= entries_.back().bytes;
      index_.erase(entries_.back().key.bytes());
      dropped.splice(dropped.begin(), entries_, std::prev(entries_.end()));
    }
  }

  std::size_t bytes_ = 0;
  std::size_t capacity_;
  nb::tuple cpu_switches_, cuda_switches_;
  std::list<Entry> entries_;  ///< The most recently used first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index_;
};

}  // namespace

void bind_torch_plan_cache(nb::module_& core) {
  nb::class_<TorchPlanCache>(core, "TorchPlanCache")
      .def(nb::init<std::size_t, nb::tuple, nb::tuple>())
      .def("find", &TorchPlanCache::find)
      .def("clear", &TorchPlanCache::clear)
      .def("__len__", &TorchPlanCache::size)
      .def_prop_ro("bytes", &TorchPlanCache::bytes)
      .def_prop_ro("capacity", &TorchPlanCache::capacity);
}

}  // namespace sailfin::python
