"""The norms' functions and ATen operators: what each accepts, and how it lays out its results.

A planner refuses whatever PyTorch might reject, so that the error is PyTorch's own.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sailfin._graph import Dims
from sailfin.torch._arguments import flag, integer, real
from sailfin.torch._dispatch import Operator, Planned, UnservedError, in_pytorch
from sailfin.torch._launch import Site, plan_launch
from sailfin.torch._layouts import form_like, layout_of, suggested_form
from sailfin.torch._norm import (
    FORWARD,
    Maybe,
    Norm,
    add_backward,
    add_forward,
    packed_form,
    parameter_layouts,
)
from sailfin.torch._rule import Rule, Shortcut, prepare

aten = torch.ops.aten

# Takes an operator's arguments, and returns its weight, its bias and what it computes.
Describe = Callable[..., tuple[Maybe, Maybe, Norm]]


def _check(x: Tensor, shape: Dims, *parameters: Any, mixes: bool) -> None:
    """`mixes` is whether an x of 16 bits may have parameters in f32."""
    if x.numel() == 0 or not x.is_floating_point():
        raise UnservedError("the input is empty, or not floating-point")
    given = [each for each in parameters if each is not None]
    if not all(isinstance(each, Tensor) and each.shape == shape for each in given):
        raise UnservedError(f"a parameter is not a tensor of shape {shape}")
    types = {each.dtype for each in given}
    if not (types <= {x.dtype} or (mixes and x.element_size() == 2 and types == {torch.float32})):
        raise UnservedError("a parameter has another type")


def _last_axes(x: Tensor, shape: Any) -> Dims:
    sizes = tuple(map(integer, shape)) if isinstance(shape, tuple | list) else ()
    if not sizes or x.shape[-len(sizes) :] != sizes:
        raise UnservedError(f"normalized_shape is {shape}")
    return tuple(range(x.dim() - len(sizes), x.dim()))


@cache
def _keeps_format(device: torch.device) -> bool:
    """Older releases return a contiguous result, and a program may count on that to view it."""
    x = torch.zeros(1, 2, 2, 2, dtype=torch.float32, device=device).movedim(-1, 1)
    return not in_pytorch(torch.group_norm, x, 1).is_contiguous()


def _group(x: Tensor, groups: Any, weight: Maybe, bias: Maybe, eps: Any, *_: Any) -> Any:
    _check(x, x.shape[1:2], weight, bias, mixes=x.is_cpu)
    if x.dim() < 2 or integer(groups) < 1:
        raise UnservedError("it has no channels, or no groups")
    form = suggested_form(x)
    if x.is_cuda and form != packed_form(form.dtype, x.dim()) and not _keeps_format(x.device):
        form = form_like(x, channels_last=False)
    return weight, bias, Norm(tuple(range(2, x.dim())), int(groups), False, real(eps), form)


def _instance(x: Tensor, weight: Maybe, bias: Maybe, *others: Any) -> Any:
    mean, variance, use_input_stats, momentum, eps, *_ = others
    _check(x, x.shape[1:2], weight, bias, mixes=True)
    if mean is not None or variance is not None or not flag(use_input_stats):
        raise UnservedError("it has running statistics")
    if prod(x.shape[2:]) == 1:
        raise UnservedError("a channel has one value")
    real(momentum)
    form = form_like(x, channels_last=False)
    return weight, bias, Norm(tuple(range(2, x.dim())), x.shape[1], False, real(eps), form)


def _layer(x: Tensor, shape: Any, weight: Maybe, bias: Maybe, eps: Any) -> Any:
    axes = _last_axes(x, shape)
    _check(x, tuple(shape), weight, bias, mixes=x.is_cpu)
    return weight, bias, Norm(axes, None, False, real(eps), form_like(x, channels_last=False))


def rms_epsilon(dtype: torch.dtype) -> float:
    return torch.finfo(torch.promote_types(dtype, torch.float32)).eps


def _rms(x: Tensor, shape: Any, weight: Maybe, eps: Any) -> Any:
    axes = _last_axes(x, shape)
    _check(x, tuple(shape), weight, mixes=True)
    epsilon = rms_epsilon(x.dtype) if eps is None else real(eps)
    return weight, None, Norm(axes, None, True, epsilon, suggested_form(x))


def _fused_rms(x: Tensor, *arguments: Any) -> Any:
    """A GPU's kernels make their input contiguous. A CPU has only the formula."""
    weight, bias, norm = _rms(x, *arguments)
    if not (x.is_cuda or x.is_contiguous()):
        raise UnservedError("the input is not contiguous")
    return weight, bias, norm._replace(form=form_like(x, channels_last=False))


# ---- As a whole ----


def _plan_alone(describe: Describe, x: Tensor, *arguments: Any) -> Planned:
    """Only y, from the operator's own arguments."""
    norm = describe(x, *arguments)[2]
    places = _PARAMETERS[describe]

    def add(site: Site, x: Any, *given: Any) -> list[Any]:
        weight, bias = (*given[places], None)[:2]
        return add_forward(site, x, weight, bias, norm)[:1]

    return plan_launch(add, [norm.form], x, *arguments)


def _plan_recorded(
    describe: Describe, x: Tensor, *arguments: Any, is_function: bool = False
) -> Planned:
    weight, bias, norm = describe(x, *arguments)
    if not is_function:
        # On a CPU, PyTorch's RMS norm is pointwise operators.
        norm = norm._replace(dx_like="dy" if norm.rms and x.is_cpu else "y")
    normalize = prepare(FORWARD, x, weight, bias, norm)
    places = _PARAMETERS[describe]
    return lambda x, *given: normalize(x, *(*given[places], None)[:2])[0]


def _plan_function(describe: Describe, x: Tensor, needs_grad: bool, *arguments: Any) -> Planned:
    if describe is _group and (x.dim() < 2 or x.numel() < 2 * max(integer(arguments[0]), 1)):
        raise UnservedError("a group has one value")
    return _plan_recorded(describe, x, *arguments, is_function=True)


def _unless_running(plan: Callable[..., Planned], x: Tensor, *arguments: Any) -> Planned:
    """PyTorch makes that a batch norm, which comes to sailfin in its turn."""
    if arguments[2] is not None or arguments[3] is not None:
        return aten.instance_norm.default.decompose
    return plan(_instance, x, *arguments)


# Where the weight and any bias are among the arguments after x.
_PARAMETERS = {_group: slice(1, 3), _instance: slice(2), _layer: slice(1, 3), _rms: slice(1, 2)}


# ---- Beneath autograd ----


def _plan_saving(
    x: Tensor, arguments: Sequence[Any], first: int, norm: Norm, saved: Any
) -> Planned:
    """y, any mean, and inverse_std. The weight is arguments[first], and `saved` their Layout."""

    def add(site: Site, x: Any, *given: Any) -> list[Any]:
        y, *statistics = add_forward(
            site, x, given[first], None if norm.rms else given[first + 1], norm
        )
        return [y, *reversed(statistics)]

    return plan_launch(add, [norm.form, *[saved] * (2 - norm.rms)], x, *arguments)


def _saved_type(x: Tensor, *parameters: Maybe, is_wide: bool) -> str:
    if is_wide and x.element_size() == 2:
        return "f32"
    return layout_of(next((each for each in parameters if each is not None), x)).type


def _native_group(x: Tensor, weight: Maybe, bias: Maybe, *sizes: Any) -> Norm:
    *extents, groups, eps = sizes
    norm: Norm = _group(x, groups, weight, bias, eps)[2]
    if extents != [*x.shape[:2], prod(x.shape[2:])]:
        raise UnservedError("its sizes are not the input's")
    return norm


def _plan_group(x: Tensor, weight: Maybe, bias: Maybe, *sizes: Any) -> Planned:
    norm = _native_group(x, weight, bias, *sizes)
    saved = packed_form(_saved_type(x, weight, bias, is_wide=False), 2).layout((len(x), sizes[3]))
    return _plan_saving(x, (weight, bias, *sizes), 0, norm, saved)


def _plan_rows(describe: Describe, x: Tensor, *arguments: Any) -> Planned:
    weight, bias, norm = describe(x, *arguments)
    form = packed_form(_saved_type(x, weight, bias, is_wide=x.is_cuda or norm.rms), x.dim())
    return _plan_saving(x, arguments, 1, norm, form.layout(norm.statistics_shape(x.shape)))


def _plan_gradients(norm: Norm, places: Sequence[int | None], *arguments: Any) -> Planned:
    """`places` are those of the weight, the bias, inverse_std and the mean."""

    def pick(given: Sequence[Any]) -> list[Any]:
        return [None if place is None else given[place] for place in places]

    def add(site: Site, *given: Any) -> list[Any]:
        return add_backward(site, *given[:2], *pick(given), norm)

    wanted = arguments[-1]
    if not any(wanted):
        raise UnservedError("it has nothing to do")
    forms = [norm.form if wanted[0] else None, *parameter_layouts(pick(arguments)[:2], wanted[1:])]
    return plan_launch(add, forms, *arguments)


def _plan_group_backward(dy: Tensor, x: Tensor, *others: Any) -> Planned:
    _, _, weight, *sizes, _ = others
    norm = _native_group(x, weight, None, *sizes, 0.0)
    return _plan_gradients(norm, (4, None, 3, 2), dy, x, *others)


def _plan_layer_backward(dy: Tensor, x: Tensor, shape: Any, *others: Any) -> Planned:
    norm = _layer(x, shape, others[2], others[3], 0.0)[2]
    return _plan_gradients(norm, (5, 6, 4, 3), dy, x, shape, *others)


def _plan_rms_backward(dy: Tensor, x: Tensor, shape: Any, *others: Any) -> Planned:
    norm = _fused_rms(x, shape, others[1], 0.0)[2]
    return _plan_gradients(norm, (4, None, 3, None), dy, x, shape, *others)


def _whole(name: str, describe: Describe, least: dict[str, int]) -> Rule:
    recorded = Shortcut(partial(_plan_recorded, describe), least)
    return Rule(name, plan=partial(_plan_alone, describe), shortcut=recorded)


# PyTorch's own group_norm copies a channels-last image on a GPU, and keeps statistics in 16 bits.
GROUP_RULES = [
    _whole("group_norm", _group, {"CPU": 1 << 22, "CUDA": 1 << 22}),
    Rule("native_group_norm", plan=_plan_group),
    Rule("native_group_norm_backward", plan=_plan_group_backward),
]
INSTANCE_RULES = [
    Rule(
        "instance_norm",
        plan=partial(_unless_running, _plan_alone),
        shortcut=Shortcut(partial(_unless_running, _plan_recorded), {"CPU": 0, "CUDA": 0}),
    )
]
LAYER_RULES = [
    Rule("native_layer_norm", plan=partial(_plan_rows, _layer)),
    Rule("native_layer_norm_backward", plan=_plan_layer_backward),
]
# Only a GPU has kernels of its own for this, and only for a weight of x's type.
RMS_RULES = [
    _whole("rms_norm", _rms, {"CPU": 0, "CUDA": 1 << 22}),
    Rule("_fused_rms_norm", plan=partial(_plan_rows, _fused_rms)),
    Rule("_fused_rms_norm_backward", plan=_plan_rms_backward),
]


def _instance_norm(
    x: Tensor, weight: Maybe, bias: Maybe, mean: Maybe, variance: Maybe, *settings: Any
) -> Tensor:
    return functional.instance_norm(x, mean, variance, weight, bias, *settings)


GROUP_NORM = Operator("group_norm", functional.group_norm, partial(_plan_function, _group), 3)
INSTANCE_NORM = Operator("instance_norm", _instance_norm, partial(_plan_function, _instance), 2)
LAYER_NORM = Operator("layer_norm", functional.layer_norm, partial(_plan_function, _layer), 3)
RMS_NORM = Operator("rms_norm", functional.rms_norm, partial(_plan_function, _rms), 2)
