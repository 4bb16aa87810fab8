"""Sends a call to its cached plan, or back to PyTorch. Knows no operation."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from sailfin import _core
from sailfin._errors import Error, Status
from sailfin._library import record_fallback
from sailfin.torch._internals import is_transformed

plans = _core.TorchPlanCache(4096)

TRANSFORMED = "a tracer, a transform or a dispatch mode is active"
NOT_PLAIN = "a tensor is not a plain CPU or CUDA one"


class UnservedError(Exception):
    """Raised by a planner for a call that PyTorch should compute, or reject in its own words."""


class Operator(NamedTuple):
    name: str
    # PyTorch's own function: native(x, *arguments).
    native: Callable[..., Any]
    # plan(x, needs_grad, *arguments) returns a function of x. It may look only at x's layout.
    plan: Callable[..., Callable[[Tensor], Any]]


def dispatch(operator: Operator, x: Tensor, *arguments: Any) -> Any:
    if is_transformed():
        return fall_back(operator, TRANSFORMED, x, arguments)
    needs_grad = isinstance(x, Tensor) and x.requires_grad and is_grad_enabled()
    planned = plans.find(_plan, operator.plan, x, needs_grad, *arguments)
    if callable(planned):
        return planned(x)
    return fall_back(operator, planned or NOT_PLAIN, x, arguments)


def fall_back(operator: Operator, reason: str, x: Tensor, arguments: tuple[Any, ...]) -> Any:
    result = operator.native(x, *arguments)
    if not is_dynamo_compiling():
        record_fallback(operator.name, reason)
    return result


def _plan(
    planner: Callable[..., Callable[[Tensor], Any]], x: Tensor, *arguments: Any
) -> Callable[[Tensor], Any] | str:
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
