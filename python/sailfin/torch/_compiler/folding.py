"""Folds nearest 2x upsampling into the convolution after it, in Dynamo's graph.

Neighbouring taps read the same element of x, so their weights can be added first. That leaves a
transposed convolution with a stride of 2 and one more tap, which takes 2/3 of the products along
each doubled axis of a 3x3 window. Autograd takes its weights' gradient back to the model's.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

from sailfin._graph import Dims
from sailfin.torch._arguments import per_axis
from sailfin.torch._compiler.calls import name_of, plain_arguments, redirect, value_of
from sailfin.torch._compiler.nodes import form_of
from sailfin.torch._layouts import order_of

_TRANSPOSED = {
    torch.conv1d: torch.conv_transpose1d,
    torch.conv2d: torch.conv_transpose2d,
    torch.conv3d: torch.conv_transpose3d,
}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
# Methods that give the same result before upsampling as after it.
_COMMUTING = ("to", "type", "type_as", "float", "half", "bfloat16", "contiguous")


def _convolution_signature(
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> None:
    """That of torch.conv1d, 2d and 3d, which have none to inspect."""


def _folded(weight: Tensor, scales: Dims, groups: int) -> Tensor:
    """Along a doubled axis, (a, b, c) becomes (c, b + c, a + b, a)."""
    taps = weight.to(torch.promote_types(weight.dtype, torch.float32))
    for place, scale in enumerate(reversed(scales)):
        if scale == 2:
            later_axes = [0, 0] * place
            taps = F.pad(taps, [*later_axes, 0, 1]) + F.pad(taps, [*later_axes, 1, 0])
    taps = taps.flip(list(range(2, taps.dim())))
    return taps.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).to(weight.dtype)


def _upsampling_before(layer: Node, image: Node) -> Node | None:
    """The call of F.interpolate that makes the layer's image, if nothing else sees its result."""
    reader = layer
    while (
        list(image.users) == [reader] and [*reader.args, *reader.kwargs.values()].count(image) == 1
    ):
        if image.target is F.interpolate:
            return image
        if image.op != "call_method" or name_of(image) not in _COMMUTING:
            break
        reader, image = image, image.all_input_nodes[0]
    return None


def _is_overwritten_input(x: Node) -> bool:
    """Backward would need what it held, and Inductor drops any copy of that."""
    inputs, value = map(value_of, x.graph.find_nodes(op="placeholder")), value_of(x)
    return value._version > 0 and any(
        isinstance(each, Tensor) and torch._C._is_alias_of(each, value)  # type: ignore[attr-defined]
        for each in inputs
    )


def _scales(upsampling: Node, arguments: dict[str, Any]) -> Dims | None:
    """Those of each axis, if it repeats the elements along some twice and does nothing else."""
    before, after = (value_of(each).shape[2:] for each in (arguments["input"], upsampling))
    scales = arguments["scale_factor"]
    if scales is None:
        pairs = zip(before, after, strict=True)
        scales = [
            next((s for s in (1, 2) if statically_known_true(m == s * n)), 0) for n, m in pairs
        ]
    elif not isinstance(scales, tuple | list):
        scales = [scales] * len(before)
    doubles = arguments["mode"] in ("nearest", "nearest-exact") and set(scales) in ({2}, {1, 2})
    return tuple(map(int, scales)) if doubles else None


def _padding(arguments: dict[str, Any]) -> Dims | None:
    """That of the transposed layer, if there is one."""
    window, padding = value_of(arguments["weight"]).shape[2:], arguments["padding"]
    if padding == "same" and all(isinstance(k, int) and k % 2 for k in window):
        padding = [k // 2 for k in window]
    sizes = 0 if padding == "valid" else padding, arguments["stride"], arguments["dilation"]
    if not all(type(each) is int for each in tree_leaves([*window, *sizes, arguments["groups"]])):
        return None
    pad, stride, dilation = (per_axis(each, len(window)) for each in sizes)
    rest = tuple(k - 1 - each for k, each in zip(window, pad, strict=True))
    return rest if {*stride, *dilation} == {1} and min(rest) >= 0 else None


def _fold(layer: Node) -> None:
    given = plain_arguments(layer, _convolution_signature)
    upsampling = given and _upsampling_before(layer, given["input"])
    resize = upsampling and plain_arguments(upsampling, F.interpolate)
    if not (given and upsampling and resize) or _is_overwritten_input(resize["input"]):
        return
    scales, padding, y = _scales(upsampling, resize), _padding(given), value_of(layer)
    if not (scales and padding and y.dim() == len(padding) + 2):
        return
    convolve, groups = _TRANSPOSED[layer.target], given["groups"]  # type: ignore[index]
    dtype, memory_format = value_of(upsampling).dtype, torch.contiguous_format
    if form_of(y).order == order_of(y.dim(), channels_last=True):
        memory_format = _CHANNELS_LAST.get(y.dim(), memory_format)

    def call(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        taps = _folded(weight, scales, groups).contiguous(memory_format=memory_format)
        y = convolve(x, taps, bias, scales, padding, groups=groups)
        return y.contiguous(memory_format=memory_format)

    # The model may overwrite x before it convolves. Inductor drops this copy.
    redirect(upsampling, lambda x: x.to(dtype, copy=True), resize["input"])
    redirect(layer, call, given["input"], given["weight"], given["bias"])


def fold_upsampling(graph: Graph) -> None:
    for node in graph.nodes:
        if node.op == "call_function" and node.target in _TRANSPOSED:
            _fold(node)
