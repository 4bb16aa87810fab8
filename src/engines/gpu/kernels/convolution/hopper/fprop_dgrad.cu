// Fprop and dgrad as a GEMM: rows are pixels, and columns the result's channels.
//
// Blocks stay resident. In the last warpgroup, one warp asks TMA for pixels and
// weights, and the others carry finished results from shared to global memory, so that the
// remaining warpgroups do little but multiply. A chain is too much work for so few warps, so
// those that multiply run it.
#include "convolution/hopper/chained_result.cuh"
#include "convolution/hopper/cluster_sums.cuh"
#include "convolution/hopper/stages.cuh"
#include "convolution/repair.cuh"

namespace sf {

/// A launch may have fewer Warpgroups. Loop is some Stages. It Repairs if the weights have fillers.
/// Statistics are those of what the chain After it gives, or of the result.
template <int Warpgroups, class Loop, bool Repairs, class After, class Statistics>
class PixelGemm {
  using T = typename Loop::T;
  using Sums = typename Loop::Sums;
  static constexpr int slabs = Loop::slabs;
  static constexpr int columns = Loop::columns;
  static constexpr int band_rows = slabs * slab_lines;
  static constexpr bool takes_moments = !same_type<Statistics, NoMoments>;
  static constexpr bool is_chained = !same_type<After, NoChain>;
  /// Small tiles have the registers to load it while they multiply.
  static constexpr bool holds_bias = slabs * columns <= 128;
  using Bias = Array<T, (columns + 31) / 32>;
  using Budget = Registers<Warpgroups, slabs * columns / 2, is_chained, takes_moments>;
  using Staged = StagedResult<T, slabs, columns, Budget::scarce || takes_moments, Statistics>;

 public:
  static constexpr int threads = (Warpgroups + 1) * warpgroup_threads;

  SF_DEVICE explicit PixelGemm(const PixelArguments& a)
      : a_{a}, p_{a.problem}, lane_{static_cast<int>(thread_index()) % 32} {}

  SF_DEVICE void run() const {
    const int warp = uniform(static_cast<int>(thread_index()) / 32);
    prepare(warp);
    meet(a_.schedule.cluster.value > 1);
    // At the end, a block's barriers must outlast its neighbour's arrivals at them.
    if (warp < 4 * warpgroups()) {
      Budget::take();
      await_earlier_kernels();
      compute(warp / 4, warp % 4);
      if (a_.schedule.sharers > 1) meet(true);
    } else {
      Budget::give();
      const int role = warp - 4 * warpgroups();
      if (role == 3) {
        load();
      } else {
        await_earlier_kernels();
        if (role < warpgroups() && drains()) drain(role);
      }
      if (a_.schedule.sharers > 1) meet(true);
    }
  }

 private:
  SF_DEVICE int warpgroups() const { return a_.schedule.warpgroups; }
  SF_DEVICE bool shares_sum() const {
    return sums_in_cluster(slabs, columns) && a_.schedule.cluster.value > a_.schedule.sharers;
  }
  SF_DEVICE bool sends_sums() const { return shares_sum() && cluster_rank(a_.schedule) > 0; }
  SF_DEVICE bool drains() const {
    return (!is_chained || takes_moments) && !p_.partial && !sends_sums();
  }

  /// The header's barriers are those of the stages, a cluster's sums, the queue, and staging.
  static SF_DEVICE u32 barriers(int pair) {
    return shared_address(shared_memory()) + (most_stages + pair) * Ring::barrier_bytes;
  }
  static SF_DEVICE PassQueue queue() {
    static_assert((most_stages + 8 + 3 * 8) * Ring::barrier_bytes + PassQueue::bytes <=
                  hopper_header_bytes);
    return {barriers(6), shared_address(shared_memory()) + hopper_header_bytes - PassQueue::bytes};
  }
  SF_DEVICE Ring staging_ring(int warpgroup, bool filling) const {
    const auto slots = static_cast<u32>(a_.staging_slots);
    return {barriers(8 + warpgroup * slots), Loop{a_, false}.end() + warpgroup * slots * slab_bytes,
            slab_bytes, slots, filling};
  }

  /// All that can be done while earlier kernels run. A prefetch changes no value.
  SF_DEVICE void prepare(int warp) const {
    if (warp == 0) Loop{a_, false}.prepare(lane_);
    if (warp == 1) queue().prepare(lane_, (drains() ? 5 : 4) * warpgroups());
    if (warp == 2 && lane_ < 4 * Warpgroups) mbarrier_init(barriers(0) + 8 * lane_, 1);
    if (within(warp - 4, warpgroups())) staging_ring(warp - 4, false).prepare(lane_, 4, 1);
    if (warp == 0 || warp == 2) fence_for_bulk_stores();
    if (warp != 3 || !is_elected()) return;
    tma_prefetch_map(&a_.source);
    tma_prefetch_map(&a_.weights);
    if (a_.drain == Drain::boxes) tma_prefetch_map(&a_.boxes);
    const int first = static_cast<int>(block_index()) * a_.prefetch_piece;
    if (first < a_.prefetched_bytes) {
      prefetch_range(static_cast<const char*>(a_.prefetched) + first,
                     least(a_.prefetch_piece, a_.prefetched_bytes - first));
    }
  }

  SF_DEVICE void load() const {
    Loop loop{a_, true};
    for (int first = 0;; first += PassQueue::batch) {
      queue().publish(first, {a_, first + lane_ % PassQueue::batch, columns}, lane_);
      await_earlier_kernels();
      if (is_elected()) {
        SF_UNROLL_BY(1)
        for (int i = first; i < first + PassQueue::batch && queue().at(i).pass.loads >= 0; ++i)
          loop.load(PlannedPass{queue().at(i)});
      }
      warp_barrier();
      if (queue().at(first + PassQueue::batch - 1).pass.loads < 0) return;
    }
  }

  SF_DEVICE void compute(int warpgroup, int warp) const {
    Loop loop{a_, false};
    Ring staging = staging_ring(warpgroup, true);
    const int first_row = warpgroup * band_rows + warp * 16;
    queue().for_each([&](const Pass& pass) {
      const auto chained = [&]<class Chain>(Chain) {
        return ChainedResult<T, slabs, columns, Chain>{a_, pass.item(), Phase{p_, pass.phase},
                                                       pass.first_row + first_row, lane_};
      };
      if constexpr (is_chained) chained(After{}).announce();
      Bias bias{};
      if (p_.bias != nullptr && holds_bias) bias = load_bias(pass);
      if (p_.bias != nullptr && !holds_bias) prefetch(bias_of(pass, lane_ * (columns / 32)));
      Sums sums{};
      loop.multiply_pass(sums, pass, warpgroup);
      if (shares_sum() && pass.first_row + first_row < a_.rows) {
        const ClusterSums<columns / 2> cluster{
            barriers(0), staging_ring(warpgroups() - 1, false).end(),
            static_cast<int>(a_.schedule.cluster.value), 4 * warpgroup + warp, lane_};
        sends_sums() ? cluster.send(sums[0], cluster_rank(a_.schedule)) : cluster.receive(sums[0]);
      }
      if (sends_sums()) return;
      if (!is_chained && !takes_moments && p_.partial) return store_partials(sums, pass, first_row);
      if constexpr (Repairs) repair(sums, pass, first_row);
      if (p_.bias != nullptr) add_bias(sums, holds_bias ? bias : load_bias(pass));
      if constexpr (is_chained) {
        chained(After{}).store(sums, staging, warp);
      } else {
        Staged::stage(sums, staging, a_.drain, warp, lane_);
      }
    });
  }

  SF_DEVICE void repair(Sums& sums, const Pass& pass, int first_row) const {
    constexpr int each = columns / 2;
    const auto sum = [&](int i) -> float& { return sums[i / each][i % each]; };
    // A source that is not finite leaves no column finite that it meets, so the first one tells.
    float total = 0;
    SF_UNROLL
    for (int i = 0; i < slabs * each; i += Loop::is_diagonal ? 8 : each)
      total += sum(i) + sum(i + 2);
    if (ballot(!is_finite(total)) == 0) return;
    ResultRepair<T>{a_.formula}.template in_tile<slabs * each>(
        p_, pass.item(), Phase{p_, pass.phase}, sum,
        [&](int i) { return first_row + i / each * slab_lines + i / 2 % 2 * 8 + lane_ / 4; },
        [&](int i) { return i % each / 4 * 8 + lane_ % 4 * 2 + i % 2; });
    warp_barrier();
  }

  SF_DEVICE const T* bias_of(const Pass& pass, int column) const {
    return static_cast<const T*>(p_.bias) +
           (pass.first_channel + least(column, pass.channels - 1)) * p_.bias_step;
  }

  /// The warp shares the loads, since all of a thread's at once would not fit its registers.
  SF_DEVICE Bias load_bias(const Pass& pass) const {
    Bias bias;
    SF_UNROLL
    for (int column = 0; column < columns; column += 32)
      bias[column / 32] = read_only(bias_of(pass, column + lane_));
    return bias;
  }

  SF_DEVICE void add_bias(Sums& sums, const Bias& bias) const {
    SF_UNROLL
    for (int i = 0; i < columns / 4; ++i) {
      const float value = shuffle(widen(bias[i / 8]), i / 2 % 4 * 8 + lane_ % 4 * 2 + i % 2);
      SF_UNROLL
      for (int j = 0; j < 2 * slabs; ++j) sums[j / 2][i / 2 * 4 + j % 2 * 2 + i % 2] += value;
    }
  }

  SF_DEVICE void store_partials(const Sums& sums, const Pass& pass, int first_row) const {
    const Phase phase{p_, pass.phase};
    const int count = pass.channels - lane_ % 4 * 2;
    SF_UNROLL
    for (int j = 0; j < 2 * slabs; ++j) {
      const u32 place = phase.place_of(
          p_, pass.first_row + first_row + j / 2 * slab_lines + j % 2 * 8 + lane_ / 4);
      if (place == Phase::no_row) continue;
      float* to = static_cast<float*>(p_.result) + pass.split * p_.split_step +
                  u64{place} * granule<T> + pass.first_channel + lane_ % 4 * 2;
      SF_UNROLL
      for (int i = 0; i < columns / 8; ++i) {
        const float* const pair = &sums[j / 2][4 * i + j % 2 * 2];
        // As floats: a cast to words would put moves between the multiplications.
        if (8 * i < count) *reinterpret_cast<float2*>(to + 8 * i) = {pair[0], pair[1]};
      }
      SF_UNROLL_BY(1)
      for (int left = pass.empty_splits; left > 0; --left) {
        to += p_.split_step;
        SF_UNROLL_BY(1)
        for (int column = 0; column < least(count, columns); column += 8)
          *reinterpret_cast<float2*>(to + column) = {0, 0};
      }
    }
  }

  /// One warp stores what one warpgroup stages.
  SF_DEVICE void drain(int warpgroup) const {
    Staged staged{a_, staging_ring(warpgroup, false), lane_};
    queue().for_each([&](const Pass& pass) {
      const Item item = pass.item();
      const Phase phase{p_, pass.phase};
      if (takes_moments && pass.phase == 0) staged.moments().start_tile();
      SF_UNROLL_BY(1)
      for (int slab = 0; slab < slabs; ++slab) {
        const int first_row = item.first_row + warpgroup * band_rows + slab * slab_lines;
        if constexpr (is_chained)
          staged.take_moments(item, phase, first_row);
        else
          staged.drain(item, phase, first_row);
      }
    });
    if constexpr (takes_moments) staged.moments().finish();
  }

  const PixelArguments& a_;
  const PixelProblem& p_;
  int lane_;
};

template <class Gemm>
SF_KERNEL(Gemm::threads)
void hopper_fprop_dgrad(const SF_GRID_CONSTANT PixelArguments a) {
  Gemm{a}.run();
}

}  // namespace sf
