// Folders and processes that a test may spoil.
#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

namespace sailfin::testing {

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = std::filesystem::temp_directory_path() / "sailfin-test-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error{"cannot create " + name};
    path_ = std::filesystem::canonical(name);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// Runs `body` in that many processes at once, and fails if an expectation fails in any.
void in_children(int count, const auto& body) {
  static_cast<void>(std::fflush(nullptr));
  std::vector<pid_t> children;
  while (std::ssize(children) < count) {
    children.push_back(fork());
    ASSERT_NE(children.back(), -1);
    if (children.back() != 0) continue;
    EXPECT_NO_THROW(body());
    static_cast<void>(std::fflush(nullptr));
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0) << "a child process failed";
  }
}

/// Libraries never unload and the runtime settles its choices once, so tests of them need this.
void in_child(const auto& body) { in_children(1, body); }

}  // namespace sailfin::testing
