#include "torch_launch.hpp"

namespace sailfin::python {
namespace {

void check(int status) {
  if (status != 0) throw Error{Status::execution_failed, "a call to PyTorch failed"};
}

void* data_of(Body body) {
  void* data = nullptr;
  check(libtorch->data(&body, &data));
  return data;
}

TorchLaunch::Port port_of(nb::handle port) {
  // About what it takes here, and in the keys and closures that lead here.
  uncounted_plan_bytes += 256;
  int (*const type)() = libtorch->find("aoti_torch_dtype_" + nb::cast<std::string>(port[2]));
  return {nb::cast<std::int64_t>(port[0]),  nb::cast<std::size_t>(port[1]),
          static_cast<std::int8_t>(type()), nb::cast<Dims>(port[3]),
          nb::cast<Dims>(port[4]),          nb::cast<std::optional<Dims>>(port[5])};
}

}  // namespace

TorchLaunch::TorchLaunch(Plan plan, const nb::list& inputs, const nb::list& updates,
                         const nb::list& results, int device)
    : plan_{std::move(plan)},
      workspace_{0, 0, 0, {static_cast<std::int64_t>(plan_.workspace_bytes())}, {1}, {}},
      device_{static_cast<std::int8_t>(device >= 0), static_cast<std::int8_t>(device)} {
  if (device >= 0 && (libtorch->empty_cuda == nullptr || libtorch->cuda_stream == nullptr))
    throw Error{Status::not_initialized, "this PyTorch's CUDA functions cannot be found"};
  for (const nb::handle each : inputs) inputs_.push_back(port_of(each));
  for (const nb::handle each : updates) updates_.push_back(port_of(each));
  for (const nb::handle each : results)
    results_.push_back(each.is_none() ? std::nullopt : std::optional{port_of(each)});
}

OwnedTensor TorchLaunch::allocate(const Port& port, const Dims& strides) const {
  const auto empty = device_.is_cuda != 0 ? libtorch->empty_cuda : libtorch->empty_cpu;
  return OwnedTensor{new Body{empty(port.shape, strides, port.type, {}, device_, {}).body}};
}

OwnedTensor TorchLaunch::copied(const Port& port, Body tensor) const {
  OwnedTensor copy = allocate(port, *port.copy);
  libtorch->copy(copy.get(), &tensor, false);
  return copy;
}

std::vector<OwnedTensor> TorchLaunch::run(std::span<const Body> arguments) const {
  std::vector<Binding> bindings;
  std::vector<OwnedTensor> results;
  std::vector<OwnedTensor> copies;
  bindings.reserve(inputs_.size() + results_.size() + updates_.size());
  results.reserve(results_.size());
  for (const Port& port : inputs_) {
    Body tensor = arguments[port.place];
    if (port.copy) tensor = *copies.emplace_back(copied(port, tensor));
    bindings.emplace_back(port.uid, data_of(tensor));
  }
  for (const auto& port : results_) {
    results.push_back(port ? allocate(*port, port->strides)
                           : OwnedTensor{new Body{libtorch->undefined}});
    if (port && port->uid != 0) bindings.emplace_back(port->uid, data_of(*results.back()));
  }
  for (const Port& port : updates_) bindings.emplace_back(port.uid, data_of(arguments[port.place]));
  try {
    launch(bindings);
  } catch (const Error& error) {
    if (updates_.empty() || error.status() != Status::bad_argument) throw;
    // Unlike a plan, PyTorch lets a tensor that is updated share memory with any argument.
    std::vector<OwnedTensor> apart;
    bindings.erase(bindings.end() - std::ssize(updates_), bindings.end());
    for (const Port& port : updates_)
      bindings.emplace_back(port.uid, data_of(*apart.emplace_back(allocate(port, port.strides))));
    launch(bindings);
    for (std::size_t i = 0; i < apart.size(); ++i)
      libtorch->copy(&arguments[updates_[i].place], apart[i].get(), false);
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results_[i] && results_[i]->copy) results[i] = copied(*results_[i], *results[i]);
  }
  return results;
}

void TorchLaunch::launch(std::span<const Binding> bindings) const {
  // The allocator reuses this only for later work in the same stream, so it may go at once.
  const auto bytes = static_cast<std::size_t>(workspace_.shape[0]);
  const OwnedTensor scratch = bytes > 0 ? allocate(workspace_, workspace_.strides) : nullptr;
  Stream stream = nullptr;
  if (device_.is_cuda != 0) check(libtorch->cuda_stream(device_.index, &stream));
  plan_.run(bindings, {scratch ? data_of(*scratch) : nullptr, bytes}, stream);
}

nb::object TorchLaunch::operator()(const nb::args& arguments) const {
  std::vector<Body> bodies(arguments.size());
  for (const auto* ports : {&inputs_, &updates_}) {
    for (const Port& port : *ports) {
      Body& body = bodies.at(port.place);
      body = body_of(arguments[port.place]);
    }
  }
  std::vector<OwnedTensor> tensors;
  try {
    const nb::gil_scoped_release released;
    tensors = run(bodies);
  } catch (const Error&) {
    throw;
  } catch (...) {
    libtorch->raise_in_python(std::current_exception());
    throw nb::python_error{};
  }
  nb::list results;
  for (const OwnedTensor& tensor : tensors) results.append(nb::steal(libtorch->wrap(tensor.get())));
  if (results.size() == 1) return results[0];
  return nb::tuple{results};
}

void bind_torch_launch(nb::module_& core) {
  nb::class_<TorchLaunch>(core, "TorchLaunch")
      .def(nb::init<Plan, const nb::list&, const nb::list&, const nb::list&, int>())
      .def("__call__", &TorchLaunch::operator());
}

}  // namespace sailfin::python
