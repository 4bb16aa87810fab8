"""ATen's convolution and convolution_backward, which every layer and gradient reaches.

They lie beneath autograd and autocast, so they see only real tensors and record nothing.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from sailfin._convolution import Geometry
from sailfin.torch._arguments import per_axis
from sailfin.torch._convolution import Product, is_laid_out_channels_last, layer_product
from sailfin.torch._dispatch import UnservedError


def _geometry(x: Tensor, weight: Tensor, *settings: Any) -> tuple[Geometry, bool, bool]:
    """Also returns whether the layer is transposed, and whether its results are channels-last."""
    stride, padding, dilation, transposed, output_padding, groups = settings
    channels_last = is_laid_out_channels_last(x, weight, *settings)
    axes = weight.dim() - 2
    pad, extra = per_axis(padding, axes), per_axis(output_padding, axes) if transposed else ()
    geometry = Geometry(per_axis(stride, axes), pad, pad, per_axis(dilation, axes), groups, extra)
    return geometry, transposed, channels_last


def _check_devices(x: Tensor, *others: Tensor | None) -> None:
    if any(each is not None and each.device != x.device for each in others):
        raise UnservedError("its tensors are on different devices")


def plan_forward(
    x: Tensor, tf32: bool, weight: Tensor, bias: Tensor | None, *settings: Any
) -> Callable[..., Tensor]:
    _check_devices(x, weight, bias)
    geometry, transposed, channels_last = _geometry(x, weight, *settings)
    product = layer_product(x, weight, geometry, transposed=transposed, channels_last=channels_last)
    product.foresee_gradients(x, weight)
    if bias is not None:
        return product.plan(x, tf32, weight, bias)
    launch = product.plan(x, tf32, weight)
    return lambda x, weight, _: launch(x, weight)


def plan_backward(
    dy: Tensor, tf32: bool, x: Tensor, weight: Tensor, *arguments: Any
) -> Callable[..., tuple[Tensor | None, ...]]:
    _, *settings, (wants_dx, wants_dw, wants_dbias) = arguments
    _check_devices(x, weight, dy)
    geometry, transposed, channels_last = _geometry(x, weight, *settings)
    if (
        dy.shape
        != layer_product(x, weight, geometry, transposed=transposed, channels_last=False).shape
    ):
        raise UnservedError(f"grad_output has the size {tuple(dy.shape)}")

    def planned(direction: str, like: Tensor, a: Tensor, b: Tensor) -> Callable[..., Tensor]:
        return Product(direction, geometry, tuple(like.shape), channels_last).plan(a, tf32, b)

    data = planned("fprop" if transposed else "dgrad", x, dy, weight) if wants_dx else None
    weights = planned("wgrad", weight, *((x, dy) if transposed else (dy, x))) if wants_dw else None
    summed = [0, *range(2, dy.dim())]

    def run(dy: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor | None, ...]:
        return (
            data(dy, weight) if data else None,
            (weights(x, dy) if transposed else weights(dy, x)) if weights else None,
            dy.sum(summed) if wants_dbias else None,
        )

    return run
