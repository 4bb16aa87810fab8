"""PyTorch's pooling functions as operators: what each accepts, and how it lays out its result.

A planner refuses whatever PyTorch might reject, so that the error is PyTorch's own.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sailfin._graph import Dims
from sailfin._pooling import Pooling
from sailfin.torch._arguments import check_rank, flag, integer, per_axis
from sailfin.torch._compiled_pooling import compiled_pool
from sailfin.torch._dispatch import Operator, UnservedError, dispatch, in_pytorch
from sailfin.torch._internals import is_compiled
from sailfin.torch._layouts import suggests_channels_last
from sailfin.torch._pooling import Pool
from sailfin.torch._pooling_formulas import Formula, pool_natively

Planned = Callable[[Tensor], Any]

_WIDENED = ("3d", "fractional_max_pool2d", "unpool1d", "unpool2d")


def _plan_max(
    axes: int,
    x: Tensor,
    needs_grad: bool,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    return_indices: Any,
) -> Planned:
    check_rank(x, axes)
    pooling = _sliding("max", axes, kernel_size, stride, padding, dilation, ceil_mode)
    pooling = pooling._replace(indices=_index_kind(return_indices, needs_grad))
    channels_last = _suggests_channels_last(x, axes)
    if axes == 1 and x.is_cpu and not pooling.indices:
        channels_last = False
    elif axes == 3 and x.dim() == 4:
        channels_last = x.movedim(0, -1).is_contiguous() and not x.is_contiguous()
    return _planned(x, pooling, channels_last, needs_grad)


def _plan_average(
    axes: int,
    x: Tensor,
    needs_grad: bool,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: Any,
    count_include_pad: Any,
    *divisor_override: Any,
) -> Planned:
    check_rank(x, axes)
    pooling = _sliding("average", axes, kernel_size, stride, padding, 1, ceil_mode)
    _check_window_fits(x, pooling.window)
    pooling = pooling._replace(count_pads=flag(count_include_pad))
    if divisor_override and divisor_override[0] is not None:
        pooling = pooling._replace(divisor=integer(divisor_override[0]))
    channels_last = axes < 3 and _suggests_channels_last(x, axes)
    return _planned(x, pooling, channels_last, needs_grad)


def _plan_adaptive_average(axes: int, x: Tensor, needs_grad: bool, output_size: Any) -> Planned:
    check_rank(x, axes)
    pooling = Pooling("average", adaptive=_output_size(x, axes, output_size))
    channels_last = _suggests_channels_last(x, axes) and (axes < 3 or max(pooling.adaptive) == 1)
    return _planned(x, pooling, channels_last, needs_grad)


def _plan_adaptive_max(
    axes: int, x: Tensor, needs_grad: bool, output_size: Any, return_indices: Any
) -> Planned:
    check_rank(x, axes)
    indices = _index_kind(return_indices, needs_grad)
    pooling = Pooling("max", adaptive=_output_size(x, axes, output_size), indices=indices)
    channels_last = axes < 3 and _suggests_channels_last(x, axes)
    return _planned(x, pooling, channels_last, needs_grad)


def _plan_lp(
    axes: int,
    x: Tensor,
    needs_grad: bool,
    norm_type: Any,
    kernel_size: Any,
    stride: Any,
    ceil_mode: Any,
    autocasting: bool,
) -> Planned:
    """PyTorch takes no magnitudes and scales clipped windows up, so only some calls are norms."""
    check_rank(x, axes)
    if not isinstance(norm_type, int | float) or norm_type == 0 or not x.is_floating_point():
        raise UnservedError("norm_type is 0 or no number, or the input is not floating-point")
    if isinstance(kernel_size, tuple | list) and (axes == 1 or len(kernel_size) != axes):
        raise UnservedError(f"kernel_size is {kernel_size}")
    pooling = _sliding("lp", axes, kernel_size, stride, 0, 1, ceil_mode)
    _check_window_fits(x, pooling.window)
    window, steps = pooling.window, pooling.stride

    if math.isinf(norm_type) and _infinite_norm_is_max():
        arguments = window, steps, 0, 1, ceil_mode, False
        if norm_type > 0:
            return lambda x: pool_with_autocast(MAX[axes], x.abs(), *arguments)
        return lambda x: -pool_with_autocast(MAX[axes], -x.abs(), *arguments)

    def formula(x: Tensor) -> Tensor:
        powers = x.pow(norm_type)
        mean = pool_with_autocast(AVERAGE[axes], powers, window, steps, 0, ceil_mode, True)
        total: Tensor = (mean.sign() * mean.abs().relu()).mul(math.prod(window))
        return total.pow(1.0 / norm_type)

    spans = zip(x.shape[-axes:], window, steps, strict=True)
    clipped = ceil_mode and any(size < k or (size - k) % s for size, k, s in spans)
    if autocasting or clipped or not (norm_type > 0 and norm_type % 2 == 0):
        return formula
    # Where x has gaps or is broadcast, the format follows that of its powers.
    powers = torch.empty_like(x, device="meta")
    channels_last = axes < 3 and _suggests_channels_last(powers, axes)
    return _planned(x, pooling._replace(p=float(norm_type)), channels_last, needs_grad, formula)


def _planned(
    x: Tensor, pooling: Pooling, channels_last: bool, needs_grad: bool, lp: Formula | None = None
) -> Planned:
    formula = lp or partial(pool_natively, pooling._replace(indices=None))
    if is_compiled():
        result = compiled_pool(x, pooling, formula, channels_last=channels_last)
        return lambda _: result
    return Pool(x, pooling, formula, y_channels_last=channels_last).function(needs_grad=needs_grad)


def _operators(family: str, plan: Callable[..., Planned]) -> dict[int, Operator]:
    names = {axes: f"{family}{axes}d" for axes in (1, 2, 3)}
    return {
        axes: Operator(name, getattr(functional, name), partial(plan, axes))
        for axes, name in names.items()
    }


def _without_last_argument(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: function(*arguments[:-1])


MAX = _operators("max_pool", _plan_max)
AVERAGE = _operators("avg_pool", _plan_average)
ADAPTIVE_AVERAGE = _operators("adaptive_avg_pool", _plan_adaptive_average)
ADAPTIVE_MAX = _operators("adaptive_max_pool", _plan_adaptive_max)
# These take a last argument of our own, so that autocast is part of the plan's key.
LP = {
    axes: operator._replace(native=_without_last_argument(operator.native))
    for axes, operator in _operators("lp_pool", _plan_lp).items()
}


def pool_with_autocast(operator: Operator, x: Tensor, *arguments: Any) -> Any:
    """On the CPU, autocast runs 3-D and fractional pooling and unpooling in float32."""
    if torch.is_autocast_enabled("cpu") and operator.name.endswith(_WIDENED):
        x, *rest = map(_widened, (x, *arguments))
        return dispatch(operator, x, *rest)
    return dispatch(operator, x, *arguments)


def _widened(value: Any) -> Any:
    is_narrow = isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_narrow and value.is_cpu else value


@cache
def _infinite_norm_is_max() -> bool:
    """Older releases of PyTorch apply their general formula, and get 1."""
    two = torch.full((1, 1), 2.0, device="cpu")
    return in_pytorch(functional.lp_pool1d, two, math.inf, 1).item() == two.item()


def _index_kind(return_indices: Any, needs_grad: bool) -> str | None:
    return "pytorch" if flag(return_indices) else "compact" if needs_grad else None


def _check_window_fits(x: Tensor, window: Dims) -> None:
    if len(window) == 3 and any(size < k for size, k in zip(x.shape[-3:], window, strict=True)):
        raise UnservedError("the input is smaller than the window")


def _suggests_channels_last(x: Tensor, axes: int) -> bool:
    shape, strides = tuple(x.shape), x.stride()
    if x.dim() != axes + 2:
        return False
    if axes == 1:  # PyTorch pools an unsqueezed view in 2-D.
        shape, strides = (
            (*shape[:2], 1, shape[2]),
            (*strides[:2], shape[2] * strides[2], strides[2]),
        )
    return suggests_channels_last(shape, strides)


def _sliding(
    mode: str, axes: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any
) -> Pooling:
    window, pad = per_axis(kernel_size, axes), per_axis(padding, axes)
    if any(each > k // 2 for each, k in zip(pad, window, strict=True)):
        raise UnservedError("the padding is more than half of the window")
    is_default = stride is None or (isinstance(stride, tuple | list) and not stride)
    steps = window if is_default else per_axis(stride, axes)
    spacing = per_axis(dilation, axes)
    return Pooling(mode, window, steps, pad, dilation=spacing, ceil_mode=flag(ceil_mode))


def _output_size(x: Tensor, axes: int, value: Any) -> Dims:
    if isinstance(value, tuple | list):
        if len(value) != axes:
            raise UnservedError(f"output_size is {value}")
        if axes > 1:
            sizes = zip(value, x.shape[-axes:], strict=True)
            value = [size if given is None else given for given, size in sizes]
    elif not isinstance(value, int):
        raise UnservedError(f"output_size is a {type(value).__name__}")
    return per_axis(value, axes)
