"""Convolution, as a node of a graph and on NumPy and DLPack arrays."""

from typing import Any, NamedTuple, TypedDict, Unpack

from sailfin import _core
from sailfin._arrays import call_layer
from sailfin._graph import Dims, Engine, Layout
from sailfin._operations import add, check_options
from sailfin._pooling import AutoPad, PerAxis, per_axis

_PORTS = {"fprop": ("x", "w", "y"), "dgrad": ("dy", "w", "dx"), "wgrad": ("dy", "x", "dw")}


class ConvOptions(TypedDict, total=False):
    """One integer stands for every spatial axis."""

    stride: PerAxis
    pad: PerAxis
    pad_after: PerAxis
    dilation: PerAxis
    auto_pad: AutoPad
    groups: int


class Geometry(NamedTuple):
    """A convolution's attributes, in a form that can key a cache."""

    stride: Dims
    pad: Dims
    pad_after: Dims
    dilation: Dims
    groups: int
    # Set for a transposed layer only.
    output_padding: Dims = ()
    auto_pad: str = "none"


def describe_convolution(
    rank: int, options: ConvOptions, output_padding: PerAxis | None = None
) -> Geometry:
    check_options(options, ConvOptions)
    given: dict[str, Any] = {"groups": 1, **options, "output_padding": output_padding}
    for name in ("stride", "pad", "pad_after", "dilation", "output_padding"):
        given[name] = per_axis(name, given.get(name), max(rank - 2, 1))
    return Geometry(**given)


def add_convolution(
    graph: _core.Graph,
    direction: str,
    geometry: Geometry,
    result: Layout | None,
    a: _core.Tensor,
    b: _core.Tensor,
    bias: _core.Tensor | None = None,
    with_dbias: bool = False,
) -> list[_core.Tensor]:
    """A transposed layer is a dgrad."""
    named = {name: value for name, value in geometry._asdict().items() if value != ()}
    if named.pop("output_padding", ()) and direction == "dgrad":
        named |= {"transposed": True, "output_padding": geometry.output_padding}
    named |= zip(_PORTS[direction], (a, b, result), strict=True)
    dbias = ... if with_dbias else None
    return add(graph, f"convolution_{direction}", **named, bias=bias, dbias=dbias)


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    allow_tf32: bool = False,
    out: Any = None,
    engine: Engine = "automatic",
    stream: int | None = None,
    **options: Unpack[ConvOptions],
) -> Any:
    """x is [N, C, ...], w is [K, C / groups, window...], and the result is [N, K, ...]."""
    geometry = describe_convolution(len(getattr(w, "shape", ())), options)
    arrays = {"x": x, "w": w, "bias": bias}
    return call_layer(_layer, geometry, arrays, {"out": out}, engine, stream, tf32=allow_tf32)[0]


def conv_transpose(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    output_padding: PerAxis = 0,
    allow_tf32: bool = False,
    out: Any = None,
    engine: Engine = "automatic",
    stream: int | None = None,
    **options: Unpack[ConvOptions],
) -> Any:
    """x is [N, K, ...], w is [K, C / groups, window...], and the result is [N, C, ...]."""
    geometry = describe_convolution(len(getattr(w, "shape", ())), options, output_padding)
    arrays = {"x": x, "w": w, "bias": bias}
    return call_layer(_layer, geometry, arrays, {"out": out}, engine, stream, tf32=allow_tf32)[0]


def _layer(
    geometry: Geometry, graph: _core.Graph, out: Layout | None = None, **tensors: _core.Tensor
) -> list[_core.Tensor]:
    direction = "dgrad" if geometry.output_padding else "fprop"
    x, w, bias = tensors["x"], tensors["w"], tensors.get("bias")
    return add_convolution(graph, direction, geometry, out, x, w, bias)
