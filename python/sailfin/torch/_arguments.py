"""Reads PyTorch's arguments. Whatever it might reject is refused, so that the error is its own."""

from numbers import Integral
from typing import Any

from torch import SymInt, Tensor

from sailfin._graph import Dims
from sailfin.torch._dispatch import UnservedError

_INT32_MAX = 2**31 - 1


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
