"""Resize and pad, as nodes of a graph and on NumPy and DLPack arrays."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from sailfin import _core
from sailfin._arrays import Settings, call_layer, settings_of
from sailfin._core import Tensor
from sailfin._errors import Error, Status
from sailfin._graph import Engine, Form, Layout
from sailfin._operations import add, check_options, integers

ResizeMode = Literal["nearest", "linear", "cubic"]
Border = Literal["constant", "reflect", "replicate", "circular"]

_PER_AXIS = ("output", "scales", "crop_starts", "crop_ends")


class ResizeOptions(TypedDict, total=False):
    """One number stands for every spatial axis."""

    output: int | Sequence[int] | None
    scales: float | Sequence[float] | None
    mode: ResizeMode
    coordinates: str
    rounding: Literal["half_down", "half_up", "down", "up"]
    antialias: bool
    cubic_a: float
    exclude_outside: bool
    crop_starts: float | Sequence[float]
    crop_ends: float | Sequence[float]
    value: float
    convention: Literal["onnx", "pytorch"]


class PadOptions(TypedDict, total=False):
    border: Border
    value: float
    crop_last: bool


def _resize_attributes(image: Tensor, options: Any) -> dict[str, Any]:
    check_options(options, ResizeOptions)
    axes = max(len(image.shape) - 2, 1)
    return {
        name: [value] * axes if name in _PER_AXIS and np.isscalar(value) else value
        for name, value in options.items()
    }


def add_resize(graph: _core.Graph, x: Tensor, options: Any, y: Layout | None = None) -> Tensor:
    return add(graph, "resize_forward", x=x, y=y, **_resize_attributes(x, options))[0]


def add_resize_backward(graph: _core.Graph, dy: Tensor, options: Any, dx: Layout) -> Tensor:
    return add(graph, "resize_backward", dy=dy, dx=dx, **_resize_attributes(dy, options))[0]


def add_padding(
    graph: _core.Graph, direction: str, before: Any, after: Any, options: Any, **ports: Any
) -> Tensor:
    check_options(options, PadOptions)
    return add(graph, f"padding_{direction}", before=before, after=after, **options, **ports)[0]


def resize(
    x: Any,
    *,
    out: Any = None,
    engine: Engine = "automatic",
    stream: int | None = None,
    **options: Unpack[ResizeOptions],
) -> Any:
    """Give `output`, the spatial extents of the result, or `scales`, or both."""
    return call_layer(_resize, settings_of(options), {"x": x}, {"out": out}, engine, stream)[0]


def resize_backward(
    dy: Any,
    shape: Sequence[int],
    *,
    out: Any = None,
    engine: Engine = "automatic",
    stream: int | None = None,
    **options: Unpack[ResizeOptions],
) -> Any:
    """`shape` is x's, and the options are those of the forward pass."""
    settings = integers("shape", shape), settings_of(options)
    return call_layer(_resize_backward, settings, {"dy": dy}, {"out": out}, engine, stream)[0]


def pad(
    x: Any,
    before: Sequence[int],
    after: Sequence[int] | None = None,
    *,
    out: Any = None,
    engine: Engine = "automatic",
    stream: int | None = None,
    **options: Unpack[PadOptions],
) -> Any:
    """By an amount for each of x's axes. A negative one crops."""
    settings = settings_of({"before": before, "after": after, **options})
    return call_layer(_pad, settings, {"x": x}, {"out": out}, engine, stream)[0]


def pad_backward(
    dy: Any,
    before: Sequence[int],
    after: Sequence[int] | None = None,
    *,
    out: Any = None,
    engine: Engine = "automatic",
    stream: int | None = None,
    **options: Unpack[PadOptions],
) -> Any:
    settings = settings_of({"before": before, "after": after, **options})
    return call_layer(_pad_backward, settings, {"dy": dy}, {"out": out}, engine, stream)[0]


def _resize(settings: Settings, graph: _core.Graph, x: Tensor, out: Any = None) -> list[Tensor]:
    return [add_resize(graph, x, dict(settings), out)]


def _resize_backward(
    settings: Any, graph: _core.Graph, dy: Tensor, out: Any = None
) -> list[Tensor]:
    shape, options = settings
    if len(shape) != len(dy.shape):
        raise Error(Status.BAD_ARGUMENT, f"shape is {shape}; expected dy's {len(dy.shape)} axes")
    if out and out.shape != shape:
        raise Error(Status.BAD_ARGUMENT, f"out has shape {out.shape}; expected {shape}")
    dx = out or Form.of(Layout(*dy.layout)).layout(shape)
    return [add_resize_backward(graph, dy, dict(options), dx)]


def _pad(settings: Settings, graph: _core.Graph, x: Tensor, out: Any = None) -> list[Tensor]:
    (_, before), (_, after), *options = settings
    return [add_padding(graph, "forward", before, after, dict(options), x=x, y=out)]


def _pad_backward(
    settings: Settings, graph: _core.Graph, dy: Tensor, out: Any = None
) -> list[Tensor]:
    (_, before), (_, after), *options = settings
    return [add_padding(graph, "backward", before, after, dict(options), dy=dy, dx=out)]
