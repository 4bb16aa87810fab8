#include "plan/trial.hpp"

#include <algorithm>
#include <chrono>
#include <random>

#include "engines/chain.hpp"

namespace sailfin::impl {
namespace {

constinit std::mutex turns;

}  // namespace

Trial::Trial(const Problem& problem, int64_t workspace_bytes)
    : turn_{turns}, gpu_{*problem.device.gpu} {
  for (const std::optional<Tensor>& tensor : problem.anchor.ports())
    ports_.push_back(tensor ? place(*tensor) : nullptr);
  for (const Chain* chain : {problem.after, problem.before}) {
    if (chain == nullptr) continue;
    for (const Tensor& operand : chain->operands) ports_.push_back(place(operand));
  }
  if (workspace_bytes > 0) workspace_ = allocate(static_cast<std::size_t>(workspace_bytes), false);
}

void* Trial::place(const Tensor& tensor) {
  const Reach reach = tensor.reach();
  const int64_t before =
      round_up(-reach.begin * size_of(tensor.type), std::max(tensor.alignment, default_alignment));
  const auto bytes =
      static_cast<std::size_t>(before + reach.end * size_of(tensor.type) + default_alignment);
  std::byte* const data = allocate(bytes, tensor.on_host);
  if (!tensor.on_host) fill(data, bytes, is_floating(tensor.type));
  return data + before;
}

std::byte* Trial::allocate(std::size_t bytes, bool on_host) {
  if (on_host) {
    const auto zeros = std::make_shared<std::vector<std::byte>>(bytes);
    owned_.push_back(zeros);
    return zeros->data();
  }
  const auto release = [gpu = &gpu_](void* data) {
    try {
      gpu->free(data);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the failure that ended the context is
                              // on its way
    }
  };
  return static_cast<std::byte*>(owned_.emplace_back(gpu_.allocate(bytes), release).get());
}

/// Zeros would draw less power than real data, and so flatter the kernels that power limits.
void Trial::fill(std::byte* data, std::size_t bytes, bool with_reals) const {
  std::vector<std::uint16_t> pattern(1 << 15);
  std::minstd_rand random;  // NOLINT(cert-msc*): any values will do
  // Read as any floating-point type, these lie between 0 and 1.
  if (with_reals)
    std::ranges::generate(pattern,
                          [&] { return static_cast<std::uint16_t>(0x3800 + random() % 0x400); });
  std::size_t filled = std::min(bytes, std::span{pattern}.size_bytes());
  gpu_.copy(data, pattern.data(), filled, nullptr);
  for (; filled < bytes; filled *= 2)
    gpu_.copy(data + filled, data, std::min(filled, bytes - filled), nullptr);
  gpu_.synchronize(nullptr);
}

double Trial::microseconds(const Executable& executable) const {
  const auto time = [&](int runs) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < runs; ++i) executable({ports_, workspace_, nullptr});
    gpu_.synchronize(nullptr);
    return std::chrono::duration<double, std::micro>{std::chrono::steady_clock::now() - start}
               .count() /
           runs;
  };
  constexpr double round_microseconds = 2000;
  // One stall, such as another thread's loading of a kernel, must not rule a candidate out.
  time(1);
  const double once = std::min(time(1), time(1));
  const int runs = static_cast<int>(std::min(round_microseconds / once, 100.0));
  return runs < 1 ? once : std::min({time(runs), time(runs), time(runs)});
}

}  // namespace sailfin::impl
