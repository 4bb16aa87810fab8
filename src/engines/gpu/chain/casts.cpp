// Launches for kernels/chain/casts.cu.
#include "engines/gpu/chain/casts.hpp"

#include <cstddef>

#include "engines/chain.hpp"
#include "engines/gpu/kernels/chain/arguments.hpp"
#include "engines/gpu/recipe.hpp"

namespace sailfin::impl::gpu {

static_assert(Cast::most_in_batch == sf::most_casts);

Candidate run_casts(std::span<const Cast> casts, const Device& device) {
  sf::CastArguments a{};
  std::ranges::fill(a.first_blocks, INT32_MAX);
  std::vector<PointerSlot> pointers;
  int64_t blocks = 0;
  for (std::size_t i = 0; i < casts.size(); ++i) {
    a.first_blocks[i] = static_cast<int>(blocks);
    a.elements[i] = static_cast<int>(casts[i].elements);
    blocks += ceil_div(casts[i].elements, int64_t{sf::cast_block_elements});
    for (const std::size_t port : {2 * i, 2 * i + 1})
      pointers.push_back(
          {{static_cast<int>(port)}, offsetof(sf::CastArguments, data) + port * sizeof(void*)});
  }
  Recipe recipe{.variant = "casts"};
  recipe.launches.push_back(
      {.file = "chain/casts.cu",
       .instantiation =
           text("sf::cast_many<{}, {}>", kernel_type(casts[0].from), kernel_type(casts[0].to)),
       .shape = launch_shape(blocks, sf::cast_threads),
       .arguments = argument_bytes(a),
       .addresses = {},
       .pointers = std::move(pointers)});
  return candidate_for(std::move(recipe), device, widened_guarantees(DType::f32));
}

}  // namespace sailfin::impl::gpu
