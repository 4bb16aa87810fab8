// Dropout for both vendors. Their RNNs share these descriptors, so a program's states hold the
// vendor's first, and then sailfin's 32 bytes.
#pragma once

#include <cmath>

#include "problem.hpp"
#include "sailfin/dropout.hpp"

namespace sailfin::dropin {

struct DropoutLayer {
  /// What to ask of the program, given the size of the vendor's states.
  static std::size_t states_bytes(std::size_t vendors_bytes);
  /// How many of the program's bytes the vendor's library is told of.
  static std::size_t vendors_share(std::size_t bytes, std::size_t vendors_bytes) {
    return api().vendors && bytes >= states_bytes(vendors_bytes) ? vendors_bytes : bytes;
  }

  /// Null states leave the last ones. With too few bytes, only the vendor's library can serve.
  void attach(float rate, void* given_states, std::size_t bytes, std::size_t vendors_bytes,
              std::uint64_t given_seed);
  void write_state(const Session& session);
  [[nodiscard]] Operand state() const;

  /// `source` is a state or a mask. Forward also writes `saved`, if given.
  struct Noise {
    NoiseKind source_kind;
    Operand source;
    NoiseKind saved_kind = NoiseKind::mask_bits;
    std::optional<Operand> saved{};
    Dims shape{};
  };
  /// Masks differ between the libraries, so who serves must not depend on the pass or its pointers:
  /// only on the handle, the descriptor and the type.
  void run(const Session& session, bool is_backward, Operand from, Operand to, Noise noise) const;

  float p = 0;
  void* states = nullptr;
  std::uint64_t seed = 0;
  bool uses_mask = false;  ///< MIOpen's, as is the next.
  bool evolves = false;

 private:
  std::byte* own_state_ = nullptr;
  DropoutState::Saved first_state_{};  ///< A captured copy reads it later.
};
using DropoutId = Id<DropoutLayer>*;
using Seed64 = unsigned long long;

inline void check_rate(float p) {
  if (std::isnan(p) || p < 0 || p > 1) reject("the rate is {}; expected 0 to 1", p);
}

/// The size of the vendor's states where its library is absent.
inline void no_states(HandleId handle, std::size_t* bytes) {
  find(handle);
  *bytes = 0;
}

}  // namespace sailfin::dropin
