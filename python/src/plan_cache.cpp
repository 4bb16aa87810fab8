#include "plan_cache.hpp"

namespace sailfin::python {
namespace {

/// About what an entry and the planner's closures take, beside its plans.
constexpr std::size_t entry_bytes = 2048;
/// Deep enough for any real argument; a list may contain itself.
constexpr int deepest = 5;

bool is_integer(nb::handle value, std::int64_t& integer) {
  return PyIndex_Check(value.ptr()) != 0 && !PyBool_Check(value.ptr()) &&
         nb::try_cast(value, integer);
}

/// A kernel that runs without the GIL may be the last to hold it.
void release(const Plans::Entry* entry) {
  const nb::gil_scoped_acquire held;
  delete entry;
}

}  // namespace

bool Key::add(nb::handle value, std::span<const nb::object> tensor_types, int depth) {
  PyObject* object = value.ptr();
  if (PyFloat_Check(object)) {
    put(Tag::real, std::bit_cast<std::int64_t>(PyFloat_AsDouble(object)));
  } else if (depth < deepest && (PyTuple_Check(object) || PyList_Check(object))) {
    put(Tag::list, PySequence_Fast_GET_SIZE(object));
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
      if (!add(nb::borrow(PySequence_Fast_GET_ITEM(object, i)), tensor_types, depth + 1))
        return false;
    }
  } else if (!tensor_types.empty() &&
             PyObject_TypeCheck(object, std::bit_cast<PyTypeObject*>(tensor_types[0].ptr()))) {
    const auto is_its_type = [&](nb::handle type) { return value.type().is(type); };
    return std::ranges::any_of(tensor_types, is_its_type) && add_tensor(body_of(value));
  } else if (PyUnicode_Check(object)) {
    const auto text = nb::cast<std::string_view>(value);
    put(Tag::text, std::ssize(text));
    bytes_.append(text);
  } else if (std::int64_t integer = 0; is_integer(value, integer)) {
    put(Tag::integer, integer);
  } else {
    put(object);
    named_.push_back(nb::borrow(value));
  }
  return true;
}

bool Key::add_tensor(Body body) {
  const Libtorch& torch = *libtorch;
  void* data = nullptr;
  std::int32_t type = 0;
  std::int32_t device = 0;
  std::int64_t rank = 0;
  std::int64_t* shape = nullptr;
  std::int64_t* strides = nullptr;
  if ((torch.keys_of(body) & ~torch.plain) != 0 || torch.data(&body, &data) != 0 ||
      torch.type(&body, &type) != 0 || torch.device_index(&body, &device) != 0 ||
      torch.rank(&body, &rank) != 0 || torch.shape(&body, &shape) != 0 ||
      torch.strides(&body, &strides) != 0)
    return false;
  // Its storage has been freed.
  if (data == nullptr && std::find(shape, shape + rank, 0) == shape + rank) return false;
  put(Tag::tensor, rank);
  const std::array<std::int64_t, 3> facts{type, device,
                                          alignment_of(std::bit_cast<std::uintptr_t>(data))};
  append(&facts, 1);
  append(shape, rank);
  append(strides, rank);
  if (!std::exchange(has_switches_, true)) {
    const auto switches = torch.switches();
    append(&switches, 1);
  }
  return true;
}

void Key::put(Tag tag, std::int64_t word) {
  bytes_.push_back(static_cast<char>(tag));
  append(&word, 1);
}

bool Plans::describe(Key& key, nb::handle planner, const nb::args& arguments) const {
  const auto add = [&](nb::handle each) { return key.add(each, tensor_types_); };
  return add(planner) && std::all_of(arguments.begin(), arguments.end(), add);
}

nb::object Plans::find_or_make(nb::handle planner, const nb::args& arguments) const {
  Key key;
  if (!describe(key, planner, arguments)) return nb::none();
  if (const auto found = find(key)) return found->plan;
  const std::size_t before = uncounted_plan_bytes;
  nb::object plan = planner(*arguments);
  const std::size_t kept = std::exchange(uncounted_plan_bytes, before) - before;
  // Meanwhile, another thread may have turned a switch.
  if (Key after; describe(after, planner, arguments) && after.bytes() == key.bytes()) {
    const auto* launch = nb::isinstance<TorchLaunch>(plan) ? nb::cast<TorchLaunch*>(plan) : nullptr;
    entries_.insert(
        key.bytes(),
        {new Entry{plan, launch, nb::isinstance<nb::str>(plan), std::move(key.named_)}, release},
        entry_bytes + kept);
  }
  return plan;
}

void bind_plan_cache(nb::module_& core) {
  nb::class_<Plans>(core, "PlanCache")
      .def(nb::init<std::size_t, std::vector<nb::object>>())
      .def("find", &Plans::find_or_make)
      .def("clear", [](const Plans& self) { self.entries_.clear(); })
      // For a forked child, in which the lock may belong to a thread that is not there.
      .def("abandon", [](Plans& self) { std::construct_at(&self.entries_, self.capacity_); })
      .def("__len__", [](const Plans& self) { return self.entries_.size(); })
      .def_prop_ro("bytes", [](const Plans& self) { return self.entries_.bytes(); })
      .def_ro("capacity", &Plans::capacity_);
}

}  // namespace sailfin::python
