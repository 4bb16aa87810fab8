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
from sailfin._graph import Layout
from sailfin._pointwise import add_cast
from sailfin.torch._compiler.rules import RULES, Form, Site
from sailfin.torch._convolution import uses_tf32
from sailfin.torch._dispatch import find_compiled, in_pytorch
from sailfin.torch._launch import Launch, handle_for
from sailfin.torch._layouts import DTYPES, layout_of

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

    def plan(self, device: torch.device, tf32: bool, layouts: Sequence[Layout]) -> Launch:
        graph = _core.Graph()
        inputs = [graph.input("", layout) for layout in layouts]
        results: list[list[Any]] = []

        def find(use: Use) -> Tensor:
            return (inputs if use.call is None else results[use.call])[use.index]

        for call in self.calls:
            results.append(call.add_to(graph, find))
        taken = {tensor.uid for tensor in inputs}
        allocations = []
        for use, form in self.outputs:
            tensor = find(use)
            layout = form.layout(tensor.shape)
            if (
                tensor.uid in taken
                or tensor.dtype != layout.type
                or not layout.has_order_of(Layout(*tensor.layout))
            ):
                tensor = add_cast(graph, tensor, layout)
            taken.add(graph.output(tensor).uid)
            allocations.append((tensor.uid, layout.shape, layout.strides, DTYPES[layout.type]))
        updated = [graph.output(find(use)).uid for use in self.updates]

        # Some inputs give only their shape.
        read = {tensor.uid for tensor in graph.inputs()}
        bound = [i for i, tensor in enumerate(inputs) if tensor.uid in read]
        uids = [inputs[i].uid for i in bound] + updated
        bound += range(len(inputs) - len(updated), len(inputs))
        launch = _core.TorchLaunch(
            graph.build(handle_for(device), tf32=tf32), uids, allocations, device
        )
        return lambda tensors: launch(*[tensors[i] for i in bound])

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


def _plan(region: Region, tf32: bool, tensors: list[torch.Tensor]) -> Launch:
    return region.plan(tensors[0].device, tf32, [layout_of(tensor) for tensor in tensors])


def _run(inputs: list[torch.Tensor], updated: list[torch.Tensor], key: str) -> Any:
    region, tensors = _regions[key], inputs + updated
    launch = find_compiled("a region", _plan, region, uses_tf32(tensors[0].device), tensors)
    results = launch(tensors) if launch else in_pytorch(region.natively, tensors)
    return results if region.outputs else None


def _trace(inputs: list[torch.Tensor], updated: list[torch.Tensor], key: str) -> Any:
    region = _regions[key]
    pairs = zip(region.examples, region.outputs, strict=True)
    return _as_returned([_empty(like, form) for like, (_, form) in pairs])


def _empty(like: torch.Tensor, form: Form) -> torch.Tensor:
    dtype = DTYPES[form.dtype]
    return torch.empty_permuted(like.shape, form.order, dtype=dtype, device=like.device)


def _as_returned(results: list[torch.Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


@cache
def _operator(results: int) -> Any:
    """One for each count, since an operator that mutates cannot return a list."""
    name = f"region{results}"
    returns = ", ".join(["Tensor"] * results)
    _library.define(
        f"{name}(Tensor[] inputs, Tensor(a!)[] updated, str key) -> ({returns})",
        tags=[torch.Tag.needs_exact_strides],
    )
    _library.impl(name, _run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"sailfin::{name}", _trace, lib=_library)
    return getattr(torch.ops.sailfin, name).default
