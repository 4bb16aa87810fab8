// The driver's memory pools and pinned memory, for the ONNX Runtime plugin and the drop-in. A test
// holds these declarations against the real header.
#pragma once

#include "runtime/cuda/driver.hpp"

namespace sailfin::impl::cuda {

enum class PoolAttribute : unsigned { release_threshold = 4 };
enum class PointerAttribute : unsigned { memory_type = 2 };

constexpr DeviceAttribute has_pools_attribute{115};
constexpr unsigned event_untimed = 2;

struct PoolProperties {
  unsigned allocation_type = 1;  ///< It does not migrate.
  unsigned handle_types = 0;
  unsigned location_type = 1;  ///< A device.
  Ordinal device = 0;
  std::array<std::uint64_t, 9> unused{};
};

struct Pools {
  SharedLibrary library;
  Driver::Call<void**, const PoolProperties*> create{library, "cuMemPoolCreate"};
  Driver::Call<void*> destroy{library, "cuMemPoolDestroy"};
  Driver::Call<void*, PoolAttribute, void*> set_attribute{library, "cuMemPoolSetAttribute"};
  Driver::Call<void*, std::size_t> trim{library, "cuMemPoolTrimTo"};
  Driver::Call<Address*, std::size_t, void*, Stream> allocate{library, "cuMemAllocFromPoolAsync"};
  Driver::Call<Address, Stream> free{library, "cuMemFreeAsync"};

  Driver::Call<void**, std::size_t, unsigned> allocate_pinned{library, "cuMemHostAlloc"};
  Driver::Call<void*> free_pinned{library, "cuMemFreeHost"};
  Driver::Call<unsigned, PointerAttribute*, void**, Address> pointer_attributes{
      library, "cuPointerGetAttributes"};
};

}  // namespace sailfin::impl::cuda
