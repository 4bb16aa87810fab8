// The function table, on vectors. This header is read once for each target.
#if defined(SAILFIN_CPU_CHAIN_FORMULAS) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_CHAIN_FORMULAS
#undef SAILFIN_CPU_CHAIN_FORMULAS
#else
#define SAILFIN_CPU_CHAIN_FORMULAS
#endif

#include "core/functions.hpp"
#include "engines/cpu/chain/vector_math.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace math {

#define SF_FORMULA(name, names, ...)                \
  template <class W, class... Rest>                 \
  static HWY_INLINE W name(W first, Rest... rest) { \
    const W values[]{first, W(rest)...};            \
    const auto& [SF_LIST names] = values;           \
    return __VA_ARGS__;                             \
  }
#define SF_ROW(name, names, ...)                                                  \
  struct name {                                                                   \
    static constexpr std::size_t arguments = std::ranges::count(#names, ',') + 1; \
    SF_FORMULA(of, names, __VA_ARGS__)                                            \
  };
#define SF_HELPER SF_FORMULA
#define SF_FUNCTION(name, ...) SF_ROW(name##_function, __VA_ARGS__)
#define SF_GRADIENT(name, ...) SF_ROW(name##_gradient, __VA_ARGS__)
#include "core/function_table.hpp"

}  // namespace math

/// Calls use(one of the types above).
template <class Use>
void with_formula(Formula formula, const Use& use) {
#define SF_HELPER(...)
#define SF_FUNCTION(name, ...) \
  if (formula == Formula{Function::name, false}) return use(math::name##_function{});
#define SF_GRADIENT(name, ...) \
  if (formula == Formula{Function::name, true}) return use(math::name##_gradient{});
#include "core/function_table.hpp"
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
