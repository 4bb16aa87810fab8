"""Max and average pooling by PyTorch's operators, for when no kernel of ours can run."""

from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sailfin._graph import Dims
from sailfin._pooling import Pooling
from sailfin.torch._dispatch import in_pytorch


def norm_by_average(x: Tensor, p: float, window: Dims, average: Callable[[Tensor], Any]) -> Tensor:
    """PyTorch's formula for Lp pooling."""
    mean = average(x.pow(p))
    return (mean.sign() * mean.abs().relu()).mul(prod(window)).pow(1.0 / p)


def pool_natively(pooling: Pooling, x: Tensor) -> Any:
    """With indices of either kind, returns y and those."""
    axes, is_max = axes_of(pooling), pooling.mode == "max"
    name = f"{'adaptive_' * bool(pooling.adaptive)}{'max' if is_max else 'avg'}_pool{axes}d"
    settings: list[Any] = [pooling.window, pooling.stride, pooling.pad]
    if pooling.adaptive:
        settings = [pooling.adaptive]
    elif is_max:
        settings += [pooling.dilation, pooling.ceil_mode]
    else:
        settings += [pooling.ceil_mode, pooling.count_pads, *[pooling.divisor] * (axes > 1)]
    results = in_pytorch(getattr(functional, name), x, *settings, *[bool(pooling.indices)] * is_max)
    if pooling.indices != "compact":
        return results
    y, positions = results
    taps, step = torch.zeros_like(positions), 1
    for axis in range(-1, -axes - 1, -1):
        starts, window, dilation = _windows(pooling, x.shape[axis], axis, y)
        taps += (positions % x.shape[axis] - starts) // dilation * step
        positions, step = positions // x.shape[axis], step * window
    return y, taps.to(torch.uint8)


def gradient_natively(pooling: Pooling, x_shape: Dims, dy: Tensor, indices: Any) -> Tensor:
    if indices is None:
        return _spread(pooling, x_shape, dy)
    positions, found = _winners(pooling, x_shape, indices)
    planes = dy.new_zeros(_planes(pooling, x_shape))
    dy = dy.reshape(positions.shape).where(found, 0)
    return planes.scatter_add(-1, positions, dy).view(x_shape)


def _spread(pooling: Pooling, x_shape: Dims, dy: Tensor) -> Tensor:
    """The gradient of an average, by the operators that autograd would call."""
    if axes_of(pooling) == 1:
        rows = {
            name: (least, *sizes)
            for name, least in (("window", 1), ("stride", 1), ("pad", 0), ("adaptive", 1))
            if (sizes := getattr(pooling, name))
        }
        shape = (*x_shape[:-1], 1, x_shape[-1])
        return _spread(pooling._replace(**rows), shape, dy.unsqueeze(-2)).squeeze(-2)  # type: ignore[arg-type]
    # It gives only its shape.
    x, name = dy.new_empty(x_shape), f"avg_pool{axes_of(pooling)}d_backward"
    if pooling.adaptive:
        return in_pytorch(getattr(torch.ops.aten, f"_adaptive_{name}"), dy, x)
    geometry = pooling.window, pooling.stride, pooling.pad, pooling.ceil_mode
    return in_pytorch(
        getattr(torch.ops.aten, name), dy, x, *geometry, pooling.count_pads, pooling.divisor
    )


def gather_from_winners(pooling: Pooling, x: Tensor, indices: Tensor) -> Tensor:
    """Max pooling with its winners given."""
    positions, found = _winners(pooling, x.shape, indices)
    planes = x.reshape(_planes(pooling, x.shape))
    return planes.gather(-1, positions).where(found, 0).reshape(indices.shape)


def axes_of(pooling: Pooling) -> int:
    return len(pooling.window or pooling.adaptive)


def _planes(pooling: Pooling, shape: Dims) -> Dims:
    return (*shape[: -axes_of(pooling)], prod(shape[-axes_of(pooling) :]))


def _winners(pooling: Pooling, x_shape: Dims, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Each window's winner as a position in its flattened plane, and whether it has one."""
    axes, positions, found = axes_of(pooling), indices, indices >= 0
    if pooling.indices == "compact":
        taps, positions, step = indices.long(), torch.zeros_like(indices, dtype=torch.int64), 1
        for axis in range(-1, -axes - 1, -1):
            starts, window, dilation = _windows(pooling, x_shape[axis], axis, indices)
            at = starts + taps % window * dilation
            found &= (at >= 0) & (at < x_shape[axis])
            positions += at * step
            taps, step = taps // window, step * x_shape[axis]
    return positions.where(found, 0).flatten(-axes), found.flatten(-axes)


def _windows(pooling: Pooling, size: int, axis: int, y: Tensor) -> tuple[Tensor, int, int]:
    """Where each window starts along an axis, the most taps that one has, and their spacing."""
    count = y.shape[axis]
    outputs = torch.arange(count, device=y.device).view(-1, *[1] * (-1 - axis))
    if not pooling.adaptive:
        starts = outputs * pooling.stride[axis] - pooling.pad[axis]
        return starts, pooling.window[axis], pooling.dilation[axis]
    widest = max(-(-(o + 1) * size // count) - o * size // count for o in range(count))
    return outputs * size // count, widest, 1
