#include "api/handle_descriptor.hpp"

#include <array>
#include <fstream>
#include <limits>

#include "engines/engine.hpp"
#include "runtime/cuda/cuda.hpp"

namespace sailfin::impl {
namespace {

constexpr int64_t max_threads = 4096;

constexpr auto table = std::to_array<AttributeSpec>({
    {SAILFIN_HANDLE_DEVICE_KIND, "device kind", ValueForm::choice, detail::device_kind_names},
    {SAILFIN_HANDLE_DEVICE_INDEX, "device index", ValueForm::integer},
    {SAILFIN_HANDLE_THREADS, "threads", ValueForm::integer},
});

std::string processor_name() {
  std::ifstream info{"/proc/cpuinfo"};
  for (std::string line; std::getline(info, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

}  // namespace

HandleDescriptor::HandleDescriptor() : Descriptor{table} {}

HandleDescriptor::HandleDescriptor(Device device) : Descriptor{table}, device_{std::move(device)} {}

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
  if (index < 0 || index > (kind == DeviceKind::cpu ? 0 : std::numeric_limits<int>::max())) {
    reject("there is no {} device {}", name(kind), index);
  }
  if (kind != DeviceKind::cpu) {
    if (threads != 0 || parallel_for_) reject("threads and parallel_for apply only to the CPU");
    device_ = {.kind = kind, .gpu = open_cuda_device(static_cast<int>(index))};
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
    case SAILFIN_HANDLE_ARCHITECTURE:
      return find_engine(device_.gpu ? Engine::gpu : Engine::cpu).architecture(device_);
    default:
      return Descriptor::report(id);
  }
}

}  // namespace sailfin::impl
