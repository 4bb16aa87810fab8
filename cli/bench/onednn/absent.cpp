// Takes the place of this folder's other files when oneDNN 3 is not found.
#include "bench/onednn.hpp"

namespace sailfin::cli {

std::string onednn_version() {
  throw Error{Status::not_supported, "left out, because the build found no oneDNN 3"};
}

Contender onednn_pooling(const TensorDesc&, const TensorDesc&, const Pooling&, int, Pass) {
  throw Error{Status::not_supported, onednn_version()};
}

Contender onednn_convolution(const std::array<TensorDesc, 3>&, const Convolution&, int, Pass) {
  throw Error{Status::not_supported, onednn_version()};
}

}  // namespace sailfin::cli
