"""Batch norm, as a node of a graph and on NumPy and DLPack arrays."""

from typing import Any, NamedTuple

from sailfin import _core
from sailfin._arrays import call_layer
from sailfin._core import Tensor
from sailfin._errors import Error, Status
from sailfin._graph import Engine, Layout
from sailfin._operations import add


class NormParameters(NamedTuple):
    """A norm's tensors. Batch norm's have shape (C,).

    In training it takes the running mean and variance, or neither, and backward the saved mean and
    inverse_std. Otherwise it takes the mean, and either the variance or the inverse_std.
    """

    scale: Tensor | None = None
    bias: Tensor | None = None
    mean: Tensor | None = None
    variance: Tensor | None = None
    inverse_std: Tensor | None = None


class NormResults(NamedTuple):
    """Batch norm saves only in training, and has the last two only with running statistics."""

    y: Tensor
    saved_mean: Tensor | None = None
    saved_inverse_std: Tensor | None = None
    next_mean: Tensor | None = None
    next_variance: Tensor | None = None


class NormGradients(NamedTuple):
    """Those that are neither outputs nor used cost nothing."""

    dx: Tensor
    dscale: Tensor
    dbias: Tensor


def add_batch_norm(
    graph: _core.Graph,
    x: Tensor,
    parameters: NormParameters,
    training: bool,
    epsilon: float,
    momentum: float,
    y: Layout | None = None,
) -> NormResults:
    named = parameters._asdict() | {"x": x, "y": y, "training": training, "epsilon": epsilon}
    if training:
        named |= {"saved_mean": ..., "saved_inverse_std": ...}
    if training and parameters.mean and parameters.variance:
        named["momentum"] = momentum
        named |= {"next_mean": parameters.mean.layout, "next_variance": parameters.variance.layout}
    return NormResults(*add(graph, "batch_norm_forward", **named))


def add_batch_norm_backward(
    graph: _core.Graph,
    dy: Tensor,
    x: Tensor,
    parameters: NormParameters,
    training: bool,
    epsilon: float,
) -> NormGradients:
    named = parameters._asdict() | {"dy": dy, "x": x, "training": training, "epsilon": epsilon}
    named["bias"] = None
    return NormGradients(*add(graph, "batch_norm_backward", **named, dx=..., dscale=..., dbias=...))


def batch_norm(
    x: Any,
    mean: Any = None,
    variance: Any = None,
    scale: Any = None,
    bias: Any = None,
    *,
    training: bool = False,
    epsilon: float = 1e-5,
    momentum: float = 0.1,
    out: Any = None,
    engine: Engine = "automatic",
    stream: int | None = None,
) -> Any:
    """Training uses the batch's statistics, and moves any mean and variance towards them."""
    if not training and (mean is None or variance is None):
        raise Error(
            Status.BAD_ARGUMENT, "batch_norm needs mean and variance, unless it is training"
        )
    arrays = {"x": x, "mean": mean, "variance": variance, "scale": scale, "bias": bias}
    written = {"the updated mean": mean, "the updated variance": variance} if training else {}
    settings = (bool(training), epsilon, momentum)
    return call_layer(_layer, settings, arrays, written | {"out": out}, engine, stream)[-1]


def _layer(
    settings: tuple[bool, float, float], graph: _core.Graph, x: Tensor, **given: Any
) -> list[Tensor]:
    parameters = NormParameters(*map(given.get, NormParameters._fields))
    y, _, _, *running = add_batch_norm(graph, x, parameters, *settings, given.get("out"))
    return [*filter(None, running), y]
