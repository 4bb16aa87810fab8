"""Turns a graph into a function of PyTorch's tensors. Knows no operation."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sailfin import _core, _library
from sailfin._graph import Definition, Dims, Layout, build
from sailfin.torch._internals import EXTENSION_LIBRARY
from sailfin.torch._layouts import DTYPES

# Takes the inputs in order, and returns the one output or a tuple of them.
Launch = Callable[..., Any]


class Operand(NamedTuple):
    """A tensor's layout in PyTorch, and the one that suits the fast kernels."""

    outside: Layout
    inside: Layout

    @property
    def differs(self) -> bool:
        return not self.outside.has_order_of(self.inside)

    @property
    def has_contiguous_rows(self) -> bool:
        """Whether the axis that is innermost inside has a stride of 1 outside too."""
        axes = zip(self.inside.shape, self.inside.strides, self.outside.strides, strict=True)
        return all(outside == 1 for extent, inside, outside in axes if inside == 1 and extent > 1)

    @property
    def in_place(self) -> Layout:
        # The stride of an axis of extent 1 is arbitrary; the inside layout's never misleads.
        if self.differs:
            return self.outside
        return self.inside._replace(alignment=self.outside.alignment)


def plan_launch(
    device: torch.device,
    define: Definition,
    inputs: Mapping[str, Operand],
    outputs: Sequence[Operand],
    *,
    batched: bool,
    tf32: bool = False,
) -> Launch:
    """`define` gives its outputs their inside layouts. Tensors are copied only if that pays.

    With no `outputs`, the caller passes them after the inputs.
    """
    handle = handle_for(device)
    first_axis = 0 if batched else 1
    layouts = {name: each.in_place for name, each in inputs.items()}
    copied = {name: each.inside for name, each in inputs.items() if each.differs}
    # A slice is read where it lies, unless that would cost it the kernel that a copy would get.
    slices = {name for name in copied if inputs[name].has_contiguous_rows}
    others = {name: copied[name] for name in copied.keys() - slices}
    if slices and _families(handle, define, layouts | others) == _families(
        handle, define, layouts | copied
    ):
        copied = others
    program = build(handle, define, layouts | copied, tf32=tf32)

    allocations = []
    for uid, each in zip(program.outputs, outputs, strict=False):
        dtype, shape, strides, *_ = each.inside if each.differs else each.outside
        allocations.append((uid, shape[first_axis:], strides[first_axis:], DTYPES[dtype]))
    given = program.input_uids if outputs else [*program.input_uids, *program.outputs]
    launch = _core.TorchLaunch(program.plan, given, allocations, device)

    before = [copied[name].strides[first_axis:] if name in copied else None for name in inputs]
    after = [each.outside.strides[first_axis:] if each.differs else None for each in outputs]
    if not any(before + after):
        return launch

    def launch_with_copies(*tensors: Tensor) -> Any:
        results = launch(*map(_restrided, tensors, before))
        if len(after) == 1:
            return _restrided(results, after[0])
        return tuple(map(_restrided, results, after))

    return launch_with_copies


def _families(handle: _core.Handle, define: Definition, inputs: Mapping[str, Layout]) -> list[str]:
    kernels = build(handle, define, inputs, dry_run=True).plan.kernels
    return [name.partition("<")[0] for name in kernels]


def _restrided(tensor: Tensor, strides: Dims | None) -> Tensor:
    if strides is None:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def handle_for(device: torch.device) -> _core.Handle:
    if device.type == "cpu":
        return _cpu_handle(torch.get_num_threads())
    # A ROCm build calls its GPUs "cuda" too.
    return _library.handle("hip" if torch.version.hip else "cuda", device.index)


@cache
def _cpu_handle(threads: int) -> _core.Handle:
    return _core.torch_cpu_handle(threads, EXTENSION_LIBRARY)
