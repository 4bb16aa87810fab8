#include "emulation/fiber.hpp"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <new>

#if defined(__x86_64__)
// swapcontext makes a system call at every switch. This only trades the callee-saved registers.
extern "C" void sailfin_switch_stacks(void** from, void* to);
asm(R"(
  .pushsection .text
  .type sailfin_switch_stacks, @function
sailfin_switch_stacks:
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .endr
  ret
  .popsection
)");
#endif

namespace sailfin::testing {
namespace {

constexpr std::size_t guard_bytes = 64 << 10;
constexpr std::size_t stack_bytes = 512 << 10;

thread_local Fiber* resumed = nullptr;

char* map_guarded_stack() {
  void* memory = mmap(nullptr, guard_bytes + stack_bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc{};
  mprotect(memory, guard_bytes, PROT_NONE);
  return static_cast<char*>(memory);
}

/// Keeps the tops of the stacks from all falling into one cache set.
std::size_t next_stagger() {
  thread_local std::size_t count = 0;
  return count++ % 64 * 320;
}

}  // namespace

Fiber::Fiber(void (*body)()) : body_{body}, memory_{map_guarded_stack()} {
  char* stack = memory_ + guard_bytes;
  inside_.stack = stack;
  inside_.stack_bytes = stack_bytes - next_stagger();
#if defined(__x86_64__)
  // Six registers to pop, where to return to, and a null return address that ends backtraces.
  auto* frame = reinterpret_cast<void**>(stack + inside_.stack_bytes) - 8;
  frame[6] = reinterpret_cast<void*>(&enter);
  inside_.registers = static_cast<void*>(frame);
#else
  getcontext(&inside_.registers);
  inside_.registers.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = inside_.stack_bytes};
  makecontext(&inside_.registers, &enter, 0);
#endif
}

Fiber::~Fiber() {
  __asan_unpoison_memory_region(inside_.stack, stack_bytes);  // Frames that never returned.
  munmap(memory_, guard_bytes + stack_bytes);
}

void Fiber::resume() {
  resumed = this;
  switch_sides(outside_, inside_);
}

void Fiber::pause() { switch_sides(inside_, outside_); }

void Fiber::enter() {
  Fiber& self = *resumed;
  __sanitizer_finish_switch_fiber(nullptr, &self.outside_.stack, &self.outside_.stack_bytes);
  self.body_();
}

void Fiber::switch_sides(Side& from, Side& to) {
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
#if defined(__x86_64__)
  sailfin_switch_stacks(&from.registers, to.registers);
#else
  swapcontext(&from.registers, &to.registers);
#endif
  __sanitizer_finish_switch_fiber(fake_stack, &to.stack, &to.stack_bytes);
}

}  // namespace sailfin::testing
