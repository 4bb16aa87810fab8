"""Group, instance, layer and RMS norm and their gradients, in a graph and under autograd."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from sailfin import _core
from sailfin._batch_norm import NormParameters
from sailfin._graph import Dims, Form, Layout
from sailfin._norm import add_norm, add_norm_backward
from sailfin._operations import add
from sailfin._pointwise import add_pointwise
from sailfin._resampling import add_padding
from sailfin.torch._dispatch import Planned, UnservedError
from sailfin.torch._launch import Site, plan_launch, with_type
from sailfin.torch._layouts import DTYPES, layout_of, order_of
from sailfin.torch._rule import Rule, compute

Maybe = Tensor | None


class Norm(NamedTuple):
    """PyTorch's parameters have only the axes that they vary along."""

    # With groups, all after the second.
    axes: Dims
    groups: int | None
    rms: bool
    epsilon: float
    # Of y. Autocast may have made its type wider than x's.
    form: Form
    # Whose order of axes dx has. Under enable(), that must be as in PyTorch.
    dx_like: Literal["x", "y", "dy"] = "x"

    @property
    def options(self) -> dict[str, Any]:
        return {"axes": self.axes, "groups": self.groups, "rms": self.rms, "epsilon": self.epsilon}

    def parameter_shape(self, shape: Sequence[int]) -> Dims:
        """So that it broadcasts to x."""
        varying = (1,) if self.groups else self.axes
        return tuple(shape[i] if i in varying else 1 for i in range(varying[0], len(shape)))

    def statistics_shape(self, shape: Sequence[int]) -> Dims:
        extents = [1 if axis in self.axes else extent for axis, extent in enumerate(shape)]
        return (extents[0], self.groups, *extents[2:]) if self.groups else tuple(extents)


# ---- In a graph ----


def reshaped(graph: _core.Graph, tensor: Any, shape: Dims) -> Any:
    if tensor is None or tensor.shape == shape:
        return tensor
    return add(graph, "reshape", x=tensor, y=Layout(tensor.dtype, shape))[0]


def _operands(graph: _core.Graph, norm: Norm, x: Any, *others: Any) -> tuple[Any, NormParameters]:
    """The others are the weight and the bias, and then any inverse_std and mean."""
    scale, bias, inverse_std, mean = (*others, None, None)[:4]
    shapes = norm.parameter_shape(x.shape), norm.statistics_shape(x.shape)
    x = with_type(graph, x, norm.form.dtype)
    if x.dtype == "f32":
        scale, bias = (each and with_type(graph, each, "f32") for each in (scale, bias))
    scale, bias = (reshaped(graph, each, shapes[0]) for each in (scale, bias))
    mean, inverse_std = (reshaped(graph, each, shapes[1]) for each in (mean, inverse_std))
    return x, NormParameters(scale, bias, mean, None, inverse_std)


def add_forward(site: Site, x: Any, weight: Any, bias: Any, norm: Norm) -> list[Any]:
    """Returns y, inverse_std, and any mean."""
    x, parameters = _operands(site.graph, norm, x, weight, bias)
    y = site.forms[0].layout(x.shape) if site.is_last else None
    y, mean, inverse_std, *_ = add_norm(site.graph, x, parameters, norm.options, y)
    return [y, inverse_std] if mean is None else [y, inverse_std, mean]


def add_backward(site: Site, dy: Any, x: Any, *others: Any) -> list[Any]:
    """Takes the weight, bias, inverse_std, mean and Norm. Returns dx, dweight and dbias."""
    *tensors, norm = others
    wide, parameters = _operands(site.graph, norm, x, *tensors)
    form = site.forms[0]
    dx = Form(wide.dtype, form.order).layout(x.shape) if site.is_last and form else None
    return [*add_norm_backward(site.graph, dy, wide, parameters, norm.options, dx)]


def add_again(site: Site, x: Any, *others: Any) -> Any:
    """y from the saved statistics, rounded as the forward pass rounds it."""
    *tensors, norm = others
    graph = site.graph
    x, (scale, bias, mean, _, gain) = _operands(graph, norm, x, *tensors)
    wide = "f64" if x.dtype == "f64" else "f32"

    def for_each_channel(statistic: Any) -> Any:
        batch, channels, *extents = x.shape
        if norm.groups in (None, 1, channels):
            return statistic
        rows = reshaped(graph, statistic, (batch, norm.groups, 1))
        after = 0, 0, channels // norm.groups - 1
        rows = add_padding(graph, "forward", None, after, {"border": "replicate"}, x=rows)
        return reshaped(graph, rows, (batch, channels, *[1] * len(extents)))

    y, gain = with_type(graph, x, wide), for_each_channel(gain)
    if mean:
        y = add_pointwise(graph, "subtract", y, for_each_channel(mean))
    if scale:
        gain = add_pointwise(graph, "multiply", gain, with_type(graph, scale, wide))
    terms = [y, gain, with_type(graph, bias, wide)] if bias else [y, gain]
    y = add_pointwise(graph, "multiply_add" if bias else "multiply", *terms)
    return with_type(graph, y, x.dtype)


# ---- By PyTorch's operators, which autograd can differentiate again ----


def _row_mean(norm: Norm, values: Tensor) -> Tensor:
    """Of x's rank, and for each channel."""
    means = values.mean(norm.axes, keepdim=True) if norm.axes else values
    if not norm.groups:
        return means
    grouped = means.reshape(means.shape[0], norm.groups, -1)
    return grouped.mean(2, keepdim=True).expand(grouped.shape).reshape(means.shape)


def _standardized(norm: Norm, x: Tensor) -> tuple[Tensor, ...]:
    """Then inverse_std and any mean."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    means = [] if norm.rms else [_row_mean(norm, x)]
    centred = x - means[0] if means else x
    inverse_std = (_row_mean(norm, centred * centred) + norm.epsilon).rsqrt()
    return centred * inverse_std, inverse_std, *means


def _forward_natively(x: Tensor, weight: Maybe, bias: Maybe, norm: Norm) -> tuple[Tensor, ...]:
    (y, *statistics), shape = _standardized(norm, x), norm.parameter_shape(x.shape)
    y = y if weight is None else y * weight.reshape(shape)
    y = y if bias is None else y + bias.reshape(shape)
    if norm.groups:
        statistics = [each.unflatten(1, (norm.groups, -1))[:, :, 0] for each in statistics]
    return y.to(DTYPES[norm.form.dtype]), *statistics


def _backward_natively(dy: Tensor, x: Tensor, weight: Maybe, bias: Maybe, *others: Any) -> Any:
    norm = others[2]
    (normal, inverse_std, *_), shape = _standardized(norm, x), norm.parameter_shape(x.shape)
    dy = dy.to(normal.dtype)
    scaled = dy if weight is None else dy * weight.reshape(shape)
    dx = scaled - normal * _row_mean(norm, scaled * normal)
    dx = dx if norm.rms else dx - _row_mean(norm, scaled)
    sums = [
        like if like is None else terms.sum_to_size(shape).reshape(like.shape).to(like.dtype)
        for terms, like in ((dy * normal, weight), (dy, bias))
    ]
    return (dx * inverse_std).to(x.dtype), *sums


# ---- Eagerly ----


def packed_form(dtype: str, rank: int) -> Form:
    return Form(dtype, order_of(rank, channels_last=False))


def parameter_layouts(parameters: Sequence[Maybe], wanted: Sequence[bool]) -> list[Layout | None]:
    """Of their gradients. Without a bias, its gradient is like the weight."""
    layouts: list[Layout | None] = []
    for parameter, is_wanted in zip(parameters, wanted, strict=False):
        like = parameters[0] if parameter is None else parameter
        if not is_wanted:
            layouts.append(None)
        elif like is None:
            raise UnservedError("it has no parameters")
        else:
            layouts.append(packed_form(layout_of(like).type, like.dim()).layout(like.shape))
    return layouts


def _plan_forward(x: Tensor, weight: Maybe, bias: Maybe, norm: Norm) -> Planned:
    forms = [norm.form, *[packed_form("", x.dim())] * (2 - norm.rms)]
    return plan_launch(add_forward, forms, x, weight, bias, norm)


def _plan_backward(dy: Tensor, x: Tensor, *others: Any) -> Planned:
    *arguments, wanted = others
    norm, like = arguments[-1], layout_of(dy if arguments[-1].dx_like == "dy" else x)
    dx = packed_form("", x.dim()) if 0 in like.strides else Form.of(like)
    dx = Form(layout_of(x).type, (norm.form if norm.dx_like == "y" else dx).order)
    forms = [dx if wanted[0] else None, *parameter_layouts(others[:2], wanted[1:])]
    return plan_launch(add_backward, forms, dy, x, *arguments)


def _save(ctx: Any, results: Sequence[Tensor], *tensors: Maybe) -> None:
    ctx.mark_non_differentiable(*results[1:])
    ctx.save_for_backward(*tensors, *(*results, None)[1:3])


def _differentiate(ctx: Any, wanted: Sequence[bool], dy: Tensor, *_: Any) -> Any:
    return compute(BACKWARD, dy, *ctx.saved_tensors, *ctx.settings, wanted)


FORWARD = Rule("norm", None, _plan_forward, 3, _save, _differentiate, _forward_natively)
BACKWARD = Rule("norm's backward", plan=_plan_backward, tensors=6, formula=_backward_natively)
