#include "engines/cpu/matrix/instructions.hpp"

#ifdef __x86_64__

#include <cpuid.h>
#include <hwy/base.h>
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <type_traits>

// Every CPU that has any of them has these. Only what is defined from here on is compiled for them.
HWY_PUSH_ATTRIBUTES("avx512f,avx512bw")
#include "engines/cpu/matrix/products.hpp"

namespace sailfin::impl::cpu::matrix {
namespace {

struct Rounding {
  static void narrow(const float* from, std::uint16_t* to, int64_t count) {
    __m512i both;
    asm("vcvtne2ps2bf16 %1, %2, %0"
        : "=v"(both)
        : "v"(_mm512_loadu_ps(from)), "v"(_mm512_loadu_ps(from + tile_side)));
    _mm512_mask_storeu_epi16(to, ~0U >> (block_side - count), both);
  }
};

template <class T>
struct Avx512 : Rounding {
  using Sum = T;
  using Vector = __m512i;

  static Vector load(const void* from) { return _mm512_loadu_si512(from); }
  static void store(Vector sums, void* to) { _mm512_storeu_si512(to, sums); }

  static Vector add_products(Vector sums, const std::byte* quad, Vector columns) {
    int bits = 0;
    std::memcpy(&bits, quad, sizeof bits);
    const Vector x = _mm512_set1_epi32(bits);
    if constexpr (std::is_integral_v<T>)
      asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(x), "v"(columns));
    else
      asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(x), "v"(columns));
    return sums;
  }
};

/// GCC's intrinsics do not tell it of all the memory that these touch.
template <class T>
struct Amx : Rounding {
  using Sum = T;

  static void load_configuration(const void* from) {
    asm volatile("ldtilecfg (%0)" : : "r"(from) : "memory");
  }
  static void store_configuration(void* to) {
    asm volatile("sttilecfg (%0)" : : "r"(to) : "memory");
  }

  template <int Tile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(Tile));
  }
  template <int Tile>
  static void load(const void* from, int64_t pitch) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(pitch), "i"(Tile) : "memory");
  }
  template <int Tile>
  static void store(void* to, int64_t pitch) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(pitch), "i"(Tile) : "memory");
  }
  template <int Sums, int A, int B>
  static void add_products() {
    if constexpr (std::is_integral_v<T>)
      asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(A), "i"(B));
    else
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(A), "i"(B));
  }
};

}  // namespace
}  // namespace sailfin::impl::cpu::matrix
HWY_POP_ATTRIBUTES

namespace sailfin::impl::cpu::matrix {
namespace {

bool has_vnni() { return __builtin_cpu_supports("avx512vnni"); }
bool has_bf16() { return __builtin_cpu_supports("avx512bf16"); }

/// The permission is for the whole process. Linux refuses it if a thread's signal stack is too
/// small for the tiles.
bool may_use_amx() {
  static const bool may = [] {
    constexpr unsigned bf16_and_int8 = 1U << 22U | 1U << 25U;
    constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
    constexpr int tile_data = 18;
    unsigned unused = 0;
    unsigned features = 0;
    return has_vnni() && __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
           (features & bf16_and_int8) == bf16_and_int8 &&
           syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
  }();
  return may;
}

std::span<const Instructions> hardware() {
  static const auto all = std::to_array<Instructions>({
      instructions_of<TileProducts<Amx<std::int32_t>>>("int8_amx", may_use_amx, 12),
      instructions_of<VectorProducts<Avx512<std::int32_t>>>("int8_vnni", has_vnni, 50),
      instructions_of<TileProducts<Amx<float>>>(
          "bf16_amx", [] { return has_bf16() && may_use_amx(); }, 12),
      // Intel's cores multiply f32 at least as fast.
      instructions_of<VectorProducts<Avx512<float>>>("bf16_avx512", has_bf16,
                                                     __builtin_cpu_is("amd") ? 50 : 200),
  });
  return all;
}

}  // namespace
}  // namespace sailfin::impl::cpu::matrix

#endif

namespace sailfin::impl::cpu::matrix {
namespace {

#ifndef __x86_64__
std::span<const Instructions> hardware() { return {}; }
#endif

std::span<const Instructions> emulation;

}  // namespace

std::span<const Instructions> all_instructions() {
  return emulation.empty() ? hardware() : emulation;
}

void emulate_instructions(std::span<const Instructions> emulated) { emulation = emulated; }

}  // namespace sailfin::impl::cpu::matrix
