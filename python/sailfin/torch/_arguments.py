"""Reads PyTorch's arguments. Whatever it might reject is refused, so that the error is its own."""

import inspect
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Concatenate, ParamSpec, TypeVar

from torch import SymInt, Tensor

from sailfin._graph import Dims
from sailfin.torch._dispatch import UnservedError

_INT32_MAX = 2**31 - 1
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def for_axes(
    function: Callable[Concatenate[int, _Parameters], _Result], name: str, counts: Dims = (1, 2, 3)
) -> list[Callable[_Parameters, _Result]]:
    """A public function for each number of spatial axes. `name` is PyTorch's, with {} for that."""
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())[1:]

    def bind(axes: int) -> Callable[_Parameters, _Result]:
        def bound(*arguments: _Parameters.args, **named: _Parameters.kwargs) -> _Result:
            return function(axes, *arguments, **named)

        bound.__name__ = bound.__qualname__ = name.format(axes)
        bound.__module__ = function.__module__
        bound.__doc__ = f"As torch.nn.{function.__module__.rpartition('.')[2]}.{bound.__name__}."
        bound.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        # Dynamo limits the graphs that it keeps for one code object.
        bound.__code__ = bound.__code__.replace(co_name=bound.__name__)
        return bound

    return [bind(axes) for axes in counts]


def check_rank(x: Tensor, axes: int) -> None:
    if x.dim() not in (axes + 1, axes + 2):
        raise UnservedError(f"the input has {x.dim()} axes")


def per_axis(value: Any, axes: int) -> Dims:
    values = tuple(map(integer, value if isinstance(value, tuple | list) else [value]))
    if len(values) not in (1, axes):
        raise UnservedError(f"{value} does not have one value for each axis")
    return values * (axes // len(values))


def exactly_per_axis(value: Any, axes: int) -> Dims:
    """For the functions that do not repeat a list of one."""
    if isinstance(value, tuple | list) and len(value) != axes:
        raise UnservedError(f"{value} does not have one value for each axis")
    return per_axis(value, axes)


def integer(value: Any) -> int:
    is_whole = isinstance(value, Integral | SymInt) and not isinstance(value, bool)
    if not is_whole or abs(int(value)) > _INT32_MAX:
        raise UnservedError(f"a {type(value).__name__} is not a 32-bit integer")
    return int(value)


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise UnservedError(f"a {type(value).__name__} is not a bool")
    return value


def real(value: Any) -> float:
    if not isinstance(value, Real) or isinstance(value, bool):
        raise UnservedError(f"a {type(value).__name__} is not a number")
    return float(value)
