// The CUDA form of hardware_hopper.cuh's wgmma. A whole warpgroup makes each call.
#pragma once

namespace sf {

SF_DEVICE void begin_multiplies() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
SF_DEVICE void commit_multiplies() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending>
SF_DEVICE void await_multiplies() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Stops the compiler from moving uses of the sums across the waits.
template <int Slabs, int Count>
SF_DEVICE void pin(Array<Array<float, Count>, Slabs>& sums) {
  SF_UNROLL
  for (int i = 0; i < Slabs * Count; ++i)
    asm volatile("" : "+f"(sums[i / Count][i % Count])::"memory");
}

// Inline assembly must spell out every register.
// clang-format off
#define SF_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define SF_NAMES_32 SF_NAMES_16 \
  ",%8,%9,%10,%11,%12,%13,%14,%15"
#define SF_NAMES_64 SF_NAMES_32 \
  ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define SF_NAMES_96 SF_NAMES_64 \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define SF_NAMES_128 SF_NAMES_96 \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define SF_NAMES_160 SF_NAMES_128 \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define SF_NAMES_192 SF_NAMES_160 \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define SF_NAMES_256 SF_NAMES_192 \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define SF_FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SF_SIXTEEN(i) SF_FOUR(i), SF_FOUR(i + 4), SF_FOUR(i + 8), SF_FOUR(i + 12)
#define SF_SUMS_16 SF_FOUR(0), SF_FOUR(4)
#define SF_SUMS_32 SF_SIXTEEN(0)
#define SF_SUMS_64 SF_SUMS_32, SF_SIXTEEN(16)
#define SF_SUMS_96 SF_SUMS_64, SF_SIXTEEN(32)
#define SF_SUMS_128 SF_SUMS_96, SF_SIXTEEN(48)
#define SF_SUMS_160 SF_SUMS_128, SF_SIXTEEN(64)
#define SF_SUMS_192 SF_SUMS_160, SF_SIXTEEN(80)
#define SF_SUMS_256 SF_SUMS_192, SF_SIXTEEN(96), SF_SIXTEEN(112)
#define SF_WGMMA_OF(type, n, a, b, across_a, across_b) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" SF_NAMES_##n \
               "}, %" #a ", %" #b ", 1, 1, 1, %" #across_a ", %" #across_b ";" \
               : SF_SUMS_##n : "l"(left), "l"(right), "n"(int{LeftAcross}), "n"(int{RightAcross}))
#define SF_WGMMA_TF32(n, a, b, ...) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k8.f32.tf32.tf32 {" SF_NAMES_##n \
               "}, %" #a ", %" #b ", 1, 1, 1;" : SF_SUMS_##n : "l"(left), "l"(right))
#define SF_WGMMA(n, ...) \
  if constexpr (Count * 2 == n && same_type<T, float>) SF_WGMMA_TF32(n, __VA_ARGS__); \
  if constexpr (Count * 2 == n && same_type<T, f16>) SF_WGMMA_OF("f16", n, __VA_ARGS__); \
  if constexpr (Count * 2 == n && same_type<T, bf16>) SF_WGMMA_OF("bf16", n, __VA_ARGS__)
// clang-format on

/// Starts sums += left (64 rows) * right (2 Count columns), over 32 bytes of the sum. A 16-bit
/// operand may be "across": the sum then runs across its lines. Sum i is at row
/// 16 warp + lane / 4 + 8 (i / 2 % 2), and column 8 (i / 4) + 2 (lane % 4) + i % 2.
template <class T, bool LeftAcross, bool RightAcross, int Count>
SF_DEVICE void multiply(float* sums, u64 left, u64 right) {
  SF_WGMMA(16, 8, 9, 10, 11);
  SF_WGMMA(32, 16, 17, 18, 19);
  SF_WGMMA(64, 32, 33, 34, 35);
  SF_WGMMA(96, 48, 49, 50, 51);
  SF_WGMMA(128, 64, 65, 66, 67);
  SF_WGMMA(160, 80, 81, 82, 83);
  SF_WGMMA(192, 96, 97, 98, 99);
  SF_WGMMA(256, 128, 129, 130, 131);
}

}  // namespace sf
