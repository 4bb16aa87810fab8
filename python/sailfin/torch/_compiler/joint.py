"""Rewrites forward and backward together, so that less is saved between them and read again."""

import json
import operator
from math import prod
from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.fx.node import map_arg

from sailfin.torch._compiled_pooling import TAPS_IN_A_BYTE
from sailfin.torch._compiler.channels_last import make_channels_last
from sailfin.torch._compiler.nodes import (
    CAST,
    example,
    example_layout,
    insert,
    is_item,
    is_supported,
    results_of,
    shows_memory,
)
from sailfin.torch._compiler.rules import ARITHMETIC, GRADIENTS, TRAINING_NORMS
from sailfin.torch._compiler.traffic import spare_passes
from sailfin.torch._layouts import suggests_channels_last
from sailfin.torch._pooling_operators import sliding

aten = torch.ops.aten
ours = torch.ops.sailfin

_INFERENCE = aten._native_batch_norm_legit_no_training.default
_MAX_POOLS = {
    aten.max_pool2d_with_indices.default: aten.max_pool2d_with_indices_backward.default,
    aten.max_pool3d_with_indices.default: aten.max_pool3d_with_indices_backward.default,
}


def _drop_unread_statistics(node: Any) -> None:
    first = 3 if node.args[7] else 5
    for place in (first, first + 1):
        node.update_arg(place, None)


def _keep_statistics_wide(norm: Node) -> None:
    """On a CPU, PyTorch traces the saved ones in x's type, where a mean of 60 is off by 0.125."""
    values = list(example(norm))
    for place in {1, 2} & (results := results_of(norm)).keys():
        rounded = results[place]
        if values[place].element_size() > 2:
            continue
        with values[place].fake_mode:
            values[place] = values[place].float()
        norm.meta["val"] = tuple(values)
        wide = insert(rounded, operator.getitem, norm, place)
        wide.meta = rounded.meta | wide.meta
        narrow = insert(rounded, CAST, wide, example(rounded).dtype)
        for user in list(rounded.users):
            is_gradient = user.target is aten.native_batch_norm_backward.default
            user.replace_input_with(rounded, wide if is_gradient else narrow)
        rounded.graph.erase_node(rounded)


def _skip_if_empty(gradients: Any) -> None:
    """The gradients are zeros, whose strides from PyTorch are not those that it traces."""
    dy, x, weight = gradients.args[:3]
    if not any(isinstance(size, int) and size == 0 for size in example(dy).shape):
        return
    for place, result in results_of(gradients).items():
        like, axes = [(x, None), (weight, None), (dy, [1])][place]
        sizes = example(like).shape
        shape = [
            sizes[axis]
            if isinstance(sizes[axis], int)
            else insert(gradients, aten.sym_size.int, like, axis)
            for axis in axes or range(len(sizes))
        ]
        form = {"dtype": example(result).dtype, "device": example(result).device}
        result.replace_all_uses_with(insert(gradients, aten.full.default, shape, 0, **form))


def _split_bias_gradient(node: Any) -> None:
    """Only the weight gradient of a plain convolution comes with it."""
    dy, transposed, wanted = node.args[0], node.args[7], node.args[10]
    if not wanted[2] or (wanted[1] and not transposed):
        return
    if dbias := results_of(node).get(2):
        dbias.replace_all_uses_with(
            insert(node, aten.sum.dim_IntList, dy, [0, *range(2, example(dy).dim())])
        )
    node.update_arg(10, [*wanted[:2], False])


def _normalize_again(gradient: Any) -> None:
    """An activation's gradient after batch norm can use x, which batch norm's reads anyway."""
    dy, at = gradient.args[:2]
    if gradient.target is aten.threshold_backward.default and at.target is aten.relu.default:
        at = at.args[0]
    norm = at.args[0] if is_item(at) and at.args[1] == 0 else None
    if norm is None or norm.target not in (_INFERENCE, *TRAINING_NORMS) or not is_supported(norm):
        return
    if norm.target is _INFERENCE:
        statistics = [*norm.args[3:5], None]
    elif {1, 2} <= (results := results_of(norm)).keys():
        statistics = [results[1], None, results[2]]
    else:
        return
    parameters = [*norm.args[1:3], *statistics]
    gradient.update_arg(
        1,
        insert(
            gradient, ours.normalized_again.default, dy, norm.args[0], parameters, norm.args[-1]
        ),
    )


def _compact_indices(pool: Any) -> None:
    """A byte in the place of eight, and x need not be saved."""
    results = results_of(pool)
    x = example(pool.args[0])
    if (
        not is_supported(pool)
        or results.keys() != {0, 1}
        or not all(isinstance(size, int) for size in x.shape[2:])
    ):
        return
    gradients = list(results[1].users)
    pooling = sliding("max", x.dim() - 2, *pool.args[1:])._replace(indices="compact")
    if prod(pooling.window) > TAPS_IN_A_BYTE or any(
        each.target is not _MAX_POOLS[pool.target] for each in gradients
    ):
        return
    text, channels_last = json.dumps(pooling), suggests_channels_last(*example_layout(x)[1:3])
    compact = insert(
        pool,
        ours.pool.default,
        pool.args[0],
        text,
        list(example(results[0]).shape[2:]),
        channels_last,
    )
    y, indices = (insert(pool, operator.getitem, compact, i) for i in range(2))
    results[0].replace_all_uses_with(y)
    for each in gradients:
        each.replace_all_uses_with(
            insert(
                each,
                ours.pool_backward.default,
                each.args[0],
                [indices],
                text,
                list(x.shape[2:]),
                channels_last,
            )
        )


def _same_shape(node: Any, other: Any) -> bool:
    shapes = [
        example(each).shape
        for each in (node, other)
        if isinstance(each, Node) and isinstance(example(each), torch.Tensor)
    ]
    return len(shapes) == 2 and statically_known_true(sym_eq(*shapes))


def _divide_before_expanding(division: Any) -> None:
    """The gradient of a mean then stays as small as the mean, unless something needs it whole."""
    expansion, divisor = division.args
    if expansion.target is not aten.expand.default or not isinstance(divisor, int | float):
        return
    small = insert(division, division.target, expansion.args[0], divisor)
    # A tensor with no axes would not widen the other operand.
    broadcasts = example(small).dim() > 0
    for user in list(division.users):
        others = [each for each in user.all_input_nodes if each is not division]
        if (
            broadcasts
            and user.target in ARITHMETIC
            and any(_same_shape(each, user) for each in others)
        ):
            user.replace_input_with(division, small)
        elif user.target in GRADIENTS and user.args[0] is division:
            user.update_arg(0, insert(division, aten.expand.default, small, expansion.args[1]))


def _before_reshaping(node: Any) -> Node | None:
    """The node whose elements it has, all of them and in their order."""
    if node.target in (aten.view.default, aten.squeeze.dim):
        return node.args[0]
    if node.target not in (aten.as_strided.default, aten.as_strided_scatter.default):
        return None
    tensors = 1 if node.target is aten.as_strided.default else 2
    base = example(node.args[0])
    with base.fake_mode:
        view = base.as_strided(
            *map_arg(node.args[tensors:], example), **map_arg(node.kwargs, example)
        )
    extents = [(each.numel(), each.storage_offset()) for each in (base, view)]
    is_whole = statically_known_true(sym_eq(*extents))
    return (
        node.args[tensors - 1]
        if is_whole and all(map(is_contiguous_or_false, (base, view)))
        else None
    )


def _skip_restriding(view: Node) -> None:
    """Global pooling of a channels-last image sets the strides of two axes of extent 1.

    That would cut a region, and Inductor can run its gradient's scatter before the target exists.
    """
    source = _before_reshaping(view)
    while source is not None and not _same_shape(source, view):
        source = _before_reshaping(source)
    if source is not None:
        view.replace_all_uses_with(source, lambda user: not shows_memory(user))


def rewrite(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.target is aten.native_batch_norm_backward.default:
            _drop_unread_statistics(node)
        elif node.target in TRAINING_NORMS:
            _keep_statistics_wide(node)
        elif node.target is aten.convolution_backward.default:
            _skip_if_empty(node)
            _split_bias_gradient(node)
        elif node.target is aten.as_strided.default:
            _skip_restriding(node)
    for node in list(graph.nodes):
        if node.target in GRADIENTS and is_supported(node):
            _normalize_again(node)
        elif node.target in _MAX_POOLS:
            _compact_indices(node)
        elif node.target is aten.div.Scalar:
            _divide_before_expanding(node)
    graph.eliminate_dead_code()
    spare_passes(graph)
    make_channels_last(graph)
