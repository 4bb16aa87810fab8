"""A part of a model as one operator, which plans a sailfin graph for each new shape."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import torch
from torch._decomp import get_decompositions
from torch.fx.node import map_aggregate

from sailfin import _core
from sailfin._core import Tensor
from sailfin._graph import Form, Layout
from sailfin.torch._compiler.rules import RULES
from sailfin.torch._convolution import uses_tf32
from sailfin.torch._dispatch import Planned, find_compiled, in_pytorch
from sailfin.torch._launch import Site, plan_launch
from sailfin.torch._layouts import empty_in, layout_of

# PyTorch's own kernel wants the statistics that we drop, in the types that it would have saved.
_LENIENT = dict(get_decompositions([torch.ops.aten.native_batch_norm_backward.default]))


@dataclass(frozen=True)
class Use:
    """A result of one of a region's calls; or with no call, one of its inputs."""

    call: int | None
    index: int


class Call(NamedTuple):
    operator: Any
    arguments: tuple[Any, ...]
    named: dict[str, Any]
    # For each result; None for one that nothing uses.
    forms: list[Form | None]

    def _resolved(self, find: Any) -> Any:
        return map_aggregate(
            (self.arguments, self.named), lambda each: find(each) if isinstance(each, Use) else each
        )

    def natively(self, find: Any) -> Sequence[Any]:
        arguments, named = self._resolved(find)
        results = _LENIENT.get(self.operator, self.operator)(*arguments, **named)
        return [results] if isinstance(results, torch.Tensor) else results

    def add_to(self, graph: _core.Graph, find: Any) -> list[Any]:
        """find(use) gives a Use's tensor."""
        arguments, named = self._resolved(find)
        results = RULES[self.operator](Site(graph, self.forms), *arguments, **named)
        return [results] if isinstance(results, Tensor) else results


@dataclass(eq=False)
class Region:
    calls: list[Call]
    outputs: list[tuple[Use, Form]]
    # Results that go back into inputs. Those inputs are the last, in this order.
    updates: list[Use]
    # Traced tensors that are like the outputs.
    examples: list[torch.Tensor] = field(repr=False)

    def plan(self, device: torch.device, tf32: bool, layouts: Sequence[Layout | int]) -> Planned:
        """An input is a tensor, or a size that was symbolic."""
        forms = [form for _, form in self.outputs]
        updates = range(len(layouts) - len(self.updates), len(layouts))
        return plan_launch(self._add, forms, *layouts, updates=updates, device=device, tf32=tf32)

    def _add(self, site: Site, *inputs: Tensor) -> list[Tensor]:
        results: list[list[Any]] = []

        def find(use: Use) -> Tensor:
            return (inputs if use.call is None else results[use.call])[use.index]

        for call in self.calls:
            results.append(call.add_to(site.graph, find))
        return [*(find(use) for use, _ in self.outputs), *map(find, self.updates)]

    def natively(self, tensors: list[torch.Tensor]) -> Any:
        """What a launch does, by PyTorch's operators."""
        results: list[Sequence[Any]] = []

        def find(use: Use) -> torch.Tensor:
            return (tensors if use.call is None else results[use.call])[use.index]

        for call in self.calls:
            results.append(call.natively(find))
        outputs = [_empty(find(use), form).copy_(find(use)) for use, form in self.outputs]
        for tensor, use in zip(reversed(tensors), reversed(self.updates), strict=False):
            tensor.copy_(find(use))
        return _as_returned(outputs)

    def register(self) -> tuple[Any, str]:
        """Returns its operator and the key to pass it. Inductor's caches may keep the key."""
        shapes = [each.shape for each in self.examples]
        key = hashlib.sha256(repr((_core.version(), self, shapes)).encode()).hexdigest()[:32]
        _regions.setdefault(key, self).examples = self.examples
        return _operator(len(self.outputs)), key


_regions: dict[str, Region] = {}
_library = torch.library.Library("sailfin", "FRAGMENT")


def _plan(region: Region, *inputs: Any) -> Planned:
    device = inputs[0].device
    layouts = [each if isinstance(each, int) else layout_of(each) for each in inputs]
    return region.plan(device, uses_tf32(device), layouts)


def _run(read: list[torch.Tensor], sizes: list[int], updated: list[torch.Tensor], key: str) -> Any:
    region, inputs = _regions[key], [*read, *sizes, *updated]
    launch = find_compiled("a region", _plan, region, *inputs)
    results = launch(*inputs) if launch else in_pytorch(region.natively, inputs)
    return results if region.outputs else None


def _trace(read: list[torch.Tensor], sizes: Any, updated: list[torch.Tensor], key: str) -> Any:
    region = _regions[key]
    pairs = zip(region.examples, region.outputs, strict=True)
    return _as_returned([_empty(like, form) for like, (_, form) in pairs])


def _empty(like: torch.Tensor, form: Form) -> torch.Tensor:
    return empty_in(form, like.shape, like.device)


def _as_returned(results: list[torch.Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


@cache
def _operator(results: int) -> Any:
    """One for each count, since an operator that mutates cannot return a list."""
    name = f"region{results}"
    returns = ", ".join(["Tensor"] * results)
    _library.define(
        f"{name}(Tensor[] read, SymInt[] sizes, Tensor(a!)[] updated, str key) -> ({returns})",
        tags=[torch.Tag.needs_exact_strides],
    )
    _library.impl(name, _run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"sailfin::{name}", _trace, lib=_library)
    return getattr(torch.ops.sailfin, name).default
