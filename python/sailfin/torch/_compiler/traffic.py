"""Rewrites of the joint graph that spare passes over memory around norms, resize and pad."""

from math import prod
from typing import Any

import torch
from torch.fx import Graph, Node

from sailfin.torch._compiler.nodes import (
    CAST,
    example,
    example_layout,
    insert,
    is_item,
    is_supported,
    is_view,
    results_of,
    shows_memory,
)
from sailfin.torch._compiler.operators import NORM, NORM_AGAIN, RESAMPLE
from sailfin.torch._compiler.rules import ARITHMETIC, GRADIENTS

aten = torch.ops.aten

_PERMUTE = aten.permute.default
_QUOTIENTS = (aten.div.Tensor, aten.div.Scalar)


def _is_backward(node: Node) -> bool:
    return node.meta.get("partitioner_tag") == "is_backward"


# ---- Autocast's float32 ----


def _is_widened(node: Any, dtype: torch.dtype) -> bool:
    """Whether it is a tensor of that type in a wider one, or a slice of such."""
    if node.target is aten.slice.Tensor:
        return _is_widened(node.args[0], dtype)
    return node.target is CAST and example(node.args[0]).dtype == dtype


def _can_narrow(node: Any, dtype: torch.dtype) -> bool:
    """Whether it would come out the same if it were worked out in that type."""
    if len(node.users) > 1:
        return False
    if node.target is aten.cat.default:
        return any(_can_narrow(part, dtype) for part in node.args[0])
    return node.target is RESAMPLE and _is_widened(node.args[0], dtype)


def _narrowed(node: Any, dtype: torch.dtype, before: Node) -> Node:
    if example(node).dtype == dtype:
        return node
    if node.target is CAST and _is_widened(node, dtype):
        return node.args[0]
    if not (_is_widened(node, dtype) or _can_narrow(node, dtype)):
        return insert(before, CAST, node, dtype)
    source, *settings = node.args
    if node.target is aten.cat.default:
        source = [_narrowed(part, dtype, before) for part in source]
    else:
        source = _narrowed(source, dtype, before)
    return insert(before, node.target, source, *settings, **node.kwargs)


def _resample_narrow(cast: Any) -> None:
    """Autocast widens x, and a convolution narrows y again. Sums are in f32 either way."""
    source, dtype = cast.args
    if (
        dtype.itemsize == 2
        and example(source).dtype == torch.float32
        and _can_narrow(source, dtype)
    ):
        cast.replace_all_uses_with(_narrowed(source, dtype, cast))


def _cast_beside_anchor(cast: Any) -> None:
    """A permutation between the two would leave the cast to Inductor, as a pass of its own."""
    source, dtype = cast.args
    if dtype.itemsize < example(source).element_size():
        is_free = len(source.users) == 1 and not any(map(shows_memory, cast.users))
        if source.target is _PERMUTE and is_free:
            narrow = insert(cast, CAST, source.args[0], dtype)
            cast.replace_all_uses_with(insert(cast, _PERMUTE, narrow, source.args[1]))
        return
    for user in list(cast.users) if len(cast.users) == 1 else ():
        if user.target is _PERMUTE and not any(map(shows_memory, user.users)):
            moved = insert(user, _PERMUTE, source, user.args[1])
            user.replace_all_uses_with(insert(user, CAST, moved, dtype))


# ---- Constant factors ----


def _is_input(node: Node) -> bool:
    return _is_input(node.all_input_nodes[0]) if is_view(node) else node.op == "placeholder"


def _simplify_factor(node: Any) -> None:
    """Diffusion networks divide each block's result by 1, and a quotient costs 20 instructions."""
    x, factor = node.args
    if type(factor) not in (int, float) or not isinstance(x, Node) or not is_supported(node):
        return
    # The model may have made this copy so as to overwrite an input.
    is_needed = not _is_backward(node) and _is_input(x)
    if factor == 1 and not is_needed and not any(map(shows_memory, node.users)):
        node.replace_all_uses_with(x)
    elif node.target in _QUOTIENTS and factor != 0 and not example(node).is_cpu:
        # As PyTorch's own kernel does on a GPU.
        node.target, node.args = aten.mul.Tensor, (x, 1 / factor)


# ---- What backward works out again ----


def _size(node: Node) -> int:
    return prod(example_layout(example(node)).shape)


def _formula_of_norm(node: Any) -> list[Any]:
    """A norm's y, and the steps that lead from it to this node and read nothing else as large."""
    if is_item(node):
        norm = node.args[0]
        saves = norm.target is NORM and len(results_of(norm)) == len(example(norm))
        return [node] if saves and node.args[1] == 0 and is_supported(norm) else []
    if _is_backward(node) or not (node.target in (CAST, *ARITHMETIC) and is_supported(node)):
        return []
    large = [each for each in node.all_input_nodes if _size(each) == _size(node)]
    steps = _formula_of_norm(large[0]) if len(large) == 1 else []
    return [*steps, node] if steps else []


def _before_activation(gradient: Any) -> Node:
    """A slope that goes by the sign is the same before the activation as after it."""
    at = gradient.args[1]
    is_relu = (gradient.target, at.target) == (aten.threshold_backward.default, aten.relu.default)
    is_leaky = gradient.target is aten.leaky_relu_backward.default and gradient.args[3]
    return at.args[0] if is_relu or (is_leaky and at.target is aten.leaky_relu.default) else at


def _normalize_again(gradient: Any, done: dict[Node, Node]) -> None:
    """It can then use x, which the norm's own gradient reads anyway."""
    dy, at = gradient.args[:2]
    if not (isinstance(dy, Node) and isinstance(at, Node) and _is_backward(dy)):
        return
    steps = _formula_of_norm(_before_activation(gradient))
    for step in [each for each in steps if each not in done]:
        if is_item(step):
            norm, results = step.args[0], results_of(step.args[0])
            saved = *norm.args[:3], results[1], results.get(2), norm.args[3]
            done[step] = insert(gradient, NORM_AGAIN, dy, *saved)
        else:
            arguments = torch.fx.map_arg(step.args, lambda each: done.get(each, each))
            done[step] = insert(gradient, step.target, *arguments, **step.kwargs)
    if steps:
        gradient.update_arg(1, done[steps[-1]])


def spare_passes(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.target in (aten.mul.Tensor, aten.mul.Scalar, *_QUOTIENTS):
            _simplify_factor(node)
    done: dict[Node, Node] = {}
    for node in list(graph.nodes):
        if node.target is CAST:
            _resample_narrow(node)
            _cast_beside_anchor(node)
        elif node.target in (*GRADIENTS, aten.mul.Tensor) and _is_backward(node):
            _normalize_again(node, done)
    graph.eliminate_dead_code()
