"""Pooling's functions and ATen operators: what each accepts, and how it lays out its result.

A planner refuses whatever PyTorch might reject, so that the error is PyTorch's own.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sailfin._graph import Dims
from sailfin._pooling import Pooling
from sailfin.torch._arguments import check_rank, flag, integer, per_axis
from sailfin.torch._compiled_pooling import compiled_pool
from sailfin.torch._dispatch import Operator, Planned, UnservedError, dispatch, in_pytorch
from sailfin.torch._internals import is_compiled
from sailfin.torch._launch import Site
from sailfin.torch._layouts import suggests_channels_last
from sailfin.torch._pooling import FORWARD, add_backward, add_forward, describe_pool
from sailfin.torch._pooling_formulas import axes_of, norm_by_average
from sailfin.torch._rule import Rule, record

# Takes the number of axes, x's shape, and the arguments after x.
Describe = Callable[..., Pooling]

_WIDENED = ("3d", "fractional_max_pool2d", "unpool1d", "unpool2d")


def sliding(
    mode: str,
    axes: int,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
) -> Pooling:
    window, pad = per_axis(kernel_size, axes), per_axis(padding, axes)
    if any(each > k // 2 for each, k in zip(pad, window, strict=True)):
        raise UnservedError("the padding is more than half of the window")
    is_default = stride is None or (isinstance(stride, tuple | list) and not stride)
    steps = window if is_default else per_axis(stride, axes)
    spacing = per_axis(dilation, axes)
    return Pooling(mode, window, steps, pad, dilation=spacing, ceil_mode=flag(ceil_mode))


def _max(axes: int, _: Dims, *settings: Any, indices: bool = False) -> Pooling:
    indices = indices or any(map(flag, settings[5:]))
    return sliding("max", axes, *settings[:5])._replace(indices="pytorch" if indices else None)


def _average(
    axes: int,
    shape: Dims,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
    divisor: Any = None,
) -> Pooling:
    pooling = sliding("average", axes, kernel_size, stride, padding, 1, ceil_mode)
    _check_window_fits(shape, pooling.window)
    pooling = pooling._replace(count_pads=flag(count_include_pad) and divisor is None)
    return pooling if divisor is None else pooling._replace(divisor=integer(divisor))


def _adaptive_average(axes: int, shape: Dims, output_size: Any) -> Pooling:
    return Pooling("average", adaptive=_output_size(shape, axes, output_size))


def _adaptive_max(axes: int, shape: Dims, output_size: Any, indices: Any = True) -> Pooling:
    kind = "pytorch" if flag(indices) else None
    return Pooling("max", adaptive=_output_size(shape, axes, output_size), indices=kind)


def _is_channels_last(x: Tensor, pooling: Pooling) -> bool:
    """As PyTorch lays out y, and the dx of its own operators."""
    axes = axes_of(pooling)
    if pooling.mode != "max" or pooling.adaptive:
        return axes < 3 and _suggests_channels_last(x, axes)
    if axes == 3 and x.dim() == 4:
        return x.movedim(0, -1).is_contiguous() and not x.is_contiguous()
    is_direct = axes == 1 and x.is_cpu and not pooling.indices
    return not is_direct and _suggests_channels_last(x, axes)


def _plan(describe: Describe, axes: int, x: Tensor, needs_grad: bool, *settings: Any) -> Planned:
    check_rank(x, axes)
    pooling = describe(axes, x.shape, *settings)
    if needs_grad and pooling.mode == "max" and not pooling.indices:
        pooling = pooling._replace(indices="compact")
    is_mean = pooling.mode == "average" and max(pooling.adaptive, default=0) == 1
    channels_last = _suggests_channels_last(x, axes) if is_mean else _is_channels_last(x, pooling)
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
    pooling = sliding("lp", axes, kernel_size, stride, 0, 1, ceil_mode)
    _check_window_fits(x.shape, pooling.window)
    window, steps = pooling.window, pooling.stride

    if math.isinf(norm_type) and _infinite_norm_is_max():
        arguments = window, steps, 0, 1, ceil_mode, False
        if norm_type > 0:
            return lambda x: pool_with_autocast(MAX[axes], x.abs(), *arguments)
        return lambda x: -pool_with_autocast(MAX[axes], -x.abs(), *arguments)

    def average(powers: Tensor) -> Any:
        return pool_with_autocast(AVERAGE[axes], powers, window, steps, 0, ceil_mode, True)

    spans = zip(x.shape[-axes:], window, steps, strict=True)
    clipped = ceil_mode and any(size < k or (size - k) % s for size, k, s in spans)
    if autocasting or clipped or not (norm_type > 0 and norm_type % 2 == 0):
        return lambda x: norm_by_average(x, norm_type, window, average)
    # Where x has gaps or is broadcast, the format follows that of its powers.
    powers = torch.empty_like(x, device="meta")
    channels_last = axes < 3 and _suggests_channels_last(powers, axes)
    return _planned(x, pooling._replace(p=float(norm_type)), channels_last, needs_grad)


def _planned(x: Tensor, pooling: Pooling, channels_last: bool, needs_grad: bool) -> Planned:
    if is_compiled():
        result = compiled_pool(x, pooling, channels_last=channels_last)
        return lambda _: result
    pool = describe_pool(x, pooling, channels_last=channels_last)
    launch: Planned = FORWARD.plan(x, pool)
    if not needs_grad:
        return launch
    run = partial(record, FORWARD, (pool,), launch)
    return (lambda x: run(x)[0]) if pooling.indices == "compact" else run


def _rules(name: str, describe: Describe, axes: int, *, is_compiled_too: bool) -> list[Rule]:
    """For one of ATen's operators, and for its backward one if it has that."""

    def add(site: Site, x: Any, *settings: Any) -> Any:
        if len(x.shape) != axes + 2:
            raise UnservedError("it has no batch")
        return add_forward(site, x, describe(axes, x.shape, *settings))

    def describe_backward(dy: Any, x: Any, *others: Any) -> tuple[Pooling, Any]:
        settings, indices = (others[:-1], others[-1]) if "max" in name else (others, None)
        return describe(axes, x.shape, *(settings or [dy.shape[-axes:]])), indices

    def add_gradient(site: Site, dy: Any, x: Any, *others: Any) -> Any:
        if len(x.shape) != axes + 2 or dy.dtype != x.dtype:
            raise UnservedError("it has no batch, or its types differ")
        pooling, indices = describe_backward(dy, x, *others)
        return add_backward(site, dy, pooling, x.shape, indices=indices)

    def plan_gradient(dy: Tensor, x: Tensor, *others: Any) -> Planned:
        check_rank(x, axes)
        pooling, indices = describe_backward(dy, x, *others)
        if dy.dim() != x.dim() or (indices is not None and indices.dim() != x.dim()):
            raise UnservedError("its tensors' ranks differ")
        # On a GPU, PyTorch's gradient of an unbatched volume ends up contiguous.
        channels_last = _is_channels_last(x, pooling) and (x.is_cpu or x.dim() == axes + 2)
        pool = describe_pool(x, pooling, channels_last=channels_last)
        return pool.launch(add_gradient, 1, dy, x, *others)

    above = Operator(name, getattr(torch.ops.aten, name), partial(_plan, describe, axes))
    forward = Rule(
        name,
        add if is_compiled_too else None,
        lambda x, *settings: above.plan(x, False, *settings),
        above_autograd=above,
    )
    backward = Rule(f"{name}_backward", add_gradient if is_compiled_too else None, plan_gradient)
    has_backward = axes > 1 and name not in (f"max_pool{axes}d", f"adaptive_avg_pool{axes}d")
    return [forward, backward] if has_backward else [forward]


def _all_rules() -> Iterator[Rule]:
    """lp_pool has no operator of its own: PyTorch builds it from average pooling."""
    for axes in (1, 2, 3):
        slides = partial(_rules, axes=axes, is_compiled_too=axes > 1)
        yield from slides(f"max_pool{axes}d_with_indices", partial(_max, indices=True))
        yield from slides(f"avg_pool{axes}d", _average)
        eager = partial(_rules, axes=axes, is_compiled_too=False)
        yield from eager(f"max_pool{axes}d", _max)
        yield from eager(f"adaptive_max_pool{axes}d", _adaptive_max)
        yield from eager(f"adaptive_avg_pool{axes}d", _adaptive_average)
        if axes > 1:
            yield from eager(f"_adaptive_avg_pool{axes}d", _adaptive_average)


def _operators(family: str, plan: Callable[..., Planned]) -> dict[int, Operator]:
    names = {axes: f"{family}{axes}d" for axes in (1, 2, 3)}
    return {
        axes: Operator(name, getattr(functional, name), partial(plan, axes))
        for axes, name in names.items()
    }


def _without_last_argument(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: function(*arguments[:-1])


MAX = _operators("max_pool", partial(_plan, _max))
AVERAGE = _operators("avg_pool", partial(_plan, _average))
ADAPTIVE_AVERAGE = _operators("adaptive_avg_pool", partial(_plan, _adaptive_average))
ADAPTIVE_MAX = _operators("adaptive_max_pool", partial(_plan, _adaptive_max))
# These take a last argument of our own, so that autocast is part of the plan's key.
LP = {
    axes: operator._replace(native=_without_last_argument(operator.native))
    for axes, operator in _operators("lp_pool", _plan_lp).items()
}
RULES = list(_all_rules())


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


def _check_window_fits(shape: Dims, window: Dims) -> None:
    if len(window) == 3 and any(size < k for size, k in zip(shape[-3:], window, strict=True)):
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


def _output_size(shape: Dims, axes: int, value: Any) -> Dims:
    if isinstance(value, tuple | list):
        if len(value) != axes:
            raise UnservedError(f"output_size is {value}")
        if axes > 1:
            sizes = zip(value, shape[-axes:], strict=True)
            value = [size if given is None else given for given, size in sizes]
    elif not isinstance(value, int):
        raise UnservedError(f"output_size is a {type(value).__name__}")
    return per_axis(value, axes)
