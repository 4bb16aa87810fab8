"""Sends a call to its cached plan, or back to PyTorch. Knows no operation."""

import os
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from sailfin import _core
from sailfin._errors import Error, Status
from sailfin._library import record_fallback
from sailfin.torch._internals import (
    hidden_from_modes,
    is_compiled,
    is_traced,
    is_transformed,
    load_libtorch,
    saved_tensor_hooks,
)
from sailfin.torch._recomputation import is_checkpointing, showing_only
from sailfin.torch._scopes import is_strict

# Takes a call's tensors.
Planned = Callable[..., Any]

load_libtorch()
_PLAIN_TYPES = Tensor, torch.nn.Parameter
plans = _core.PlanCache(256 << 20, _PLAIN_TYPES)
os.register_at_fork(after_in_child=plans.abandon)

TRANSFORMED = "a tracer, a transform or a mode is active"
NOT_PLAIN = "a tensor is not a plain CPU or CUDA one"
# The refusal of a call that enable() leaves to PyTorch, as it does an operator without a rule.
NOT_TAKEN = ""

_unwarned = threading.Lock()


class UnservedError(Exception):
    """Raised by a planner for a call that PyTorch should compute, or reject in its own words."""


class Operator(NamedTuple):
    name: str
    # PyTorch's own function: native(x, *arguments).
    native: Callable[..., Any]
    # plan(x, needs_grad, *arguments) returns a function of the tensors. It sees only their layouts.
    plan: Callable[..., Planned]
    # How many of the first arguments are tensors too.
    other_tensors: int = 0
    # PyTorch's would draw other numbers, so a mode is shown operators of sailfin's own instead.
    is_random: bool = False


def in_pytorch(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function of PyTorch's so that it reaches PyTorch's own kernels, enabled or not."""
    if is_dynamo_compiling():
        return function(*arguments)
    return _core.in_pytorch(function, *arguments)


def dispatch(operator: Operator, x: Tensor, *arguments: Any) -> Any:
    if is_dynamo_compiling():
        return operator.native(x, *arguments)
    result = NOT_PLAIN
    if isinstance(x, Tensor):
        hooks = saved_tensor_hooks()
        if hooks and is_checkpointing(hooks) and is_grad_enabled() and not operator.is_random:
            with showing_only(x, hooks):
                return dispatch(operator, x, *arguments)
        result = attempt(operator, x, is_grad_enabled() and x.requires_grad, arguments)
        if not isinstance(result, str):
            return result
    if is_strict():
        note_fallback(operator.name, result)
    # A call that PyTorch rejects is no fallback.
    native = in_pytorch(operator.native, x, *arguments)
    note_fallback(operator.name, result)
    return native


def attempt(operator: Operator, x: Tensor, needs_grad: bool, arguments: tuple[Any, ...]) -> Any:
    """Returns the result, or as a string the reason why sailfin cannot compute it."""
    if not is_transformed():
        planned = plans.find(plan_or_refusal, operator.plan, x, needs_grad, *arguments)
    elif is_compiled():
        planned = plan_or_refusal(operator.plan, x, needs_grad, *arguments)
    elif operator.is_random and not is_traced():
        with hidden_from_modes():
            planned = plans.find(plan_or_refusal, operator.plan, x, needs_grad, *arguments)
    else:
        return TRANSFORMED
    if not callable(planned):
        return planned or NOT_PLAIN
    return planned(x, *arguments[: operator.other_tensors])


def find(name: str, planner: Callable[..., Planned], *arguments: Any) -> Planned | None:
    """The plan for a step that the caller can also have PyTorch compute, which None asks for."""
    if is_transformed():
        return _noted(name, TRANSFORMED)
    return _noted(name, plans.find(plan_or_refusal, planner, *arguments))


def find_compiled(name: str, planner: Callable[..., Planned], *arguments: Any) -> Planned | None:
    """The same for the kernel of a registered operator, which every mode has seen already."""
    return _noted(name, plan_beneath_modes(planner, *arguments))


def _noted(name: str, planned: Planned | str | None) -> Planned | None:
    if callable(planned):
        return planned
    note_fallback(name, planned or NOT_PLAIN)
    return None


def plan_beneath_modes(planner: Callable[..., Planned], *arguments: Any) -> Planned | str | None:
    return plans.find(plan_or_refusal, planner, *arguments) or plans.find(
        plan_or_refusal, planner, *map(_as_plain, arguments)
    )


def _as_plain(value: Any) -> Any:
    """A subclass that does not intercept operators holds its elements as any tensor does."""
    if not isinstance(value, Tensor) or type(value) in _PLAIN_TYPES:
        return value
    intercepts = type(value).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return value if intercepts or value.layout is not torch.strided else value.as_subclass(Tensor)


def note_fallback(operation: str, reason: str) -> None:
    # Compiled autograd traces our backward passes, and would guard on the count.
    if is_dynamo_compiling():
        return
    if is_strict():
        raise Error(Status.NOT_SUPPORTED, f"{operation} would fall back to PyTorch: {reason}")
    record_fallback(operation, reason)


def plan_or_refusal(planner: Callable[..., Any], *arguments: Any) -> Any:
    """Returns a refusal as its reason, so that it is cached too."""
    try:
        return _plan_with_room(planner, *arguments)
    except UnservedError as refusal:
        return str(refusal)
    except Error as error:
        if error.status is Status.ALLOCATION_FAILED:
            raise torch.OutOfMemoryError(f"sailfin is out of memory: {error}") from error
        is_the_calls_fault = error.status in (Status.BAD_ARGUMENT, Status.NOT_SUPPORTED)
        if not is_the_calls_fault and _unwarned.acquire(blocking=False):
            warnings.warn(f"PyTorch computes what sailfin cannot run here: {error}", stacklevel=1)
        return str(error)


def _plan_with_room(planner: Callable[..., Any], *arguments: Any) -> Any:
    """The driver loads kernels into memory that PyTorch's allocator may be holding idle."""
    try:
        return planner(*arguments)
    except Error as error:
        is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        if error.status is not Status.ALLOCATION_FAILED or is_capturing:
            raise
    torch.cuda.empty_cache()
    return planner(*arguments)
