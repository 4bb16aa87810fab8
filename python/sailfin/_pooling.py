"""Pooling on NumPy and DLPack arrays, whose axes are N, C, then spatial, whatever their strides."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

import numpy as np

from sailfin import _core
from sailfin._arrays import Call, layout_of, place_of
from sailfin._errors import Error, Status
from sailfin._graph import Dims, Engine, Layout, Program, build, cached
from sailfin._library import handle
from sailfin._operations import add

PerAxis = int | Sequence[int]
Mode = Literal["max", "average", "lp"]
AutoPad = Literal["none", "valid", "same_upper", "same_lower"]
IndexKind = Literal["compact", "pytorch", "onnx", "onnx_column_major"]


class Geometry(TypedDict, total=False):
    """Where the windows lie. One integer stands for every spatial axis."""

    stride: PerAxis
    pad: PerAxis
    pad_after: PerAxis
    dilation: PerAxis
    auto_pad: AutoPad
    ceil_mode: bool
    adaptive: PerAxis


class Pooling(NamedTuple):
    """sailfin::Pooling, in a form that can key a cache."""

    mode: str
    window: Dims = ()
    stride: Dims = ()
    pad: Dims = ()
    pad_after: Dims = ()
    dilation: Dims = ()
    adaptive: Dims = ()
    auto_pad: str = "none"
    ceil_mode: bool = False
    count_pads: bool = False
    divisor: int | None = None
    p: float | None = None
    indices: str | None = None


def describe_pooling(
    axes: int, rule: Pooling, window: PerAxis | None, geometry: Geometry
) -> Pooling:
    """The rule, with its windows."""
    if unknown := geometry.keys() - Geometry.__annotations__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given: dict[str, Any] = {"window": window, **geometry}
    for name in given.keys() - {"auto_pad", "ceil_mode"}:
        given[name] = per_axis(name, given[name], axes)
    for name, value in (("auto_pad", given.get("auto_pad")), ("mode", rule.mode)):
        if isinstance(value, str):
            given[name] = value.lower()
    return rule._replace(**given)


def add_pooling(
    graph: _core.Graph,
    pooling: Pooling,
    x: _core.Tensor,
    y: Layout | None = None,
    indices: Layout | None = None,
) -> list[_core.Tensor]:
    wanted = (indices or ...) if pooling.indices else None
    return add(graph, "pooling_forward", **_settings(pooling), x=x, y=y, indices=wanted)


def add_pooling_backward(
    graph: _core.Graph, pooling: Pooling, dx: Layout, **tensors: _core.Tensor | None
) -> list[_core.Tensor]:
    return add(graph, "pooling_backward", **_settings(pooling), **tensors, dx=dx)


def _settings(pooling: Pooling) -> dict[str, Any]:
    """Defaults stay unset, since most attributes apply to only some kinds of pooling."""
    usual = Pooling._field_defaults
    given = {name: each for name, each in pooling._asdict().items() if each != usual.get(name)}
    given["index_kind"] = given.pop("indices", None)
    return given


class PoolingPlan:
    """One pooling problem, checked and compiled for arrays of x's shape, type and device.

    Arrays with other strides than x's may be passed too; each new layout is planned on first use.
    """

    def __init__(
        self,
        x: Any,
        mode: Mode,
        window: PerAxis | None = None,
        *,
        count_pads: bool = False,
        divisor: int | None = None,
        p: float | None = None,
        indices: IndexKind | None = None,
        engine: Engine = "automatic",
        **geometry: Unpack[Geometry],
    ) -> None:
        self._place = place_of("x", x)
        self._x = layout_of("x", x)
        self._engine = engine
        self._pooling = describe_pooling(
            len(self._x.shape) - 2,
            Pooling(mode, count_pads=count_pads, divisor=divisor, p=p, indices=indices),
            window,
            geometry,
        )
        self._program = _plan_forward(handle(*self._place), engine, self._pooling, self._x)

    @property
    def output_shape(self) -> Dims:
        return next(iter(self._program.outputs.values())).shape

    @property
    def kernels(self) -> list[str]:
        """The names of the kernels that forward runs for x."""
        return self._program.plan.kernels

    def explain(self) -> str:
        """Every candidate for forward, and why it was taken or refused."""
        return self._program.plan.explain()

    def forward(self, x: Any, *, out: Any = None, stream: int | None = None) -> Any:
        """Returns y, or (y, indices) if the plan has indices; `out` takes the same form."""
        call = Call(self._place, stream)
        view = call.view("x", x)
        layout = Layout(*view.layout)
        if layout[:2] != self._x[:2]:
            message = f"x is {layout.type} {layout.shape}; expected {self._x.type} {self._x.shape}"
            raise Error(Status.BAD_ARGUMENT, message)
        targets = _targets(call, out, len(self._program.outputs))
        layouts = [Layout(*target.layout) for _, target in targets]
        program = _plan_forward(call.device, self._engine, self._pooling, layout, *layouts)
        results = call.run(program, [view], targets, as_numpy=isinstance(x, np.ndarray))
        return tuple(results) if self._pooling.indices else results[0]

    def backward(
        self,
        dy: Any,
        *,
        x: Any = None,
        y: Any = None,
        indices: Any = None,
        out: Any = None,
        stream: int | None = None,
    ) -> Any:
        """Returns dx. Max pooling needs indices, or x if the plan has none; Lp needs x and y."""
        call = Call(self._place, stream)
        saved = {"x": x, "y": y, "indices": indices}
        views = {"dy": call.view("dy", dy)}
        views |= {
            name: call.view(name, array) for name, array in saved.items() if array is not None
        }
        targets = _targets(call, out, 1)
        dx = Layout(*(targets[0][1].layout if targets else _core.packed(self._x)))
        if dx[:2] != self._x[:2]:
            message = f"out is {dx.type} {dx.shape}; expected {self._x.type} {self._x.shape}"
            raise Error(Status.BAD_ARGUMENT, message)
        pooling = self._pooling._replace(indices=None) if indices is None else self._pooling
        inputs = tuple((name, Layout(*view.layout)) for name, view in views.items())
        program = _plan_backward(call.device, self._engine, pooling, dx, inputs)
        return call.run(program, views.values(), targets, as_numpy=isinstance(dy, np.ndarray))[0]


def max_pool(
    x: Any,
    window: PerAxis | None = None,
    *,
    indices: IndexKind | None = None,
    out: Any = None,
    engine: Engine = "automatic",
    stream: int | None = None,
    **geometry: Unpack[Geometry],
) -> Any:
    """Each window's greatest value; with `indices`, also where it was."""
    plan = PoolingPlan(x, "max", window, indices=indices, engine=engine, **geometry)
    return plan.forward(x, out=out, stream=stream)


def avg_pool(
    x: Any,
    window: PerAxis | None = None,
    *,
    count_pads: bool = False,
    divisor: int | None = None,
    out: Any = None,
    engine: Engine = "automatic",
    stream: int | None = None,
    **geometry: Unpack[Geometry],
) -> Any:
    """Each window's mean, or its sum over `divisor`."""
    plan = PoolingPlan(
        x, "average", window, count_pads=count_pads, divisor=divisor, engine=engine, **geometry
    )
    return plan.forward(x, out=out, stream=stream)


def lp_pool(
    x: Any,
    window: PerAxis | None = None,
    *,
    p: float = 2,
    out: Any = None,
    engine: Engine = "automatic",
    stream: int | None = None,
    **geometry: Unpack[Geometry],
) -> Any:
    """Each window's p-norm, for any p above 0, or infinity."""
    plan = PoolingPlan(x, "lp", window, p=p, engine=engine, **geometry)
    return plan.forward(x, out=out, stream=stream)


def per_axis(name: str, value: Any, axes: int) -> Dims:
    if value is None:
        return ()
    try:
        return tuple(map(operator.index, value if np.ndim(value) else [value] * axes))
    except (TypeError, ValueError):
        message = f"{name} is {value!r}; expected an integer, or one for each spatial axis"
        raise Error(Status.BAD_ARGUMENT, message) from None


def _targets(call: Call, out: Any, count: int) -> list[tuple[Any, _core.View]]:
    if out is None:
        return []
    if count > 1 and not (isinstance(out, tuple) and len(out) == count):
        raise Error(Status.BAD_ARGUMENT, "out must be the tuple (y, indices)")
    arrays = out if count > 1 else [out]
    return [(array, call.view("out", array, writable=True)) for array in arrays]


@cached
def _plan_forward(
    device: _core.Handle, engine: str, pooling: Pooling, x: Layout, *out: Layout
) -> Program:
    def define(graph: _core.Graph, x: _core.Tensor) -> list[_core.Tensor]:
        return add_pooling(graph, pooling, x, *out)

    return build(device, define, {"x": x}, engine)


@cached
def _plan_backward(
    device: _core.Handle,
    engine: str,
    pooling: Pooling,
    dx: Layout,
    inputs: tuple[tuple[str, Layout], ...],
) -> Program:
    def define(graph: _core.Graph, **tensors: _core.Tensor) -> list[_core.Tensor]:
        return add_pooling_backward(graph, pooling, dx, **tensors)

    return build(device, define, dict(inputs), engine)
