"""ATen's convolution and convolution_backward, and the functions of PyTorch's that reach them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional, grad

from sailfin import _core
from sailfin._convolution import Geometry, add_convolution
from sailfin._graph import Dims, Form
from sailfin._library import stats
from sailfin._operations import add
from sailfin.torch._arguments import check_rank, integer, per_axis
from sailfin.torch._dispatch import Operator, Planned, UnservedError, dispatch
from sailfin.torch._internals import (
    convolution_is_channels_last,
    convolutions_allow_tf32,
    is_compiled,
)
from sailfin.torch._launch import Site, plan_launch
from sailfin.torch._layouts import form_like, layout_of, suggests_channels_last
from sailfin.torch._rule import Rule, compute, prepare
from sailfin.torch._vendor import CALL_MICROSECONDS, refuse_if_slower

Maybe = Tensor | None

# NVIDIA's libraries obey this over any setting of PyTorch's.
_TF32_IS_BARRED = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"

_background = ThreadPoolExecutor(thread_name_prefix="sailfin")


def _is_cache_cold(device: torch.device) -> bool:
    return device.type == "cuda" and stats()["compiles"] > 0


def uses_tf32(device: torch.device) -> bool:
    return device.type == "cuda" and not _TF32_IS_BARRED and convolutions_allow_tf32()


# ---- In a graph ----


def _describe(x: Any, w: Any, *settings: Any) -> tuple[Geometry, Dims]:
    """Also returns y's shape. A transposed layer is one that has an output padding."""
    stride, padding, dilation, transposed, output_padding, groups = settings
    axes = len(w.shape) - 2
    pad, extra = per_axis(padding, axes), per_axis(output_padding, axes) if transposed else ()
    geometry = Geometry(per_axis(stride, axes), pad, pad, per_axis(dilation, axes), groups, extra)
    reaches = [d * (k - 1) for k, d in zip(w.shape[2:], geometry.dilation, strict=True)]
    each_axis = zip(x.shape[2:], reaches, geometry.stride, pad, extra or pad, strict=True)
    if transposed:
        extents = [(n - 1) * step + reach + 1 - 2 * p + e for n, reach, step, p, e in each_axis]
    else:
        extents = [(n + 2 * p - reach - 1) // step + 1 for n, reach, step, p, _ in each_axis]
    return geometry, (x.shape[0], w.shape[1] * groups if transposed else w.shape[0], *extents)


def _add_forward(site: Site, x: Any, w: Any, bias: Any, *settings: Any) -> list[_core.Tensor]:
    geometry, shape = _describe(x, w, *settings)
    direction = "dgrad" if geometry.output_padding else "fprop"
    return add_convolution(site.graph, direction, geometry, site.forms[0].layout(shape), x, w, bias)


def _add_backward(site: Site, dy: Any, x: Any, w: Any, *arguments: Any) -> list[Any]:
    _, *settings, wanted = arguments
    geometry, shape = _describe(x, w, *settings)
    transposed = bool(geometry.output_padding)
    if dy.shape != shape:
        raise UnservedError(f"grad_output has the size {dy.shape}")
    results: list[Any] = [None, None, None]
    with_dbias = wanted[2] and wanted[1] and not transposed
    if wanted[2] and not with_dbias:
        axes = [0, *range(2, len(shape))]
        results[2] = add(site.graph, "reduction", x=dy, reducer="sum", axes=axes)[0]
    if any(a >= b for a, b in zip(geometry.output_padding, geometry.stride, strict=False)):
        # No window of a transposed layer reaches its output padding, so its gradients skip that.
        pairs = list(zip(geometry.pad, geometry.output_padding, strict=True))
        for axis, (pad, extra) in enumerate(pairs, 2):
            count = dy.shape[axis] - max(extra - pad, 0)
            dy = add(site.graph, "slice", x=dy, axis=axis, count=count)[0]
        geometry = geometry._replace(pad_after=tuple(max(pad - extra, 0) for pad, extra in pairs))
    if wanted[0]:
        direction, dx = "fprop" if transposed else "dgrad", site.forms[0].layout(x.shape)
        results[0] = add_convolution(site.graph, direction, geometry, dx, dy, w)[0]
    if wanted[1]:
        dw, operands = site.forms[1].layout(w.shape), (x, dy) if transposed else (dy, x)
        results[1 : 2 + with_dbias] = add_convolution(
            site.graph, "wgrad", geometry, dw, *operands, None, with_dbias
        )
    return results


# ---- Eagerly ----


def _form(x: Tensor, w: Tensor, *settings: Any) -> Form:
    try:
        return form_like(x, channels_last=convolution_is_channels_last(x, w, *settings))
    except RuntimeError as error:
        raise UnservedError(str(error)) from error


def _launcher(x: Tensor, if_faster: bool) -> Callable[..., Planned]:
    tf32 = x.dtype is torch.float32 and uses_tf32(x.device)
    vet = partial(refuse_if_slower, device=x.device, tf32=tf32, least=CALL_MICROSECONDS)
    return partial(plan_launch, device=x.device, tf32=tf32, vet=vet if if_faster else None)


def _plan_forward(
    x: Tensor, w: Tensor, bias: Maybe, *settings: Any, if_faster: bool = False
) -> Planned:
    form, launcher = _form(x, w, *settings), _launcher(x, if_faster)
    wanted = [each is not None and each.requires_grad for each in (x, w, bias)]
    if torch.is_grad_enabled() and any(wanted[:2]) and _is_cache_cold(x.device):
        # The backward kernels compile while this pass goes on. Any error comes again in that one.
        tensors = form.layout(_describe(x, w, *settings)[1]), layout_of(x), layout_of(w)
        forms = form, form, Form("", (0,))
        # Once the main thread has ended, an executor takes no work, though other threads go on.
        with suppress(RuntimeError):
            _background.submit(launcher, _add_backward, forms, *tensors, None, *settings, wanted)
    return launcher(_add_forward, [form], x, w, bias, *settings)


def _plan_backward(
    like: Dims, dy: Tensor, x: Tensor, w: Tensor, *arguments: Any, if_faster: bool = False
) -> Planned:
    """dx and dw have the formats of the tensors whose places are `like`, or else PyTorch's."""
    forms = [_form(x, w, *arguments[1:-1])] * 2
    for i, model in enumerate((dy, x, w)[place] for place in like):
        forms[i] = form_like(x, channels_last=suggests_channels_last(model.shape, model.stride()))
    return _launcher(x, if_faster)(_add_backward, [*forms, Form("", (0,))], dy, x, w, *arguments)


def _differentiate_forward(ctx: Any, wanted: Sequence[bool], dy: Tensor) -> Any:
    return compute(_GRADIENTS, dy, *ctx.saved_tensors, None, *ctx.settings, wanted)


def _differentiate_backward(ctx: Any, wanted: Sequence[bool], *gradients: Maybe) -> Any:
    """Each of the three is linear in either of its tensors."""
    (dy, x, w), (_, *settings, _), (ddx, ddw, ddbias) = ctx.saved_tensors, ctx.settings, gradients
    found: list[Any] = [None, None, None]
    terms = [] if ddbias is None else [ddbias.view(-1, *[1] * (dy.dim() - 2)).expand_as(dy)]
    for place, a, b in ((1, x, ddw), (2, ddx, w)):
        if a is None or b is None:
            continue
        if wanted[0]:
            terms.append(compute(_FORWARD, a, b, None, *settings))
        if wanted[place]:
            mask = place == 1, place == 2, False
            found[place] = compute(_GRADIENTS, dy, a, b, None, *settings, mask)[place - 1]
    return sum(terms[1:], terms[0]) if wanted[0] else None, *found[1:]


_FORWARD = Rule(
    "convolution",
    _add_forward,
    _plan_forward,
    tensors=3,
    save=lambda ctx, y, x, w, bias: ctx.save_for_backward(x, w),
    differentiate=_differentiate_forward,
    plan_if_faster=partial(_plan_forward, if_faster=True),
)
_BACKWARD = Rule(
    "convolution_backward",
    _add_backward,
    partial(_plan_backward, ()),
    tensors=3,
    save=lambda ctx, results, *tensors: ctx.save_for_backward(*tensors),
    differentiate=_differentiate_backward,
    plan_if_faster=partial(_plan_backward, (), if_faster=True),
)
_GRADIENTS = replace(_BACKWARD, plan=partial(_plan_backward, (1, 2)))
_GRADIENTS_LIKE_DY = replace(_BACKWARD, plan=partial(_plan_backward, (0, 0)))
RULES = [_FORWARD, _BACKWARD]


# ---- As functions ----


def _settings(axes: int, x: Tensor, other: Any, bias: Any, *sizes: Any, groups: Any) -> list[Any]:
    """ATen's, from the stride, the padding, the dilation and any output padding."""
    check_rank(x, axes)
    if is_compiled() or not isinstance(other, Tensor) or not isinstance(bias, Tensor | None):
        raise UnservedError("it is being compiled, or a parameter is not a tensor")
    if other.dim() != axes + 2:
        raise UnservedError(f"the second tensor has {other.dim()} axes")
    stride, padding, dilation, extra, *_ = (per_axis(each, axes) for each in (*sizes, 0))
    return [stride, padding, dilation, len(sizes) == 4, extra, integer(groups)]


def _layer(x: Tensor, w: Tensor, bias: Maybe, settings: list[Any], widening: Dims = ()) -> Planned:
    batched = x.dim() == w.dim()
    if batched and not any(widening):
        return prepare(_FORWARD, x, w, bias, *settings)

    def adapted(x: Tensor) -> Tensor:
        x = x if batched else x.unsqueeze(0)
        return functional.pad(x, widening) if any(widening) else x

    run = prepare(_FORWARD, adapted(x), w, bias, *settings)
    if batched:
        return lambda x, *others: run(adapted(x), *others)
    return lambda x, *others: run(adapted(x), *others).squeeze(0)


def _plan_conv(axes: int, x: Tensor, _: bool, w: Tensor, bias: Any, *arguments: Any) -> Planned:
    stride, padding, dilation, groups = arguments
    amount = 0 if padding in ("same", "valid") else padding
    settings = _settings(axes, x, w, bias, stride, amount, dilation, groups=groups)
    if padding != "same":
        return _layer(x, w, bias, settings)
    if max(settings[0]) > 1:
        raise UnservedError("padding is 'same' with a stride")
    reaches = [d * (k - 1) for k, d in zip(w.shape[2:], settings[2], strict=True)]
    settings[1] = tuple(each // 2 for each in reaches)
    return _layer(x, w, bias, settings, sum(((0, each % 2) for each in reversed(reaches)), ()))


def _plan_transpose(axes: int, x: Tensor, _: bool, w: Tensor, bias: Any, *given: Any) -> Planned:
    stride, padding, output_padding, groups, dilation = given
    sizes = stride, padding, dilation, output_padding
    return _layer(x, w, bias, _settings(axes, x, w, bias, *sizes, groups=groups))


def _plan_gradient(
    place: int, axes: int, dy: Tensor, _: bool, other: Tensor, shape: Any, *arguments: Any
) -> Planned:
    """That of x, whose place is 0, or of w."""
    settings = _settings(axes, dy, other, None, *arguments[:3], groups=arguments[3])
    is_shape = isinstance(shape, tuple | list) and len(shape) == axes + 2 == dy.dim()
    if not is_shape or min(shape := tuple(map(integer, shape))) < 0:
        raise UnservedError(f"the result's size is {shape}, and grad_output has {dy.dim()} axes")

    def tensors(dy: Tensor, other: Tensor) -> tuple[Tensor, ...]:
        unread = dy.new_empty_strided(shape, (0,) * len(shape))
        return (dy, other, unread) if place else (dy, unread, other)

    wanted = place == 0, place == 1, False
    run = prepare(_GRADIENTS_LIKE_DY, *tensors(dy, other), None, *settings, wanted)
    return lambda dy, other: run(*tensors(dy, other))[place]


def _layers(family: str, plan: Callable[..., Planned]) -> dict[int, Operator]:
    names = {axes: f"{family}{axes}d" for axes in (1, 2, 3)}
    return {
        axes: Operator(name, getattr(functional, name), partial(plan, axes), other_tensors=2)
        for axes, name in names.items()
    }


def _gradient(place: int, axes: int) -> Operator:
    name = f"conv{axes}d_{'weight' if place else 'input'}"

    def native(dy: Tensor, other: Tensor, shape: Any, *settings: Any) -> Any:
        return getattr(grad, name)(*((other, shape) if place else (shape, other)), dy, *settings)

    return Operator(name, native, partial(_plan_gradient, place, axes), other_tensors=1)


CONV = _layers("conv", _plan_conv)
CONV_TRANSPOSE = _layers("conv_transpose", _plan_transpose)
INPUT_GRADIENT = {axes: _gradient(0, axes) for axes in (1, 2, 3)}
WEIGHT_GRADIENT = {axes: _gradient(1, axes) for axes in (1, 2, 3)}


def convolve_with_autocast(operator: Operator, *arguments: Any) -> Any:
    if torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"):
        return dispatch(operator, *map(_narrowed, arguments))
    return dispatch(operator, *arguments)


def _narrowed(value: Any) -> Any:
    if (
        not isinstance(value, Tensor)
        or not value.is_floating_point()
        or value.dtype == torch.float64
    ):
        return value
    kind = value.device.type
    casts = kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind)
    return value.to(torch.get_autocast_dtype(kind)) if casts else value
