// What the host passes to the kernels of rig.cu.
#pragma once

namespace rig {

using Index = unsigned long long;

constexpr unsigned block_threads = 128;

struct Arguments {
  void* to;
  const void* from;
  Index count;
  Index parts = 0;                ///< Of 16 bits, in an element.
  const Index* starts = nullptr;  ///< Of runs of elements.
  Index length = 0;
  Index step = 0;
};

}  // namespace rig
