"""Pointwise operations and concatenation, as nodes of a graph."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

from sailfin import _core
from sailfin._core import Tensor
from sailfin._errors import Error, Status
from sailfin._graph import Layout
from sailfin._operations import FUNCTIONS, OPERATIONS, add, choice

_MOST_PARTS = len(OPERATIONS["concatenation"]["inputs"])


class Activation(NamedTuple):
    """A function, with those of its parameters that do not have their defaults."""

    function: str
    low: float | None = None
    high: float | None = None
    slope: float | None = None
    alpha: float | None = None
    beta: float | None = None
    threshold: float | None = None
    scale: float | None = None
    shift: float | None = None


def add_pointwise(
    graph: _core.Graph, function: Activation | str, *operands: Any, y: Layout | None = None
) -> Tensor:
    settings = _settings(function)
    names = FUNCTIONS[choice("function", settings["function"], FUNCTIONS)]["operands"]
    if len(operands) != len(names):
        message = f"{settings['function']} takes {', '.join(names)}; it was given {len(operands)}"
        raise Error(Status.BAD_ARGUMENT, message)
    named = dict(zip(names, operands, strict=True))
    return add(graph, "pointwise_forward", **settings, **named, y=y)[0]


def add_cast(graph: _core.Graph, x: Tensor, y: Layout) -> Tensor:
    return add_pointwise(graph, "cast", x, y=y)


def add_pointwise_backward(
    graph: _core.Graph, dy: Tensor, at: Tensor, activation: Activation | str
) -> Tensor:
    return add(graph, "pointwise_backward", **_settings(activation), dy=dy, at=at)[0]


def add_concatenation(graph: _core.Graph, parts: Sequence[Tensor], axis: int) -> Tensor:
    """Many parts take several nodes. A copy tries them first, so that a refusal leaves none."""
    for target in [copy.copy(graph), graph] if len(parts) > _MOST_PARTS else [graph]:
        rest, whole = list(parts), None
        while whole is None or len(rest) > 1:
            named = {f"part{i}": part for i, part in enumerate(rest[-_MOST_PARTS:])}
            rest[-_MOST_PARTS:] = whole = add(target, "concatenation", axis=axis, **named)
    return rest[0]


def _settings(given: Activation | str) -> dict[str, Any]:
    return (given if isinstance(given, Activation) else Activation(given))._asdict()
