// The passes that are worth a loop each. They are as norm.cpp, batch_norm.cpp and softmax.cpp in
// ops/ spell them.
#pragma once

#include "core/functions.hpp"

namespace sailfin::impl::cpu::forms {

/// A value that the loop is given. A level one is the same all along a tile's row.
template <std::size_t Number, bool IsLevel>
struct Leaf {};

template <Function Which, class... Arguments>
struct Call {};

/// Along rows, or down columns.
template <bool AlongRows, class... Terms>
struct Summed {};

/// A value, and sums down columns.
template <class Value, class... Terms>
struct Both {};

template <class... Forms>
struct List {};

template <class A, class B>
using Plus = Call<Function::add, A, B>;
template <class A, class B>
using Minus = Call<Function::subtract, A, B>;
template <class A, class B>
using Times = Call<Function::multiply, A, B>;
template <class A, class B, class C>
using TimesPlus = Call<Function::multiply_add, A, B, C>;
template <class A>
using Exp = Call<Function::exp, A>;

/// Statistics are level where a tile's row is in one plane or token, and not where it is a pixel.
/// A layer norm's parameters vary the other way.
template <bool IsLevel>
struct Passes {
  using X = Leaf<0, false>;
  using Dy = Leaf<1, false>;
  using Mean = Leaf<2, IsLevel>;
  using Factor = Leaf<3, IsLevel>;
  using Shift = Leaf<4, IsLevel>;
  using Slope = Leaf<5, IsLevel>;
  using LastFactor = Leaf<6, IsLevel>;
  using Scale = Leaf<7, !IsLevel>;
  using Bias = Leaf<4, !IsLevel>;

  using Centred = Minus<X, Mean>;
  using Normal = Times<Centred, Factor>;
  using RmsNormal = Times<X, Factor>;
  using Gain = Times<Factor, Scale>;
  using Gradient = Times<Dy, Scale>;
  using Dx = Times<TimesPlus<Normal, Slope, Plus<Gradient, Shift>>, LastFactor>;
  using RmsDx = Times<TimesPlus<RmsNormal, Slope, Gradient>, LastFactor>;

  // clang-format off
  using All = List<
      // Layer and RMS norm
      TimesPlus<Centred, Gain, Bias>,
      Times<Centred, Gain>,
      Times<X, Gain>,
      Summed<IsLevel, Times<Gradient, Normal>, Gradient>,
      Summed<IsLevel, Times<Gradient, RmsNormal>>,
      Summed<IsLevel, Times<Dy, Normal>, Dy>,
      Summed<!IsLevel, Times<Dy, Normal>, Dy>,
      Summed<!IsLevel, Times<Dy, Normal>>,
      Summed<!IsLevel, Times<Dy, RmsNormal>>,
      Dx,
      RmsDx,
      // Group, instance and batch norm
      Summed<IsLevel, Times<Dy, Centred>, Dy>,
      Times<TimesPlus<Normal, Slope, Plus<Dy, Shift>>, LastFactor>,
      TimesPlus<Centred, Slope, TimesPlus<Dy, Factor, Shift>>,
      TimesPlus<Centred, Factor, Shift>,
      Normal,
      // Softmax
      Exp<Centred>,
      Summed<IsLevel, Exp<Centred>>,
      Minus<Centred, Shift>,
      Summed<IsLevel, Times<X, Dy>>,
      Times<Centred, Dy>,
      Minus<Dy, Times<Exp<X>, Factor>>,
      RmsNormal>;
  // clang-format on
};

using Tokens = Passes<true>;
using TokenGradients = List<Both<Tokens::Dx, Times<Tokens::Dy, Tokens::Normal>, Tokens::Dy>,
                            Both<Tokens::RmsDx, Times<Tokens::Dy, Tokens::RmsNormal>>>;

}  // namespace sailfin::impl::cpu::forms
