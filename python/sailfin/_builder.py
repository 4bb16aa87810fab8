"""Graphs of many operations. Tensors' axes are N, C, then spatial, whatever their strides."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self, TypedDict, Unpack

from sailfin import _core, _pooling
from sailfin._arrays import Place, layout_of
from sailfin._errors import Error, Status
from sailfin._graph import Dims, Engine, Layout
from sailfin._library import Device, handle
from sailfin._plan import Plan
from sailfin._pooling import IndexKind, Mode, PerAxis, Pooling, describe_pooling, per_axis

Tensor = _core.Tensor
Function = Literal[
    "relu", "clip", "leaky_relu", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh", "hard_swish"
]


class Activation(NamedTuple):
    """Clip takes low and high, and leaky ReLU its slope."""

    function: Function
    low: float | None = None
    high: float | None = None
    slope: float | None = None


class NormParameters(NamedTuple):
    """Batch norm's tensors of shape (C,).

    Training's forward takes the running mean and variance, or neither. Everything else takes the
    mean, and either the variance or the inverse_std; training's backward takes the saved ones.
    """

    scale: Tensor | None = None
    bias: Tensor | None = None
    mean: Tensor | None = None
    variance: Tensor | None = None
    inverse_std: Tensor | None = None


class NormResults(NamedTuple):
    """Only training has more than y, and only with running statistics the last two."""

    y: Tensor
    saved_mean: Tensor | None
    saved_inverse_std: Tensor | None
    next_mean: Tensor | None
    next_variance: Tensor | None


class NormGradients(NamedTuple):
    """Those that are neither outputs nor used cost nothing."""

    dx: Tensor
    dscale: Tensor
    dbias: Tensor


class ConvOptions(TypedDict, total=False):
    """One integer stands for every spatial axis."""

    stride: PerAxis
    pad: PerAxis
    pad_after: PerAxis
    dilation: PerAxis
    auto_pad: _pooling.AutoPad
    groups: int


class Geometry(NamedTuple):
    """A convolution's."""

    stride: Dims
    pad: Dims
    pad_after: Dims
    dilation: Dims
    groups: int
    # Set for a transposed layer only.
    output_padding: Dims = ()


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
        dtype: str | None = None,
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
    ) -> Plan:
        """For one of devices(), for "cpu", or for "cuda" or "hip" with an optional ":N"."""
        if isinstance(device, Device):
            device = f"{device.kind}:{device.ordinal}"
        kind, colon, ordinal = device.partition(":")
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
        plan = self._graph.build(handle(*place), engine, False, allow_tf32, fuse)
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

    def add(self, x: Tensor, other: Tensor) -> Tensor:
        return _core.add(self._graph, x, other)

    def multiply(self, x: Tensor, other: Tensor) -> Tensor:
        return _core.multiply(self._graph, x, other)

    def cast(
        self, x: Tensor, dtype: str | None = None, strides: Sequence[int] | None = None
    ) -> Tensor:
        """To another type, other strides, or both."""
        y = _packed(x)
        layout = _layout(dtype or y.type, y.shape, y.strides if strides is None else strides)
        return _core.cast(self._graph, x, layout)

    def sum_to(self, x: Tensor, shape: Sequence[int], dtype: str | None = None) -> Tensor:
        """The gradient of a broadcast from that shape."""
        return _core.sum_to(self._graph, x, _layout(dtype or x.dtype, shape))

    def activate(self, x: Tensor, activation: Activation | Function) -> Tensor:
        return _core.activate(self._graph, x, _activation(activation))

    def activate_backward(
        self, dy: Tensor, at: Tensor, activation: Activation | Function
    ) -> Tensor:
        """`at` is y for sigmoid and tanh, x or y for ReLU and clip, and otherwise x."""
        return _core.activate_backward(self._graph, dy, at, _activation(activation))

    def concatenate(self, parts: Sequence[Tensor], axis: int = 1) -> Tensor:
        return _core.concatenate(self._graph, parts, _axis(parts[0], axis) if parts else axis)

    def slice(self, x: Tensor, start: int, count: int, axis: int = 1) -> Tensor:
        return _core.slice(self._graph, x, _axis(x, axis), start, count)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """x's elements, counted in row-major order, in another shape."""
        return _core.reshape(self._graph, x, shape)

    def batch_norm(
        self,
        x: Tensor,
        parameters: NormParameters,
        *,
        training: bool = False,
        epsilon: float = 1e-5,
        momentum: float = 0.1,
    ) -> NormResults:
        return NormResults(
            *_core.batch_norm(self._graph, x, parameters, training, epsilon, momentum)
        )

    def batch_norm_backward(
        self,
        dy: Tensor,
        x: Tensor,
        parameters: NormParameters,
        *,
        training: bool = False,
        epsilon: float = 1e-5,
    ) -> NormGradients:
        return NormGradients(
            *_core.batch_norm_backward(self._graph, dy, x, parameters, training, epsilon)
        )

    def conv(
        self, x: Tensor, w: Tensor, bias: Tensor | None = None, **options: Unpack[ConvOptions]
    ) -> Tensor:
        return self._convolve("fprop", options, x, w, bias=bias)

    def conv_transpose(
        self,
        x: Tensor,
        w: Tensor,
        bias: Tensor | None = None,
        *,
        output_padding: PerAxis = 0,
        **options: Unpack[ConvOptions],
    ) -> Tensor:
        return self._convolve("dgrad", options, x, w, bias=bias, output_padding=output_padding)

    def conv_dgrad(
        self, dy: Tensor, w: Tensor, *, like: Tensor, **options: Unpack[ConvOptions]
    ) -> Tensor:
        """`like` is x, which is not read."""
        return self._convolve("dgrad", options, dy, w, result=_packed(like))

    def conv_wgrad(
        self, dy: Tensor, x: Tensor, *, like: Tensor, **options: Unpack[ConvOptions]
    ) -> Tensor:
        """`like` is w, which is not read."""
        return self._convolve("wgrad", options, dy, x, result=_packed(like))

    def _convolve(
        self,
        direction: str,
        options: ConvOptions,
        *inputs: Tensor,
        bias: Tensor | None = None,
        result: Layout | None = None,
        output_padding: PerAxis | None = None,
    ) -> Tensor:
        if unknown := options.keys() - ConvOptions.__annotations__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        a, b = inputs
        given: dict[str, Any] = {**options, "output_padding": output_padding}
        lists = {
            name: per_axis(name, given.get(name), len(b.shape) - 2)
            for name in Geometry._fields
            if name != "groups"
        }
        geometry = Geometry(groups=options.get("groups", 1), **lists)
        auto_pad = options.get("auto_pad", "none")
        return _core.convolve(
            self._graph, direction, geometry, result, a, b, bias, auto_pad=auto_pad
        )[0]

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
        results = _core.pool(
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
        read = None if mode == "average" or indices else x
        return _core.pool_backward(self._graph, pooling, _packed(x), dy, read, y, indices)[0]

    def dropout(self, x: Tensor, p: float, seed: Tensor, noise_shape: Sequence[int] = ()) -> Tensor:
        """`seed` is two i64: a seed and an offset. With dy for x, this is the gradient."""
        return _core.dropout(self._graph, x, seed, p, noise_shape)[0]


def _layout(dtype: str, shape: Sequence[int], strides: Sequence[int] | None = None) -> Layout:
    if not isinstance(dtype, str):
        raise Error(Status.BAD_ARGUMENT, f"dtype is {dtype!r}; expected a name, such as 'f32'")
    steps = () if strides is None else _integers("strides", strides)
    return Layout(dtype, _integers("shape", shape), steps)


def _integers(name: str, values: Sequence[int]) -> Dims:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        message = f"{name} is {values!r}; expected a sequence of integers"
        raise Error(Status.BAD_ARGUMENT, message) from None


def _axis(tensor: Tensor, axis: int) -> int:
    """A negative one counts from the end."""
    rank = len(tensor.shape)
    return axis + rank if -rank <= axis < 0 else axis


def _packed(tensor: Tensor) -> Layout:
    return Layout(*_core.packed(tensor.layout))


def _activation(given: Activation | Function) -> Activation:
    return given if isinstance(given, Activation) else Activation(given)
