"""Sends a call to its cached plan, or back to PyTorch. Knows no operation."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from sailfin import _core
from sailfin._errors import Error, Status
from sailfin._library import record_fallback
from sailfin.torch._internals import is_compiled, is_transformed

plans = _core.TorchPlanCache(4096)

TRANSFORMED = "a tracer, a transform or a dispatch mode is active"
NOT_PLAIN = "a tensor is not a plain CPU or CUDA one"


class UnservedError(Exception):
    """Raised by a planner for a call that PyTorch should compute, or reject in its own words."""


class Operator(NamedTuple):
    name: str
    # PyTorch's own function: native(x, *arguments).
    native: Callable[..., Any]
    # plan(x, needs_grad, *arguments) returns a function of the tensors. It sees only their layouts.
    plan: Callable[..., Callable[..., Any]]
    # How many of the first arguments are tensors too.
    other_tensors: int = 0


class _Policy:
    strict = False


class _InPyTorch(threading.local):
    """Calls a function of PyTorch's so that it reaches PyTorch's own kernels, enabled or not."""

    active = False

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        before, self.active = self.active, True
        try:
            return function(*arguments)
        finally:
            self.active = before


policy = _Policy()
in_pytorch = _InPyTorch()


def _as_plain(value: Any) -> Any:
    """A subclass that does not intercept operators holds its elements as any tensor does."""
    if isinstance(value, list):
        return list(map(_as_plain, value))
    if isinstance(value, Tensor) and type(value).__torch_dispatch__ is Tensor.__torch_dispatch__:
        return value.as_subclass(Tensor)
    return value


def find_compiled(planner: Callable[..., Any], *arguments: Any) -> Any:
    """The plan for an operator of a compiled graph, which has nothing to fall back on."""
    planned = plans.find(planner, *arguments) or plans.find(planner, *map(_as_plain, arguments))
    if planned is None:
        raise UnservedError(NOT_PLAIN)
    return planned


def dispatch(operator: Operator, x: Tensor, *arguments: Any) -> Any:
    if is_dynamo_compiling():
        return operator.native(x, *arguments)
    needs_grad = isinstance(x, Tensor) and x.requires_grad and is_grad_enabled()
    result = attempt(operator, x, needs_grad, arguments)
    if not isinstance(result, str):
        return result
    if policy.strict:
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
    else:
        return TRANSFORMED
    if not callable(planned):
        return planned or NOT_PLAIN
    return planned(x, *arguments[: operator.other_tensors])


def note_fallback(operation: str, reason: str) -> None:
    if policy.strict:
        raise Error(Status.NOT_SUPPORTED, f"{operation} would fall back to PyTorch: {reason}")
    record_fallback(operation, reason)


def plan_or_refusal(
    planner: Callable[..., Callable[..., Any]], x: Tensor, *arguments: Any
) -> Callable[..., Any] | str:
    """Returns a refusal as its reason, so that it is cached too."""
    if not isinstance(x, Tensor):
        return NOT_PLAIN
    try:
        return planner(x, *arguments)
    except UnservedError as refusal:
        return str(refusal)
    except Error as error:
        if error.status not in (Status.BAD_ARGUMENT, Status.NOT_SUPPORTED):
            raise
        return str(error)
