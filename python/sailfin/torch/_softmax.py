"""Softmax and its gradient, in a graph and under autograd."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sailfin._norm import add_softmax, add_softmax_backward
from sailfin.torch._arguments import integer
from sailfin.torch._dispatch import Operator, Planned, UnservedError
from sailfin.torch._launch import Site, plan_launch, with_type
from sailfin.torch._layouts import TYPE_NAMES, form_like
from sailfin.torch._rule import Rule, compute, prepare


def add_forward(site: Site, x: Any, axis: int, log: bool, _: torch.dtype) -> list[Any]:
    x = with_type(site.graph, x, site.forms[0].dtype)
    y = site.forms[0].layout(x.shape) if site.is_last else None
    return [add_softmax(site.graph, x, axis, log, y)]


def add_backward(site: Site, dy: Any, y: Any, axis: int, log: bool, _: torch.dtype) -> list[Any]:
    dx = add_softmax_backward(site.graph, dy, y, axis, log)
    return [with_type(site.graph, dx, site.forms[0].dtype)]


def _plan(add: Any, like: Tensor, *others: Any) -> Planned:
    """The last argument is the result's type."""
    form = form_like(like, channels_last=False)._replace(dtype=TYPE_NAMES[others[-1]])
    return plan_launch(add, [form], like, *others)


def _forward_natively(x: Tensor, axis: int, log: bool, dtype: torch.dtype) -> Tensor:
    return (torch.log_softmax if log else torch.softmax)(x, axis, dtype)


def _backward_natively(dy: Tensor, y: Tensor, axis: int, log: bool, dtype: torch.dtype) -> Tensor:
    name = "_log_softmax_backward_data" if log else "_softmax_backward_data"
    return getattr(torch.ops.aten, name)(dy, y, axis, y.dtype).to(dtype)


def _save(ctx: Any, y: Tensor, x: Tensor) -> None:
    ctx.dtype = x.dtype
    ctx.save_for_backward(y)


def _differentiate(ctx: Any, _: Any, dy: Tensor) -> tuple[Tensor]:
    return (compute(BACKWARD, dy, *ctx.saved_tensors, *ctx.settings[:2], ctx.dtype),)


FORWARD = Rule(
    "softmax", add_forward, partial(_plan, add_forward), 1, _save, _differentiate, _forward_natively
)
BACKWARD = Rule(
    "softmax's backward", add_backward, partial(_plan, add_backward), 2, formula=_backward_natively
)


def _plan_function(
    log: bool, x: Tensor, _: bool, dim: Any, _stacklevel: Any, dtype: Any
) -> Planned:
    dtype = x.dtype if dtype is None else dtype
    if not isinstance(dtype, torch.dtype) or dtype not in TYPE_NAMES or x.numel() == 0:
        raise UnservedError(f"dtype is {dtype}, or the input is empty")
    return prepare(FORWARD, x, integer(dim), log, dtype)


SOFTMAX = Operator("softmax", functional.softmax, partial(_plan_function, False))
LOG_SOFTMAX = Operator("log_softmax", functional.log_softmax, partial(_plan_function, True))
