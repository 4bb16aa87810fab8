#include "engines/reference/matmul.hpp"

#include "engines/elements.hpp"
#include "ops/quantization.hpp"

namespace sailfin::impl::reference {

void multiply(const Matmul& operation, const RunArguments& run) {
  const Tensor a = operation.aligned(Matmul::left);
  const Tensor b = operation.aligned(Matmul::right);
  const Tensor& y = operation.tensor(Matmul::result);
  const int zero = zero_point_of(operation);
  for_each_index(y.extents, [&](const Dims& at) {
    Dims in_a = at;
    Dims in_b = at;
    for (std::size_t axis = 0; axis + 2 < y.rank(); ++axis) {
      in_a[axis] %= a.extents[axis];
      in_b[axis] %= b.extents[axis];
    }
    double sum = 0;
    for (int64_t k = 0; k < operation.depth(); ++k) {
      in_a.back() = in_b[y.rank() - 2] = k;
      sum += (Elements{a, run.ports[Matmul::left]}[in_a] - zero) *
             Elements{b, run.ports[Matmul::right]}[in_b];
    }
    if (operation.has(Matmul::bias))
      sum += Elements{operation.tensor(Matmul::bias), run.ports[Matmul::bias]}[{at.back()}];
    Elements{y, run.ports[Matmul::result]}.set(at, sum);
  });
}

}  // namespace sailfin::impl::reference
