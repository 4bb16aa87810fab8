// Runs a plan on PyTorch's tensors, with its allocator and on its current stream.
#include <array>

#include "torch_names.hpp"
#include "torch_plan_bytes.hpp"

namespace sailfin::python {
namespace {

class TorchLaunch {
 public:
  /// Each output is (uid, shape, strides, dtype). The device is a torch.device. An input whose uid
  /// is 0 is ignored.
  TorchLaunch(Plan plan, Dims input_uids, const std::vector<nb::tuple>& outputs, nb::object device)
      : plan_{std::move(plan)},
        workspace_bytes_{plan_.workspace_bytes()},
        input_uids_{std::move(input_uids)},
        device_{std::move(device)} {
    const nb::object& torch = torch_names().torch;
    for (const nb::tuple& output : outputs) {
      outputs_.push_back({nb::cast<std::int64_t>(output[0]), nb::tuple{output[1]},
                          nb::tuple{output[2]}, output[3]});
    }
    workspace_ = {0, nb::make_tuple(workspace_bytes_), nb::make_tuple(1), torch.attr("uint8")};
    const std::string type = nb::cast<std::string>(device_.attr("type"));
    quick_empty_ =
        torch.attr("_C").attr("_dynamo").attr("guards").attr(("_empty_strided_" + type).c_str());
    if (type == "cuda") {
      current_device_ = torch.attr("_C").attr("_cuda_getDevice");
      current_stream_ = torch.attr("_C").attr("_cuda_getCurrentRawStream");
      device_index_ = device_.attr("index");
    }
    uncounted_plan_bytes +=
        plan_.host_bytes() + (input_uids_.size() + outputs_.size()) * port_bytes;
  }

  /// Returns the one output, or a tuple of them. The inputs must be laid out as planned.
  nb::object operator()(const nb::args& inputs) const {
    if (inputs.size() != input_uids_.size()) throw nb::type_error("wrong number of tensors");
    const bool is_current = !current_device_.is_valid() || current_device_().equal(device_index_);
    std::vector<Binding> bindings;
    bindings.reserve(input_uids_.size() + outputs_.size());
    for (std::size_t i = 0; i < input_uids_.size(); ++i) {
      if (input_uids_[i] != 0)
        bindings.emplace_back(input_uids_[i], to_pointer(address_of(inputs[i])));
    }
    nb::list results;
    for (const Allocation& output : outputs_) {
      const nb::object result = allocate(output, is_current);
      bindings.emplace_back(output.uid, to_pointer(address_of(result)));
      results.append(result);
    }
    run(bindings, is_current);
    if (outputs_.size() == 1) return results[0];
    return nb::tuple{results};
  }

  [[nodiscard]] const Plan& plan() const { return plan_; }

 private:
  /// About what Python keeps for each tensor, in tuples of extents and lists of places.
  static constexpr std::size_t port_bytes = 256;

  struct Allocation {
    std::int64_t uid = 0;
    nb::object shape, strides, dtype;
  };

  [[nodiscard]] nb::object allocate(const Allocation& what, bool is_current) const {
    if (is_current) return quick_empty_(what.shape, what.strides, what.dtype);
    const TorchNames& names = torch_names();
    const std::array arguments{what.shape.ptr(), what.strides.ptr(), what.dtype.ptr(),
                               device_.ptr()};
    PyObject* tensor = PyObject_Vectorcall(names.empty_strided.ptr(), arguments.data(), 2,
                                           names.dtype_and_device.ptr());
    if (tensor == nullptr) throw nb::python_error{};
    return nb::steal(tensor);
  }

  void run(std::span<const Binding> bindings, bool is_current) const {
    // The allocator reuses this only for later work in the same stream, so it may go at once.
    const nb::object scratch =
        workspace_bytes_ > 0 ? allocate(workspace_, is_current) : nb::object{};
    const Workspace workspace{scratch.is_valid() ? to_pointer(address_of(scratch)) : nullptr,
                              workspace_bytes_};
    Stream stream = nullptr;
    if (current_stream_.is_valid()) {
      stream = to_pointer(nb::cast<std::uintptr_t>(current_stream_(device_index_)));
    }
    const nb::gil_scoped_release released;
    plan_.run(bindings, workspace, stream);
  }

  Plan plan_;
  std::size_t workspace_bytes_;
  Dims input_uids_;
  nb::object device_;
  std::vector<Allocation> outputs_;
  Allocation workspace_;
  nb::object
      quick_empty_;  ///< As compiled code allocates: with no dispatch, on the current device.
  nb::object current_device_, current_stream_, device_index_;  ///< Unset on the CPU.
};

}  // namespace

void bind_torch_launch(nb::module_& core) {
  nb::class_<TorchLaunch>(core, "TorchLaunch")
      .def(nb::init<Plan, Dims, const std::vector<nb::tuple>&, nb::object>())
      .def("__call__", &TorchLaunch::operator())
      .def_prop_ro("plan", &TorchLaunch::plan);
}

}  // namespace sailfin::python
