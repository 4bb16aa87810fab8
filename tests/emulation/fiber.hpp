// A function on a stack of its own, which can pause. AddressSanitizer is told of every switch.
#pragma once

#include <ucontext.h>

#include <cstddef>

namespace sailfin::testing {

class Fiber {
 public:
  /// `body` starts at the first resume, and must never return or throw.
  explicit Fiber(void (*body)());
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  /// From outside: runs it until it pauses.
  void resume();

  /// From inside: returns to resume's caller.
  void pause();

 private:
  struct Side {
#if defined(__x86_64__)
    void* registers = nullptr;
#else
    ucontext_t registers{};
#endif
    const void* stack = nullptr;
    std::size_t stack_bytes = 0;
  };

  static void enter();
  static void switch_sides(Side& from, Side& to);

  void (*body_)();
  char* memory_;
  Side inside_;
  Side outside_;
};

}  // namespace sailfin::testing
