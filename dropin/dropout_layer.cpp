#include "dropout_layer.hpp"

#include "sailfin/reshape.hpp"

namespace sailfin::dropin {
namespace {

void draw_dropout(Sketch& sketch, const bool& is_backward, const double& p, const Dims& noise_shape,
                  const NoiseKind& source_kind, const Operand& source, const NoiseKind& saved_kind,
                  const std::optional<Operand>& saved, const Operand& from, const Operand& to) {
  Graph& graph = sketch.graph;
  Dropout settings{.p = p, .noise_shape = noise_shape, .source = source_kind};
  // cuDNN asks only for as many elements.
  const bool is_alike = from.desc.extents == to.desc.extents;
  DropoutLayouts layouts;
  if (is_alike) layouts.y = to.desc;
  if (saved) {
    settings.save = saved_kind;
    layouts.saved = saved->desc;
  }
  const Tensor values = sketch.input(from);
  const Tensor noise = sketch.input(source);
  const auto [result, mask] =
      is_backward ? DropoutResults{dropout_backward(graph, values, noise, settings, layouts.y), {}}
                  : dropout(graph, values, noise, settings, layouts);
  sketch.output(to, is_alike ? result : reshape(graph, result, to.desc));
  if (saved) sketch.output(*saved, *mask);
}

}  // namespace

std::size_t DropoutLayer::states_bytes(std::size_t vendors_bytes) {
  return (vendors_bytes + 15) / 16 * 16 + SAILFIN_DROPOUT_STATE_BYTES;
}

void DropoutLayer::attach(float rate, void* given_states, std::size_t bytes,
                          std::size_t vendors_bytes, std::uint64_t given_seed) {
  p = rate;
  if (given_states == nullptr) return;
  states = given_states;
  seed = given_seed;
  const std::size_t needed = states_bytes(vendors_bytes);
  own_state_ =
      bytes < needed ? nullptr : static_cast<std::byte*>(states) + needed - first_state_.size();
}

void DropoutLayer::write_state(const Session& session) {
  if (own_state_ == nullptr || !session.served) return;
  sailfin::detail::check(
      sailfin_dropout_state_set(first_state_.data(), first_state_.size(), seed, 0));
  session.place().handle.copy(own_state_, first_state_.data(), first_state_.size(),
                              session.launch_stream());
}

Operand DropoutLayer::state() const { return {noise_desc(NoiseKind::fixed_state), own_state_}; }

void DropoutLayer::run(const Session& session, bool is_backward, Operand from, Operand to,
                       Noise noise) const {
  static_cast<void>(session.place());
  if (states != nullptr && own_state_ == nullptr)
    leave("the dropout states have no room for sailfin's: their size was not asked of it");
  const bool draws = noise.source_kind == NoiseKind::fixed_state ||
                     noise.source_kind == NoiseKind::advancing_state;
  if (draws && p == 0 && states == nullptr) {
    // Any seed keeps everything.
    static constexpr Seed any;
    noise.source_kind = NoiseKind::seed;
    noise.source = {noise_desc(NoiseKind::seed), &any};
    noise.source.desc.on_host = true;
  }
  without_fallback([&] {
    Problem{draw_dropout,
            is_backward,
            p,
            std::move(noise.shape),
            noise.source_kind,
            std::move(noise.source),
            noise.saved_kind,
            std::move(noise.saved),
            std::move(from),
            std::move(to)}
        .run(session);
  });
}

}  // namespace sailfin::dropin
