// Merges the splits of a chain's reductions, in a fixed order, and writes the results. A team of
// threads takes one element.
#include "chain/program.cuh"
#include "chain/reductions.cuh"
#include "team.cuh"

namespace sf {

template <class W>
class Finisher {
 public:
  SF_DEVICE explicit Finisher(const FinishArguments& a) : a_{a} {
    element_ = i64{block_index()} * across() + (thread_index() & (across() - 1));
    member_ = static_cast<int>((thread_index() << a.team_bits) / finish_threads);
  }

  SF_DEVICE bool writes() const { return member_ == 0 && element_ < a_.elements; }

  template <class Part>
  SF_DEVICE Part total() const {
    constexpr int batch = 7;
    const i64 group = a_.group.value;
    const int end = element_ < a_.elements ? a_.splits * static_cast<int>(group) : 0;
    Part total{};
    for (int first = member_; first < end; first += batch << a_.team_bits) {
      Array<Part, batch> parts{};
      SF_UNROLL
      for (int i = 0; i < batch * Part::quantities; ++i) {
        const int part = first + (i % batch << a_.team_bits);
        int split = part;
        const int neighbour = peel(split, a_.group);
        const i64 element = (i64{split} * Part::quantities + i / batch) * a_.elements + element_;
        const W* const from = static_cast<const W*>(a_.partials) + element * group + neighbour;
        if (part < end) parts[i % batch].quantity(i / batch, 0) = *from;
      }
      SF_UNROLL
      for (int i = 0; i < batch; ++i) total.merge(parts[i]);
    }
    return merge_team(*this, total, member_, a_.team_bits, across());
  }

  template <class Part>
  SF_DEVICE Part merge(Part a, const Part& b) const {
    a.merge(b);
    return a;
  }

  SF_DEVICE W get(int operand) const {
    W value = 0;
    visit(a_.operands[operand], [&]<class T>(T* at) { value = static_cast<W>(widen(*at)); });
    return value;
  }

  SF_DEVICE void put(int operand, W value) const {
    visit(a_.operands[operand],
          [&]<class T>(T* at) { *at = narrow_to<T>(Array<W, 1>{{value}})[0]; });
  }

 private:
  SF_DEVICE int across() const { return finish_threads >> a_.team_bits; }

  template <class Visit>
  SF_DEVICE void visit(const FinishOperand& operand, const Visit& with) const {
    i64 offset = 0;
    i64 rest = element_;
    SF_UNROLL_BY(1)
    for (int i = 0; i < a_.rank; ++i)
      offset += (i + 1 < a_.rank ? peel(rest, a_.extents[i]) : rest) * operand.steps[i];
    if (operand.type == FloatType::f32) with(static_cast<float*>(operand.data) + offset);
    if (operand.type == FloatType::f16) with(static_cast<f16*>(operand.data) + offset);
    if (operand.type == FloatType::bf16) with(static_cast<bf16*>(operand.data) + offset);
    if (operand.type == FloatType::f64) with(static_cast<double*>(operand.data) + offset);
  }

  const FinishArguments& a_;
  i64 element_;
  int member_;
};

template <class W, int Count, bool Max>
SF_KERNEL(finish_threads)
void finish_reductions(const FinishArguments a) {
  await_earlier_kernels();
  const Finisher<W> finisher{a};
  const auto all = finisher.template total<Totals<W, Count, 1, Max>>();
  if (!finisher.writes()) return;
  const W divisor = value_of<W>(a.divisor);
  SF_UNROLL
  for (int i = 0; i < Count; ++i)
    finisher.put(i, divisor == 1 ? all.totals[i][0] : all.totals[i][0] / divisor);
}

/// The operands are the mean and the inverse_std; then any running statistics, and the next ones.
template <class W>
SF_KERNEL(finish_threads)
void finish_moments(const FinishArguments a) {
  await_earlier_kernels();
  const Finisher<W> finisher{a};
  const bool tracks = a.operand_count > 2 && finisher.writes();
  const W running_mean = tracks ? finisher.get(2) : 0;
  const W running_variance = tracks ? finisher.get(3) : 0;
  const auto moments = finisher.template total<Moments<W, 1>>();
  if (!finisher.writes()) return;
  const W variance = moments.squares[0] / most(moments.count, W{1});
  finisher.put(0, moments.mean[0]);
  finisher.put(1, inverse_square_root(variance + value_of<W>(a.epsilon)));
  if (!tracks) return;
  const W momentum = value_of<W>(a.momentum);
  const W unbiased = moments.squares[0] / most(moments.count - 1, W{1});
  finisher.put(4, multiply_add(momentum, moments.mean[0], (1 - momentum) * running_mean));
  finisher.put(5, multiply_add(momentum, unbiased, (1 - momentum) * running_variance));
}

}  // namespace sf
