// A walker does one item of work through Ports: a view of each tensor, fixed at one pack of planes.
// It never learns whether a view reads global memory (direct.cu) or a tile (staged.cu). A view has
// step(axis), store(offset, pack), and load and load_wide(offset, wanted), which give zeros unless
// wanted.
#pragma once

#include "pooling/geometry.cuh"
#include "pooling/gradients.cuh"

namespace sf {

template <class Source, class Result, class Side, class X>
struct Ports {
  Source source;
  Result result;
  Side side;
  X x;
  i64 plane;  ///< n * C + c of the first lane; the other lanes follow it.
  bool has_result;
};

/// A forward pass may be asked for its indices alone.
template <class Walker>
SF_DEVICE bool writes_result(const PoolPointers& pointers) {
  return Walker::is_backward || same_type<typename Walker::Side, Unused> ||
         pointers.slots[result_slot] != nullptr;
}

template <class View, class Index, int Rank>
SF_DEVICE Index offset_in(const View& view, const Array<Index, Rank>& at) {
  Index offset = 0;
  SF_UNROLL
  for (int axis = 0; axis < Rank; ++axis) offset += at[axis] * view.step(axis);
  return offset;
}

/// What a lane's indices start from.
template <class Ports>
SF_DEVICE i64 plane_index(const PoolGeometry& geometry, const Ports& ports, int lane) {
  return (ports.plane + lane) * geometry.plane_index_step;
}

/// What backward loads for one output.
template <class Rule, int Lanes>
struct Saved {
  using T = typename Rule::Element;
  using Upstreams = Array<typename Rule::Upstream, Lanes>;

  Array<Wide<T>, Lanes> dy;
  Array<Wide<typename Rule::Side>, Lanes> side;

  template <class Ports, class At>
  static SF_DEVICE Saved load(bool wanted, const Ports& ports, const At& output) {
    Saved saved{ports.source.load_wide(offset_in(ports.source, output), wanted), {}};
    if constexpr (!same_type<typename Rule::Side, Unused>) {
      saved.side = ports.side.load_wide(offset_in(ports.side, output), wanted);
    }
    return saved;
  }

  template <class Ports>
  SF_DEVICE Upstreams prepare(const Rule& rule, Wide<T> divisor, const PoolGeometry& geometry,
                              const Ports& ports) const {
    Upstreams upstreams;
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) {
      upstreams[i] = rule.prepare(dy[i], side[i], divisor, plane_index(geometry, ports, i));
    }
    return upstreams;
  }
};

/// One input's gradient while it is being summed.
template <class Rule, int Lanes>
struct GradientSum {
  using T = typename Rule::Element;

  Array<Wide<T>, Lanes> sum;
  Array<Wide<T>, Lanes> x;

  template <class Ports, class At>
  static SF_DEVICE GradientSum start(bool exists, const Ports& ports, const At& input) {
    if constexpr (Rule::reads_x)
      return {{}, ports.x.load_wide(offset_in(ports.x, input), exists)};
    else
      return {};
  }

  SF_DEVICE void add(const Rule& rule, const Array<typename Rule::Upstream, Lanes>& upstreams,
                     i64 key) {
    SF_UNROLL
    for (int i = 0; i < Lanes; ++i) rule.add(sum[i], upstreams[i], key, x[i]);
  }
};

}  // namespace sf
