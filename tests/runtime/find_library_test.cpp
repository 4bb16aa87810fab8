#include "runtime/find_library.hpp"

#include "runtime/mock_nvidia.hpp"
#include "runtime/sandbox.hpp"

namespace sailfin::testing {
namespace {

using impl::SharedLibrary;

class FindLibrary : public ::testing::Test {
 protected:
  /// Any library will do for one that is only opened.
  std::string plant(const std::string& name) {
    std::filesystem::create_directories((root / name).parent_path());
    std::filesystem::copy_file(mock_nvidia_path(), root / name);
    return root / name;
  }

  static std::string found(const std::vector<std::string>& names) {
    std::string reason = "nothing";
    const auto library = impl::find_nvidia_library(names, reason);
    return library ? library->path() : reason;
  }

  TemporaryFolder root;
};

TEST_F(FindLibrary, SaysWhyACopyThatIsThereCannotBeLoaded) {
  in_child([&] {
    const std::string broken = plant("toolkit/lib64/libplanted.so.1");
    std::filesystem::resize_file(broken, 10);
    setenv("CUDA_HOME", (root / "toolkit").c_str(), 1);
    EXPECT_EQ(found({"libplanted.so.1"}), broken + ": file too short");
  });
}

TEST_F(FindLibrary, LooksInTheEnvironmentOfALoadedPyTorch) {
  in_child([&] {
    const std::string packages = "env/lib/python3.12/site-packages/";
    const std::string from_pip = plant(packages + "nvidia/cu13/lib/libplanted.so.2");
    const std::string from_conda = plant("env/lib/libplanted.so.1");
    EXPECT_EQ(found({"libplanted.so.2", "libplanted.so.1"}), "nothing");
    ASSERT_TRUE(SharedLibrary::open(plant(packages + "torch/lib/libtorch_cuda.so")));
    EXPECT_EQ(found({"libplanted.so.1", "libplanted.so.2"}), from_pip);
    EXPECT_EQ(found({"libplanted.so.1"}), from_conda);
    plant(packages + "nvidia/cu13/lib/libother.so.1");
    plant("toolkit/lib64/libother.so.1");
    setenv("CUDA_HOME", (root / "toolkit").c_str(), 1);
    EXPECT_EQ(found({"libother.so.1"}), root / (packages + "nvidia/cu13/lib/libother.so.1"));
  });
}

TEST_F(FindLibrary, LooksInTheEnvironmentOfTheFirstPythonOnPath) {
  in_child([&] {
    const std::string packages = "/lib/python3.12/site-packages/";
    const std::string first = plant("first" + packages + "nvidia/cudnn/lib/libplanted.so.1");
    plant("second" + packages + "nvidia/cudnn/lib/libplanted.so.2");
    plant("first/bin/python3");
    plant("second/bin/python3");
    const std::string path = (root / "absent:").native() + (root / "first/bin:").native() +
                             (root / "second/bin").native();
    setenv("PATH", path.c_str(), 1);
    EXPECT_EQ(found({"libplanted.so.2"}), "nothing");
    EXPECT_EQ(found({"libplanted.so.1"}), first);
  });
}

TEST_F(FindLibrary, PrefersAToolkitToTheFolderOfALoadedRuntime) {
  in_child([&] {
    ASSERT_TRUE(SharedLibrary::open(plant("runtime/libcudart.so.13")));
    plant("runtime/libplanted.so.1");
    const std::string beside_runtime = plant("runtime/libplanted.so.2");
    const std::string in_toolkit = plant("toolkit/lib64/libplanted.so.1");
    setenv("CUDA_HOME", (root / "toolkit").c_str(), 1);
    EXPECT_EQ(found({"libplanted.so.1"}), in_toolkit);
    EXPECT_EQ(found({"libplanted.so.2"}), beside_runtime);
  });
}

TEST_F(FindLibrary, PrefersALoadedCopyToABetterName) {
  in_child([&] {
    plant("toolkit/lib/libplanted.so.1");
    setenv("CUDA_HOME", (root / "toolkit").c_str(), 1);
    const std::string loaded = plant("elsewhere/libcuda.so.1");
    ASSERT_TRUE(SharedLibrary::open(loaded));
    EXPECT_EQ(found({"libplanted.so.1", "libcuda.so.1"}), loaded);
  });
}

}  // namespace
}  // namespace sailfin::testing
