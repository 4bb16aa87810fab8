"""The functions and ATen operators that resize and pad: what each accepts, and its result's layout.

A planner refuses whatever PyTorch might reject, so that the error is PyTorch's own.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sailfin._graph import Dims, Form
from sailfin.torch._arguments import check_rank, exactly_per_axis, flag, integer, real
from sailfin.torch._dispatch import Operator, Planned, UnservedError
from sailfin.torch._layouts import layout_of, suggested_form
from sailfin.torch._pooling_operators import ADAPTIVE_AVERAGE, pool_with_autocast
from sailfin.torch._resampling import FILTERS, RESAMPLING, Padding, Resampling, Resize
from sailfin.torch._rule import Rule, Shortcut, prepare

_BORDERS = {"reflect": "reflection_pad{}d", "replicate": "replication_pad{}d"}


def _check(x: Tensor) -> None:
    if x.numel() == 0:
        raise UnservedError("the input is empty")
    if not x.is_floating_point():
        raise UnservedError(f"the input is {x.dtype}; expected a floating-point type")


def _order(x: Tensor, *, follows: bool) -> Dims:
    return suggested_form(x).order if follows else tuple(range(x.dim()))


# ---- Resize ----


def refuse_disputed_scales(mode: str, extents: Dims, size: Dims, scales: Sequence[float]) -> None:
    """The extents may be symbolic."""
    for n, m, scale in zip(extents, size, scales, strict=True):
        if (scale != 1 and m == n) or ("nearest" in mode and scale != 2 and m == 2 * n):
            raise UnservedError(
                f"scale_factor {scale} takes an extent of {n} to {m}, and PyTorch's own kernels "
                f"disagree on whether to sample by {scale} or by {m // n}; give size, or "
                "recompute_scale_factor=True"
            )


def _resize(kind: tuple[str, bool], x_shape: Dims, size: Dims, *settings: Any) -> Resize:
    """The settings are ATen's: any align_corners, and then a scale or None for each axis."""
    if len(x_shape) != len(size) + 2 or min(*x_shape, *size) < 1:
        raise UnservedError(f"an input of {list(x_shape)} cannot be resized to {list(size)}")
    given = settings[-len(size) :]
    each_axis = zip(x_shape[2:], size, given, strict=True)
    scales = [scale if scale and scale > 0 else m / n for n, m, scale in each_axis]
    refuse_disputed_scales(kind[0], x_shape[2:], size, scales)
    corners = "nearest" not in kind[0] and flag(settings[0])
    return Resize(*kind, corners, scales if any(given) else None)


def _resizing(
    kind: tuple[str, bool], axes: int, x: Tensor, size: Any, *settings: Any
) -> Resampling:
    _check(x)
    size = exactly_per_axis(size, axes)
    resize = _resize(kind, x.shape, size, *settings)
    return Resampling(resize, False, (*x.shape[:2], *size), _order(x, follows=True))


def _plan_resize(kind: tuple[str, bool], axes: int, x: Tensor, *arguments: Any) -> Planned:
    return RESAMPLING.plan(x, _resizing(kind, axes, x, *arguments))


def _plan_resize_backward(
    kind: tuple[str, bool], axes: int, dy: Tensor, size: Any, shape: Any, *settings: Any
) -> Planned:
    _check(dy)
    resize = _resize(kind, shape, exactly_per_axis(size, axes), *settings)
    if dy.shape != (*shape[:2], *size):
        raise UnservedError("the gradient has another shape")
    follows = "linear" in kind[0] or ("nearest" in kind[0] and axes == 2)
    return RESAMPLING.plan(dy, Resampling(resize, True, tuple(shape), _order(dy, follows=follows)))


def scaled_size(
    extents: Sequence[Any], size: Any, scale_factor: Any, recompute: Any
) -> tuple[Any, Any]:
    """F.interpolate's output size, and the scales that it passes on."""
    given = scale_factor if size is None else size
    values = list(given) if isinstance(given, tuple | list) else [given] * len(extents)
    if (size is None) == (scale_factor is None) or len(values) != len(extents):
        raise UnservedError(f"give either size or scale_factor, for {len(extents)} spatial axes")
    if size is not None:
        if recompute:
            raise UnservedError("recompute_scale_factor is set, with a size")
        return values, None
    scales = list(map(real, values))
    if not all(0 < each < 2**30 for each in scales):
        raise UnservedError(f"scale_factor is {scale_factor}")
    pairs = zip(extents, scales, strict=True)
    sizes = [n * int(s) if s.is_integer() else torch.sym_int(n * s) for n, s in pairs]
    return sizes, None if recompute else scales


def _interpolated_size(x: Tensor, size: Any, scale_factor: Any, recompute: Any) -> tuple[Any, Any]:
    if not 3 <= x.dim() <= 5:
        raise UnservedError(f"the input has {x.dim()} axes; expected 3 to 5")
    return scaled_size(x.shape[2:], size, scale_factor, recompute is not None and flag(recompute))


def interpolation(x: Tensor, size: Any, scale_factor: Any, *settings: Any) -> Resampling:
    """From F.interpolate's arguments."""
    mode, align_corners, recompute, antialias = settings
    size, scales = _interpolated_size(x, size, scale_factor, recompute)
    axes = x.dim() - 2
    if not resizing_operator(x, mode, flag(antialias)):
        kind = "antialiased mode" if antialias else "mode"
        raise UnservedError(f"sailfin has no {kind} {mode!r} for {axes} spatial axes")
    if "nearest" in mode and align_corners is not None:
        raise UnservedError(f"align_corners is set, which mode {mode!r} does not take")
    corners = False if align_corners is None else align_corners
    return _resizing((mode, antialias), axes, x, size, corners, *scales or [None] * axes)


def _plan_interpolate(x: Tensor, _: bool, size: Any, scale_factor: Any, *settings: Any) -> Planned:
    mode, align_corners, recompute, antialias = settings
    if mode == "area" and align_corners is None and not flag(antialias):
        size = _interpolated_size(x, size, scale_factor, recompute)[0]
        return lambda x: pool_with_autocast(ADAPTIVE_AVERAGE[x.dim() - 2], x, size)
    return prepare(RESAMPLING, x, interpolation(x, size, scale_factor, *settings))


def _resize_rules() -> Iterator[Rule]:
    for kind, (names, _) in FILTERS.items():
        for axes, name in names.items():
            yield Rule(name, plan=partial(_plan_resize, kind, axes))
            yield Rule(f"{name}_backward", plan=partial(_plan_resize_backward, kind, axes))


# ---- Pad ----


def _padding(mode: str, x: Tensor, pad: Any, value: float = 0) -> Resampling:
    _check(x)
    if not isinstance(pad, tuple | list) or len(pad) % 2 or not 0 < len(pad) <= 2 * x.dim():
        raise UnservedError(f"pad is {pad}")
    padding, axes = Padding(tuple(map(integer, pad)), mode, value), len(pad) // 2
    shape = padding.padded(x.shape)
    for extent, before, after in zip(x.shape, *padding.amounts(x.dim()), strict=True):
        kept = extent + min(before, 0) + min(after, 0)
        most = {"reflect": extent - 1, "circular": kept}.get(mode)
        if kept < 1 or (most is not None and max(before, after) > most):
            raise UnservedError(f"an axis of {extent} is padded by {before} and {after}")
    if mode != "constant":
        check_rank(x, axes)
        follows = x.is_cpu and mode != "circular"
        return Resampling(padding, False, shape, _order(x, follows=follows))
    if max(pad) > 0:
        return Resampling(padding, False, shape, _order(x, follows=True))
    # PyTorch clones a slice.
    clone = torch.empty_like(torch.empty_strided(shape, x.stride(), device="meta"))
    return Resampling(padding, False, shape, Form.of(layout_of(clone)).order)


def _plan_border(mode: str, axes: int | None, x: Tensor, pad: Any) -> Planned:
    if axes and len(pad) != 2 * axes:
        raise UnservedError(f"pad is {pad}")
    return RESAMPLING.plan(x, _padding(mode, x, pad))


def _plan_border_backward(mode: str, axes: int, dy: Tensor, x: Tensor, pad: Any) -> Planned:
    padding, _, shape, order = _padding(mode, x, pad)
    if len(pad) != 2 * axes or (dy.shape, dy.dtype, dy.device) != (shape, x.dtype, x.device):
        raise UnservedError("the gradient is not like the result")
    return RESAMPLING.plan(dy, Resampling(padding, True, tuple(x.shape), order))


def _plan_circular_recorded(x: Tensor, pad: Any) -> Planned:
    run = prepare(RESAMPLING, x, _padding("circular", x, pad))
    return lambda x, _: run(x)


def _plan_pad(x: Tensor, _: bool, pad: Any, mode: Any, value: Any) -> Planned:
    number = 0 if value is None else real(value)
    if mode == "constant":
        if x.is_floating_point() and torch.finfo(x.dtype).max < abs(number) < torch.inf:
            raise UnservedError(f"{value} overflows")
    elif (
        mode not in (*_BORDERS, "circular")
        or number
        or not isinstance(pad, tuple | list)
        or len(pad) > 6
    ):
        raise UnservedError(f"mode is {mode}, with {pad} and {value}")
    return prepare(RESAMPLING, x, _padding(mode, x, pad, number))


def _pad_rules() -> Iterator[Rule]:
    for mode, pattern in _BORDERS.items():
        for axes in (1, 2, 3):
            name = pattern.format(axes)
            yield Rule(name, plan=partial(_plan_border, mode, axes))
            yield Rule(f"{name}_backward", plan=partial(_plan_border_backward, mode, axes))
    # PyTorch builds this one from slices.
    recorded = Shortcut(_plan_circular_recorded, {"CPU": 0, "CUDA": 0})
    yield Rule("_pad_circular", plan=partial(_plan_border, "circular", None), shortcut=recorded)


def resizing_operator(x: Any, mode: Any, antialias: Any) -> str | None:
    """The name of ATen's that F.interpolate would call."""
    is_known = isinstance(x, Tensor) and isinstance(mode, str) and isinstance(antialias, bool)
    return FILTERS.get((mode, antialias), [{}])[0].get(x.dim() - 2) if is_known else None


def padding_operator(pad: Any, mode: Any) -> str | None:
    """The same for F.pad."""
    is_known = isinstance(pad, tuple | list) and isinstance(mode, str) and mode in _BORDERS
    return _BORDERS[mode].format(len(pad) // 2) if is_known and len(pad) in (2, 4, 6) else None


RESIZE_RULES = list(_resize_rules())
PAD_RULES = list(_pad_rules())
INTERPOLATE = Operator("interpolate", functional.interpolate, _plan_interpolate)
PAD = Operator("pad", functional.pad, _plan_pad)
