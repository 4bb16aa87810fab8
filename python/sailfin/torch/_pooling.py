"""Any pooling and its gradient, in a graph and under autograd."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sailfin import _core
from sailfin._graph import Dims, Form
from sailfin._pooling import Pooling, add_pooling, add_pooling_backward
from sailfin.torch._dispatch import Planned
from sailfin.torch._launch import Site, plan_launch
from sailfin.torch._layouts import TYPE_NAMES, layout_of, order_of
from sailfin.torch._pooling_formulas import (
    axes_of,
    gather_from_winners,
    gradient_natively,
    norm_by_average,
    pool_natively,
)
from sailfin.torch._rule import Rule, compute


class Pool(NamedTuple):
    pooling: Pooling
    x_shape: Dims
    # The formats of the results, and of the images that the kernels work on.
    channels_last: bool
    works_channels_last: bool

    def launch(self, add: Any, results: int, like: Tensor, *others: Any) -> Planned:
        rank = axes_of(self.pooling) + 2
        forms = [Form("", order_of(rank, channels_last=self.channels_last))] * results
        forms[0] = forms[0]._replace(dtype=TYPE_NAMES.get(like.dtype, ""))
        order = order_of(rank, channels_last=self.works_channels_last)
        return plan_launch(add, forms, like, *others, order=order)


def describe_pool(x: Tensor, pooling: Pooling, *, channels_last: bool) -> Pool:
    """Kernels work in x's own format, since x and dx are the large tensors."""
    layout = layout_of(x, batched=x.dim() == axes_of(pooling) + 2)
    for each in (channels_last, not channels_last):
        packed = Form("", order_of(len(layout.shape), channels_last=each)).layout(layout.shape)
        if layout.has_order_of(packed):
            return Pool(pooling, x.shape, channels_last, each)
    return Pool(pooling, x.shape, channels_last, channels_last)


def add_forward(site: Site, x: _core.Tensor, pooling: Pooling) -> list[_core.Tensor]:
    """Integers cannot be cast as they leave a graph, so they are written in PyTorch's layout."""
    if pooling.indices and site.forms[1] is None:
        pooling = pooling._replace(indices=None)
    if not (pooling.indices or site.is_last):
        return add_pooling(site.graph, pooling, x)
    order = site.forms[bool(pooling.indices)].order
    results = add_pooling(_core.Graph(), pooling, x)
    layouts = [Form(each.dtype, order).layout(each.shape) for each in results]
    return add_pooling(site.graph, pooling, x, *layouts)


def add_backward(
    site: Site, dy: _core.Tensor, pooling: Pooling, x_shape: Dims, **saved: _core.Tensor | None
) -> list[_core.Tensor]:
    dx = site.forms[0].layout((1, *x_shape)[-len(dy.shape) :])
    return add_pooling_backward(site.graph, pooling, dx, dy=dy, **saved)


def _plan_forward(x: Tensor, pool: Pool) -> Planned:
    return pool.launch(add_forward, 1 + bool(pool.pooling.indices), x, pool.pooling)


def _plan_backward(*arguments: Any) -> Planned:
    *tensors, pool = arguments

    def add(site: Site, dy: Any, indices: Any, x: Any, y: Any) -> list[_core.Tensor]:
        return add_backward(site, dy, pool.pooling, pool.x_shape, indices=indices, x=x, y=y)

    return pool.launch(add, 1, *tensors)


def _save(ctx: Any, results: Any, x: Tensor) -> None:
    if isinstance(results, tuple):
        ctx.save_for_backward(results[1])
    elif ctx.settings[0].pooling.p:
        # PyTorch's Lp pooling lets the caller overwrite its result.
        ctx.save_for_backward(x, results.clone())


def _differentiate(ctx: Any, _: Any, dy: Tensor, *__: Any) -> tuple[Tensor]:
    pool, saved = ctx.settings[0], ctx.saved_tensors
    if pool.channels_last != pool.works_channels_last:
        pool = pool._replace(channels_last=pool.works_channels_last)
    if pool.pooling.p:
        return (compute(_NORM_BACKWARD, dy, None, *saved, pool),)
    return (compute(BACKWARD, dy, saved[0] if saved else None, None, None, pool),)


def _backward_natively(dy: Tensor, indices: Any, x: Any, _: Any, pool: Pool) -> Tensor:
    pooling = pool.pooling
    if not pooling.p:
        return gradient_natively(pooling, pool.x_shape, dy, indices)
    keep_graph, mean = torch.is_grad_enabled(), pooling._replace(mode="average", p=None)
    with torch.enable_grad():
        x = x if x.requires_grad else x.requires_grad_()
        average = partial(_averaged, pool._replace(pooling=mean))
        y = norm_by_average(x, pooling.p, pooling.window, average)
        return torch.autograd.grad(y, x, dy, create_graph=keep_graph)[0]


def _averaged(pool: Pool, x: Tensor) -> Tensor:
    return compute(FORWARD, x, pool)


def _differentiate_backward(ctx: Any, _: Any, ddx: Tensor) -> tuple[Tensor]:
    """The backward pass of max or average pooling is linear in dy."""
    (pool,), (indices,) = ctx.settings, ctx.saved_tensors
    if indices is None:
        return (_averaged(pool, ddx),)
    return (gather_from_winners(pool.pooling, ddx, indices),)


FORWARD = Rule(
    "pooling",
    plan=_plan_forward,
    save=_save,
    differentiate=_differentiate,
    formula=lambda x, pool: pool_natively(pool.pooling, x),
)
BACKWARD = Rule(
    "pooling's backward",
    plan=_plan_backward,
    tensors=4,
    save=lambda ctx, dx, dy, indices, *_: ctx.save_for_backward(indices),
    differentiate=_differentiate_backward,
    formula=_backward_natively,
)
_NORM_BACKWARD = replace(BACKWARD, differentiate=None)
