"""Pooling as registered operators, which torch.compile keeps in its graphs."""

import json
from functools import lru_cache
from math import prod
from typing import Any

import torch
from torch import Tensor

from sailfin._pooling import Pooling
from sailfin.torch._dispatch import UnservedError, find_compiled
from sailfin.torch._pooling import BACKWARD, FORWARD, Pool
from sailfin.torch._pooling_formulas import axes_of, pool_natively

TAPS_IN_A_BYTE = 256


def compiled_pool(x: Tensor, pooling: Pooling, *, channels_last: bool) -> Any:
    """For a traced x. PyTorch's own function checks the call, and gives the output's shape."""
    axes = axes_of(pooling)
    if pooling.p or not x.is_floating_point():
        raise UnservedError("it has no compiled form")
    with torch.no_grad():
        shape = pool_natively(pooling._replace(indices=None), x).shape[-axes:]
    if 0 in shape:
        raise UnservedError("its result is empty")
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


def _empty(like: Tensor, extents: list[int], channels_last: bool, dtype: torch.dtype) -> Tensor:
    if channels_last:
        return like.new_empty(like.shape[0], *extents, like.shape[1], dtype=dtype).movedim(-1, 1)
    return like.new_empty(*like.shape[:2], *extents, dtype=dtype)


def _laid_out(tensor: Tensor, channels_last: bool) -> Tensor:
    return _empty(tensor, list(tensor.shape[2:]), channels_last, tensor.dtype).copy_(tensor)


@torch.library.custom_op("sailfin::pool", mutates_args=())
def _pool(x: Tensor, pooling: str, extents: list[int], channels_last: bool) -> list[Tensor]:
    pool = Pool(parse_pooling(pooling), x.shape, channels_last, channels_last)
    launch = find_compiled(FORWARD.name, FORWARD.plan, x, pool)
    results = launch(x) if launch else FORWARD.native(x, pool)
    results = list(results) if isinstance(results, tuple) else [results]
    return results if launch else [_laid_out(each, channels_last) for each in results]


@torch.library.custom_op("sailfin::pool_backward", mutates_args=())
def _pool_backward(
    dy: Tensor, saved: list[Tensor], pooling: str, extents: list[int], channels_last: bool
) -> Tensor:
    pool = Pool(parse_pooling(pooling), (*dy.shape[:2], *extents), channels_last, channels_last)
    arguments = dy, saved[0] if saved else None, None, None, pool
    if launch := find_compiled(BACKWARD.name, BACKWARD.plan, *arguments):
        return launch(*arguments)
    return _laid_out(BACKWARD.native(*arguments), channels_last)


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
