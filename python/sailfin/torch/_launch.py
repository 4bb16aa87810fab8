"""Turns a graph into a function of PyTorch's tensors. Knows no operation."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sailfin import _core, _library
from sailfin._graph import Dims, Form, Layout
from sailfin._pointwise import add_cast
from sailfin.torch._dispatch import Planned, UnservedError
from sailfin.torch._layouts import DTYPES, layout_of


class Site(NamedTuple):
    """Where a rule adds its operations, and what PyTorch's results are like."""

    graph: _core.Graph
    forms: Sequence[Any]
    # Whether the results go straight to PyTorch, and so must have their forms.
    is_last: bool = False


class Port(NamedTuple):
    """One of a launch's tensors, as PyTorch allocates it."""

    # 0 for a result that nothing writes.
    uid: int
    # Among the arguments.
    place: int
    dtype: str
    shape: Dims
    strides: Dims
    # The strides of a copy, which is read or returned in its stead.
    copy: Dims | None


def plan_launch(
    add: Callable[..., Sequence[Any]],
    forms: Sequence[Form | Layout | None],
    *arguments: Any,
    updates: Sequence[int] = (),
    order: Dims = (),
    device: torch.device | None = None,
    tf32: bool = False,
    vet: Callable[[_core.Graph], None] | None = None,
) -> Planned:
    """A function of such arguments, which returns the one result or a tuple of them.

    add(site, *arguments) gets a graph's tensors in the place of PyTorch's, and of Layouts. Its
    results have `forms`, and its last ones go back into the arguments whose places are `updates`.
    A form that is a row-major Layout may give its result another shape.
    With an `order`, kernels work on images whose axes lie so, which are copied where they do not.
    vet(graph) may refuse it before anything is compiled.
    """
    tensors = {place: each for place, each in enumerate(arguments) if isinstance(each, Tensor)}
    device = device or tensors[0].device
    if any(each.device != device for each in tensors.values()):
        raise UnservedError("its tensors are on different devices")
    handle = handle_for(device)
    first_axis = int(bool(order) and tensors[0].dim() < len(order))
    layouts = {place: layout_of(each, batched=not first_axis) for place, each in tensors.items()}
    inner = [each._replace(order=order) if order and each else each for each in forms]  # type: ignore[call-arg]

    def port(uid: int, place: int, layout: Layout, copy: Layout | None = None) -> Port:
        dtype = str(DTYPES[layout.type]).removeprefix("torch.")
        strides = None if copy is None else copy.strides[first_axis:]
        return Port(
            uid, place, dtype, layout.shape[first_axis:], layout.strides[first_axis:], strides
        )

    def define(copies: dict[int, Layout]) -> tuple[_core.Graph, list[Any], list[Any], list[Any]]:
        graph, current = _core.Graph(), layouts | copies
        given = [current.get(place, each) for place, each in enumerate(arguments)]
        given = [graph.input("", each) if isinstance(each, Layout) else each for each in given]
        made = add(Site(graph, inner, is_last=True), *given)
        taken = {each.uid for each in given if isinstance(each, _core.Tensor)}
        results: list[Port | None] = []
        for tensor, form, inside in zip(made, forms, inner, strict=False):
            if form is None or tensor is None:
                results.append(port(0, 0, form) if isinstance(form, Layout) else None)
                continue
            wanted, written = _layout(form, tensor), _layout(inside, tensor)
            is_ready = tensor.dtype == written.type and written.has_order_of(Layout(*tensor.layout))
            ready = tensor.uid not in taken and is_ready
            uid = graph.output(tensor if ready else add_cast(graph, tensor, written)).uid
            taken.add(uid)
            as_written = [wanted] if wanted.has_order_of(written) else [written, wanted]
            results.append(port(uid, 0, *([form] if isinstance(form, Layout) else as_written)))
        updated = [
            port(graph.output(tensor).uid, place, Layout(*tensor.layout))
            for tensor, place in zip(made[len(made) - len(updates) :], updates, strict=True)
        ]
        # Some give only their shape.
        read = {each.uid for each in graph.inputs()}
        inputs = [
            port(each.uid, place, Layout(*each.layout), copies.get(place))
            for place, each in enumerate(given)
            if isinstance(each, _core.Tensor) and each.uid in read
        ]
        return graph, inputs, updated, results

    def families(copies: dict[int, Layout]) -> list[str]:
        kernels = define(copies)[0].build(handle, dry_run=True).kernels
        return [name.partition("<")[0] for name in kernels]

    copies, slices = {}, set()
    for place, layout in layouts.items() if order else ():
        packed = Form(layout.type, order).layout(layout.shape)
        if layout.has_order_of(packed):
            # The stride of an axis of extent 1 is arbitrary; a packed layout's never misleads.
            layouts[place] = packed._replace(alignment=layout.alignment)
            continue
        copies[place] = packed
        axes = zip(packed.shape, packed.strides, layout.strides, strict=True)
        if all(theirs == 1 for extent, ours, theirs in axes if ours == 1 and extent > 1):
            slices.add(place)
    # A slice is read where it lies, unless that would cost it the kernel that a copy would get.
    others = {place: copies[place] for place in copies.keys() - slices}
    graph, *ports = define(others if slices and families(others) == families(copies) else copies)
    if vet:
        vet(graph)
    plan = graph.build(handle, tf32=tf32, choose_layouts=True)
    return _core.TorchLaunch(plan, *ports, -1 if device.type == "cpu" else device.index)


def _layout(form: Any, like: _core.Tensor) -> Layout:
    if isinstance(form, Layout):
        if form.shape == like.shape:
            return form
        form = Form(form.type, tuple(range(len(like.shape))))
    return Form(form.dtype or like.dtype, form.order).layout(like.shape)


def with_type(graph: _core.Graph, x: _core.Tensor, dtype: str) -> _core.Tensor:
    return x if x.dtype == dtype else add_cast(graph, x, Layout(dtype, *_core.packed(x.layout)[1:]))


def handle_for(device: torch.device) -> _core.Handle:
    if device.type == "cpu":
        return _cpu_handle(torch.get_num_threads())
    # A ROCm build calls its GPUs "cuda" too.
    return _library.handle("hip" if torch.version.hip else "cuda", device.index)


_cpu_handle = cache(_core.torch_cpu_handle)
