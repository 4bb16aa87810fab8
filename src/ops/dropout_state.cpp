#include "ops/dropout_state.hpp"

#include <bit>
#include <cstring>

#include "core/error.hpp"

namespace sailfin::impl {
namespace {

static_assert(sizeof(StateImage) == SAILFIN_DROPOUT_STATE_BYTES);
static_assert(std::endian::native == std::endian::little);

void check_size(const void* state, std::size_t bytes) {
  if (bytes < sizeof(StateImage)) {
    reject("the dropout state has {} bytes; expected {}", bytes, sizeof(StateImage));
  }
  if (state == nullptr) reject("the dropout state is null");
}

}  // namespace

void write_state(void* state, std::size_t bytes, Seed seed) {
  check_size(state, bytes);
  const StateImage image{.seed = seed};
  std::memcpy(state, &image, sizeof image);
}

Seed read_state(const void* state, std::size_t bytes) {
  check_size(state, bytes);
  StateImage image;
  std::memcpy(&image, state, sizeof image);
  if (image.magic != StateImage::our_magic) {
    reject("this is not a sailfin dropout state: it does not start with \"SAILDROP\"");
  }
  if (image.version != StateImage::our_version) {
    fail(Status::not_supported, "the dropout state has version {}; this library reads version {}",
         image.version, StateImage::our_version);
  }
  return image.seed;
}

}  // namespace sailfin::impl
