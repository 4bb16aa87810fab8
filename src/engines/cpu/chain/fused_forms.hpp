// The passes of the norms, which are worth a loop each. They are as ops/norm.cpp spells them.
#pragma once

#include <tuple>

#include "core/functions.hpp"

namespace sailfin::impl::cpu::forms {

/// A value that the loop is given. A level one is the same all along a tile's row.
template <std::size_t Number, bool IsLevel>
struct Leaf {};

template <Function Which, class... Arguments>
struct Call {};

/// It stores the result, unless that is void, and sums the rest along rows or down columns.
template <class Result, bool AlongRows = false, class... Summed>
struct Form {};

template <class A, class B>
using Plus = Call<Function::add, A, B>;
template <class A, class B>
using Times = Call<Function::multiply, A, B>;
template <class A, class B, class C>
using TimesPlus = Call<Function::multiply_add, A, B, C>;

using X = Leaf<0, false>;
using Dy = Leaf<1, false>;

/// Factors and statistics are level where a tile's row is in one plane, and not where it is a
/// pixel.
template <bool IsLevel>
struct Image {
  using Centred = Call<Function::subtract, X, Leaf<2, IsLevel>>;
  using Factor = Leaf<3, IsLevel>;
  using Shift = Leaf<4, IsLevel>;

  using Forward = Form<TimesPlus<Centred, Factor, Shift>>;
  using Unbiased = Form<Times<Centred, Factor>>;
  using Sums = Form<void, IsLevel, Dy, Times<Dy, Centred>>;
  using Backward = Form<TimesPlus<Centred, Leaf<5, IsLevel>, TimesPlus<Dy, Factor, Shift>>>;
};
using Planes = Image<true>;
using Pixels = Image<false>;

// Layer and RMS norm.
using InverseStd = Leaf<3, true>;
using Scale = Leaf<4, false>;
using Slope = Leaf<5, true>;
using Gain = Times<InverseStd, Scale>;
using Gradient = Times<Dy, Scale>;
using Normal = Times<Planes::Centred, InverseStd>;
using Dx = Times<TimesPlus<Normal, Slope, Plus<Gradient, Leaf<6, true>>>, InverseStd>;
using RmsNormal = Times<X, InverseStd>;
using RmsDx = Times<TimesPlus<RmsNormal, Slope, Gradient>, InverseStd>;

// clang-format off
using All = std::tuple<
    Planes::Forward, Planes::Unbiased, Planes::Sums, Planes::Backward,
    Pixels::Forward, Pixels::Unbiased, Pixels::Sums, Pixels::Backward,

    Form<TimesPlus<Planes::Centred, Gain, Leaf<5, false>>>,
    Form<Times<Planes::Centred, Gain>>,
    Form<void, true, Times<Gradient, Normal>, Gradient>,
    Form<Dx>,
    Form<Dx, false, Times<Dy, Normal>>,
    Form<Dx, false, Times<Dy, Normal>, Dy>,

    Form<Times<X, Gain>>,
    Form<void, true, Times<Gradient, RmsNormal>>,
    Form<RmsDx, false, Times<Dy, RmsNormal>>>;
// clang-format on

}  // namespace sailfin::impl::cpu::forms
