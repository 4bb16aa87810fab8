"""Group, instance, layer and RMS norm, and softmax: as nodes of a graph, and on arrays."""

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

from sailfin import _core
from sailfin._arrays import Settings, call_layer, settings_of
from sailfin._batch_norm import NormGradients, NormParameters, NormResults
from sailfin._core import Tensor
from sailfin._errors import Error, Status
from sailfin._graph import Engine, Layout
from sailfin._operations import add, axes_of, check_options


class NormOptions(TypedDict, total=False):
    axes: int | Sequence[int] | None
    groups: int | None
    rms: bool
    epsilon: float


def _attributes(x: Tensor, parameters: NormParameters, options: Any) -> dict[str, Any]:
    check_options(options, NormOptions)
    if parameters.variance:
        raise Error(Status.BAD_ARGUMENT, "norm takes no variance")
    axes = options.get("axes")
    listed = None if axes is None else axes_of(x, axes)
    return {**options, "axes": listed, "x": x, "scale": parameters.scale}


def add_norm(
    graph: _core.Graph, x: Tensor, parameters: NormParameters, options: Any, y: Layout | None = None
) -> NormResults:
    if parameters.mean or parameters.inverse_std:
        raise Error(Status.BAD_ARGUMENT, "norm computes its statistics, so none can be given")
    named = _attributes(x, parameters, options) | {"bias": parameters.bias, "y": y}
    mean = None if options.get("rms") else ...
    *means, inverse_std, result = add(graph, "norm_forward", **named, mean=mean, inverse_std=...)
    return NormResults(result, means[0] if means else None, inverse_std)


def add_norm_backward(
    graph: _core.Graph,
    dy: Tensor,
    x: Tensor,
    parameters: NormParameters,
    options: Any,
    dx: Layout | None = None,
) -> NormGradients:
    """A bias is not read, but gives dbias its type and shape."""
    named = _attributes(x, parameters, options)
    named |= {"dy": dy, "mean": parameters.mean, "inverse_std": parameters.inverse_std}
    dbias = Layout(parameters.bias.dtype, parameters.bias.shape) if parameters.bias else ...
    results = add(graph, "norm_backward", **named, dx=dx or ..., dscale=..., dbias=dbias)
    return NormGradients(*results)


def add_softmax(
    graph: _core.Graph, x: Tensor, axis: int, log: bool, y: Layout | None = None
) -> Tensor:
    return add(graph, "softmax_forward", x=x, y=y, axis=axes_of(x, [axis])[0], log=log)[0]


def add_softmax_backward(
    graph: _core.Graph, dy: Tensor, y: Tensor, axis: int, log: bool, dx: Layout | None = None
) -> Tensor:
    return add(graph, "softmax_backward", dy=dy, y=y, dx=dx, axis=axes_of(y, [axis])[0], log=log)[0]


def norm(
    x: Any,
    scale: Any = None,
    bias: Any = None,
    *,
    out: Any = None,
    engine: Engine = "automatic",
    stream: int | None = None,
    **options: Unpack[NormOptions],
) -> Any:
    """By default over the last axis. Any scale and bias broadcast to x."""
    arrays = {"x": x, "scale": scale, "bias": bias}
    return call_layer(_norm, settings_of(options), arrays, {"out": out}, engine, stream)[0]


def norm_backward(
    dy: Any,
    x: Any,
    scale: Any = None,
    *,
    out: Any = None,
    engine: Engine = "automatic",
    stream: int | None = None,
    **options: Unpack[NormOptions],
) -> tuple[Any, ...]:
    """Returns dx, which goes to any `out`, dscale and dbias. It works the statistics out again."""
    arrays, settings = {"dy": dy, "x": x, "scale": scale}, settings_of(options)
    return tuple(call_layer(_norm_backward, settings, arrays, {"out": out}, engine, stream))


def softmax(
    x: Any,
    axis: int = -1,
    *,
    log: bool = False,
    out: Any = None,
    engine: Engine = "automatic",
    stream: int | None = None,
) -> Any:
    return call_layer(_softmax, (axis, bool(log)), {"x": x}, {"out": out}, engine, stream)[0]


def softmax_backward(
    dy: Any,
    y: Any,
    axis: int = -1,
    *,
    log: bool = False,
    out: Any = None,
    engine: Engine = "automatic",
    stream: int | None = None,
) -> Any:
    arrays = {"dy": dy, "y": y}
    return call_layer(_softmax_backward, (axis, bool(log)), arrays, {"out": out}, engine, stream)[0]


def _norm(
    settings: Settings, graph: _core.Graph, x: Tensor, out: Any = None, **given: Tensor
) -> list[Tensor]:
    return [add_norm(graph, x, NormParameters(**given), dict(settings), out).y]


def _norm_backward(
    settings: Settings, graph: _core.Graph, dy: Tensor, x: Tensor, out: Any = None, **given: Tensor
) -> list[Tensor]:
    _, mean, inverse_std, *_ = add_norm(graph, x, NormParameters(), dict(settings))
    parameters = NormParameters(**given, mean=mean, inverse_std=inverse_std)
    return [*add_norm_backward(graph, dy, x, parameters, dict(settings), out)]


def _softmax(
    settings: tuple[int, bool], graph: _core.Graph, x: Tensor, out: Any = None
) -> list[Tensor]:
    return [add_softmax(graph, x, *settings, out)]


def _softmax_backward(
    settings: tuple[int, bool], graph: _core.Graph, dy: Tensor, y: Tensor, out: Any = None
) -> list[Tensor]:
    return [add_softmax_backward(graph, dy, y, *settings, out)]
