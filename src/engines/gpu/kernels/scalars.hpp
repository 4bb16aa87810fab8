// Plain types that the host and the kernels share. Kernels have no standard headers.
#pragma once

namespace sf {

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

/// A positive number, with the constants that divide a 31-bit value by it in three instructions.
struct Divider {
  i64 value;
  u32 multiplier;
  u32 shift;
};

}  // namespace sf
