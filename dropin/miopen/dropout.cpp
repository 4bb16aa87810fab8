// The state never advances, and the reserve space, if there is one, is a byte for each element.
#include "dropout_layer.hpp"
#include "miopen/descriptors.hpp"

namespace sailfin::dropin::miopen {
namespace {

/// It is the only one that MIOpen has. Philox runs in its place.
constexpr int xorwow = 0;

std::size_t vendors_states_bytes(HandleId handle) {
  static const Either<no_states> get{"miopenDropoutGetStatesSize"};
  std::size_t bytes = 0;
  get(handle, &bytes);
  return bytes;
}

void get_states_bytes(HandleId handle, std::size_t* bytes) {
  need(bytes);
  *bytes = DropoutLayer::states_bytes(vendors_states_bytes(handle));
}

void get_reserve_bytes(TensorId x, std::size_t* bytes) {
  need(bytes);
  *bytes = TensorDesc{DType::u8, find(x)->extents}.bytes();
}

void check_dropout(DropoutId, HandleId, float p, void* states, std::size_t bytes, Seed64, bool,
                   bool, int generator) {
  check_rate(p);
  if (generator != xorwow) reject("there is no generator {}", generator);
  if (states != nullptr && bytes < DropoutLayer::states_bytes(0))
    reject("{} bytes of states are too few", bytes);
}

template <bool Seeds>
void set_dropout(DropoutId id, HandleId handle, float p, void* states, std::size_t bytes,
                 Seed64 seed, bool uses_mask, bool evolves, int generator) {
  static const Either<check_dropout> set{Seeds ? "miopenSetDropoutDescriptor"
                                               : "miopenRestoreDropoutDescriptor"};
  const auto layer = find(id);
  const auto session = find(handle);
  const std::size_t theirs = vendors_states_bytes(handle);
  set(id, handle, p, states, DropoutLayer::vendors_share(bytes, theirs), seed, uses_mask, evolves,
      generator);
  *layer = {};
  layer->attach(p, states, bytes, theirs, seed);
  std::tie(layer->seed, layer->uses_mask, layer->evolves) = std::tuple{seed, uses_mask, evolves};
  if (Seeds) without_fallback([&] { layer->write_state(*session); });
}

/// AMD's gives the address of its pointer to the states, and not the pointer that it documents.
void get_dropout(DropoutId id, HandleId, float* p, void** states, Seed64* seed, bool* uses_mask,
                 bool* evolves, int* generator) {
  const auto layer = find(id);
  need(p, states, seed, uses_mask, evolves, generator);
  std::tie(*p, *states, *seed, *uses_mask, *evolves, *generator) =
      std::tuple{layer->p, layer->states, layer->seed, layer->uses_mask, layer->evolves, xorwow};
}

template <bool IsBackward>
void drop(HandleId handle, DropoutId id, TensorId noise_id, TensorId from_id, const void* from,
          TensorId to_id, void* to, void* reserve, std::size_t reserve_bytes) {
  const auto layer = find(id);
  const Operand values{read(from_id), from};
  const Operand result{read(to_id), to};
  DropoutLayer::Noise noise{NoiseKind::fixed_state, layer->state(), NoiseKind::mask_bytes};
  noise.shape = read(noise_id).extents;
  if (noise.shape.size() == values.desc.extents.size() &&
      TensorDesc{DType::u8, noise.shape}.elements() == values.desc.elements())
    noise.shape = values.desc.extents;
  if (reserve != nullptr || layer->uses_mask) {
    const Operand mask{TensorDesc::channels_first(DType::u8, noise.shape), reserve};
    if (reserve_bytes < mask.desc.bytes())
      refuse(text("the reserve space has {} bytes; expected {}", reserve_bytes, mask.desc.bytes()));
    if (IsBackward || layer->uses_mask)
      std::tie(noise.source_kind, noise.source) = std::pair{NoiseKind::mask_bytes, mask};
    else
      noise.saved = mask;
  }
  layer->run(*find(handle), IsBackward, values, result, std::move(noise));
}

}  // namespace

Functions dropout_functions() {
  return {
      SAILFIN_IMPLEMENT(miopenCreateDropoutDescriptor, answers, create<DropoutLayer>),
      SAILFIN_IMPLEMENT(miopenDestroyDropoutDescriptor, answers, destroy<DropoutLayer>),
      SAILFIN_IMPLEMENT(miopenDropoutGetStatesSize, answers, get_states_bytes),
      SAILFIN_IMPLEMENT(miopenDropoutGetReserveSpaceSize, stand_in, get_reserve_bytes),
      SAILFIN_IMPLEMENT(miopenSetDropoutDescriptor, answers, set_dropout<true>),
      SAILFIN_IMPLEMENT(miopenRestoreDropoutDescriptor, answers, set_dropout<false>),
      SAILFIN_IMPLEMENT(miopenGetDropoutDescriptor, answers, get_dropout),
      SAILFIN_IMPLEMENT(miopenDropoutForward, computes, drop<false>),
      SAILFIN_IMPLEMENT(miopenDropoutBackward, computes, drop<true>),
  };
}

}  // namespace sailfin::dropin::miopen
