"""Finds the regions of a traced graph, and puts an operator in the place of each."""

import operator
from collections.abc import Collection, Iterator
from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from sailfin._graph import Layout
from sailfin.torch._compiler.holdings import Holdings, bytes_of
from sailfin.torch._compiler.nodes import (
    CAST,
    CONVOLUTIONS,
    call_of,
    example,
    example_input,
    falls_back_for_speed,
    form_of,
    is_item,
    is_supported,
    joined_to,
    producer_of,
    results_of,
)
from sailfin.torch._compiler.region import Region, Use
from sailfin.torch._compiler.rules import ANCHORS
from sailfin.torch._scopes import is_strict

aten = torch.ops.aten

_STARTERS = {*ANCHORS, torch.ops.sailfin.normalized_again.default}


class Swapped(NamedTuple):
    """A region, and what it was traced with."""

    region: Region
    device: torch.device
    layouts: list[Layout | int]


def chosen_nodes(graph: Graph, *, counted: bool = True) -> set[Node]:
    """The supported nodes that are joined to an anchor. Inductor fuses the others better."""
    supported = {node for node in graph.nodes if is_supported(node)}
    if not is_strict():
        layers = [node for node in graph.nodes if node.target in CONVOLUTIONS and node in supported]
        supported -= {node for node in layers if falls_back_for_speed(node, counted=counted)}
    supported |= {user for node in supported for user in node.users if is_item(user)}
    # Regions return copies, and AOTAutograd relies on where a view lies in its base.
    for node in reversed(graph.nodes):
        if node.target is aten.slice.Tensor and not supported.issuperset(node.users):
            supported.discard(node)
    return joined_to((node for node in supported if node.target in ANCHORS), supported)


def _device(node: Node) -> torch.device:
    return example(producer_of(node).all_input_nodes[0]).device


def _must_wait(node: Node, region: Collection[Node], waiting: Collection[Node]) -> bool:
    if any(each in region or each in waiting for each in node.all_input_nodes):
        return True
    # A region draws nothing, so a draw may pass it, though not another draw.
    is_draw = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return any(each.is_impure() for each in waiting) if is_draw else node.is_impure()


def _starts_region(node: Node, chosen: Collection[Node]) -> bool:
    """Inductor fuses what follows its own operators, as far as the next anchor."""
    if node.target is not CAST:
        return node.target in _STARTERS
    # The narrower tensor should be the one in memory.
    widens = bytes_of(node) > bytes_of(node.all_input_nodes[0])
    return widens and all(user in chosen and user.target in _STARTERS for user in node.users)


def _in_order(graph: Graph, *, is_backward: bool) -> Iterator[Node | list[Node]]:
    """Every node, alone or in its region. Those that need a region's results wait until it ends."""
    chosen = chosen_nodes(graph)
    holdings = Holdings(graph, is_backward=is_backward)
    region: dict[Node, None] = {}
    waiting: dict[Node, None] = {}
    for node in list(graph.nodes):
        follows_inductor = any(each in waiting for each in node.all_input_nodes)
        if node in chosen and (not follows_inductor or _starts_region(node, chosen)):
            is_full = node.target in CONVOLUTIONS and holdings.is_too_much_for(node)
            if region and (
                is_full or follows_inductor or _device(node) != _device(next(iter(region)))
            ):
                yield list(region)
                yield from waiting
                region, waiting = {}, {}
            if not region:
                holdings.release()
            region[node] = None
        elif region and _must_wait(node, region, waiting):
            waiting[node] = None
        else:
            yield node
        holdings.add(node, region)
    if region:
        yield list(region)
    yield from waiting


def _write_back(result: Node) -> Node | None:
    """The copy_ that makes a next running statistic the model's own, if that is its only use."""
    norm, copy = producer_of(result), next(iter(result.users))
    if norm.target is not aten._native_batch_norm_legit_functional.default or result.args[
        1
    ] not in (3, 4):
        return None
    buffer = norm.args[result.args[1]]  # type: ignore[index]
    is_only_use = len(result.users) == 1 and copy.target is aten.copy_.default and not copy.users
    return (
        copy
        if is_only_use
        and copy.args[0] is buffer
        and set(copy.all_input_nodes[0].users) == {norm, copy}
        else None
    )


def _widen_weight_gradients(region: Region, nodes: list[Node]) -> None:
    """One that is only cast to f32 is written as that, unrounded."""
    for node, call in zip(nodes, region.calls, strict=True):
        dw = results_of(node).get(1) if node.target is CONVOLUTIONS[1] else None
        if dw is None or len(dw.users) != 1 or (form := call.forms[1]) is None:
            continue
        cast = next(iter(dw.users))
        if (
            cast in nodes
            and cast.target is CAST
            and cast.args[1] is torch.float32
            and form.dtype != "f64"
        ):
            call.forms[1] = form._replace(dtype="f32")


def _swap(graph: Graph, members: list[Node], before: Node) -> Swapped:
    inside = set(members)
    nodes = [node for node in members if not is_item(node)]
    numbers = {node: number for number, node in enumerate(nodes)}
    escaping = [node for node in members if any(user not in inside for user in node.users)]
    copies = {node: copy for node in escaping if (copy := _write_back(node))}
    outputs = [node for node in escaping if node not in copies]
    updated = [copy.all_input_nodes[0] for copy in copies.values()]
    needed = dict.fromkeys(
        each for node in nodes for each in node.all_input_nodes if each not in inside
    )
    sizes = [each for each in needed if not isinstance(example(each), torch.Tensor)]
    read = [each for each in needed if each not in updated and each not in sizes]
    places = {node: place for place, node in enumerate(read + sizes + updated)}

    def use_of(node: Node) -> Use:
        if node in places:
            return Use(None, places[node])
        return Use(numbers[producer_of(node)], node.args[1] if is_item(node) else 0)  # type: ignore[arg-type]

    region = Region(
        [call_of(node, use_of) for node in nodes],
        [(use_of(node), form_of(example(node))) for node in outputs],
        list(map(use_of, copies)),
        list(map(example, outputs)),
    )
    _widen_weight_gradients(region, nodes)
    target, key = region.register()
    swapped = Swapped(region, _device(nodes[0]), list(map(example_input, places)))

    with graph.inserting_before(before), example(read[0]).fake_mode:
        call = graph.call_function(target, (read, sizes, updated, key))
        values = call.meta["val"] = target(*torch.fx.map_arg(call.args, example))
        for i, node in enumerate(outputs):
            result = call if len(outputs) == 1 else graph.call_function(operator.getitem, (call, i))
            result.meta["val"] = values if len(outputs) == 1 else values[i]
            node.replace_all_uses_with(result, lambda user: user not in inside)
    for node in (*copies.values(), *reversed(members)):
        graph.erase_node(node)
    return swapped


def swap_regions(graph: Graph, *, is_backward: bool) -> list[Swapped]:
    end = graph.output_node()
    swapped = []
    for item in list(_in_order(graph, is_backward=is_backward)):
        if isinstance(item, list) and any(node.target in _STARTERS for node in item):
            swapped.append(_swap(graph, item, end))
            continue
        for node in item if isinstance(item, list) else [item]:
            if node is not end and not node._erased:
                end.prepend(node)
    return swapped
