// Graphs and plans, whatever their operations.
#include <nanobind/stl/tuple.h>

#include "bindings.hpp"

namespace sailfin::python {
namespace {

using namespace nb::literals;

using Result = std::tuple<sailfin_attribute, std::string, std::optional<nb::tuple>>;

/// sailfin._operations finds the numbers in the catalogue.
std::vector<Tensor> add(Graph& graph, sailfin_kind kind,
                        const std::vector<std::pair<sailfin_attribute, nb::object>>& settings,
                        const std::vector<Result>& results) {
  Graph::Node node{graph, kind};
  for (const auto& [id, value] : settings) {
    if (nb::isinstance<Tensor>(value)) {
      node.read(id, nb::cast<Tensor>(value));
    } else if (nb::isinstance<nb::float_>(value)) {
      node.set(id, nb::cast<double>(value));
    } else if (nb::isinstance<nb::str>(value)) {
      node.set(id, nb::cast<std::string>(value));
    } else if (nb::isinstance<nb::tuple>(value)) {
      node.set(id, nb::cast<std::vector<double>>(value));
    } else {
      node.set(id, nb::cast<Dims>(value));
    }
  }
  for (const auto& [port, label, layout] : results)
    node.write(port, label, layout ? std::optional{from_layout(*layout)} : std::nullopt);
  node.add();
  std::vector<Tensor> tensors;
  tensors.reserve(results.size());
  for (const Result& each : results) tensors.push_back(node.result(std::get<0>(each)));
  return tensors;
}

Plan build(const Graph& graph, const Handle& handle, std::string_view engine, bool dry_run,
           bool tf32, bool fuse, bool choose_layouts) {
  const PlanOptions options{.engine = named<Engine>("engine", engine, detail::engine_names),
                            .dry_run = dry_run,
                            .allow_tf32 = tf32,
                            .unfused = !fuse,
                            .choose_layouts = choose_layouts};
  const nb::gil_scoped_release released;
  Plan plan = graph.build(handle, options);
  if (!dry_run) uncounted_plan_bytes += plan.host_bytes();
  return plan;
}

void run(const Plan& plan, const std::vector<std::pair<std::int64_t, std::uintptr_t>>& addresses,
         std::uintptr_t workspace, std::uintptr_t stream) {
  std::vector<Binding> bindings;
  bindings.reserve(addresses.size());
  for (const auto& [uid, address] : addresses) bindings.emplace_back(uid, to_pointer(address));
  const nb::gil_scoped_release released;
  plan.run(bindings, {to_pointer(workspace), plan.workspace_bytes()}, to_pointer(stream));
}

std::string name_of(const Tensor& tensor) { return tensor.descriptor().text(SAILFIN_TENSOR_NAME); }

/// By value, since a graph makes a new object each time that it is asked for a tensor.
bool are_equal(const Tensor& a, const Tensor& b) {
  return a.uid() == b.uid() && name_of(a) == name_of(b) && a.desc() == b.desc();
}

nb::str tensor_repr(const Tensor& tensor) {
  const TensorDesc desc = tensor.desc();
  return nb::str("<sailfin.Tensor {} {!r} {} {}>")
      .format(tensor.uid(), name_of(tensor), name(desc.type), to_tuple(desc.extents));
}

template <auto Fact>
nb::list of_each_kernel(const Plan& plan) {
  nb::list facts;
  for (const KernelInfo& kernel : plan.kernels()) facts.append(kernel.*Fact);
  return facts;
}

}  // namespace

nb::tuple to_layout(const TensorDesc& desc) {
  return nb::make_tuple(name(desc.type), to_tuple(desc.extents), to_tuple(desc.strides),
                        desc.alignment, desc.on_host);
}

TensorDesc from_layout(const nb::tuple& layout) {
  return {named<DType>("type", nb::cast<std::string>(layout[0]), detail::type_names),
          nb::cast<Dims>(layout[1]), nb::cast<Dims>(layout[2]), nb::cast<std::int64_t>(layout[3]),
          nb::cast<bool>(layout[4])};
}

void bind_graph(nb::module_& core) {
  core.def("alignment_of", alignment_of);
  core.def("size_in_bytes", [](const nb::tuple& layout) { return from_layout(layout).bytes(); });
  core.def("packed",
           [](const nb::tuple& layout) { return to_layout(from_layout(layout).packed()); });

  nb::class_<Tensor>(core, "Tensor")
      .def_prop_ro("uid", &Tensor::uid)
      .def_prop_ro("name", name_of)
      .def_prop_ro("shape", [](const Tensor& self) { return to_tuple(self.desc().extents); })
      .def_prop_ro("dtype", [](const Tensor& self) { return name(self.desc().type); })
      .def_prop_ro("layout", [](const Tensor& self) { return to_layout(self.desc()); })
      .def("__eq__", are_equal, nb::is_operator())
      .def("__hash__", &Tensor::uid)
      .def("__repr__", tensor_repr);

  nb::class_<Plan>(core, "Plan")
      .def_prop_ro("workspace_bytes", &Plan::workspace_bytes)
      .def_prop_ro("host_bytes", &Plan::host_bytes)
      .def_prop_ro("kernels", of_each_kernel<&KernelInfo::name>)
      .def_prop_ro("microseconds", of_each_kernel<&KernelInfo::microseconds>)
      .def_prop_ro("vendor_microseconds", of_each_kernel<&KernelInfo::vendor_microseconds>)
      .def("explain", &Plan::explain)
      .def("run", run);

  nb::class_<Graph>(core, "Graph")
      .def(nb::init<>())
      .def("input", [](Graph& self, std::string_view label,
                       const nb::tuple& layout) { return self.input(label, from_layout(layout)); })
      .def("__copy__", [](const Graph& self) { return self; })
      .def("add", add)
      .def("output", &Graph::output)
      .def("inputs", &Graph::inputs)
      .def("outputs", &Graph::outputs)
      .def("graphviz", &Graph::graphviz)
      .def("json", &Graph::json)
      .def_static(
          "from_json",
          [](const nb::bytes& json) { return Graph::from_json({json.c_str(), json.size()}); })
      .def("build", build, "handle"_a, "engine"_a = "automatic", "dry_run"_a = false,
           "tf32"_a = false, "fuse"_a = true, "choose_layouts"_a = false);
}

}  // namespace sailfin::python
