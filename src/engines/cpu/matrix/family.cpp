#include "engines/cpu/matrix/family.hpp"

#include "engines/chain.hpp"
#include "engines/cpu/matrix/cuts.hpp"

namespace sailfin::impl::cpu {

Offer offer_matrix(const Problem& problem) {
  const auto& conv = problem.as<Convolution>();
  const bool is_wgrad = conv.direction == ConvDirection::wgrad;
  const DType type = is_wgrad ? conv.type() : conv.weights().type;
  if (type != DType::bf16 && type != DType::i8) return refuse("it takes only bf16 and int8");
  if (problem.after != nullptr && problem.after->reduced() != nullptr)
    return refuse("its chain reduces");
  if (conv.accumulates() && !is_wgrad) return refuse("it takes no dgrad that accumulates");
  if (type == DType::i8 && Int8Panels{conv.weights(), conv.groups}.is_depthwise())
    return refuse("it takes no depthwise layer in int8");
  if (const std::string_view why = matrix::Layer::refusal(conv); !why.empty()) return refuse(why);

  Offer offer = refuse("this CPU or its system lacks those instructions");
  for (const matrix::Instructions& instructions : matrix::all_instructions()) {
    if (instructions.type != type) continue;
    if (matrix::least_microseconds(conv, instructions) > problem.allowed.microseconds) {
      offer.refusal = "it cannot be the fastest";
    } else if (instructions.are_usable()) {
      Candidate candidate =
          (is_wgrad ? matrix::wgrad : matrix::fprop_or_dgrad)(problem, instructions);
      candidate.guarantees = {.math = type,
                              .accumulator = type == DType::i8 ? DType::i32 : DType::f32};
      offer.candidates.push_back(std::move(candidate));
      if (problem.allowed.kernel_prefix.empty() && !problem.allowed.every_variant) break;
    }
  }
  return offer;
}

}  // namespace sailfin::impl::cpu
