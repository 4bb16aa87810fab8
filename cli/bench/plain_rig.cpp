// Needs nothing of the device's own runtime: memory is looked at through copies on the host.
#include "bench/rig.hpp"

namespace sailfin::cli {
namespace {

constexpr std::size_t rounds = 7;

class PlainRig : public Rig {
 public:
  explicit PlainRig(Handle handle) : handle_{std::move(handle)} {}

  [[nodiscard]] Stream stream() const override { return nullptr; }

  double time(const std::function<void()>& round) override {
    const auto finished_round = [&] {
      round();
      handle_.synchronize();
    };
    finished_round();
    std::vector<double> times(rounds);
    for (double& each : times) each = host_microseconds(finished_round);
    return median(times);
  }

  double time_copies(std::span<const Copy> copies, std::size_t bytes) override {
    return time([&] {
      for (const Copy& copy : copies) handle_.copy(copy.to, copy.from, bytes);
    });
  }

  void poison(void* data, std::size_t bytes) override {
    copy_now(data, Bytes(bytes, std::byte{poison_byte}).data(), bytes);
  }

  std::int64_t count_poison(const void* data, const TensorDesc& packed) override {
    return host_->count_poison(download(data, packed.bytes()).data(), packed);
  }

  Bytes gather(const void* data, DType type, const Runs& runs) override {
    if (runs.elements() == 0) return {};
    const std::int64_t end = std::ranges::max(runs.starts) + (runs.length - 1) * runs.step + 1;
    const Bytes all = download(data, static_cast<std::size_t>(end * size_of(type)));
    return host_->gather(all.data(), type, runs);
  }

 private:
  void copy_now(void* to, const void* from, std::size_t bytes) const {
    handle_.copy(to, from, bytes);
    handle_.synchronize();
  }

  [[nodiscard]] Bytes download(const void* data, std::size_t bytes) const {
    Bytes copy(bytes);
    copy_now(copy.data(), data, bytes);
    return copy;
  }

  Handle handle_;
  std::unique_ptr<Rig> host_ = make_cpu_rig(Handle{});
};

}  // namespace

std::unique_ptr<Rig> make_plain_rig(const Handle& handle) {
  return std::make_unique<PlainRig>(handle);
}

}  // namespace sailfin::cli
