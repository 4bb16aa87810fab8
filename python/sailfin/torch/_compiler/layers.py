"""Puts sailfin's operators in the place of calls in Dynamo's graph, before they are taken apart.

Dynamo has checked each call, and worked out its result's type and layout, under any autocast.
"""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.nn import functional as F

from sailfin._graph import Form
from sailfin.torch import functional
from sailfin.torch._compiler.calls import name_of, plain_arguments, redirect, value_of
from sailfin.torch._compiler.folding import fold_upsampling
from sailfin.torch._compiler.nodes import form_of
from sailfin.torch._compiler.operators import NORM, SOFTMAX, resample
from sailfin.torch._dispatch import UnservedError
from sailfin.torch._internals import is_compiled
from sailfin.torch._layouts import DTYPES
from sailfin.torch._norm import Norm
from sailfin.torch._norm_operators import rms_epsilon
from sailfin.torch._resampling import FILTERS, Padding, Resampling, Resize
from sailfin.torch._resampling_operators import refuse_disputed_scales, scaled_size

_DROPOUTS = {
    getattr(F, name): getattr(functional, name)
    for name in ("dropout", "dropout1d", "dropout2d", "dropout3d")
}


def _normalized(x: Tensor, weight: Any, bias: Any, norm: Norm) -> Tensor:
    """Inductor reshapes the parameters' gradients for nothing, where a region would copy them."""
    shape = norm.parameter_shape(x.shape)
    weight, bias = (each if each is None else each.reshape(shape) for each in (weight, bias))
    return NORM(x, weight, bias, json.dumps(norm))[0]


# Each of these takes its result's form, and then the arguments of PyTorch's function.


def _group_norm(form: Form, x: Tensor, groups: int, weight: Any, bias: Any, eps: float) -> Tensor:
    norm = Norm(tuple(range(2, x.dim())), int(groups), False, eps, form)
    return _normalized(x, weight, bias, norm)


def _instance_norm(form: Form, x: Tensor, mean: Any, variance: Any, *others: Any) -> Tensor:
    weight, bias, _, _, eps = others
    if mean is not None or variance is not None:
        raise UnservedError("it is a batch norm")
    return _group_norm(form, x, x.shape[1], weight, bias, eps)


def _layer_norm(
    form: Form, x: Tensor, shape: Any, weight: Any, bias: Any, eps: float, *, rms: bool = False
) -> Tensor:
    norm = Norm(tuple(range(x.dim() - len(shape), x.dim())), None, rms, eps, form)
    return _normalized(x, weight, bias, norm)


def _rms_norm(form: Form, x: Tensor, shape: Any, weight: Any, eps: float | None) -> Tensor:
    eps = rms_epsilon(x.dtype) if eps is None else eps
    return _layer_norm(form, x, shape, weight, None, eps, rms=True)


def _over_channels(layer: Any, form: Form, x: Tensor, shape: Any, *others: Any) -> Tensor:
    """The norm of an image whose channels were moved to the end. Inductor cancels the two moves."""
    if len(shape) != 1:
        raise UnservedError("it is not over the channels alone")
    rms = layer is _rms_norm
    weight, bias, eps = (others[0], None, others[1]) if rms else others
    moved = [0, *range(2, x.dim()), 1]
    form = form._replace(order=tuple(moved[axis] for axis in form.order))
    norm = Norm((1,), None, rms, rms_epsilon(x.dtype) if eps is None else eps, form)
    return _normalized(x.movedim(-1, 1), weight, bias, norm).movedim(1, -1)


def _softmax(log: bool, form: Form, x: Tensor, dim: int | None, *_: Any) -> Tensor:
    if dim is None or form.order != tuple(range(x.dim())):
        raise UnservedError("it has no axis, or its result is not contiguous")
    return SOFTMAX(x, dim, log, DTYPES[form.dtype])


def _interpolate(form: Form, x: Tensor, size: Any, scale_factor: Any, *settings: Any) -> Tensor:
    mode, align_corners, recompute, antialias = settings
    if (mode, antialias) not in FILTERS:
        raise UnservedError(f"mode is {mode}")
    size, scales = scaled_size(x.shape[2:], size, scale_factor, recompute)
    if scales:
        refuse_disputed_scales(mode, x.shape[2:], size, scales)
    resize = Resize(mode, antialias, bool(align_corners), scales)
    how = Resampling(resize, False, (*x.shape[:2], *size), form.order)
    return resample(x.to(DTYPES[form.dtype]), how)


def _pad(form: Form, x: Tensor, pad: Any, mode: str, value: float | None) -> Tensor:
    how = Resampling(Padding(pad, mode, value or 0), False, (), form.order)
    return resample(x.to(DTYPES[form.dtype]), how)


def _softmax_signature(input: Tensor, dim: int | None = None, dtype: Any = None) -> None:
    """That of torch.softmax and of the method, which have none to inspect."""


_LAYERS: dict[Any, Callable[..., Tensor]] = {
    F.group_norm: _group_norm,
    F.instance_norm: _instance_norm,
    F.interpolate: _interpolate,
    F.pad: _pad,
    F.layer_norm: _layer_norm,
    F.rms_norm: _rms_norm,
    **dict.fromkeys([F.softmax, torch.softmax, "softmax"], partial(_softmax, False)),
    **dict.fromkeys([F.log_softmax, torch.log_softmax, "log_softmax"], partial(_softmax, True)),
}
# Dynamo records the built-in function that some of those call.
_BUILT_IN = {torch._C._nn.pad: F.pad, torch.rms_norm: F.rms_norm}

# Parts of the names of the calls that regions are made around, and of those that they take in.
_ANCHORS = ("conv", "batch_norm", "group_norm", "instance_norm", "_pool", "interpolate")
_MOVES = ("permute", "transpose", "movedim", "contiguous")


def _neighbours(node: Node, x: Node) -> list[tuple[Node, bool]]:
    """The anchors that make its input or read its result, and whether axes move in between."""
    found, source = [], x
    while name_of(source) in _MOVES and source.all_input_nodes:
        source = source.all_input_nodes[0]
    found.append((source, source is not x))
    readers = [(user, False) for user in node.users]
    while readers:
        reader, moved = readers.pop()
        if name_of(reader) in _MOVES:
            readers += [(user, True) for user in reader.users]
        else:
            found.append((reader, moved))
    return [each for each in found if any(part in name_of(each[0]) for part in _ANCHORS)]


def _take_layer(node: Any) -> None:
    target = _BUILT_IN.get(node.target, node.target)
    layer = _LAYERS[target]
    given = plain_arguments(node, target if inspect.isfunction(target) else _softmax_signature)
    if given is None:
        return
    x, y = given["input"], value_of(node)
    if not 2 <= y.dim() <= 7 - (layer is not _pad):
        return
    # Inductor fuses these with what is around them, and knows attention by its softmax.
    is_light = layer not in (_group_norm, _instance_norm, _interpolate, _pad)
    if is_light or given.get("mode") == "constant":
        moves = [moved for _, moved in _neighbours(node, x)]
        if any(moves) and layer in (_layer_norm, _rms_norm) and y.dim() > 2:
            layer = partial(_over_channels, layer)
        elif all(moves):
            return
    form, native = form_of(y), getattr(torch, target) if isinstance(target, str) else node.target

    def call(*arguments: Any) -> Tensor:
        if is_compiled():
            with suppress(UnservedError):
                return layer(form, *arguments)
        return native(*arguments)

    redirect(node, call, *given.values())


def _take_dropout(node: Any) -> None:
    """On a CPU. On a GPU, drawing is cheap, and Inductor saves a pass by fusing it."""
    y = value_of(node)
    if y is not None and y.is_cpu and y.is_floating_point():
        node.target = _DROPOUTS[node.target]


def take_layers(module: GraphModule, *, with_dropout: bool, folds: bool = False) -> None:
    for each in module.modules():
        if not isinstance(each, GraphModule):
            continue
        if folds:
            fold_upsampling(each.graph)
        for node in each.graph.nodes:
            if node.op not in ("call_function", "call_method"):
                continue
            if node.target in _LAYERS or node.target in _BUILT_IN:
                _take_layer(node)
            elif with_dropout and node.target in _DROPOUTS:
                _take_dropout(node)
        each.recompile()
