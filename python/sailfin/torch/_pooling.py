"""One pooling problem under autograd."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import Function

from sailfin._graph import output_layouts
from sailfin._pooling import Pooling, add_pooling, add_pooling_backward
from sailfin.torch._dispatch import Operator, dispatch, find
from sailfin.torch._internals import direct_apply
from sailfin.torch._launch import Launch, Operand, plan_launch
from sailfin.torch._layouts import is_packed, layout_of, packed
from sailfin.torch._pooling_formulas import Formula, gather_from_winners, gradient_natively


class Pool:
    """Planned for one layout of x. Backward is planned when it first runs, for the dy it gets."""

    def __init__(
        self, x: Tensor, pooling: Pooling, formula: Formula, *, y_channels_last: bool
    ) -> None:
        self.pooling = pooling
        self.formula = formula
        self.x_shape = x.shape
        self.batched = x.dim() == len(pooling.window or pooling.adaptive) + 2
        self.saved_names = ("indices",) if pooling.indices else ("x", "y") if pooling.p else ()

        # Work in x's own layout, since x and dx are the large tensors.
        layout = layout_of(x, batched=self.batched)
        self.channels_last = y_channels_last
        if not is_packed(layout, channels_last=y_channels_last):
            self.channels_last ^= is_packed(layout, channels_last=not y_channels_last)
        self.x = packed(layout, channels_last=self.channels_last)

        shapes = output_layouts(lambda graph, x: add_pooling(graph, pooling, x), {"x": self.x})
        inside = [packed(each, channels_last=self.channels_last) for each in shapes]
        outside = [packed(each, channels_last=y_channels_last) for each in shapes]
        if pooling.indices == "compact":
            outside[1] = inside[1]
        self.forward = plan_launch(
            x.device,
            lambda graph, x: add_pooling(graph, pooling, x, *inside),
            {"x": Operand(layout, self.x)},
            list(map(Operand, outside, inside)),
            batched=self.batched,
        )

    def function(self, *, needs_grad: bool) -> Callable[[Tensor], Any]:
        return partial(_apply_pool, self) if needs_grad else self.forward

    def plan_backward(self, *tensors: Tensor) -> Launch:
        """For dy, then what was saved, whose layout a hook may have changed."""
        inputs = {}
        for name, tensor in zip(("dy", *self.saved_names), tensors, strict=True):
            layout = layout_of(tensor, batched=self.batched)
            inputs[name] = Operand(layout, packed(layout, channels_last=self.channels_last))
        return plan_launch(
            tensors[0].device,
            lambda graph, **given: add_pooling_backward(graph, self.pooling, self.x, **given),
            inputs,
            [Operand(self.x, self.x)],
            batched=self.batched,
        )

    def backward_by_formula(self, dy: Tensor, saved: tuple[Tensor, ...]) -> Tensor:
        if not self.pooling.p:
            return gradient_natively(self.pooling, self.x_shape, dy, *saved)
        keep_graph = is_grad_enabled()
        with torch.enable_grad():
            x = saved[0]
            x = x if x.requires_grad else x.requires_grad_()
            return torch.autograd.grad(self.formula(x), x, dy, create_graph=keep_graph)[0]

    @cached_property
    def again(self) -> Operator:
        """This pooling for an x of any layout."""
        pooling, formula, channels_last = self.pooling, self.formula, self.channels_last

        def plan(x: Tensor, needs_grad: bool) -> Callable[[Tensor], Any]:
            pool = Pool(x, pooling, formula, y_channels_last=channels_last)
            return pool.function(needs_grad=needs_grad)

        return Operator("average pooling's double backward", formula, plan)


class SailfinPool(Function):
    @staticmethod
    def forward(ctx: Any, pool: Pool, x: Tensor) -> Any:
        ctx.pool = pool
        results = pool.forward(x)
        indices = pool.pooling.indices
        if indices == "compact":
            ctx.save_for_backward(results[1])
            return results[0]
        if indices:
            ctx.save_for_backward(results[1])
            ctx.mark_non_differentiable(results[1])
            ctx.set_materialize_grads(False)
        elif pool.saved_names:
            # PyTorch's Lp pooling lets the caller overwrite its result.
            ctx.save_for_backward(x, results.clone())
        return results

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, *_: Any) -> tuple[None, Tensor | None]:
        if dy is None:
            return None, None
        pool, saved = ctx.pool, ctx.saved_tensors
        launch = find("pooling's backward", Pool.plan_backward, pool, dy, *saved)
        if launch is None:
            return None, pool.backward_by_formula(dy, saved)
        if not is_grad_enabled():
            return None, launch(dy, *saved)
        if pool.pooling.p:
            return None, pool.backward_by_formula(dy, saved)
        return None, _apply_gradient(pool, launch, dy, *saved)


class SailfinPoolGradient(Function):
    """The backward pass of max or average pooling, which is linear in dy."""

    @staticmethod
    def forward(ctx: Any, pool: Pool, launch: Launch, dy: Tensor, *saved: Tensor) -> Any:
        ctx.pool = pool
        ctx.save_for_backward(*saved)
        return launch(dy, *saved)

    @staticmethod
    def backward(ctx: Any, ddx: Tensor) -> tuple[Tensor | None, ...]:
        pool, saved = ctx.pool, ctx.saved_tensors
        if not saved:
            return None, None, dispatch(pool.again, ddx)
        return None, None, gather_from_winners(pool.pooling, ddx, *saved), None


_apply_pool = direct_apply(SailfinPool)
_apply_gradient = direct_apply(SailfinPoolGradient)
