// A chain's step whose values are dropout's scale where it keeps an element, and zero elsewhere.
#pragma once

#include "chain/program.cuh"
#include "dropout/noise.cuh"

namespace sf {

/// The operand's offsets are places in the noise.
template <class T, int Slot, Form Lies, NoiseForm Source>
struct Factors : Step {
  template <class Run>
  static SF_DEVICE auto of(const Run& run) {
    const ChainNoise& given = run.a.noise;
    const NoiseReader<Source> reader{run.a.data[Slot], given.seed, given.offset, given.least_draw};
    const auto first = run.place.start(Slot);
    const auto noise = reader.template read < Lies == Form::packed ? Run::lanes : 1 > (first);
    typename Run::Vector factors;
    SF_UNROLL
    for (int i = 0; i < Run::lanes; ++i) {
      const bool kept = Lies == Form::gathered && i > 0
                            ? reader.template read<1>(first + i * run.a.lane_steps[Slot]).keeps(0)
                            : noise.keeps(Lies == Form::packed ? i : 0);
      factors[i] = kept ? value_of<typename Run::W>(given.scale) : 0;
    }
    return factors;
  }
};

}  // namespace sf
