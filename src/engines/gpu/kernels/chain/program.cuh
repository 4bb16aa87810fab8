// A chain as a type, which the host spells out and any kernel can run on some lanes at a time.
//
// Each step has a value, and names earlier ones by their number. A kernel supplies a Place, whose
// start(slot) is an operand's offset, and whose `lane` is how many lanes further on the first is.
#pragma once

#include "chain/arguments.hpp"
#include "chain/formulas.cuh"
#include "pack.cuh"

namespace sf {

/// In the place of a Program.
struct NoChain {};

/// How an operand's lanes lie.
enum class Form { packed, repeated, gathered, summed };

template <class W, class T, int Lanes>
SF_DEVICE Array<W, Lanes> widen_to(const Pack<T, Lanes>& pack) {
  const auto wide = widen(pack);
  Array<W, Lanes> values;
  SF_UNROLL
  for (int i = 0; i < Lanes; ++i) values[i] = static_cast<W>(wide[i]);
  return values;
}

template <class T, class W, int Lanes>
SF_DEVICE Pack<T, Lanes> narrow_to(const Array<W, Lanes>& values) {
  Array<Wide<T>, Lanes> wide;
  SF_UNROLL
  for (int i = 0; i < Lanes; ++i) wide[i] = static_cast<Wide<T>>(values[i]);
  return narrow<T, Lanes>(wide);
}

template <class W>
SF_DEVICE W value_of(const ChainConstant& constant) {
  if constexpr (same_type<W, float>)
    return constant.narrow;
  else
    return constant.wide;
}

/// What a read has loaded. As words: the compiler would take packs apart, and so wait for them.
template <int Lanes>
using Loaded = Array<u32, 2 * Lanes>;

template <class T, int Lanes>
SF_DEVICE void hold(Loaded<Lanes>& loaded, const Words<T, Lanes>& words) {
  SF_UNROLL
  for (int i = 0; i < (static_cast<int>(sizeof words) + 3) / 4; ++i) loaded[i] = words[i];
}

template <class T, int Slot, Form Lies, class Place>
SF_DEVICE T* address_of(const ChainArguments& a, const Place& place) {
  T* const start = static_cast<T*>(a.data[Slot]) + place.start(Slot);
  if constexpr (Lies == Form::gathered)
    return start + place.lane * a.lane_steps[Slot];
  else
    return start + (Lies == Form::repeated ? 0 : place.lane);
}

/// What the kernel makes of a step's values.
enum class Merging { none, sum, max, moments };

struct Step {
  static constexpr Merging merging = Merging::none;

  template <int Lanes, class Place>
  static SF_DEVICE void load(Loaded<Lanes>&, const ChainArguments&, const Place&) {}

  template <class Place, class Visit>
  static SF_DEVICE void visit_input(const ChainArguments&, const Place&, const Visit&) {}
};

/// The output may be this input, so it takes the ordinary path to memory.
template <class T, int Slot, Form Lies>
struct Read : Step {
  template <int Lanes, class Place>
  static SF_DEVICE void load(Loaded<Lanes>& loaded, const ChainArguments& a, const Place& place) {
    const T* const from = address_of<T, Slot, Lies>(a, place);
    Words<T, Lanes> words;
    if constexpr (Lies == Form::packed) {
      words = *reinterpret_cast<const Words<T, Lanes>*>(from);
    } else if constexpr (Lies == Form::summed) {
      words = bit_cast<Words<T, Lanes>>(sum_copies<Lanes>(a, from));
    } else {
      Pack<T, Lanes> pack;
      SF_UNROLL
      for (int i = 0; i < Lanes; ++i)
        pack[i] = from[Lies == Form::repeated ? 0 : i * a.lane_steps[Slot]];
      words = bit_cast<Words<T, Lanes>>(pack);
    }
    hold<T, Lanes>(loaded, words);
  }

  template <class Run>
  static SF_DEVICE auto of(const Run& run) {
    Words<T, Run::lanes> words;
    SF_UNROLL
    for (int i = 0; i < (static_cast<int>(sizeof words) + 3) / 4; ++i) words[i] = run.loaded[i];
    return widen_to<typename Run::W>(bit_cast<Pack<T, Run::lanes>>(words));
  }

  template <class Place, class Visit>
  static SF_DEVICE void visit_input(const ChainArguments& a, const Place& place,
                                    const Visit& visit) {
    visit(address_of<T, Slot, Lies>(a, place));
  }

 private:
  template <int Lanes>
  static SF_DEVICE Pack<T, Lanes> sum_copies(const ChainArguments& a, const T* from) {
    constexpr int batch = 8;
    Pack<T, Lanes> total{};
    for (int first = 0; first < a.copies; first += batch) {
      Array<Pack<T, Lanes>, batch> copies;
      SF_UNROLL
      for (int i = 0; i < batch; ++i)
        copies[i] = load_pack<Lanes>(from + (first + i) * a.copy_step, first + i < a.copies);
      SF_UNROLL
      for (int i = 0; i < batch * Lanes; ++i) total[i % Lanes] += copies[i / Lanes][i % Lanes];
    }
    return total;
  }
};

template <int Slot>
struct Constant : Step {
  template <class Run>
  static SF_DEVICE auto of(const Run& run) {
    using W = typename Run::W;
    return widen(splat<W, Run::lanes>(value_of<W>(run.a.constants[Slot])));
  }
};

/// An operand that the host passes by value.
template <class T, int Slot>
struct Scalar : Step {
  template <class Run>
  static SF_DEVICE auto of(const Run& run) {
    const T value = bit_cast<Array<T, sizeof(void*) / sizeof(T)>>(run.a.data[Slot])[0];
    return widen_to<typename Run::W>(splat<T, Run::lanes>(value));
  }
};

struct Result : Step {
  template <class Run>
  static SF_DEVICE auto of(const Run& run) {
    return run.result;
  }
};

template <class T, int Value>
struct Round : Step {
  template <class Run>
  static SF_DEVICE auto of(const Run& run) {
    return widen_to<typename Run::W>(narrow_to<T>(run.values[Value]));
  }
};

template <class Formula, int... Values>
struct Apply : Step {
  template <class Run>
  static SF_DEVICE auto of(const Run& run) {
    typename Run::Vector results;
    SF_UNROLL
    for (int i = 0; i < Run::lanes; ++i) results[i] = Formula::of(run.values[Values][i]...);
    return results;
  }
};

template <class T, int Slot, Form Lies, int Value>
struct Write : Step {
  template <class Run>
  static SF_DEVICE auto of(const Run& run) {
    T* const to = address_of<T, Slot, Lies>(run.a, run.place);
    const auto pack = narrow_to<T>(run.values[Value]);
    if constexpr (Lies == Form::packed) {
      store_pack(to, pack);
    } else {
      SF_UNROLL
      for (int i = 0; i < Run::lanes; ++i) to[i * run.a.lane_steps[Slot]] = pack[i];
    }
    return run.values[Value];
  }
};

/// Hands a value to the kernel, which reduces it.
template <int Number, int Value, Merging How>
struct Reduce : Step {
  static constexpr Merging merging = How;

  template <class Run>
  static SF_DEVICE auto of(const Run& run) {
    run.reduce(Number, run.values[Value]);
    return run.values[Value];
  }
};

template <class... Each>
struct Steps {};

/// The steady steps do not change along a kernel's walk, and so run before it.
template <class W, class Steady, class Moving>
struct Program;

template <class Compute, class... Steady, class... Moving>
struct Program<Compute, Steps<Steady...>, Steps<Moving...>> {
  using W = Compute;
  static constexpr int reductions = (int{Moving::merging != Merging::none} + ...);
  template <Merging How>
  static constexpr bool does = ((Moving::merging == How) || ...);

  template <int Lanes>
  class On {
    static constexpr int steps = sizeof...(Steady) + sizeof...(Moving);

   public:
    using Vector = Array<W, Lanes>;
    using Loads = Array<Loaded<Lanes>, sizeof...(Moving)>;

    template <class Place>
    SF_DEVICE void prepare(const ChainArguments& a, const Place& place) {
      Array<Loaded<Lanes>, sizeof...(Steady) + 1> loads;
      [[maybe_unused]] int i = 0;
      (Steady::template load<Lanes>(loads[i++], a, place), ...);
      i = 0;
      ((values_[i] = Steady::of(Run<Place, int>{a, place, loads[i], values_, values_[0], 0}), ++i),
       ...);
    }

    template <class Place>
    static SF_DEVICE void load(Loads& loads, const ChainArguments& a, const Place& place) {
      int i = 0;
      (Moving::template load<Lanes>(loads[i++], a, place), ...);
    }

    /// Calls visit(address) for what load() would read.
    template <class Place, class Visit>
    static SF_DEVICE void for_each_input(const ChainArguments& a, const Place& place,
                                         const Visit& visit) {
      (Moving::visit_input(a, place, visit), ...);
    }

    template <class Place, class Reducer = int>
    SF_DEVICE void finish(const Loads& loads, const ChainArguments& a, const Place& place,
                          const Vector& result, const Reducer& reduce = {}) const {
      Array<Vector, steps> values;
      SF_UNROLL
      for (int i = 0; i < static_cast<int>(sizeof...(Steady)); ++i) values[i] = values_[i];
      int i = 0;
      ((values[sizeof...(Steady) + i] =
            Moving::of(Run<Place, Reducer>{a, place, loads[i], values, result, reduce}),
        ++i),
       ...);
    }

   private:
    template <class Place, class Reducer>
    struct Run {
      using W = Compute;
      using Vector = Array<W, Lanes>;
      static constexpr int lanes = Lanes;

      const ChainArguments& a;
      const Place& place;
      const Loaded<Lanes>& loaded;
      const Array<Vector, steps>& values;
      const Vector& result;
      const Reducer& reduce;
    };

    Array<Vector, steps> values_;
  };
};

/// In a convolution's result. Pixels are numbered across rows and images.
struct PixelPlace {
  const EpilogueArguments& a;
  u32 pixel;
  int lane;  ///< The first channel.

  SF_DEVICE u64 start(int slot) const { return u64{pixel} * a.outer_steps[slot]; }
};

/// An operand that is the same for all of an image's pixels, such as a time embedding.
template <class T, int Slot, Form Lies>
struct PerImage : Read<T, Slot, Lies> {
  template <int Lanes>
  static SF_DEVICE void load(Loaded<Lanes>& loaded, const ChainArguments& a,
                             const PixelPlace& place) {
    const auto image =
        static_cast<u32>(divide(static_cast<int>(place.pixel), place.a.image_pixels));
    Read<T, Slot, Lies>::template load<Lanes>(loaded, a, PixelPlace{place.a, image, place.lane});
  }

  template <class Visit>
  static SF_DEVICE void visit_input(const ChainArguments&, const PixelPlace&, const Visit&) {}
};

/// A convolution's chain, for a thread that stays with the same channels.
template <class Chain, int Lanes>
class ChannelOutput {
  using Runner = typename Chain::template On<Lanes>;

 public:
  using Loads = typename Runner::Loads;

  SF_DEVICE ChannelOutput(const EpilogueArguments& a, int channel) : a_{a}, channel_{channel} {
    runner_.prepare(a.chain, place(0));
  }
  SF_DEVICE void load(Loads& loads, int pixel) const {
    Runner::load(loads, a_.chain, place(pixel));
  }
  SF_DEVICE void finish(const Loads& loads, int pixel,
                        const typename Runner::Vector& result) const {
    runner_.finish(loads, a_.chain, place(pixel), result);
  }

 private:
  SF_DEVICE PixelPlace place(int pixel) const { return {a_, static_cast<u32>(pixel), channel_}; }

  const EpilogueArguments& a_;
  int channel_;
  Runner runner_;
};

template <class Chain, int Lanes>
SF_DEVICE auto output_for(const EpilogueArguments& a, int channel) {
  if constexpr (same_type<Chain, NoChain>)
    return NoChain{};
  else
    return ChannelOutput<Chain, Lanes>{a, channel};
}

}  // namespace sf
