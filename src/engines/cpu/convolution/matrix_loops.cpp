#include "engines/cpu/convolution/matrix_loops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engines/cpu/convolution/matrix_loops.cpp"
#include "engines/cpu/each_target.hpp"
// Once for each target:
#include "engines/cpu/convolution/copy_loops.hpp"
#include "engines/cpu/convolution/lane_loops.hpp"
#include "engines/cpu/convolution/product_loops.hpp"

HWY_BEFORE_NAMESPACE();
namespace sailfin::impl::cpu::HWY_NAMESPACE {
namespace {

template <class W>
constexpr MatrixLoops<W> loops{{lanes<W>, sizeof(W), most_vectors},
                               multiply<W>,
                               add_dots<W>,
                               add_turned_dots<W>,
                               add_products<W>,
                               move<Move::read, W>,
                               write<W>,
                               add_scaled<W>,
                               add_lane_sums<W>,
                               spread_lanes<W>,
                               slide_lanes<W>,
                               has_nan<W>};

}  // namespace

std::pair<const MatrixLoops<float>*, const MatrixLoops<double>*> matrix_loops() {
#if HWY_HAVE_FLOAT64
  return {&loops<float>, &loops<double>};
#else
  return {&loops<float>, nullptr};
#endif
}

}  // namespace sailfin::impl::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sailfin::impl::cpu {

HWY_EXPORT(matrix_loops);

template <class W>
const MatrixLoops<W>* MatrixLoops<W>::dispatched() {
  return std::get<const MatrixLoops*>(HWY_DYNAMIC_DISPATCH(matrix_loops)());
}

template struct MatrixLoops<float>;
template struct MatrixLoops<double>;

}  // namespace sailfin::impl::cpu
#endif
