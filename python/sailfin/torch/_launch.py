"""Turns a graph into a function of PyTorch's tensors. Knows no operation."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sailfin import _core, _library
from sailfin._graph import Definition, Dims, Layout, Program, build
from sailfin.torch._dispatch import UnservedError
from sailfin.torch._internals import EXTENSION_LIBRARY
from sailfin.torch._layouts import DTYPES, same_order

# Takes the inputs in order, and returns the one output or a tuple of them.
Launch = Callable[..., Any]


class Operand(NamedTuple):
    """A tensor's layout in PyTorch, and the one that suits the fast kernels."""

    outside: Layout
    inside: Layout

    @property
    def differs(self) -> bool:
        return not same_order(self.outside, self.inside)


def plan_launch(
    device: torch.device,
    define: Definition,
    inputs: Mapping[str, Operand],
    outputs: Sequence[Operand],
    *,
    batched: bool,
) -> Launch:
    """`define` gives its outputs their inside layouts. Tensors are copied only if that pays."""
    handle = _handle(device)
    first_axis = 0 if batched else 1
    # The strides of an axis of extent 1 are arbitrary; the inside layout's are never misleading.
    layouts = {
        name: each.outside
        if each.differs
        else each.inside._replace(alignment=each.outside.alignment)
        for name, each in inputs.items()
    }
    copied = {name: each.inside for name, each in inputs.items() if each.differs}
    if copied and not _is_general(build(handle, define, layouts, dry_run=True)):
        copied = {}
    program = build(handle, define, layouts | copied)

    allocations = []
    for uid, each in zip(program.outputs, outputs, strict=True):
        dtype, shape, strides, _ = each.inside if each.differs else each.outside
        allocations.append((uid, shape[first_axis:], strides[first_axis:], DTYPES[dtype]))
    launch = _core.TorchLaunch(program.plan, program.input_uids, allocations, device)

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


def _is_general(program: Program) -> bool:
    """A copy and a tuned kernel together are faster than the kernel that takes any strides."""
    return any("general" in name for name in program.plan.kernels)


def _restrided(tensor: Tensor, strides: Dims | None) -> Tensor:
    if strides is None:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def _handle(device: torch.device) -> _core.Handle:
    if device.type == "cpu":
        return _cpu_handle(torch.get_num_threads())
    if torch.version.hip:
        raise UnservedError("this PyTorch's GPUs are AMD's")
    return _library.handle("cuda", device.index)


@cache
def _cpu_handle(threads: int) -> _core.Handle:
    return _core.torch_cpu_handle(threads, EXTENSION_LIBRARY)
