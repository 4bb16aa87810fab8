"""Graphs of many operations. Tensors' axes are N, C, then spatial, whatever their strides."""

import contextlib
from collections.abc import Sequence
from typing import Any, Literal, Self, Unpack

import numpy as np
from numpy.typing import DTypeLike

from sailfin import _core, _pooling
from sailfin._arrays import Place, layout_of
from sailfin._batch_norm import (
    NormGradients,
    NormParameters,
    NormResults,
    add_batch_norm,
    add_batch_norm_backward,
)
from sailfin._convolution import ConvOptions, add_convolution, describe_convolution
from sailfin._dropout import add_dropout
from sailfin._errors import Error, Status
from sailfin._graph import Engine, Layout
from sailfin._library import Device, handle
from sailfin._norm import (
    NormOptions,
    add_norm,
    add_norm_backward,
    add_softmax,
    add_softmax_backward,
)
from sailfin._operations import OPERATIONS, add, axes_of, choice, integers
from sailfin._plan import Plan
from sailfin._pointwise import (
    Activation,
    add_cast,
    add_concatenation,
    add_pointwise,
    add_pointwise_backward,
)
from sailfin._pooling import IndexKind, Mode, PerAxis, Pooling, describe_pooling
from sailfin._resampling import (
    PadOptions,
    ResizeOptions,
    add_padding,
    add_resize,
    add_resize_backward,
)

Tensor = _core.Tensor

_TYPES = OPERATIONS["convolution_fprop"]["attributes"]["compute_type"]["choices"]


class Graph:
    """Each method that adds an operation checks it, and returns its results with their shapes.

    Results that are not marked as outputs are virtual, and fusion may never store them.
    """

    def __init__(self) -> None:
        self._graph = _core.Graph()
        self._declared: set[Tensor] = set()
        self._marked: set[Tensor] = set()

    def input(
        self,
        name: str,
        like: Any = None,
        *,
        dtype: DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
    ) -> Tensor:
        """Laid out like an array, or as given: by default f32 and row-major.

        Strides count elements.
        """
        if like is not None and dtype is None and shape is None and strides is None:
            layout = layout_of(name, like)
        elif like is None and shape is not None:
            layout = _layout("f32" if dtype is None else dtype, shape, strides)
        else:
            message = f"input {name!r} takes either an array, or a shape with any dtype and strides"
            raise Error(Status.BAD_ARGUMENT, message)
        tensor = self._graph.input(name, layout)
        self._declared.add(tensor)
        return tensor

    def scalar(self, name: str, dtype: DTypeLike = "f32") -> Tensor:
        """An input that each run gives a number for. Pointwise operations take it."""
        tensor = self._graph.input(name, _layout(dtype, ())._replace(alignment=8, on_host=True))
        self._declared.add(tensor)
        return tensor

    def output(self, result: Tensor) -> Tensor:
        """Makes a run store this result, and returns it."""
        self._marked.add(self._graph.output(result))
        return result

    def inputs(self) -> list[Tensor]:
        """Those that an operation reads, in the order of their uids."""
        return self._graph.inputs()

    def outputs(self) -> list[Tensor]:
        """In the order of their uids."""
        return self._graph.outputs()

    def build(
        self,
        device: str | Device = "cpu",
        *,
        engine: Engine = "automatic",
        fuse: bool = True,
        allow_tf32: bool = False,
        choose_layouts: bool = False,
    ) -> Plan:
        """For one of devices(), for "cpu", or for "cuda" or "hip" with an optional ":N"."""
        if isinstance(device, Device):
            device = f"{device.kind}:{device.ordinal}"
        kind, colon, ordinal = device.lower().partition(":")
        if colon and not ordinal.isdecimal():
            message = f"device is {device!r}; expected cpu, or cuda or hip with an optional :N"
            raise Error(Status.BAD_ARGUMENT, message)
        place = Place(kind, int(ordinal or 0))
        outputs = self.outputs()
        if strays := self._marked.difference(outputs):
            message = f"{strays.pop()} is marked as an output, but nothing in this graph writes it"
            raise Error(Status.BAD_ARGUMENT, message)
        if not outputs:
            raise Error(Status.BAD_ARGUMENT, "the graph has no outputs: mark one with output()")
        plan = self._graph.build(handle(*place), engine, False, allow_tf32, fuse, choose_layouts)
        return Plan(place, self._graph, plan, self._declared)

    def graphviz(self) -> str:
        return self._graph.graphviz()

    def to_json(self) -> str:
        return self._graph.json()

    @classmethod
    def from_json(cls, json: str | bytes) -> Self:
        graph = cls()
        graph._graph = _core.Graph.from_json(json.encode() if isinstance(json, str) else json)
        return graph

    def pointwise(self, function: Activation | str, *operands: Tensor | float) -> Tensor:
        """Any function, of as many tensors and numbers as it takes."""
        return add_pointwise(self._graph, function, *operands)

    def add(self, x: Tensor | float, other: Tensor | float) -> Tensor:
        return self.pointwise("add", x, other)

    def subtract(self, x: Tensor | float, other: Tensor | float) -> Tensor:
        return self.pointwise("subtract", x, other)

    def multiply(self, x: Tensor | float, other: Tensor | float) -> Tensor:
        return self.pointwise("multiply", x, other)

    def divide(self, x: Tensor | float, other: Tensor | float) -> Tensor:
        return self.pointwise("divide", x, other)

    def activate(self, x: Tensor, activation: Activation | str) -> Tensor:
        return self.pointwise(activation, x)

    def activate_backward(self, dy: Tensor, at: Tensor, activation: Activation | str) -> Tensor:
        """`at` is y for sigmoid and tanh, x or y for ReLU and clip, and otherwise x."""
        return add_pointwise_backward(self._graph, dy, at, activation)

    def cast(
        self, x: Tensor, dtype: DTypeLike | None = None, strides: Sequence[int] | None = None
    ) -> Tensor:
        """To another type, other strides, or both."""
        steps = _packed(x).strides if strides is None else strides
        y = _layout(x.dtype if dtype is None else dtype, x.shape, steps)
        return add_cast(self._graph, x, y)

    def sum_to(self, x: Tensor, shape: Sequence[int], dtype: DTypeLike | None = None) -> Tensor:
        """The gradient of a broadcast from that shape."""
        return self._add("sum", x=x, y=_layout(x.dtype if dtype is None else dtype, shape))

    def reduce(
        self,
        x: Tensor,
        reducer: Literal["sum", "mean", "max"],
        axes: int | Sequence[int] | None = None,
        *,
        keep_axes: bool = False,
    ) -> Tensor:
        """By default over all axes."""
        listed = None if axes is None else axes_of(x, axes)
        return self._add("reduction", x=x, reducer=reducer, axes=listed, keep_axes=keep_axes)

    def concatenate(self, parts: Sequence[Tensor], axis: int = 1) -> Tensor:
        return add_concatenation(self._graph, parts, axes_of(parts[0], axis)[0] if parts else axis)

    def slice(self, x: Tensor, start: int, count: int, axis: int = 1, *, step: int = 1) -> Tensor:
        """`count` elements from `start`. The step may be negative."""
        every = None if step == 1 else step
        return self._add(
            "slice", x=x, axis=axes_of(x, axis)[0], start=start, count=count, step=every
        )

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """x's elements, counted in row-major order, in another shape."""
        return self._add("reshape", x=x, y=_layout(x.dtype, shape))

    def permute(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        """As NumPy's transpose."""
        return self._add("permutation", x=x, axes=axes_of(x, axes))

    def matmul(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        """a [..., M, K] times b [..., K, N], plus any bias [N]. Leading axes broadcast."""
        return self._add("matmul", a=a, b=b, bias=bias)

    def quantize(
        self, x: Tensor, scale: Tensor | float, zero_point: Tensor | int, dtype: DTypeLike
    ) -> Tensor:
        """round(x / scale) + zero_point, kept within u8 or i8."""
        return self.cast(self.add(self.activate(self.divide(x, scale), "round"), zero_point), dtype)

    def dequantize(self, q: Tensor, scale: Tensor | float, zero_point: Tensor | int) -> Tensor:
        return self.multiply(self.subtract(q, zero_point), scale)

    def conv_int8(
        self, x: Tensor, zero_point: int, w: Tensor, **options: Unpack[ConvOptions]
    ) -> Tensor:
        """Convolves x - zero_point with a w of i8. Returns the exact sums as f32."""
        geometry = describe_convolution(len(w.shape), options)
        named = {name: value for name, value in geometry._asdict().items() if value != ()}
        return self._add("convolution_fprop", x=x, w=w, zero_point=zero_point, **named)

    def matmul_int8(self, a: Tensor, zero_point: int, b: Tensor) -> Tensor:
        """Likewise, the matrix product of a - zero_point and b."""
        return self._add("matmul", a=a, b=b, zero_point=zero_point)

    def batch_norm(
        self,
        x: Tensor,
        parameters: NormParameters,
        *,
        training: bool = False,
        epsilon: float = 1e-5,
        momentum: float = 0.1,
    ) -> NormResults:
        return add_batch_norm(self._graph, x, parameters, training, epsilon, momentum)

    def batch_norm_backward(
        self,
        dy: Tensor,
        x: Tensor,
        parameters: NormParameters,
        *,
        training: bool = False,
        epsilon: float = 1e-5,
    ) -> NormGradients:
        return add_batch_norm_backward(self._graph, dy, x, parameters, training, epsilon)

    def norm(
        self, x: Tensor, parameters: NormParameters | None = None, **options: Unpack[NormOptions]
    ) -> NormResults:
        """By default over the last axis. Any scale and bias broadcast to x."""
        return add_norm(self._graph, x, parameters or NormParameters(), options)

    def norm_backward(
        self, dy: Tensor, x: Tensor, parameters: NormParameters, **options: Unpack[NormOptions]
    ) -> NormGradients:
        """It takes the saved mean and inverse_std. A bias gives only dbias's type and shape."""
        return add_norm_backward(self._graph, dy, x, parameters, options)

    def softmax(self, x: Tensor, axis: int = -1, *, log: bool = False) -> Tensor:
        return add_softmax(self._graph, x, axis, log)

    def softmax_backward(
        self, dy: Tensor, y: Tensor, axis: int = -1, *, log: bool = False
    ) -> Tensor:
        return add_softmax_backward(self._graph, dy, y, axis, log)

    def resize(self, x: Tensor, **options: Unpack[ResizeOptions]) -> Tensor:
        """Give `output`, the spatial extents of the result, or `scales`, or both."""
        return add_resize(self._graph, x, options)

    def resize_backward(
        self, dy: Tensor, *, like: Tensor, **options: Unpack[ResizeOptions]
    ) -> Tensor:
        """`like` is x, which is not read."""
        return add_resize_backward(self._graph, dy, options, _packed(like))

    def pad(
        self,
        x: Tensor,
        before: Sequence[int],
        after: Sequence[int] | None = None,
        **options: Unpack[PadOptions],
    ) -> Tensor:
        """By an amount for each of x's axes. A negative one crops."""
        return add_padding(self._graph, "forward", before, after, options, x=x)

    def pad_backward(
        self,
        dy: Tensor,
        before: Sequence[int],
        after: Sequence[int] | None = None,
        **options: Unpack[PadOptions],
    ) -> Tensor:
        return add_padding(self._graph, "backward", before, after, options, dy=dy)

    def conv(
        self, x: Tensor, w: Tensor, bias: Tensor | None = None, **options: Unpack[ConvOptions]
    ) -> Tensor:
        geometry = describe_convolution(len(w.shape), options)
        return add_convolution(self._graph, "fprop", geometry, None, x, w, bias)[0]

    def conv_transpose(
        self,
        x: Tensor,
        w: Tensor,
        bias: Tensor | None = None,
        *,
        output_padding: PerAxis = 0,
        **options: Unpack[ConvOptions],
    ) -> Tensor:
        geometry = describe_convolution(len(w.shape), options, output_padding)
        return add_convolution(self._graph, "dgrad", geometry, None, x, w, bias)[0]

    def conv_dgrad(
        self, dy: Tensor, w: Tensor, *, like: Tensor, **options: Unpack[ConvOptions]
    ) -> Tensor:
        """`like` is x, which is not read."""
        geometry = describe_convolution(len(w.shape), options)
        return add_convolution(self._graph, "dgrad", geometry, _packed(like), dy, w)[0]

    def conv_wgrad(
        self, dy: Tensor, x: Tensor, *, like: Tensor, **options: Unpack[ConvOptions]
    ) -> Tensor:
        """`like` is w, which is not read."""
        geometry = describe_convolution(len(x.shape), options)
        return add_convolution(self._graph, "wgrad", geometry, _packed(like), dy, x)[0]

    def pool(
        self,
        x: Tensor,
        mode: Mode,
        window: PerAxis | None = None,
        *,
        count_pads: bool = False,
        divisor: int | None = None,
        p: float | None = None,
        indices: IndexKind | None = None,
        **geometry: Unpack[_pooling.Geometry],
    ) -> Any:
        """Returns y, or with `indices` the pair of both."""
        rule = Pooling(mode, count_pads=count_pads, divisor=divisor, p=p, indices=indices)
        results = _pooling.add_pooling(
            self._graph, describe_pooling(len(x.shape) - 2, rule, window, geometry), x
        )
        return tuple(results) if indices else results[0]

    def pool_backward(
        self,
        dy: Tensor,
        x: Tensor,
        mode: Mode,
        window: PerAxis | None = None,
        *,
        count_pads: bool = False,
        divisor: int | None = None,
        p: float | None = None,
        y: Tensor | None = None,
        indices: Tensor | None = None,
        index_kind: IndexKind = "compact",
        **geometry: Unpack[_pooling.Geometry],
    ) -> Tensor:
        """Max pooling reads the indices or else x, and Lp pooling reads x and y."""
        kind = index_kind if indices else None
        rule = Pooling(mode, count_pads=count_pads, divisor=divisor, p=p, indices=kind)
        pooling = describe_pooling(len(x.shape) - 2, rule, window, geometry)
        read = None if pooling.mode == "average" or indices else x
        saved = {"x": read, "y": y, "indices": indices}
        return _pooling.add_pooling_backward(self._graph, pooling, _packed(x), dy=dy, **saved)[0]

    def dropout(self, x: Tensor, p: float, seed: Tensor, noise_shape: Sequence[int] = ()) -> Tensor:
        """`seed` is two i64: a seed and an offset. With dy for x, this is the gradient."""
        return add_dropout(self._graph, x, seed, p, noise_shape)[0]

    def _add(self, kind: str, /, **named: Any) -> Tensor:
        return add(self._graph, kind, **named)[0]


def _type_name(dtype: Any) -> str:
    """Our own names come first: to NumPy, "f16" and "i8" count bytes."""
    if isinstance(dtype, str) and dtype.lower() in _TYPES:
        return dtype.lower()
    spelled = str(dtype)
    with contextlib.suppress(TypeError, ValueError):
        spelled = str(np.dtype(dtype))
    name = spelled.lower().replace("float", "f").replace("uint", "u").replace("int", "i")
    return choice("dtype", name if name in _TYPES else dtype, _TYPES)


def _layout(dtype: Any, shape: Sequence[int], strides: Sequence[int] | None = None) -> Layout:
    steps = () if strides is None else integers("strides", strides)
    return Layout(_type_name(dtype), integers("shape", shape), steps)


def _packed(tensor: Tensor) -> Layout:
    return Layout(*_core.packed(tensor.layout))
