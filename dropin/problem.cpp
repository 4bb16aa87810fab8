#include "problem.hpp"

#include <algorithm>

#include "sailfin/pointwise.hpp"

namespace sailfin::dropin {

struct Planned {
  std::optional<Plan> plan{};
  std::vector<Sketch::Port> ports{};
  std::size_t workspace_bytes = 0;
  std::string why_slower{};
  std::optional<Error> refusal{};
};

namespace {

std::int64_t alignment_of(const void* pointer) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(pointer) | 16;
  return static_cast<std::int64_t>(address & -address);
}

double number_at(const void* value, DType type) {
  if (type == DType::f64) return *static_cast<const double*>(value);
  return *static_cast<const float*>(value);
}

/// By the same margin as PyTorch's calls are left to it, since neither model is exact.
std::string slower_than_vendors(const Plan& plan, const Handle& handle) {
  double ours = 0;
  double theirs = 0;
  for (const KernelInfo& kernel : plan.kernels()) {
    if (kernel.vendor_microseconds == 0) continue;
    ours += kernel.microseconds;
    theirs += kernel.vendor_microseconds;
  }
  if (ours <= std::max(1.5 * theirs, theirs + 10)) return "";
  return text("on {}, {} is modelled to be faster", handle.architecture(), api().name);
}

/// An input that nothing reads is not part of the graph.
std::vector<Sketch::Port> bound_ports(const Sketch& sketch) {
  std::vector<Sketch::Port> ports;
  for (const std::vector<Tensor>& tensors : {sketch.graph.inputs(), sketch.graph.outputs()}) {
    for (const Tensor& tensor : tensors) {
      const auto port = std::ranges::find(sketch.ports, tensor.uid(), &Sketch::Port::uid);
      if (port == sketch.ports.end()) reject("tensor {} has no pointer", tensor.uid());
      ports.push_back(*port);
    }
  }
  return ports;
}

}  // namespace

double value_of(const Operand& factor) { return number_at(factor.data, factor.desc.type); }

std::optional<Operand> factor(const void* value, DType type, double neutral) {
  if (value == nullptr || number_at(value, type) == neutral) return std::nullopt;
  return Operand{TensorDesc::scalar(wide_type(type)), value};
}

TensorDesc temporary(const TensorDesc& like, DType type) {
  TensorDesc desc = like.packed();
  desc.type = type;
  return desc;
}

TensorDesc Result::unscaled(DType type) const {
  return is_plain() ? tensor.desc : temporary(tensor.desc, type);
}

Tensor Sketch::input(const Operand& operand) {
  Tensor tensor = graph.input("", operand.desc);
  ports.push_back({tensor.uid(), operand.slot});
  return tensor;
}

std::optional<Tensor> Sketch::input(const std::optional<Operand>& operand) {
  return operand ? std::optional{input(*operand)} : std::nullopt;
}

void Sketch::output(const Operand& operand, const Tensor& computed) {
  ports.push_back({graph.output(computed).uid(), operand.slot});
}

void Sketch::output(const Result& result, Tensor unscaled) {
  const auto& [tensor, alpha, beta] = result;
  if (alpha)
    unscaled =
        multiply(graph, unscaled, input(*alpha), beta ? wide_temporary(tensor.desc) : tensor.desc);
  if (beta)
    unscaled = pointwise(graph, {Function::multiply_add}, {input(tensor), input(*beta), unscaled},
                         tensor.desc);
  output(tensor, unscaled);
}

void Problem::add(const std::string& value) {
  add(value.size());
  append(value.data(), value.size());
}

void Problem::add(Operand& operand) {
  operand.slot = pointers_.size();
  pointers_.push_back(operand.data);
  TensorDesc& desc = operand.desc;
  // A number's address on the host's stack should not choose the plan.
  if (!desc.on_host) desc.alignment = alignment_of(operand.data);
  add(desc.type);
  add(desc.extents);
  add(desc.strides);
  add(desc.alignment);
  add(desc.on_host);
}

void Problem::add(Result& result) {
  add(result.tensor);
  add(result.alpha);
  add(result.beta);
}

void Problem::add(Convolution& conv) {
  auto& [stride, pad, pad_after, dilation, auto_pad, groups, mode, compute, accumulate, name] =
      conv;
  for (Dims* list : {&stride, &pad, &pad_after, &dilation}) add(*list);
  add(auto_pad), add(groups), add(mode), add(compute), add(accumulate);
}

void Problem::add(Pooling& pooling) {
  auto& [mode, window, stride, pad, pad_after, dilation, auto_pad, ceil_mode, adaptive, global,
         count_pads, divisor, p, indices, name] = pooling;
  for (Dims* list : {&window, &stride, &pad, &pad_after, &dilation, &adaptive}) add(*list);
  add(mode), add(auto_pad), add(ceil_mode), add(global), add(count_pads), add(divisor), add(p),
      add(indices);
}

std::shared_ptr<const Planned> Problem::planned(const Place& place, Variant variant) const {
  key_[0] = static_cast<char>(variant);
  const std::string_view key{key_.data(), key_.size()};
  std::shared_ptr<const Planned> found = place.plans.find(key).value_or(nullptr);
  if (!found) {
    Planned made;
    try {
      Sketch sketch;
      draw_(sketch);
      made.plan = sketch.graph.build(place.handle, {.dry_run = variant == Variant::dry,
                                                    .allow_tf32 = sketch.allows_tf32,
                                                    .unfused = variant == Variant::unfused});
      if (variant == Variant::dry && api().vendors)
        made.why_slower = slower_than_vendors(*made.plan, place.handle);
      made.ports = bound_ports(sketch);
      made.workspace_bytes = made.plan->workspace_bytes();
    } catch (const Error& error) {
      // Others may pass.
      if (error.status() != Status::bad_argument && error.status() != Status::not_supported) throw;
      made = {.refusal = error};
    }
    const std::size_t bytes = 1024 + (made.plan ? made.plan->host_bytes() : 0);
    found = std::make_shared<const Planned>(std::move(made));
    place.plans.insert(key, found, bytes);
  }
  if (found->refusal) throw Error{*found->refusal};
  return found;
}

std::string Problem::why_slower(const Place& place) const {
  return planned(place, Variant::dry)->why_slower;
}

void Problem::admit(const Place& place) const {
  if (const std::string why = why_slower(place); !why.empty()) leave("{}", why);
}

std::size_t Problem::prepare(const Place& place) const {
  return planned(place, Variant::fused)->workspace_bytes;
}

float Problem::modelled_time(const Place& place) const {
  double microseconds = 0;
  for (const KernelInfo& kernel : planned(place, Variant::dry)->plan->kernels())
    microseconds += kernel.microseconds;
  return static_cast<float>(microseconds / 1000);
}

void Problem::run(const Session& session, Workspace workspace) const {
  try {
    run(session, workspace, Variant::fused);
  } catch (const Error& error) {
    // A fused kernel may not write over what it reads, and a refused run has written nothing.
    if (error.status() != Status::bad_argument) throw;
    run(session, workspace, Variant::unfused);
  }
}

void Problem::run(const Session& session, Workspace workspace, Variant variant) const {
  const auto ready = planned(session.place(), variant);
  std::vector<Binding> bindings;
  bindings.reserve(ready->ports.size());
  for (const auto& [uid, slot] : ready->ports) bindings.emplace_back(uid, pointers_[slot]);
  const auto launch = [&](Workspace room) {
    try {
      ready->plan->run(bindings, room, session.launch_stream());
    } catch (const Error& error) {
      // After any other, some kernels may have run, and no one may run them again.
      if (error.status() == Status::bad_argument) throw;
      throw Failure{api().status_of(error.status()), error.what()};
    }
  };
  if (ready->workspace_bytes == 0) return launch({});
  const bool suffices = workspace.data != nullptr && alignment_of(workspace.data) == 16 &&
                        workspace.bytes >= ready->workspace_bytes;
  if (suffices) return launch(workspace);
  session.place().lend_scratch(ready->workspace_bytes, session.stream, launch);
}

}  // namespace sailfin::dropin
