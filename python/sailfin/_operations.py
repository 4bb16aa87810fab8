"""Any operation as a node of a graph, from the tables that the library gives."""

import json
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sailfin import _core
from sailfin._errors import Error, Status
from sailfin._graph import Dims

_CATALOGUE = json.loads(_core.catalogue())
OPERATIONS: dict[str, Any] = _CATALOGUE["operations"]
FUNCTIONS: dict[str, Any] = _CATALOGUE["functions"]


def _real(value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError
    return float(value)


def _integer(value: Any) -> int:
    if not -(2**63) <= operator.index(value) < 2**63:
        raise OverflowError
    return operator.index(value)


# How each form is passed on, and what it takes.
_FORMS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "flag": (lambda value: [int(bool(value))], "true or false"),
    "integer": (lambda value: [_integer(value)], "an integer of 64 bits"),
    "integers": (lambda values: [*map(_integer, values)], "integers of 64 bits"),
    "real": (_real, "a number"),
    "reals": (lambda values: tuple(map(_real, values)), "numbers"),
    "text": (str, "text"),
}


def add(graph: _core.Graph, kind: str, /, **named: Any) -> list[_core.Tensor]:
    """Returns the results, in the order of their ports.

    Keywords are as in a graph's JSON. An input takes a Tensor. An output takes a Layout, or `...`
    to be inferred, as a required one is anyway. None leaves anything unset.
    """
    table = OPERATIONS[kind]
    inputs, outputs, attributes = table["inputs"], table["outputs"], table["attributes"]
    settings, layouts = [], {}
    for name, value in named.items():
        if value is None:
            continue
        if name in outputs:
            layouts[name] = None if value is ... else value
        elif name in inputs and isinstance(value, _core.Tensor):
            settings.append((inputs[name]["id"], value))
        elif name in attributes:
            settings.append((attributes[name]["id"], _setting(name, value, attributes[name])))
        elif name in inputs:
            raise TypeError(f"{name} is a {type(value).__name__}; expected a sailfin.Tensor")
        else:
            raise TypeError(f"unexpected keyword argument {name!r}")
    results = [
        (port["id"], name, layouts.get(name))
        for name, port in outputs.items()
        if name in layouts or port["required"]
    ]
    return graph.add(table["id"], settings, results)


def choice(name: str, value: Any, choices: Any) -> str:
    """In any letter case."""
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    raise Error(Status.BAD_ARGUMENT, f"{name} is {value!r}; expected one of: {' '.join(choices)}")


def integers(name: str, values: Sequence[int]) -> Dims:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        message = f"{name} is {values!r}; expected a sequence of integers"
        raise Error(Status.BAD_ARGUMENT, message) from None


def axes_of(tensor: _core.Tensor, axes: Any) -> list[int]:
    """One or several. A negative one counts from the end."""
    rank = len(tensor.shape)
    listed = integers("axes", axes if np.ndim(axes) else [axes])
    return [axis + rank if -rank <= axis < 0 else axis for axis in listed]


def check_options(options: Mapping[str, Any], known: type) -> None:
    """`known` is a TypedDict."""
    if unknown := options.keys() - known.__annotations__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def _setting(name: str, value: Any, attribute: dict[str, Any]) -> Any:
    if choices := attribute.get("choices"):
        return [choices.index(choice(name, value, choices))]
    convert, expected = _FORMS[attribute["form"]]
    try:
        return convert(value)
    except (TypeError, OverflowError):
        raise Error(Status.BAD_ARGUMENT, f"{name} is {value!r}; expected {expected}") from None
