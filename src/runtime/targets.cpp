#include "runtime/targets.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/hip/hip.hpp"
#include "runtime/jit_gpu.hpp"

namespace sailfin::impl {
namespace {

/// All models of an architecture agree in everything but their multiprocessors.
struct Model {
  std::string_view architecture;
  std::string_view name;
  int multiprocessors;
  int lanes;
  int threads_per_multiprocessor;
  std::int64_t shared_kib_per_block;
  std::int64_t shared_kib_per_multiprocessor;
  GpuRates rates;
};

constexpr auto models = std::to_array<Model>({
    {"sm_75", "T4", 40, 32, 1024, 64, 64, {1590, 4.4, 64, 2, 0, {512}}},
    {"sm_80", "A100", 108, 32, 2048, 163, 164, {1410, 11, 64, 32, 1024, {1024, 1024, 512}}},
    {"sm_86", "RTX 3090", 82, 32, 1536, 99, 100, {1700, 5.9, 128, 2, 256, {256, 256, 128}}},
    {"sm_87", "Jetson Orin", 16, 32, 1536, 163, 164, {1300, 8.6, 128, 2, 1024, {1024, 1024, 512}}},
    {"sm_89", "L4", 58, 32, 1536, 99, 100, {2040, 2.2, 128, 2, 512, {512, 512, 256}}},
    {"sm_90a", "H100", 132, 32, 2048, 227, 228, {1755, 12.5, 128, 64, 2048, {2048, 2048, 1024}}},
    {"sm_100", "B200", 148, 32, 2048, 227, 228, {1900, 25, 128, 64, 1024, {4096, 4096, 2048}}},
    {"sm_103", "B300", 148, 32, 2048, 227, 228, {1900, 25, 128, 2, 1024, {4096, 4096, 2048}}},
    {"sm_120", "RTX 5090", 170, 32, 1536, 99, 100, {2400, 3.9, 128, 2, 256, {256, 256, 128}}},
    {"sm_121", "GB10", 48, 32, 1536, 99, 100, {2400, 2.1, 128, 2, 256, {256, 256, 128}}},
    {"gfx908", "MI100", 120, 64, 2560, 64, 64, {1500, 6, 64, 32, 0, {512, 256, 0, 128}}},
    {"gfx90a", "MI250", 104, 64, 2048, 64, 64, {1700, 8.1, 64, 64, 0, {512, 512, 0, 128}}},
    {"gfx942", "MI300X", 304, 64, 2048, 64, 64, {2100, 7.3, 64, 64, 0, {1024, 1024, 512, 128}}},
    {"gfx950", "MI355X", 256, 64, 2048, 160, 160, {2400, 11.5, 64, 64, 0, {2048, 2048, 0, 128}}},
    {"gfx1030", "RX 6900 XT", 40, 32, 2048, 64, 64, {2250, 5, 128, 8, 0, {}}},
    {"gfx1100", "RX 7900 XTX", 48, 32, 2048, 64, 64, {2500, 7, 128, 4, 0, {512, 512}}},
    {"gfx1101", "RX 7800 XT", 30, 32, 2048, 64, 64, {2430, 7.5, 128, 4, 0, {512, 512}}},
    {"gfx1201", "RX 9070 XT", 32, 32, 2048, 64, 64, {2970, 5.9, 128, 4, 0, {1024, 1024}}},
});

/// The first whose prefix fits. Vega, and Radeons before RDNA 3, have no matrix instructions.
constexpr auto relatives = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"gfx90", "gfx1030"},
    {"gfx94", "gfx942"},
    {"gfx10", "gfx1030"},
    {"gfx11", "gfx1101"},
    {"gfx", "gfx1201"},
    {"", "sm_120"},
});

class AbsentGpu final : public JitGpu {
 public:
  using JitGpu::JitGpu;

  [[nodiscard]] bool is_present() const override { return false; }
  void launch(GpuKernel /*kernel*/, LaunchShape /*shape*/, std::span<const std::byte> /*arguments*/,
              void* /*stream*/) override {
    refuse();
  }
  void encode_tensor_map(const TensorMapSpec& /*spec*/, void* /*tensor*/, void* /*map*/) override {
    refuse();
  }
  void with_context(void (* /*work*/)(void*), void* /*context*/) override { refuse(); }
  bool is_capturing(void* /*stream*/) override { return false; }
  void* allocate(std::size_t /*bytes*/) override { refuse(); }
  void free(void* /*data*/) override { refuse(); }
  void copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/, void* /*stream*/) override {
    refuse();
  }
  void synchronize(void* /*stream*/) override { refuse(); }
  void* create_stream() override { refuse(); }
  void destroy_stream(void* /*stream*/) override { refuse(); }

 private:
  GpuKernel install(const CompiledKernel& binary) override {
    if (!binary.is_on_disk) {
      fail(Status::execution_failed,
           "a kernel could not be written to the cache in {:?}, or SAILFIN_CACHE_LIMIT_MB leaves "
           "no room for it",
           kernel_cache_usage().directory);
    }
    return {};
  }

  [[noreturn]] void refuse() const {
    fail(Status::not_supported, "a handle for the target {} can only plan", info().architecture);
  }
};

}  // namespace

const GpuRates& rates_of(const GpuInfo& gpu) {
  const auto* model = std::ranges::find(models, gpu.architecture, &Model::architecture);
  if (model != models.end()) return model->rates;
  const auto* relative = std::ranges::find_if(
      relatives, [&](const auto& each) { return gpu.architecture.starts_with(each.first); });
  return std::ranges::find(models, relative->second, &Model::architecture)->rates;
}

GpuInfo describe_target(std::string_view architecture, int multiprocessors) {
  // Every sm_90 device runs the code of sm_90a.
  const auto* model = std::ranges::find(models, architecture == "sm_90" ? "sm_90a" : architecture,
                                        &Model::architecture);
  if (model == models.end()) {
    std::string known;
    for (const Model& each : models)
      known += text("{}{}", known.empty() ? "" : ", ", each.architecture);
    reject("target is {:?}; expected one of {}", architecture, known);
  }
  return {.name = std::string{model->name},
          .architecture = std::string{model->architecture},
          .multiprocessors = multiprocessors != 0 ? multiprocessors : model->multiprocessors,
          .lanes = model->lanes,
          .threads_per_multiprocessor = model->threads_per_multiprocessor,
          .shared_bytes_per_block = model->shared_kib_per_block << 10,
          .shared_bytes_per_multiprocessor = model->shared_kib_per_multiprocessor << 10};
}

std::shared_ptr<Gpu> open_target(GpuInfo info) {
  Jit& jit = info.is_amd() ? hip_jit() : cuda_jit();
  return std::make_shared<AbsentGpu>(std::move(info), jit);
}

}  // namespace sailfin::impl
