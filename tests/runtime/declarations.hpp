// Compares our declarations of a vendor's functions and constants with the vendor's own.
#pragma once

#include <gtest/gtest.h>

#include <type_traits>

#include "runtime/shared_library.hpp"

namespace sailfin::impl {

/// Equal, except that we have our own enums and structs, and spell opaque structs as void.
template <class Ours, class Theirs>
constexpr bool same_type() {
  if constexpr (std::is_const_v<Ours> != std::is_const_v<Theirs>) {
    return false;
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return same_type<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else if constexpr ((std::is_enum_v<Ours> && std::is_enum_v<Theirs>) ||
                       (std::is_class_v<Ours> && std::is_class_v<Theirs>)) {
    return sizeof(Ours) == sizeof(Theirs);
  } else {
    return std::is_same_v<Ours, Theirs> ||
           (std::is_void_v<Ours> && (std::is_class_v<Theirs> || std::is_union_v<Theirs>));
  }
}

template <class Ours, class Theirs>
constexpr bool same_signature = false;

template <class OurResult, class... Ours, class TheirResult, class... Theirs>
constexpr bool same_signature<LibraryFunction<OurResult(Ours...)>, TheirResult(Theirs...)> =
    same_type<OurResult, TheirResult>() && (same_type<Ours, Theirs>() && ...);

}  // namespace sailfin::impl

// The headers' macros turn a name into the symbol that it stands for, such as cuMemAlloc_v2.
#define QUOTED(name) #name
#define EXPECT_DECLARES(ours, theirs)                              \
  static_assert(same_signature<decltype(ours), decltype(theirs)>); \
  EXPECT_STREQ((ours).name(), QUOTED(theirs));                     \
  unchecked_bytes -= sizeof(ours)

#define EXPECT_CONSTANT(ours, theirs) \
  EXPECT_EQ(static_cast<unsigned>(ours), static_cast<unsigned>(theirs))
