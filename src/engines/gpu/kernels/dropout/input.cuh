// How dropout reads the tensor that it scales.
#pragma once

#include "pack.cuh"

namespace sf {

/// The output may be the input, so this takes the ordinary path to memory.
template <int Lanes, class T>
SF_DEVICE Pack<T, Lanes> load_input(const T* from) {
  return bit_cast<Pack<T, Lanes>>(Words<T, Lanes>{*reinterpret_cast<const Words<T, Lanes>*>(from)});
}

}  // namespace sf
