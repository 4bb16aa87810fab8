/* The library that programs load in a vendor's place: a stub for each name in FUNCTIONS. It may be
 * preloaded into any process, so it needs only the C library, and loads the rest at the first call.
 *
 * A stub keeps the argument registers, asks where its call should go, and jumps there. So it needs
 * no signature, and passes on functions that sailfin knows only by name. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

/* By which sailfin tells this from the vendor's library. */
__attribute__((visibility("default"))) const char sailfin_is_dropin = 1;

struct stub {
  const char* name;
  void* resolved;
};

static void* (*route)(const char* name, void** resolved);

static void load(void) {
  void* rest = dlopen("libsailfin_dropin.so", RTLD_NOW | RTLD_LOCAL);
  if (rest != NULL) *(void**)&route = dlsym(rest, "sailfin_dropin_route");
  if (route != NULL) return;
  /* As the loader does for a library that is missing. */
  (void)fprintf(stderr, "sailfin: the drop-in cannot be loaded: %s\n", dlerror());
  _exit(127);
}

__attribute__((used)) static void* target_of(struct stub* stub) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return route(stub->name, &stub->resolved);
}

#define CODE(label, body)                                                      \
  __asm__(".pushsection .text\n.balign 16\n.type " label ", %function\n" label \
          ":\n"                                                                \
          ".cfi_startproc\n" body ".cfi_endproc\n.size " label ", .-" label "\n.popsection");

/* clang-format off */
#if defined(__x86_64__)
#define STUB(name) "lea stub_" name "(%rip), %r11\n jmp enter\n"
#define EACH_ARGUMENT(word, vector) \
  ".set at, 0\n" \
  ".irp r, rdi, rsi, rdx, rcx, r8, r9\n" word "\n.set at, at + 8\n.endr\n" \
  ".irp r, xmm0, xmm1, xmm2, xmm3, xmm4, xmm5, xmm6, xmm7\n" vector "\n.set at, at + 8\n.endr\n"
CODE("enter",
  "sub $120, %rsp\n .cfi_adjust_cfa_offset 120\n"
  EACH_ARGUMENT("mov %\\r, at(%rsp)", "movq %\\r, at(%rsp)")
  "mov %r11, %rdi\n call target_of\n"
  EACH_ARGUMENT("mov at(%rsp), %\\r", "movq at(%rsp), %\\r")
  "add $120, %rsp\n .cfi_adjust_cfa_offset -120\n"
  "jmp *%rax\n")
#elif defined(__aarch64__)
#define STUB(name) "adrp x9, stub_" name "\n add x9, x9, :lo12:stub_" name "\n b enter\n"
#define EACH_ARGUMENT(move) \
  ".set at, 0\n" \
  ".irp r, x30, x0, x1, x2, x3, x4, x5, x6, x7, d0, d1, d2, d3, d4, d5, d6, d7\n" \
  move " \\r, [sp, at]\n.set at, at + 8\n.endr\n"
CODE("enter",
  "sub sp, sp, 144\n .cfi_adjust_cfa_offset 144\n"
  EACH_ARGUMENT("str") ".cfi_offset x30, -144\n"
  "mov x0, x9\n bl target_of\n mov x16, x0\n"
  EACH_ARGUMENT("ldr") ".cfi_restore x30\n"
  "add sp, sp, 144\n .cfi_adjust_cfa_offset -144\n"
  "br x16\n")
#endif
/* clang-format on */

#define FUNCTION(name)                                                  \
  __attribute__((used)) static struct stub stub_##name = {#name, NULL}; \
  CODE(#name, ".globl " #name "\n" STUB(#name))
#include FUNCTIONS
