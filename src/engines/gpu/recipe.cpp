#include "engines/gpu/recipe.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>

#include "engines/gpu/sources.hpp"

namespace sailfin::impl::gpu {
namespace {

void* resolve(Address address, const RunArguments& run) {
  if (address.port == Address::nowhere) return nullptr;
  void* base = address.port == Address::workspace
                   ? run.workspace
                   : run.ports[static_cast<std::size_t>(address.port)];
  return static_cast<std::byte*>(base) + address.offset;
}

void launch(Gpu& gpu, GpuKernel kernel, const Launch& launch, const RunArguments& run) {
  alignas(tensor_map_alignment) std::array<std::byte, max_argument_bytes> arguments;
  std::memcpy(arguments.data(), launch.arguments.data(), launch.arguments.size());
  for (std::size_t i = 0; i < launch.addresses.size(); ++i) {
    const void* pointer = launch.addresses[i].port == Address::bad_index
                              ? gpu.bad_indices().slot_for(run.stream)
                              : resolve(launch.addresses[i], run);
    std::memcpy(&arguments[i * sizeof pointer], static_cast<const void*>(&pointer), sizeof pointer);
  }
  for (const auto& [address, offset, host_bytes] : launch.pointers) {
    const void* pointer = resolve(address, run);
    std::memcpy(&arguments[offset], host_bytes > 0 ? pointer : static_cast<const void*>(&pointer),
                host_bytes > 0 ? host_bytes : sizeof pointer);
  }
  for (const MapSlot& map : launch.maps) {
    gpu.encode_tensor_map(map.spec, resolve(map.address, run), &arguments[map.offset]);
  }
  LaunchShape shape = launch.shape;
  shape.starts_early = true;
  gpu.launch(kernel, shape, std::span{arguments}.first(launch.arguments.size()), run.stream);
}

bool reports_bad_indices(const Launch& launch) {
  return std::ranges::count(launch.addresses, Address::bad_index, &Address::port) > 0;
}

std::size_t host_bytes(const std::vector<Launch>& launches) {
  std::size_t bytes = launches.capacity() * sizeof(Launch);
  for (const Launch& each : launches) {
    bytes += each.arguments.capacity() + each.maps.capacity() * sizeof(MapSlot) +
             each.pointers.capacity() * sizeof(PointerSlot);
  }
  return bytes;
}

}  // namespace

Candidate candidate_for(Recipe recipe, const Device& device, Guarantees guarantees) {
  Candidate candidate{.variant = std::move(recipe.variant),
                      .workspace_bytes = recipe.workspace_bytes,
                      .guarantees = std::move(guarantees)};
  candidate.host_bytes = host_bytes(recipe.launches);
  for (Launch& each : recipe.launches) {
    candidate.gpu_kernels.push_back({kernel_sources(), each.file, std::move(each.instantiation)});
  }
  candidate.build = [gpu = device.gpu.get(), launches = std::move(recipe.launches)](
                        std::span<const GpuKernel> loaded) mutable -> Executable {
    if (std::ranges::any_of(launches, reports_bad_indices)) gpu->bad_indices().prepare();
    return [gpu, launches = std::move(launches),
            kernels = std::vector(loaded.begin(), loaded.end())](const RunArguments& run) {
      for (std::size_t i = 0; i < launches.size(); ++i) launch(*gpu, kernels[i], launches[i], run);
    };
  };
  return candidate;
}

Offer offer_recipe(Recipe recipe, const Problem& problem, Guarantees guarantees) {
  if (!recipe.refusal.empty()) return refuse(recipe.refusal);
  const GpuInfo& gpu = problem.device.gpu->info();
  for (const Launch& each : recipe.launches) {
    if (each.shape.shared_bytes > gpu.shared_bytes_per_block)
      return refuse("it needs more shared memory than this device has");
    if (gpu.is_amd() && std::uint64_t{each.shape.blocks} * each.shape.threads > UINT32_MAX)
      return refuse("it needs 2^32 threads or more, which HIP cannot launch");
  }
  return propose(candidate_for(std::move(recipe), problem.device, std::move(guarantees)));
}

LaunchShape launch_shape(int64_t blocks, int64_t threads, int64_t shared_bytes) {
  if (blocks > max_blocks) {
    fail(Status::not_supported, "it needs {} blocks, and a grid holds {}", blocks, max_blocks);
  }
  return {static_cast<std::uint32_t>(blocks), static_cast<std::uint32_t>(threads),
          static_cast<std::uint32_t>(shared_bytes)};
}

bool has_small_offsets(const Operation& operation) {
  constexpr int64_t limit = int64_t{1} << 30;
  const auto is_small = [](int64_t stride) { return std::abs(stride) < limit; };
  return std::ranges::all_of(operation.ports(), [&](const std::optional<Tensor>& tensor) {
    return !tensor ||
           (tensor->elements() < limit && std::ranges::all_of(tensor->strides, is_small) &&
            tensor->reach().end - tensor->reach().begin < limit);
  });
}

sf::Divider divider(int64_t value) {
  if (value > INT32_MAX) return {value, 0, 0};
  const auto by = static_cast<std::uint64_t>(value);
  const auto shift = static_cast<unsigned>(std::bit_width(by - 1));
  const std::uint64_t multiplier = (((std::uint64_t{1} << shift) - by) << 32U) / by + 1;
  return {value, static_cast<sf::u32>(multiplier), shift};
}

std::string_view kernel_type(DType type) {
  constexpr auto names = std::to_array<std::string_view>(
      {"sf::f16", "sf::bf16", "float", "double", "sf::i8", "sf::u8", "sf::i32", "sf::i64"});
  return names.at(static_cast<std::size_t>(type));
}

}  // namespace sailfin::impl::gpu
