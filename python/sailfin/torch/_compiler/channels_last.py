"""Makes the images between convolutions channels-last, where the model cannot tell."""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from sailfin._graph import Form, Layout
from sailfin.torch._compiler.cutting import chosen_nodes
from sailfin.torch._compiler.nodes import (
    CONVOLUTIONS,
    example,
    example_layout,
    insert,
    is_item,
    is_view,
    joined_to,
    producer_of,
    results_of,
    shows_memory,
)
from sailfin.torch._internals import example_size
from sailfin.torch._layouts import TYPE_NAMES, empty_in, order_of, suggests_channels_last

aten = torch.ops.aten

# Fewer channels fill no vector, so neither layout is the better.
_FEWEST_CHANNELS = 8
_SHOWN = "sailfin_strides_are_shown"


def _layout(node: Node) -> Layout:
    return example_layout(example(node))


def _is_image(node: Node) -> bool:
    value = example(node)
    return isinstance(value, torch.Tensor) and value.dim() in (4, 5)


def _weights(graph: Graph) -> set[Any]:
    """Those of convolutions, and their gradients."""
    found: set[Any] = set()
    for node in graph.nodes:
        if node.target is CONVOLUTIONS[0]:
            found.add(node.args[1])
        elif node.target is CONVOLUTIONS[1]:
            found |= {node.args[2], results_of(node).get(1)}
    return found


def _around_convolutions(graph: Graph) -> set[Node]:
    """The nodes that regions will hold, as far as images join them to a convolution."""
    chosen = chosen_nodes(graph, counted=False) - _weights(graph)
    return joined_to((node for node in chosen if node.target in CONVOLUTIONS), chosen)


def _may_be_channels_last(node: Node) -> bool:
    if not _is_image(node):
        return False
    if any(map(shows_memory, node.users)) or _layout(node).shape[1] < _FEWEST_CHANNELS:
        return False
    producer = producer_of(node)
    if "pool" not in str(producer.target):
        return True
    # Pooling's fast kernels want one layout for all of its tensors.
    images = [_layout(each) for each in producer.all_input_nodes if _is_image(each)]
    return all(suggests_channels_last(each.shape, each.strides) for each in images)


def make_channels_last(graph: Graph) -> None:
    """Regions lay out their own insides. These are the images that they save, or pass on."""
    # A convolution by itself would only gain two transpositions.
    if len(graph.find_nodes(op="call_function", target=CONVOLUTIONS[0])) < 2:
        return
    joined, moved = _around_convolutions(graph), set()
    for node in graph.nodes:
        if node not in joined or not _may_be_channels_last(node):
            continue
        moved.add(node)
        value = example(node)
        form = Form(TYPE_NAMES[value.dtype], order_of(value.dim(), channels_last=True))
        with value.fake_mode:
            node.meta["val"] = (
                aten.slice.Tensor(*torch.fx.map_arg(node.args, example))
                if node.target is aten.slice.Tensor
                else empty_in(form, value.shape, value.device)
            )
        if is_item(node):
            producer, place = node.args
            values = list(example(producer))
            values[place] = example(node)
            producer.meta["val"] = type(example(producer))(values)
    _mark_shown_descendants(graph, moved)


def _mark_shown_descendants(graph: Graph, moved: set[Node]) -> None:
    for node in graph.nodes:
        if not moved.isdisjoint(node.all_input_nodes):
            moved.add(node)
            is_alias = is_view(node) or node.target is aten.copy_.default
            if not is_alias and any(map(shows_memory, node.users)):
                node.meta[_SHOWN] = True


def restore_shown_strides(graph: Graph) -> None:
    """Once regions are cut. Inductor lays its results out like their operands, not as traced.

    It fuses each of these copies into what makes its source, or drops it.
    """
    for node in [node for node in graph.nodes if node.meta.get(_SHOWN) and node.users]:
        value = example(node) if node.op == "call_function" else None
        if not isinstance(value, torch.Tensor) or value.dim() < 2 or free_unbacked_symbols(value):
            continue
        shape, strides = (tuple(map(example_size, each)) for each in (value.shape, value.stride()))
        layout = Layout("", shape, strides)
        form, users = Form.of(layout), list(node.users)
        # Only a scatter keeps gaps or an offset, and those are its target's.
        if example_size(value.storage_offset()) or not layout.has_order_of(form.layout(shape)):
            continue
        order, first = list(form.order), min(users)
        copy = insert(first, aten.permute.default, node, order)
        copy = insert(first, aten.clone.default, copy, memory_format=torch.contiguous_format)
        copy = insert(first, aten.permute.default, copy, [*map(order.index, sorted(order))])
        for user in users:
            user.replace_input_with(node, copy)
