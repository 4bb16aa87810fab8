#include "engines/cpu/int8/instructions.hpp"

#ifdef __x86_64__

#include <cpuid.h>
#include <hwy/base.h>
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstring>

// Every CPU that has any of them has this. Only what is defined from here on is compiled for it.
HWY_PUSH_ATTRIBUTES("avx512f")
#include "engines/cpu/int8/quad_products.hpp"

namespace sailfin::impl::cpu::int8 {
namespace {

template <class T>
struct Avx512 {
  using Sum = T;
  using Vector = __m512i;

  static Vector load(const void* from) { return _mm512_loadu_si512(from); }

  static Vector add_products(Vector sums, const std::byte* quad, Vector weights) {
    int bits = 0;
    std::memcpy(&bits, quad, sizeof bits);
    const Vector x = _mm512_set1_epi32(bits);
    if constexpr (std::is_integral_v<T>)
      asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(x), "v"(weights));
    else
      asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(x), "v"(weights));
    return sums;
  }
};

/// GCC's intrinsics do not tell it of all the memory that these touch.
template <class T>
struct Amx {
  using Sum = T;

  static void load_configuration(const void* from) {
    asm volatile("ldtilecfg (%0)" : : "r"(from) : "memory");
  }
  static void store_configuration(void* to) {
    asm volatile("sttilecfg (%0)" : : "r"(to) : "memory");
  }

  template <int Tile>
  static void load(const void* from, int64_t pitch) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(pitch), "i"(Tile) : "memory");
  }
  template <int Tile>
  static void store(void* to, int64_t pitch) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(pitch), "i"(Tile) : "memory");
  }
  template <int Sums, int Rows, int Weights>
  static void add_products() {
    if constexpr (std::is_integral_v<T>)
      asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Rows), "i"(Weights));
    else
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Rows), "i"(Weights));
  }
};

}  // namespace
}  // namespace sailfin::impl::cpu::int8
HWY_POP_ATTRIBUTES

namespace sailfin::impl::cpu::int8 {
namespace {

bool has_vnni() { return __builtin_cpu_supports("avx512vnni"); }
bool has_bf16() { return __builtin_cpu_supports("avx512bf16"); }

/// `Bit` is the product's, in CPUID's leaf 7. The permission is for the whole process. Linux
/// refuses it if a thread's signal stack is too small for the tiles.
template <unsigned Bit>
bool may_use_amx() {
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int tile_data = 18;
  unsigned unused = 0;
  unsigned features = 0;
  return __builtin_cpu_supports("avx512f") &&
         __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
         (features >> Bit & 1U) != 0 && syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}

constexpr auto hardware = std::to_array<MatrixInstructions>({
    {VectorProduct<Avx512<std::int32_t>>::named("int8_vnni"), false, has_vnni},
    {TileProduct<Amx<std::int32_t>>::named("int8_amx"), false, may_use_amx<25>},
    {VectorProduct<Avx512<float>>::named("bf16_avx512"), true, has_bf16},
    {TileProduct<Amx<float>>::named("bf16_amx"), true, may_use_amx<22>},
});

}  // namespace
}  // namespace sailfin::impl::cpu::int8

#endif

namespace sailfin::impl::cpu::int8 {
namespace {

#ifndef __x86_64__
constexpr std::span<const MatrixInstructions> hardware;
#endif

std::span<const MatrixInstructions> in_use = hardware;

}  // namespace

std::span<const MatrixInstructions> matrix_instructions() { return in_use; }

void emulate_matrix_instructions(std::span<const MatrixInstructions> emulated) {
  in_use = emulated.empty() ? hardware : emulated;
}

}  // namespace sailfin::impl::cpu::int8
