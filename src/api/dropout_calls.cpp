// The C entry points that write and read a dropout state.
#include "api/guard.hpp"
#include "ops/dropout_state.hpp"

using namespace sailfin::impl;

sailfin_status sailfin_dropout_state_set(void* state, size_t bytes, uint64_t seed,
                                         uint64_t offset) {
  return guard(__func__, nullptr, [&] { write_state(state, bytes, {seed, offset}); });
}

sailfin_status sailfin_dropout_state_get(const void* state, size_t bytes, uint64_t* seed,
                                         uint64_t* offset) {
  return guard(__func__, nullptr, [&] {
    uint64_t& seed_out = not_null(seed, "seed");
    uint64_t& offset_out = not_null(offset, "offset");
    const sailfin::Seed found = read_state(state, bytes);
    seed_out = found.seed;
    offset_out = found.offset;
  });
}
