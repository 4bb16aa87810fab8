"""Pooling as registered operators, which torch.compile keeps in its graphs."""

import json
from functools import lru_cache
from math import prod
from typing import Any

import torch
from torch import Tensor

from sailfin._graph import Layout, output_layouts
from sailfin._pooling import Pooling, add_pooling, add_pooling_backward
from sailfin.torch._dispatch import UnservedError, find_compiled
from sailfin.torch._launch import Launch, Operand, plan_launch
from sailfin.torch._layouts import layout_of, packed
from sailfin.torch._pooling_formulas import Formula, gradient_natively, pool_natively

TAPS_IN_A_BYTE = 256


def compiled_pool(x: Tensor, pooling: Pooling, formula: Formula, *, channels_last: bool) -> Any:
    """For a traced x. PyTorch's own function checks the call, and gives the output's shape."""
    axes = len(pooling.window or pooling.adaptive)
    with torch.no_grad():
        shape = formula(x).shape[-axes:]
    if pooling.p or not x.is_floating_point() or 0 in shape:
        raise UnservedError("it has no compiled form")
    wants_indices = pooling.indices == "pytorch"
    if pooling.indices and (pooling.adaptive or prod(pooling.window) > TAPS_IN_A_BYTE):
        pooling = pooling._replace(indices="pytorch")
    batched = x.dim() == axes + 2
    results = _pool(x if batched else x.unsqueeze(0), json.dumps(pooling), shape, channels_last)
    if not batched:
        results = [each.squeeze(0) for each in results]
    return tuple(results) if wants_indices else results[0]


@lru_cache(maxsize=1024)
def parse_pooling(text: str) -> Pooling:
    values: list[Any] = [
        tuple(each) if isinstance(each, list) else each for each in json.loads(text)
    ]
    return Pooling(*values)


def _operand(tensor: Tensor, channels_last: bool) -> Operand:
    layout = layout_of(tensor)
    return Operand(layout, packed(layout, channels_last=channels_last))


def _empty(like: Tensor, extents: list[int], channels_last: bool, dtype: torch.dtype) -> Tensor:
    if channels_last:
        return like.new_empty(like.shape[0], *extents, like.shape[1], dtype=dtype).movedim(-1, 1)
    return like.new_empty(*like.shape[:2], *extents, dtype=dtype)


def _laid_out(tensor: Tensor, channels_last: bool) -> Tensor:
    return _empty(tensor, list(tensor.shape[2:]), channels_last, tensor.dtype).copy_(tensor)


def _plan_forward(x: Tensor, text: str, channels_last: bool) -> Launch:
    pooling, operand = parse_pooling(text), _operand(x, channels_last)
    shapes = output_layouts(lambda graph, x: add_pooling(graph, pooling, x), {"x": operand.inside})
    outputs = [packed(each, channels_last=channels_last) for each in shapes]
    return plan_launch(
        x.device,
        lambda graph, x: add_pooling(graph, pooling, x, *outputs),
        {"x": operand},
        list(map(Operand, outputs, outputs)),
        batched=True,
    )


def _plan_backward(text: str, extents: list[int], channels_last: bool, *given: Tensor) -> Launch:
    names = ("dy", "indices")
    inputs = {name: _operand(each, channels_last) for name, each in zip(names, given, strict=False)}
    dy = inputs["dy"].inside
    dx = packed(Layout(dy.type, (*dy.shape[:2], *extents)), channels_last=channels_last)
    return plan_launch(
        given[0].device,
        lambda graph, **tensors: add_pooling_backward(graph, parse_pooling(text), dx, **tensors),
        inputs,
        [Operand(dx, dx)],
        batched=True,
    )


@torch.library.custom_op("sailfin::pool", mutates_args=())
def _pool(x: Tensor, pooling: str, extents: list[int], channels_last: bool) -> list[Tensor]:
    launch = find_compiled("pooling", _plan_forward, x, pooling, channels_last)
    results = launch(x) if launch else pool_natively(parse_pooling(pooling), x)
    results = list(results) if isinstance(results, tuple) else [results]
    return results if launch else [_laid_out(each, channels_last) for each in results]


@torch.library.custom_op("sailfin::pool_backward", mutates_args=())
def _pool_backward(
    dy: Tensor, saved: list[Tensor], pooling: str, extents: list[int], channels_last: bool
) -> Tensor:
    settings = pooling, extents, channels_last
    if launch := find_compiled("pooling's backward", _plan_backward, *settings, dy, *saved):
        return launch(dy, *saved)
    dx = gradient_natively(parse_pooling(pooling), (*dy.shape[:2], *extents), dy, *saved)
    return _laid_out(dx, channels_last)


@_pool.register_fake
def _(x: Tensor, pooling: str, extents: list[int], channels_last: bool) -> list[Tensor]:
    types = [x.dtype]
    if kind := parse_pooling(pooling).indices:
        types.append(torch.uint8 if kind == "compact" else torch.int64)
    return [_empty(x, extents, channels_last, dtype) for dtype in types]


@_pool_backward.register_fake
def _(
    dy: Tensor, saved: list[Tensor], pooling: str, extents: list[int], channels_last: bool
) -> Tensor:
    return _empty(dy, extents, channels_last, dy.dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    x, pooling, _, channels_last = inputs
    ctx.settings = pooling, x.shape[2:], channels_last
    ctx.save_for_backward(*output[1:])


def _backward(ctx: Any, gradients: list[Tensor]) -> tuple[Tensor | None, ...]:
    return _pool_backward(gradients[0], list(ctx.saved_tensors), *ctx.settings), None, None, None


_pool.register_autograd(_backward, setup_context=_save)
