#include "runtime/jit.hpp"

#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "core/error.hpp"
#include "runtime/fails_with.hpp"
#include "runtime/sandbox.hpp"

namespace sailfin::testing {
namespace {

using namespace impl;
using namespace std::chrono_literals;

constexpr std::array<SourceFile, 2> sources{{{"a.cu", "one"}, {"b.cu", "two"}}};

struct CountingCompiler : Compiler {
  [[nodiscard]] std::string options() const override { return flags; }
  [[nodiscard]] std::string library() const override { return {}; }

  [[nodiscard]] CompiledKernel compile(const KernelRequest& request,
                                       const std::string& architecture) const override {
    ++calls;
    while_compiling();
    return {.compiler = "fake", .symbol = request.instantiation, .image = architecture};
  }

  std::string flags;
  std::function<void()> while_compiling = [] {};
  mutable std::atomic<int> calls{0};
};

class JitTest : public ::testing::Test {
 protected:
  /// Asks a new Jit, as a new process would, and returns whether that took a compile.
  bool compiles(const KernelRequest& request, const std::string& architecture = "sm_80") {
    const int before = compiler.calls;
    const auto binary = Jit{compiler, cache}.binaries({&request, 1}, architecture).at(0);
    EXPECT_EQ(binary->symbol, request.instantiation);
    EXPECT_EQ(binary->image, architecture);
    return compiler.calls > before;
  }

  CountingCompiler compiler;
  TemporaryFolder folder;
  KernelCache cache{folder.path()};
  std::vector<KernelRequest> requests{{sources, "a.cu", "k<1>"}, {sources, "a.cu", "k<2>"}};
};

TEST_F(JitTest, KeysOnAllThatShapesTheCode) {
  static constexpr auto copied = sources;
  static constexpr std::array<SourceFile, 2> edited{{{"a.cu", "one"}, {"b.cu", "too"}}};
  EXPECT_TRUE(compiles({sources, "a.cu", "k"}));
  EXPECT_FALSE(compiles({copied, "a.cu", "k"}));
  EXPECT_TRUE(compiles({edited, "a.cu", "k"}));
  EXPECT_TRUE(compiles({sources, "b.cu", "k"}));
  EXPECT_TRUE(compiles({sources, "a.cu", "l"}));
  EXPECT_TRUE(compiles({sources, "a.cu", "k"}, "sm_89"));
  compiler.flags = "-O0";
  EXPECT_TRUE(compiles({sources, "a.cu", "k"}));
}

TEST_F(JitTest, RepairsADamagedEntry) {
  EXPECT_TRUE(compiles(requests[0]));
  std::filesystem::resize_file(*std::filesystem::directory_iterator{folder.path()}, 60);
  EXPECT_TRUE(compiles(requests[0]));
  EXPECT_FALSE(compiles(requests[0]));
}

TEST_F(JitTest, RacingProcessesFillOneCache) {
  in_children(16, [&] {
    for (int i = 0; i < 20; ++i) compiles({sources, "a.cu", text("k<{}>", i)});
  });
  for (int i = 0; i < 20; ++i) EXPECT_FALSE(compiles({sources, "a.cu", text("k<{}>", i)}));
}

TEST_F(JitTest, RacingThreadsCompileEachKernelOnceWithNoDisk) {
  compiler.while_compiling = [] { std::this_thread::sleep_for(20ms); };
  Jit jit{compiler, KernelCache{""}};
  std::vector<std::jthread> threads(16);
  for (std::jthread& thread : threads) {
    thread =
        std::jthread{[&] { EXPECT_EQ(jit.binaries(requests, "sm_80").at(1)->symbol, "k<2>"); }};
  }
  threads.clear();
  EXPECT_EQ(compiler.calls, 2);
}

TEST_F(JitTest, CompilesMissesInParallel) {
  if (std::thread::hardware_concurrency() < 2) GTEST_SKIP() << "needs two cores";
  compiler.while_compiling = [&] {
    for (int wait = 0; wait < 10'000 && compiler.calls < 2; ++wait)
      std::this_thread::sleep_for(1ms);
    EXPECT_EQ(compiler.calls, 2);
  };
  Jit{compiler, cache}.binaries(requests, "sm_80");
}

TEST_F(JitTest, TriesAgainAfterAFailure) {
  Jit jit{compiler, cache};
  compiler.while_compiling = [] { fail(Status::compile_failed, "not today"); };
  EXPECT_THAT([&] { jit.binaries(requests, "sm_80"); },
              fails_with(Status::compile_failed, "today"));
  EXPECT_EQ(cache.usage().entries, 0);
  compiler.while_compiling = [] {};
  EXPECT_EQ(jit.binaries(requests, "sm_80").at(0)->symbol, "k<1>");
}

}  // namespace
}  // namespace sailfin::testing
