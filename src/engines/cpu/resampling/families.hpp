#pragma once

#include <optional>

#include "engines/engine.hpp"
#include "ops/padding.hpp"
#include "ops/resize.hpp"

namespace sailfin::impl::cpu {

// These only move elements.
Offer offer_padding(const Problem& problem);
Offer offer_resize_nearest(const Problem& problem);

/// Sums the copies that a border made.
Offer offer_padding_backward(const Problem& problem);
/// What those three offer instead for short rows.
std::optional<Candidate> small_planes(const Padding& padding, const Threads& threads);
std::optional<Candidate> small_planes(const Resize& nearest, const Threads& threads);

/// Weighs taps, forward and backward.
Offer offer_resize(const Problem& problem);

}  // namespace sailfin::impl::cpu
