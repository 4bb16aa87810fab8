"""What sailfin knows of an operator, and how a call by such a rule runs under autograd."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import Function

from sailfin.torch._dispatch import Operator, Planned, find, in_pytorch
from sailfin.torch._internals import direct_apply


class Shortcut(NamedTuple):
    """Stands in for an operator that PyTorch builds from others, when autograd records it."""

    # plan(*arguments) returns a function of the same, which autograd records.
    plan: Callable[..., Planned]
    # For "CPU" and "CUDA": with fewer elements, the operators that it is built from are faster.
    least: dict[str, int]


@dataclass(frozen=True, eq=False)
class Rule:
    """Its functions take the operator's arguments, in ATen's order."""

    # ATen's, with any overload after a dot.
    name: str
    # For the compiler: add(site, *arguments) returns the results, as tensors of a graph.
    add: Any = None
    # For eager calls: plan(*arguments) refuses what PyTorch might reject, works out the forms of
    # its results, and returns a launch of those operations.
    plan: Any = None

    # For functional: how many of the first arguments are tensors. The others are ctx.settings.
    tensors: int = 1
    # save(ctx, results, *tensors), and differentiate(ctx, wanted, *gradients), which returns the
    # gradients of the first tensors. Without them, PyTorch computes a call that autograd records.
    save: Any = None
    differentiate: Any = None
    # The same result by PyTorch's operators, if ATen has none of that name.
    formula: Any = None

    # For enable(): what stands in for autograd's kernel, if that saves more or a compiler traces.
    above_autograd: Operator | None = None
    shortcut: Shortcut | None = None
    # A plan that also refuses what PyTorch would clearly run faster.
    plan_if_faster: Any = None

    @property
    def native(self) -> Any:
        name, _, overload = self.name.partition(".")
        return self.formula or getattr(getattr(torch.ops.aten, name), overload or "default")


def prepare(rule: Rule, *arguments: Any) -> Planned:
    """A function of the tensors, which autograd records."""
    launch, settings = rule.plan(*arguments), arguments[rule.tensors :]

    def run(*tensors: Tensor | None) -> Any:
        for each in tensors if is_grad_enabled() else ():
            if each is not None and each.requires_grad:
                if rule.differentiate is None:
                    return in_pytorch(rule.native, *tensors, *settings)
                return record(rule, settings, launch, *tensors)
        return launch(*tensors)

    return run


def compute(rule: Rule, *arguments: Any) -> Any:
    """By sailfin if it can, and otherwise by PyTorch."""
    run = find(rule.name, prepare, rule, *arguments)
    return run(*arguments[: rule.tensors]) if run else in_pytorch(rule.native, *arguments)


class Sailfin(Function):
    @staticmethod
    def forward(
        ctx: Any, rule: Rule, settings: Sequence[Any], launch: Planned, *tensors: Tensor | None
    ) -> Any:
        results = launch(*tensors)
        ctx.rule, ctx.settings = rule, settings
        ctx.set_materialize_grads(False)
        rule.save(ctx, results, *tensors)
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        wanted, found = ctx.needs_input_grad[3:], ()
        if gradients[0] is not None or any(each is not None for each in gradients):
            found = ctx.rule.differentiate(ctx, wanted, *gradients)
        return None, None, None, *found, *[None] * (len(wanted) - len(found))

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        """Only dropout runs under forward-mode AD, and it is its own transpose."""
        return ctx.rule.differentiate(ctx, None, tangents[3])[0]


record: Callable[..., Any] = direct_apply(Sailfin)
