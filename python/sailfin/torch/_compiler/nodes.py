"""Reads the nodes of a traced graph, and says which of them sailfin can run."""

import operator
from collections.abc import Callable, Collection, Iterable
from functools import cache
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from sailfin import _core
from sailfin._errors import Error
from sailfin._graph import Dims, Form, Layout
from sailfin._library import record_fallback
from sailfin.torch._compiler.region import Call, Use
from sailfin.torch._compiler.rules import RULES, TAKING_SIZES, TRAINING_NORMS
from sailfin.torch._convolution import uses_tf32
from sailfin.torch._dispatch import UnservedError, plan_or_refusal
from sailfin.torch._internals import example_size
from sailfin.torch._launch import handle_for
from sailfin.torch._layouts import TYPE_NAMES
from sailfin.torch._vendor import CUT_MICROSECONDS, refuse_if_slower

CAST = torch.ops.prims.convert_element_type.default
CONVOLUTIONS = torch.ops.aten.convolution.default, torch.ops.aten.convolution_backward.default
_REINTERPRETING = torch.ops.aten.view.dtype, torch.ops.aten.view_as_complex.default


def example(node: Node) -> Any:
    return node.meta.get("val")


def is_item(node: Node) -> bool:
    return node.target is operator.getitem


def results_of(node: Node) -> dict[int, Node]:
    """The nodes that stand for its results, by their place among them."""
    if isinstance(example(node), torch.Tensor):
        return {0: node}
    return {user.args[1]: user for user in node.users if is_item(user) and user.users}  # type: ignore[misc]


def insert(before: Node, target: Any, *arguments: Any, **named: Any) -> Node:
    """In the same pass as `before`."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, arguments, named)
    values: Any = map_arg(arguments, example)
    with detect_fake_mode(tree_leaves(list(map(example, before.all_input_nodes)))):  # type: ignore[union-attr]
        node.meta["val"] = target(*values, **named)
    if tag := before.meta.get("partitioner_tag"):
        node.meta["partitioner_tag"] = tag
    return node


def producer_of(node: Node) -> Node:
    return node.all_input_nodes[0] if is_item(node) else node


def joined_to(seeds: Iterable[Node], among: Collection[Node]) -> set[Node]:
    """The nodes that a path within `among` links to a seed."""
    frontier, joined = list(seeds), set()
    while frontier:
        if (node := frontier.pop()) in among and node not in joined:
            joined.add(node)
            frontier += [*node.all_input_nodes, *node.users]
    return joined


def is_view(node: Node) -> bool:
    return getattr(producer_of(node).target, "is_view", False)


def shows_memory(node: Any) -> bool:
    """Whether it matters to this node where its input lies."""
    if node.op == "output" or "as_strided" in str(node.target) or node.target in _REINTERPRETING:
        return True
    # Anyone else's operator may count on the strides that it was traced with.
    if getattr(node.target, "namespace", "aten") not in ("aten", "prims", "sailfin"):
        return True
    return is_view(node) and any(map(shows_memory, node.users))


def _sizes(values: Any) -> Dims:
    return tuple(map(example_size, values))


def example_layout(tensor: torch.Tensor) -> Layout:
    return Layout(TYPE_NAMES[tensor.dtype], _sizes(tensor.shape), _sizes(tensor.stride()))


def example_input(node: Node) -> Layout | int:
    """A tensor's layout or a symbolic size, as it was while tracing."""
    value = example(node)
    return example_layout(value) if isinstance(value, torch.Tensor) else example_size(value)


def form_of(tensor: torch.Tensor) -> Form:
    return Form.of(example_layout(tensor))


def call_of(node: Node, use_of: Callable[[Node], Any]) -> Call:
    value = example(node)
    values = [value] if isinstance(value, torch.Tensor) else value
    used = results_of(node)
    # A gradient that is asked for needs its layout, used or not.
    needs_all = node.target is torch.ops.aten.convolution_backward.default
    forms = [
        form_of(each) if each is not None and (i in used or needs_all) else None
        for i, each in enumerate(values)
    ]
    return Call(node.target, map_arg(node.args, use_of), dict(map_arg(node.kwargs, use_of)), forms)


@cache
def _is_usable(device: torch.device) -> bool:
    return device.type in ("cpu", "cuda") and not isinstance(
        plan_or_refusal(handle_for, device), str
    )


def _add_alone(node: Node, graph: _core.Graph) -> list[Any]:
    inputs = node.all_input_nodes
    given = [
        each if isinstance(each, int) else graph.input("", each)
        for each in map(example_input, inputs)
    ]
    call = call_of(node, lambda each: Use(None, inputs.index(each)))
    return call.add_to(graph, lambda use: given[use.index])


def falls_back_for_speed(layer: Node, *, counted: bool) -> bool:
    """For a supported node, at the sizes that it was traced with."""
    graph, device = _core.Graph(), example(layer.all_input_nodes[0]).device
    for result in filter(None, _add_alone(layer, graph)):
        graph.output(result)
    try:
        refuse_if_slower(graph, device=device, tf32=uses_tf32(device), least=CUT_MICROSECONDS)
    except UnservedError as reason:
        if counted:
            record_fallback(layer.name, str(reason))
        return True
    except Error:
        pass  # It comes again when its region is planned.
    return False


def is_supported(node: Node) -> bool:
    """Tries the node's rule on the sizes that it was traced with."""
    if node.op != "call_function" or node.target not in RULES:
        return False
    inputs = node.all_input_nodes
    if node.target in TAKING_SIZES:
        inputs = [each for each in inputs if not isinstance(example(each), torch.SymInt | int)]
    results = results_of(node)
    tensors = [example(each) for each in (*inputs, *results.values())]
    if not all(
        isinstance(each, torch.Tensor)
        and each.dtype in TYPE_NAMES
        and each.device == tensors[0].device
        for each in tensors
    ):
        return False
    if not tensors[0].is_floating_point() or not _is_usable(tensors[0].device):
        return False
    if any(
        user not in results.values() and user.users
        for user in node.users
        if node not in results.values()
    ):
        return False
    try:
        made = _add_alone(node, _core.Graph())
        # On a CPU, saved statistics are traced with x's type. They are cast as they leave a region.
        recast = (1, 2) if node.target in TRAINING_NORMS else ()
        return all(
            _matches(made[i], example(each), any_type=i in recast) for i, each in results.items()
        )
    except (Error, UnservedError, TypeError):
        return False


def _matches(made: _core.Tensor | None, traced: torch.Tensor, *, any_type: bool) -> bool:
    dtype, shape, *_ = example_layout(traced)
    return (
        made is not None
        and made.shape == shape
        and (any_type or made.dtype == dtype)
        and 0 not in shape
    )
