// Dropout's layers, its plans and its reference values.
#include "sailfin/dropout.hpp"

#include <cmath>
#include <cstring>
#include <random>

#include "bench/operation.hpp"

namespace sailfin::cli {
namespace {

constexpr auto fields = std::to_array<Field>({
    {"p", Field::number, "Dropout: the probability of dropping"},
    {"x", Field::dims, "The input's extents, such as 32,64,56,56"},
    {"noise_shape", Field::dims, "Dropout: broadcasts to the input's extents"},
    {"save_mask", Field::flag, "Dropout: backward reads a mask of bits, not the seed"},
});

// Places in Buffers' lists.
constexpr std::size_t x = 0, dy = 1, seed = 2;
constexpr std::size_t y = 0, dx = 1;

Dropout dropout_of(const Layer& layer, Pass pass) {
  Dropout dropout{.p = layer.find<double>("p").value_or(0),
                  .noise_shape = layer.dims("noise_shape"),
                  .source = NoiseKind::seed};
  if (layer.flag("save_mask") && pass != Pass::forward) dropout.save = NoiseKind::mask_bits;
  return dropout;
}

/// The 16 random bits of one element, as docs/dropout.md defines them. A plan cannot be asked for a
/// few elements of a large tensor.
std::uint64_t draw(Seed from, std::uint64_t element) {
  constexpr std::uint64_t low = 0xFFFFFFFF;
  std::array c{element / 8 & low, element / 8 >> 32U, from.offset & low, from.offset >> 32U};
  for (std::uint64_t round = 0; round < 10; ++round) {
    const std::uint64_t a = 0xD2511F53 * c[0];
    const std::uint64_t b = 0xCD9E8D57 * c[2];
    c = {(b >> 32U ^ c[1] ^ (from.seed + round * 0x9E3779B9)) & low, b & low,
         (a >> 32U ^ c[3] ^ ((from.seed >> 32U) + round * 0xBB67AE85)) & low, a & low};
  }
  return c.at(element / 2 % 4) >> (16 * (element % 2)) & 0xFFFFU;
}

class DropoutWorkload : public Workload {
 public:
  explicit DropoutWorkload(const Case& given)
      : layer_{given.layer},
        x_{given.tensor(layer_.x)},
        seed_{x_.type, {std::int64_t{sizeof(Seed)} / size_of(x_.type)}},
        noise_{noise_desc(NoiseKind::mask_bytes, x_, layer_.dims("noise_shape")).extents} {
    DropoutPlan{Handle{}, x_, dropout_of(layer_, Pass::forward), {.plan = {.dry_run = true}}};
  }

  [[nodiscard]] std::vector<TensorDesc> inputs() const override { return {x_, x_, seed_}; }
  [[nodiscard]] std::vector<TensorDesc> outputs() const override { return {x_, x_}; }
  [[nodiscard]] std::size_t floor_bytes() const override { return 2 * x_.bytes(); }

  [[nodiscard]] std::vector<Expected> expect(Pass pass,
                                             std::span<const InputView> views) const override {
    constexpr std::int64_t samples = 4096;
    constexpr std::int64_t at_each_end = 256;
    Seed used;
    std::memcpy(static_cast<void*>(&used), views[seed].read({{0}, seed_.elements(), 1}).data(),
                sizeof used);
    const double p = dropout_of(layer_, pass).p;

    Runs runs{{}, 1, 1};
    std::vector<std::uint8_t> mask;
    std::mt19937_64 random;  // NOLINT(cert-msc*): every run checks the same elements
    const std::int64_t count = x_.elements();
    for (std::int64_t i = -at_each_end; i < samples - at_each_end; ++i) {
      const auto any = static_cast<std::int64_t>(random() >> 1U);
      const auto [offset, in_noise] =
          locate((i < at_each_end ? i + at_each_end * count : any) % count);
      runs.starts.push_back(offset);
      mask.push_back(static_cast<double>(draw(used, in_noise)) >= std::floor(p * 65536 + 0.5) ? 1
                                                                                              : 0);
    }

    const TensorDesc sample{x_.type, {samples}, {}, size_of(x_.type)};
    const DropoutPlan reference{
        Handle{}, sample, {.p = p, .source = NoiseKind::mask_bytes}, {.plan = {Engine::reference}}};
    std::vector<Expected> expected{{"y", runs, views[x].read(runs)}};
    if (pass != Pass::forward) expected.push_back({"dx", runs, views[dy].read(runs)});
    for (Expected& each : expected) {
      reference.forward({each.values.data(), each.values.data(), {mask.data(), mask.size()}});
    }
    return expected;
  }

  [[nodiscard]] Contender plan(const Handle& handle, const Planning& planning,
                               Pass pass) const override {
    const Dropout dropout = dropout_of(layer_, pass);
    const DropoutPlan forward{
        handle, x_, dropout, {.passes = Passes::forward, .plan = planning.forward}};
    const std::size_t saved = forward.saved() ? forward.saved()->bytes() : 0;
    const auto run_forward = [forward, saved](const Buffers& at, Stream stream) {
      const NoiseMemory mask = saved > 0 ? NoiseMemory{at.scratch, saved} : NoiseMemory{};
      forward.forward({at.inputs[x], at.outputs[y], {at.inputs[seed], sizeof(Seed)}, mask}, {},
                      stream);
    };
    Contender contender{{{kernel_names(forward.forward_plan()), run_forward}}, saved};
    if (pass == Pass::forward) return contender;

    const DropoutPlan backward{
        handle, x_, dropout, {.passes = Passes::backward, .plan = planning.backward}};
    const auto run_backward = [backward, saved](const Buffers& at, Stream stream) {
      const NoiseMemory noise =
          saved > 0 ? NoiseMemory{at.scratch, saved} : NoiseMemory{at.inputs[seed], sizeof(Seed)};
      backward.backward({at.inputs[dy], at.outputs[dx], noise}, {}, stream);
    };
    contender.stages.push_back({kernel_names(backward.backward_plan()), run_backward});
    return contender;
  }

  [[nodiscard]] Contender plan_onednn(int /*threads*/, Pass /*pass*/) const override {
    throw Error{Status::not_supported, "oneDNN has no dropout primitive"};
  }

 private:
  /// An element's offset in memory, and its number in the noise.
  [[nodiscard]] std::pair<std::int64_t, std::uint64_t> locate(std::int64_t element) const {
    std::int64_t offset = 0;
    std::int64_t in_noise = 0;
    std::int64_t noise_step = 1;
    for (std::size_t axis = noise_.size(); axis-- > 0; element /= x_.extents[axis]) {
      const std::int64_t at = element % x_.extents[axis];
      offset += at * x_.strides[axis];
      in_noise += at % noise_[axis] * noise_step;
      noise_step *= noise_[axis];
    }
    return {offset, static_cast<std::uint64_t>(in_noise)};
  }

  Layer layer_;
  TensorDesc x_;
  TensorDesc seed_;  ///< Its bytes are as random as any input's.
  Dims noise_;
};

std::unique_ptr<Workload> load(const Case& given, Pass /*pass*/) {
  return std::make_unique<DropoutWorkload>(given);
}

std::function<void()> planner(const Handle& handle, const Case& given, const PlanOptions& options,
                              Pass pass) {
  const Passes passes = pass == Pass::forward ? Passes::forward : Passes::both;
  return [handle, input = given.tensor(given.layer.x), dropout = dropout_of(given.layer, pass),
          all = DropoutPlan::Options{.passes = passes, .plan = options}] {
    const DropoutPlan plan{handle, input, dropout, all};
  };
}

constexpr std::array gpu_types{DType::f16, DType::f32};
constexpr auto quick_layers = std::to_array<std::string_view>({"bert_hidden"});

}  // namespace

constexpr Operation dropout_operation{"dropout",    fields, gpu_types, forward_and_both,
                                      quick_layers, load,   planner};

}  // namespace sailfin::cli
