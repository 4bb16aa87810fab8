// oneDNN, the peer on the CPU. It is loaded at run time, and optional at build time.
#pragma once

#include <string>

#include "bench/operation.hpp"

namespace sailfin {
struct Convolution;
struct Pooling;
}  // namespace sailfin

namespace sailfin::cli {

/// Loads oneDNN, or throws the reason why it cannot.
std::string onednn_version();

/// Reads x then dy, and writes y then dx. Call it, and run it, on one thread.
Contender onednn_pooling(const TensorDesc& x, const TensorDesc& y, const Pooling& pooling,
                         int threads, Pass pass);

/// For x, w and y: reads two of them, in that order. Weights and their gradients are timed in the
/// layout that oneDNN prefers.
Contender onednn_convolution(const std::array<TensorDesc, 3>& tensors, const Convolution& conv,
                             int threads, Pass pass);

}  // namespace sailfin::cli
