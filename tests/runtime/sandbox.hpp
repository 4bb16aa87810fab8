// Folders and processes that a test may spoil.
#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "support/temporary_folder.hpp"

namespace sailfin::testing {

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

inline std::string compiler_program() {
  return std::filesystem::canonical("/proc/self/exe").parent_path() / "../sailfin-compiler";
}

/// Libraries never unload and the runtime settles its choices once, so tests of them need this.
void in_child(const auto& body) { in_children(1, body); }

}  // namespace sailfin::testing
