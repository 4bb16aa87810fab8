// Kernels that stand in front of Python's in PyTorch's dispatcher, so that a call that has its
// plan, or that is PyTorch's, runs no Python.
//
// They are boxed kernels. Those of the stable interface cannot pass a call on, and converting their
// arguments makes a compiler specialize on every symbolic size.
#include <typeindex>

#include "plan_cache.hpp"

namespace sailfin::python {
namespace {

/// A c10::IValue.
struct Value {
  enum class Tag : std::uint32_t { none, tensor, real = 3, integer = 5, flag = 10, list = 14 };
  std::int64_t word;
  Tag tag;

  [[nodiscard]] void* object() const { return to_pointer(word); }
};
using Stack = std::vector<Value>;

/// How a c10::detail::ListImpl starts.
struct List {
  std::array<void*, 2> header;
  Stack items;
};

/// A c10::KernelFunction. An operator's handle starts with the address of its entry.
struct Kernel {
  using Boxed = void (*)(void* functor, void* const* handle, Keys, Stack*);
  void* functor;
  Boxed boxed;
  std::array<void*, 3> unboxed;
};

/// Adds what Key::add would for the same value in Python.
bool describe(Key& key, const Value& value) {
  using enum Value::Tag;
  if (value.tag == none || (value.tag == tensor && value.object() == libtorch->undefined)) {
    key.put(Py_None);
  } else if (value.tag == flag) {
    key.put((value.word & 1) != 0 ? Py_True : Py_False);
  } else if (value.tag == real || value.tag == integer) {
    key.put(value.tag == real ? Key::Tag::real : Key::Tag::integer, value.word);
  } else if (value.tag == list) {
    const Stack& items = static_cast<const List*>(value.object())->items;
    key.put(Key::Tag::list, std::ssize(items));
    return std::ranges::all_of(items, [&](const Value& each) { return describe(key, each); });
  } else {
    return value.tag == tensor && key.add_tensor(value.object());
  }
  return true;
}

thread_local bool is_in_pytorch = false;

/// While it lasts, this thread's calls reach PyTorch's own kernels.
class InPytorch {
 public:
  InPytorch() = default;
  InPytorch(const InPytorch&) = delete;
  InPytorch& operator=(const InPytorch&) = delete;
  ~InPytorch() { is_in_pytorch = before_; }

 private:
  bool before_ = std::exchange(is_in_pytorch, true);
};

/// sailfin.torch._dispatcher.Front describes it. It lasts as long as the process.
class Front {
 public:
  explicit Front(nb::handle facts)
      : facts_{nb::borrow(facts)},
        plans_{nb::cast<const Plans*>(facts.attr("plans"))},
        scopes_{facts.attr("scopes").ptr()},
        strict_scopes_{facts.attr("strict_scopes").ptr()},
        planning_{nb::cast<std::vector<nb::handle>>(facts.attr("planning"))},
        count_{nb::cast<std::size_t>(facts.attr("arguments"))},
        python_{kernel_in(facts.attr("python"))},
        autograd_{kernel_in(facts.attr("autograd"))},
        least_{nb::cast<std::int64_t>(facts.attr("least"))},
        devices_{nb::cast<decltype(devices_)>(facts.attr("devices"))} {}

  void run(void* const* handle, Keys keys, Stack& stack) const {
    const Kernel* next = python_;
    const std::span<const Value> arguments = std::span{stack}.last(count_);
    if ((keys & ~libtorch->plain) == 0) {
      if (PyDict_GET_SIZE(scopes_) == 0 || is_in_pytorch) {
        next = pytorchs(handle, keys);
      } else if (autograd_ != nullptr && std::ranges::any_of(arguments, is_differentiated)) {
        Body x = arguments[0].object();
        std::int64_t elements = 0;
        if (libtorch->elements(&x, &elements) == 0 && elements < least_) next = autograd_;
      } else if (const auto found = find(arguments); found && found->launch != nullptr) {
        launch(*found->launch, arguments, stack);
        return;
      } else if (found && found->is_refusal && PyDict_GET_SIZE(strict_scopes_) == 0) {
        // A refusal without a reason is of a call that enable() does not take, so is no fallback.
        std::optional<InPytorch> inside;
        if (PyUnicode_GET_LENGTH(found->plan.ptr()) > 0) {
          ++fallbacks;
          inside.emplace();
        }
        next = pytorchs(handle, keys);
        next->boxed(next->functor, handle, keys, &stack);
        return;
      }
    }
    next->boxed(next->functor, handle, keys, &stack);
  }

 private:
  /// pybind11 keeps an object's address after its header, and that object starts with the kernel.
  static const Kernel* kernel_in(nb::handle kernel) {
    return kernel.is_none() ? nullptr : *reinterpret_cast<const Kernel**>(kernel.ptr() + 1);
  }

  static bool is_differentiated(const Value& value) {
    Body x = value.object();
    if (value.tag != Value::Tag::tensor || x == libtorch->undefined) return false;
    return (libtorch->is_grad_enabled() && libtorch->requires_grad(x)) ||
           *libtorch->tangent(x, 0, &x) != libtorch->undefined;
  }

  /// Looked up each time, since other libraries may add and remove a device's kernels.
  const Kernel* pytorchs(void* const* handle, Keys keys) const {
    if (autograd_ != nullptr) return autograd_;
    for (const auto& [needed, key] : devices_) {
      if ((keys & needed) == needed && has_kernel_(*handle, key)) return kernel_for_(*handle, key);
    }
    return python_;
  }

  [[nodiscard]] std::shared_ptr<const Plans::Entry> find(std::span<const Value> arguments) const {
    Key key;
    for (const nb::handle each : planning_) key.put(each.ptr());
    for (const Value& each : arguments) {
      if (!describe(key, each)) return nullptr;
    }
    return *libtorch->tracer() == nullptr ? plans_->find(key) : nullptr;
  }

  void launch(const TorchLaunch& planned, std::span<const Value> arguments, Stack& stack) const {
    std::vector<Body> bodies(count_);
    std::ranges::transform(arguments, bodies.begin(), &Value::object);
    std::vector<OwnedTensor> results = planned.run(bodies);
    // A list is counted as a tensor is.
    for (const Value& each : arguments) {
      if (each.tag == Value::Tag::tensor || each.tag == Value::Tag::list)
        libtorch->release(new Body{each.object()});
    }
    stack.resize(stack.size() - count_);
    for (OwnedTensor& each : results) {
      const std::unique_ptr<Body> moved{each.release()};
      stack.push_back({std::bit_cast<std::int64_t>(*moved), Value::Tag::tensor});
    }
  }

  nb::object facts_;
  const Plans* plans_;
  PyObject *scopes_, *strict_scopes_;
  std::vector<nb::handle> planning_;
  std::size_t count_;
  const Kernel *python_, *autograd_;
  std::int64_t least_;
  std::vector<std::pair<Keys, std::uint16_t>> devices_;
  bool (*has_kernel_)(void*, std::uint16_t) =
      libtorch->find("_ZNK3c104impl13OperatorEntry23hasKernelForDispatchKeyENS_11DispatchKeyE");
  const Kernel* (*kernel_for_)(void*, std::uint16_t) =
      libtorch->find("_ZNK3c104impl13OperatorEntry20kernelForDispatchKeyENS_11DispatchKeyE");
};

/// Each has a function of its own, and no functor: a thread may read the two as they are replaced.
std::array<const Front*, 192> fronts{};
constexpr auto functions = []<std::size_t... Place>(std::index_sequence<Place...>) {
  return std::array{+[](void*, void* const* handle, Keys keys, Stack* stack) {
    fronts[Place]->run(handle, keys, *stack);
  }...};
}(std::make_index_sequence<fronts.size()>{});

void add_front(const std::string& name, const std::string& key, nb::handle facts) {
  int (*const open)(const char*, const char*, const char*, std::uint32_t, void**) =
      libtorch->find("aoti_torch_library_init_impl");
  void (*const construct)(void*, Kernel*, std::optional<std::type_index>, void** schema) =
      libtorch->find(
          "_ZN5torch11CppFunctionC1EN3c1014KernelFunctionESt8optionalINS1_4impl12CppSignatureEESt10"
          "unique_ptrINS1_14FunctionSchemaESt14default_deleteIS8_EE");
  void (*const add)(void* library, const char*, void* function, int only_verifies) =
      libtorch->find("_ZNR5torch7Library5_implEPKcONS_11CppFunctionENS_17_RegisterOrVerifyE");
  const auto place = std::ranges::find(fronts, nullptr) - fronts.begin();
  void* library = nullptr;
  if (place == std::ssize(fronts) || open("aten", key.c_str(), "sailfin", 0, &library) != 0)
    throw Error{Status::not_supported, "there is no room for a kernel for " + name};
  fronts[place] = new Front{facts};
  Kernel kernel{nullptr, functions[place], {}};
  std::array<void*, 32> function{};
  void* schema = nullptr;
  construct(&function, &kernel, std::nullopt, &schema);
  add(library, name.c_str(), &function, 0);
}

nb::object in_pytorch(nb::handle function, const nb::args& arguments) {
  const InPytorch inside;
  PyObject* result = PyObject_Call(function.ptr(), arguments.ptr(), nullptr);
  if (result == nullptr) throw nb::python_error{};
  return nb::steal(result);
}

}  // namespace

void bind_torch_overrides(nb::module_& core) {
  core.def("add_front", add_front);
  core.def("is_in_pytorch", [] { return is_in_pytorch; });
  core.def("in_pytorch", in_pytorch);
}

}  // namespace sailfin::python
