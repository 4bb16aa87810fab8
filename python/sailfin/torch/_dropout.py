"""PyTorch's dropout functions as operators. Backward draws the mask again from 16 saved bytes."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sailfin._dropout import add_dropout
from sailfin._graph import Layout
from sailfin.torch._dispatch import (
    Operator,
    Planned,
    UnservedError,
    find_compiled,
    plan_or_refusal,
    plans,
)
from sailfin.torch._internals import is_compiled, is_traced, is_transformed, is_view
from sailfin.torch._launch import plan_launch
from sailfin.torch._layouts import layout_of
from sailfin.torch._rule import Rule, record

_MOST_AXES = 8
_SEED = Layout("i64", (2,), (1,), 8)


def _plan_launch(x: Tensor, p: float, own_axes: int, in_place: bool) -> Planned:
    """The first `own_axes` axes have noise of their own, which repeats along the rest."""
    y = layout_of(x)
    noise = (*y.shape[:own_axes], *[1] * (x.dim() - own_axes))
    if not in_place:
        y = Layout(y.type, y.shape, torch.empty_like(x, device="meta").stride())
    return plan_launch(
        lambda site, x, seed: add_dropout(site.graph, x, seed, p, noise, y=y),
        [] if in_place else [y],
        x,
        _SEED,
        updates=[0] * in_place,
    )


def _drop(x: Tensor, seed: Tensor, p: float, own_axes: int) -> Tensor:
    launch = None
    if not is_transformed():
        launch = plans.find(plan_or_refusal, _plan_launch, x, p, own_axes, False)
    elif is_traced():
        return _drop_operator(x, seed, p, own_axes)
    if not callable(launch):
        launch = partial(_drop_operator, p=p, own_axes=own_axes)
    elif not (x.requires_grad and torch.is_grad_enabled()):
        return launch(x, seed)
    return record(_RULE, (p, own_axes), launch, x, seed)


def _save(ctx: Any, y: Tensor, x: Tensor, seed: Tensor) -> None:
    ctx.save_for_backward(seed)
    ctx.save_for_forward(seed)
    if y is x:
        ctx.mark_dirty(x)


_RULE = Rule(
    "dropout",
    save=_save,
    differentiate=lambda ctx, _, dy: (_drop(dy, ctx.saved_tensors[0], *ctx.settings),),
)


@torch.library.custom_op("sailfin::dropout", mutates_args=())
def _drop_operator(x: Tensor, seed: Tensor, p: float, own_axes: int) -> Tensor:
    """What modes and compilers see."""
    x = x.resolve_neg()
    if launch := find_compiled("dropout", _plan_launch, x, p, own_axes, False):
        return launch(x, seed)
    # PyTorch cannot draw this mask, but it is the same on every device.
    copy = torch.empty(x.shape, dtype=x.dtype, device="cpu").copy_(x)
    return torch.empty_like(x).copy_(_plan_launch(copy, p, own_axes, False)(copy, seed.cpu()))


def _save_seed(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.settings = inputs[2:]


_drop_operator.register_fake(lambda x, *_: torch.empty_like(x))
_drop_operator.register_autograd(
    lambda ctx, dy: (_drop_operator(dy, *ctx.saved_tensors, *ctx.settings), None, None, None),
    setup_context=_save_seed,
)


def _draw_seed(x: Tensor) -> Tensor:
    """From x's device's generator, which manual_seed, checkpointing and CUDA graphs all know."""
    return torch.randint(2**63 - 1, (2,), device=x.device)


def _plan(
    count_own_axes: Callable[[int], int | None],
    x: Tensor,
    needs_grad: bool,
    p: Any,
    training: Any,
    in_place: Any,
) -> Callable[[Tensor], Tensor]:
    own_axes = count_own_axes(x.dim())
    if own_axes is None:
        raise UnservedError(f"the input has {x.dim()} axes")
    if not isinstance(p, Real) or not 0 <= float(p) <= 1 or not isinstance(training, bool):
        raise UnservedError("p is not from 0 to 1, or training is not a bool")
    if p == 0 or not training or x.numel() == 0:
        return lambda x: x
    if not x.is_floating_point() or x.dim() > _MOST_AXES:
        raise UnservedError(f"the input is {x.dtype} with {x.dim()} axes")
    p = float(p)
    if is_compiled():
        y = _drop_operator(x, _draw_seed(x), p, own_axes)
        return lambda x: x.copy_(y) if in_place else y

    launch = _plan_launch(x, p, own_axes, False)

    def drop(x: Tensor) -> Tensor:
        if is_transformed():
            return _drop(x, _draw_seed(x), p, own_axes)
        if needs_grad:
            return record(_RULE, (p, own_axes), launch, x, _draw_seed(x))
        return launch(x, _draw_seed(x))

    if not in_place:
        return drop
    overwrite = _plan_launch(x, p, own_axes, True)

    def overwritten(x: Tensor, seed: Tensor) -> Tensor:
        overwrite(x, seed)
        return x

    def drop_in_place(x: Tensor) -> Tensor:
        # PyTorch refuses to write to some tensors, and copy_ says so before anything is lost.
        if is_transformed() or is_view(x) or x.is_inference() or (x.requires_grad and x.is_leaf):
            return x.copy_(drop(x))
        return record(_RULE, (p, own_axes), overwritten, x, _draw_seed(x))

    return drop_in_place


def _operator(name: str, count_own_axes: Callable[[int], int | None]) -> Operator:
    return Operator(name, getattr(functional, name), partial(_plan, count_own_axes), is_random=True)


DROPOUT = _operator("dropout", lambda rank: rank)
CHANNEL_DROPOUT = {
    1: _operator("dropout1d", {2: 1, 3: 2}.get),
    2: _operator("dropout2d", {4: 2}.get),
    3: _operator("dropout3d", {4: 1, 5: 2}.get),
}
