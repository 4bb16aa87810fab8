// Errors, versions, counters, dropout states, handles and their memory.
#include <nanobind/stl/tuple.h>

#include <array>
#include <exception>

#include "bindings.hpp"

namespace sailfin::python {
namespace {

using namespace nb::literals;

constexpr auto library_names =
    std::to_array<std::string_view>({"highway", "cuda_driver", "nvrtc", "cudnn", "hip", "hiprtc"});

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("sailfin._errors").attr("Error");
    // A message may quote the caller's bytes, or a path, which need not be UTF-8.
    const nb::object message = nb::bytes{error.what()}.attr("decode")("utf-8", "backslashreplace");
    PyErr_SetObject(type.ptr(), type(static_cast<int>(error.status()), message).ptr());
  }
}

nb::bytes save_state(std::uint64_t seed, std::uint64_t offset) {
  const DropoutState::Saved saved = DropoutState{Handle{}, {seed, offset}}.save();
  return nb::bytes{saved.data(), saved.size()};
}

std::pair<std::uint64_t, std::uint64_t> restore_state(const nb::bytes& saved) {
  DropoutState state{Handle{}, {}};
  state.restore({static_cast<const std::byte*>(saved.data()), saved.size()});
  return {state.get().seed, state.get().offset};
}

}  // namespace

void bind_library(nb::module_& core) {
  nb::register_exception_translator(raise_in_python);
  const nb::call_guard<nb::gil_scoped_release> without_gil;

  core.def("version", [] { return version(); });
  core.def("catalogue", catalogue);
  core.def("save_dropout_state", save_state);
  core.def("restore_dropout_state", restore_state);
  core.def("library_version", [](std::string_view library) {
    return version(named<Library>("library", library, library_names));
  });
  core.def("counters", [] {
    const Stats totals = stats();
    return std::tuple{totals.compiles, totals.runs, fallbacks.load()};
  });
  core.def("count_fallback", [] { ++fallbacks; });
  core.def("devices", [] {
    std::vector<std::pair<std::string_view, int>> found;
    for (const Device device : devices()) found.emplace_back(name(device.kind), device.index);
    return found;
  });

  nb::class_<Handle>(core, "Handle")
      .def(
          "__init__",
          [](Handle* self, std::string_view kind, int index, int threads) {
            new (self) Handle{{named<DeviceKind>("device", kind, detail::device_kind_names), index},
                              {.threads = threads}};
          },
          "kind"_a, "index"_a, "threads"_a = 0)
      .def_static("for_target", &Handle::for_target)
      .def_prop_ro("device_name", &Handle::device_name)
      .def_prop_ro("architecture", &Handle::architecture)
      .def_prop_ro("threads", &Handle::threads)
      .def_prop_ro("was_reset", &Handle::was_reset)
      .def(
          "copy",
          [](const Handle& self, const Buffer& to, const Buffer& from, std::uintptr_t stream) {
            self.copy(to.data(), from.data(), std::min(to.bytes(), from.bytes()),
                      to_pointer(stream));
          },
          without_gil)
      .def(
          "synchronize",
          [](const Handle& self, std::uintptr_t stream) { self.synchronize(to_pointer(stream)); },
          without_gil);

  nb::class_<Buffer>(core, "Buffer")
      .def(nb::init<const Handle&, std::size_t>())
      .def_prop_ro("address",
                   [](const Buffer& self) { return std::bit_cast<std::uintptr_t>(self.data()); });
}

}  // namespace sailfin::python
