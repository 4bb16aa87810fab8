#include "api/handle_descriptor.hpp"

#include <array>
#include <fstream>
#include <limits>

#include "engines/engine.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/hip/hip.hpp"
#include "runtime/targets.hpp"

namespace sailfin::impl {
namespace {

constexpr int64_t max_threads = 4096;
constexpr int64_t max_multiprocessors = 4096;

constexpr auto handle_table = std::to_array<AttributeSpec>({
    {SAILFIN_HANDLE_DEVICE_KIND, "device kind", ValueForm::choice, detail::device_kind_names},
    {SAILFIN_HANDLE_DEVICE_INDEX, "device index", ValueForm::integer},
    {SAILFIN_HANDLE_THREADS, "threads", ValueForm::integer},
    {SAILFIN_HANDLE_TARGET, "target", ValueForm::text},
    {SAILFIN_HANDLE_TARGET_MULTIPROCESSORS, "target multiprocessors", ValueForm::integer},
});

std::string processor_name() {
  std::ifstream info{"/proc/cpuinfo"};
  for (std::string line; std::getline(info, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

Device target_device(const Attributes& attributes) {
  const int64_t count = attributes.integer(SAILFIN_HANDLE_TARGET_MULTIPROCESSORS).value_or(0);
  if (count < 0 || count > max_multiprocessors)
    reject("target multiprocessors is {}; expected 0 to {}", count, max_multiprocessors);
  GpuInfo info = describe_target(attributes.string(SAILFIN_HANDLE_TARGET), static_cast<int>(count));
  return {.kind = info.is_amd() ? DeviceKind::hip : DeviceKind::cuda,
          .gpu = open_target(std::move(info))};
}

}  // namespace

HandleDescriptor::HandleDescriptor() : Descriptor{handle_table} {}

HandleDescriptor::HandleDescriptor(Device device)
    : Descriptor{handle_table}, device_{std::move(device)} {}

void HandleDescriptor::set_other(const Setting& setting) {
  if (setting.id != SAILFIN_HANDLE_PARALLEL_FOR) return Descriptor::set_other(setting);
  expect_value_type("parallel_for", setting.type, SAILFIN_POINTER);
  if (setting.count != 1) reject("parallel_for takes one pointer, not {}", setting.count);
  const auto* given = *static_cast<const sailfin_parallel_for* const*>(setting.values);
  if (given == nullptr || given->run == nullptr) reject("parallel_for has no function");
  parallel_for_ = *given;
}

void HandleDescriptor::freeze() {
  if (device_.gpu) return;
  const auto kind = attributes().choice<DeviceKind>(SAILFIN_HANDLE_DEVICE_KIND);
  const int64_t index = attributes().integer(SAILFIN_HANDLE_DEVICE_INDEX).value_or(0);
  const int64_t threads = attributes().integer(SAILFIN_HANDLE_THREADS).value_or(0);
  if (attributes().has(SAILFIN_HANDLE_TARGET) ||
      attributes().has(SAILFIN_HANDLE_TARGET_MULTIPROCESSORS)) {
    if (kind != DeviceKind::cpu || index != 0 || threads != 0 || parallel_for_)
      reject("a target goes with no device kind, index or threads");
    device_ = target_device(attributes());
    return;
  }
  if (index < 0 || index > (kind == DeviceKind::cpu ? 0 : std::numeric_limits<int>::max())) {
    reject("there is no {} device {}", name(kind), index);
  }
  if (kind != DeviceKind::cpu) {
    if (threads != 0 || parallel_for_) reject("threads and parallel_for apply only to the CPU");
    const auto open = kind == DeviceKind::hip ? open_hip_device : open_cuda_device;
    device_ = {.kind = kind, .gpu = open(static_cast<int>(index))};
    return;
  }
  if (threads < 0 || threads > max_threads) {
    reject("threads is {}; expected 0 to {}", threads, max_threads);
  }
  device_.threads = std::make_shared<Threads>(static_cast<int>(threads),
                                              parallel_for_ ? &*parallel_for_ : nullptr);
}

Reply HandleDescriptor::report(sailfin_attribute id) const {
  switch (id) {
    case SAILFIN_HANDLE_DEVICE_KIND:
      return integer_reply(device_.kind);
    case SAILFIN_HANDLE_DEVICE_INDEX:
      return integer_reply(attributes().integer(id).value_or(0));
    case SAILFIN_HANDLE_THREADS:
      return integer_reply(device_.threads ? device_.threads->count() : 0);
    case SAILFIN_HANDLE_DEVICE_NAME:
      return device_.gpu ? device_.gpu->info().name : processor_name();
    case SAILFIN_HANDLE_WAS_RESET:
      return integer_reply(device_.gpu && device_.gpu->was_reset());
    case SAILFIN_HANDLE_ARCHITECTURE:
      return find_engine(device_.gpu ? Engine::gpu : Engine::cpu).architecture(device_);
    default:
      return Descriptor::report(id);
  }
}

}  // namespace sailfin::impl
