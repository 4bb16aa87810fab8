// The state advances with each forward pass, and the reserve space is a bit for each element.
#include "cudnn/descriptors.hpp"
#include "dropout_layer.hpp"

namespace sailfin::dropin::cudnn {
namespace {

std::size_t vendors_states_bytes(HandleId handle) {
  static const Either<no_states> get{"cudnnDropoutGetStatesSize"};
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
  const auto tensor = find(x);
  if (tensor->type == Type::int8) leave("int8 has no dropout");
  *bytes = (TensorDesc{DType::u8, tensor->extents}.bytes() + 31) / 32 * 4;
}

void check_dropout(DropoutId, HandleId, float p, void* states, std::size_t bytes, Seed64) {
  check_rate(p);
  if (states != nullptr && bytes < DropoutLayer::states_bytes(0))
    throw Failure{static_cast<int>(Code::invalid_value),
                  text("{} bytes of states are too few", bytes)};
}

template <bool Seeds>
void set_dropout(DropoutId id, HandleId handle, float p, void* states, std::size_t bytes,
                 Seed64 seed) {
  static const Either<check_dropout> set{Seeds ? "cudnnSetDropoutDescriptor"
                                               : "cudnnRestoreDropoutDescriptor"};
  const auto layer = find(id);
  const auto session = find(handle);
  const std::size_t theirs = vendors_states_bytes(handle);
  set(id, handle, p, states, DropoutLayer::vendors_share(bytes, theirs), seed);
  layer->attach(p, states, bytes, theirs, seed);
  if (Seeds && states != nullptr) without_fallback([&] { layer->write_state(*session); });
}

void get_dropout(DropoutId id, HandleId handle, float* p, void** states, Seed64* seed) {
  const auto layer = find(id);
  find(handle);
  if (p != nullptr) *p = layer->p;
  if (states != nullptr) *states = layer->states;
  if (seed != nullptr) *seed = layer->seed;
}

template <bool IsBackward>
void drop(HandleId handle, DropoutId id, TensorId from_id, const void* from, TensorId to_id,
          void* to, void* reserve, std::size_t reserve_bytes) {
  const auto layer = find(id);
  const TensorDesc from_desc = read(from_id);
  const Operand mask{{DType::u8, {(from_desc.elements() + 7) / 8}}, reserve};
  if (reserve_bytes < mask.desc.bytes())
    refuse(text("the reserve space has {} bytes; expected {}", reserve_bytes, mask.desc.bytes()));
  layer->run(*find(handle), IsBackward, {from_desc, from}, {read(to_id), to},
             IsBackward ? DropoutLayer::Noise{NoiseKind::mask_bits, mask}
                        : DropoutLayer::Noise{NoiseKind::advancing_state, layer->state(),
                                              NoiseKind::mask_bits, mask});
}

}  // namespace

Functions dropout_functions() {
  return {
      SAILFIN_IMPLEMENT(cudnnCreateDropoutDescriptor, answers, create<DropoutLayer>),
      SAILFIN_IMPLEMENT(cudnnDestroyDropoutDescriptor, answers, destroy<DropoutLayer>),
      SAILFIN_IMPLEMENT(cudnnDropoutGetStatesSize, answers, get_states_bytes),
      SAILFIN_IMPLEMENT(cudnnDropoutGetReserveSpaceSize, stand_in, get_reserve_bytes),
      SAILFIN_IMPLEMENT(cudnnSetDropoutDescriptor, answers, set_dropout<true>),
      SAILFIN_IMPLEMENT(cudnnRestoreDropoutDescriptor, answers, set_dropout<false>),
      SAILFIN_IMPLEMENT(cudnnGetDropoutDescriptor, stand_in, get_dropout),
      SAILFIN_IMPLEMENT(cudnnDropoutForward, computes, drop<false>),
      SAILFIN_IMPLEMENT(cudnnDropoutBackward, computes, drop<true>),
  };
}

}  // namespace sailfin::dropin::cudnn
