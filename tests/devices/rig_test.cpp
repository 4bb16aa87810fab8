// The benchmark's kernels, run on the host, and its clock, over a mock driver.
#include <gmock/gmock.h>

#include <map>

#include "bench/gpu_rig.hpp"
#include "bench/operation.hpp"
#include "emulation/recording_gpu.hpp"
#include "runtime/mock_nvidia.hpp"
#include "runtime/sandbox.hpp"

// All of CUDA that they use. Their threads never meet, so they can run one after another.
namespace rig {
struct {
  unsigned x;
} threadIdx, blockIdx, gridDim;
using uint4 = std::array<unsigned, 4>;
void atomicAdd(unsigned long long* to, unsigned long long value) { *to += value; }
}  // namespace rig
#define __global__
#define __device__
#include "bench/kernels/rig.cu"

namespace sailfin::testing {
namespace {

class HostGpu final : public RecordingGpu {
 public:
  HostGpu() : RecordingGpu{impl::describe_target("gfx942")} {}

  std::vector<impl::GpuKernel> load(std::span<const impl::KernelRequest> requests) override {
    return {{&kernels_.at(requests[0].instantiation)}};
  }

  void launch(impl::GpuKernel kernel, impl::LaunchShape shape, std::span<const std::byte> arguments,
              void*) override {
    using namespace rig;
    gridDim.x = shape.blocks;
    for (blockIdx.x = 0; blockIdx.x < shape.blocks; ++blockIdx.x) {
      for (threadIdx.x = 0; threadIdx.x < shape.threads; ++threadIdx.x)
        (*static_cast<Kernel*>(kernel.function))(
            *reinterpret_cast<const Arguments*>(&arguments[0]));
    }
  }

 private:
  using Kernel = void (*)(rig::Arguments);

  std::map<std::string, Kernel> kernels_{{"rig::copy", rig::copy},
                                         {"rig::poison", rig::poison},
                                         {"rig::count_poison", rig::count_poison},
                                         {"rig::gather", rig::gather}};
};

class Rig : public ::testing::Test {
 protected:
  static std::vector<std::uint16_t> counting(std::size_t count) {
    std::vector<std::uint16_t> values(count);
    for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<std::uint16_t>(i % 65'521);
    return values;
  }

  std::unique_ptr<cli::Rig> gpu = cli::make_gpu_rig(Handle{}, std::make_shared<HostGpu>());
  std::unique_ptr<cli::Rig> cpu = cli::make_rig(Handle{});
};

TEST_F(Rig, CopiesJustItsBytes) {
  for (const std::size_t vectors : {1, 128, 129, 255, 256, 257, 1000}) {
    std::vector<std::uint16_t> from = counting(8 * vectors + 8);
    std::vector<std::uint16_t> to(from.size());
    gpu->time_copies(std::array{cli::Copy{to.data(), from.data()}}, 16 * vectors);
    std::fill(from.end() - 8, from.end(), 0);
    EXPECT_EQ(to, from) << vectors;
  }
}

TEST_F(Rig, PoisonsCountsAndGathersAsTheCpusDoes) {
  constexpr std::int64_t poisoned = (1 << 20) + 3;  // More than a launch has threads.
  for (const DType type : {DType::f16, DType::f32, DType::f64}) {
    const TensorDesc tensor{type, {poisoned + 100}};
    std::vector<std::uint16_t> data = counting(tensor.bytes() / 2);
    const cli::Runs runs{{7, 0, 5000}, 90, 3};
    EXPECT_EQ(gpu->gather(data.data(), type, runs), cpu->gather(data.data(), type, runs));
    EXPECT_EQ(gpu->count_poison(data.data(), tensor), 0);
    gpu->poison(data.data(), static_cast<std::size_t>(poisoned * size_of(type)));
    EXPECT_EQ(gpu->count_poison(data.data(), tensor), poisoned);
    EXPECT_EQ(cpu->count_poison(data.data(), tensor), poisoned);
  }
}

TEST_F(Rig, AGpusPeakIsItsDataSheets) {
  const auto teraflops = [&](DType type, bool tf32) {
    return 2e-6 * gpu->product_rate(type, tf32);
  };
  EXPECT_NEAR(teraflops(DType::bf16, false), 1307, 1);
  EXPECT_NEAR(teraflops(DType::f32, true), 654, 1);
  EXPECT_NEAR(teraflops(DType::f32, false), 163, 1);
  EXPECT_NEAR(teraflops(DType::f64, true), 82, 1);
}

TEST(Alternation, RivalsTakeTurnsUnlessOneIsAloneOrSlow) {
  const auto order = [](const std::vector<double>& rounds) {
    std::string turns;
    std::vector<std::function<double()>> sides;
    for (std::size_t i = 0; i < rounds.size(); ++i) {
      sides.emplace_back([&, i] {
        turns += std::to_string(i);
        return rounds[i];
      });
    }
    cli::alternate(sides);
    return turns;
  };
  EXPECT_EQ(order({50, 900}), "010101");
  EXPECT_EQ(order({50, 1e5}), "01");
  EXPECT_EQ(order({50}), "0");
}

TEST(Floor, CountsTheProductsThatMeetTheImage) {
  const auto products = [](Dims x, Dims w, Dims stride, Dims pad, Dims dilation, double groups) {
    const cli::Layer layer{
        &cli::convolution_operation,
        "",
        std::move(x),
        {{"w", w}, {"stride", stride}, {"pad", pad}, {"dilation", dilation}, {"groups", groups}}};
    return layer.operation->load({layer, DType::f32, cli::Layout::channels_last}, cli::Pass::dgrad)
        ->floor_products();
  };
  // Along the first axis, the windows have 2, 3 and 2 taps inside. Along the second, both have 2.
  EXPECT_EQ(products({2, 6, 5, 4}, {10, 3, 3, 2}, {2, 1}, {1, 0}, {1, 2}, 2), 2 * 10 * 3 * 7 * 4);
  EXPECT_EQ(products({1, 1, 14}, {1, 1, 31}, {1}, {15}, {1}, 1), 14 * 14);
}

TEST(CudaRig, TimesPairsOfReplaysOfOneCapture) {
  const TemporaryFolder cache;
  in_child([&] {
    setenv("SAILFIN_CACHE_DIR", cache.path().c_str(), 1);
    setenv("SAILFIN_NVRTC", mock_nvidia_path().c_str(), 1);
    const auto library = impl::SharedLibrary::open(mock_nvidia_path()).value();
    MockNvidia& mock = *impl::LibraryFunction<MockNvidia*()>{library, "mock_state"}();
    const std::unique_ptr<cli::Rig> rig = cli::make_rig(Handle{Device::cuda()});
    EXPECT_EQ(mock.stream_flags, impl::cuda::stream_non_blocking);

    const int pushes = mock.pushes;
    // The median of the mock's seven times is 16 ms, for two replays.
    EXPECT_EQ(rig->time_copies(std::vector<cli::Copy>(2), 16 * 513), 8000);
    std::string expected = "begin launch launch end replay ";
    for (int i = 0; i < 7; ++i) expected += "replay record replay replay record await ";
    EXPECT_EQ(mock.timing, expected + "destroy destroy ");
    EXPECT_THAT(mock.launch.shape, ::testing::FieldsAre(3, 128, 0, true, 1));
    EXPECT_EQ(mock.launch.stream, rig->stream());
    EXPECT_EQ(mock.pushes, pushes);

    mock.timing.clear();
    const auto refuse_capture = [&] {
      if (mock.capturing) throw Error{Status::not_supported, "it cannot be captured"};
    };
    EXPECT_THROW(rig->time(refuse_capture), Error);
    EXPECT_EQ(mock.timing, "begin end destroy ");
  });
}

}  // namespace
}  // namespace sailfin::testing
