"""Functions with the names, signatures, results and errors of torch.nn.functional."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sailfin.torch._arguments import for_axes
from sailfin.torch._batch_norm import BATCH_NORM
from sailfin.torch._convolution import CONV, CONV_TRANSPOSE, convolve_with_autocast
from sailfin.torch._dispatch import Operator, dispatch
from sailfin.torch._dropout import CHANNEL_DROPOUT, DROPOUT
from sailfin.torch._indexed import FRACTIONAL, UNPOOL
from sailfin.torch._internals import has_autocast_rule, is_transformed, script_as
from sailfin.torch._norm_operators import GROUP_NORM, INSTANCE_NORM, LAYER_NORM, RMS_NORM
from sailfin.torch._pooling_operators import (
    ADAPTIVE_AVERAGE,
    ADAPTIVE_MAX,
    AVERAGE,
    LP,
    MAX,
    pool_with_autocast,
)
from sailfin.torch._resampling_operators import (
    INTERPOLATE,
    PAD,
    padding_operator,
    resizing_operator,
)
from sailfin.torch._softmax import LOG_SOFTMAX, SOFTMAX

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    "group_norm",
    "instance_norm",
    "interpolate",
    "layer_norm",
    "log_softmax",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
    "pad",
    "rms_norm",
    "softmax",
]

_Size = int | Sequence[int]
_OutputSize = int | Sequence[int | None]


def _max_pool(
    axes: int,
    input: Tensor,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    dilation: _Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    # Autocast has no rule for the form with indices.
    pool = dispatch if return_indices else pool_with_autocast
    return pool(MAX[axes], input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


max_pool1d, max_pool2d, max_pool3d = for_axes(_max_pool, "max_pool{}d")


def avg_pool1d(
    input: Tensor,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """As torch.nn.functional.avg_pool1d."""
    stride = () if stride is None else stride
    return dispatch(AVERAGE[1], input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def _avg_pool(
    axes: int,
    input: Tensor,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    stride = () if stride is None else stride
    settings = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return pool_with_autocast(AVERAGE[axes], input, *settings)


avg_pool2d, avg_pool3d = for_axes(_avg_pool, "avg_pool{}d", (2, 3))


def _lp_pool(
    axes: int,
    input: Tensor,
    norm_type: float,
    kernel_size: _Size,
    stride: _Size | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    return dispatch(LP[axes], input, norm_type, kernel_size, stride, ceil_mode, _is_autocasting())


lp_pool1d, lp_pool2d, lp_pool3d = for_axes(_lp_pool, "lp_pool{}d")


def _adaptive_avg_pool(axes: int, input: Tensor, output_size: _OutputSize) -> Tensor:
    return pool_with_autocast(ADAPTIVE_AVERAGE[axes], input, output_size)


adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = for_axes(
    _adaptive_avg_pool, "adaptive_avg_pool{}d"
)


def _adaptive_max_pool(
    axes: int, input: Tensor, output_size: _OutputSize, return_indices: bool = False
) -> Any:
    return pool_with_autocast(ADAPTIVE_MAX[axes], input, output_size, return_indices)


adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = for_axes(
    _adaptive_max_pool, "adaptive_max_pool{}d"
)


def _fractional_max_pool(
    axes: int,
    input: Tensor,
    kernel_size: _Size,
    output_size: _Size | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    arguments = _random_samples, kernel_size, output_size, output_ratio, return_indices
    return pool_with_autocast(FRACTIONAL[axes], input, *arguments)


fractional_max_pool2d, fractional_max_pool3d = for_axes(
    _fractional_max_pool, "fractional_max_pool{}d", (2, 3)
)


def _max_unpool(
    axes: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    return pool_with_autocast(
        UNPOOL[axes], input, indices, kernel_size, stride, padding, output_size
    )


max_unpool1d, max_unpool2d, max_unpool3d = for_axes(_max_unpool, "max_unpool{}d")


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """As torch.nn.functional.dropout."""
    return dispatch(DROPOUT, input, p, training, inplace)


def _dropout(
    axes: int, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    return dispatch(CHANNEL_DROPOUT[axes], input, p, training, inplace)


dropout1d, dropout2d, dropout3d = for_axes(_dropout, "dropout{}d")


def _conv(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Size = 1,
    padding: _Size | str = 0,
    dilation: _Size = 1,
    groups: int = 1,
) -> Tensor:
    return convolve_with_autocast(
        CONV[axes], input, weight, bias, stride, padding, dilation, groups
    )


conv1d, conv2d, conv3d = for_axes(_conv, "conv{}d")


def _conv_transpose(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Size = 1,
    padding: _Size = 0,
    output_padding: _Size = 0,
    groups: int = 1,
    dilation: _Size = 1,
) -> Tensor:
    settings = stride, padding, output_padding, groups, dilation
    return convolve_with_autocast(CONV_TRANSPOSE[axes], input, weight, bias, *settings)


conv_transpose1d, conv_transpose2d, conv_transpose3d = for_axes(
    _conv_transpose, "conv_transpose{}d"
)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.batch_norm."""
    return dispatch(
        BATCH_NORM, input, running_mean, running_var, weight, bias, training, momentum, eps
    )


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.group_norm."""
    return _widening("group_norm", GROUP_NORM, input, num_groups, weight, bias, eps)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.instance_norm."""
    others = running_mean, running_var, use_input_stats, momentum, eps
    return dispatch(INSTANCE_NORM, input, weight, bias, *others)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """As torch.nn.functional.layer_norm."""
    return _widening("layer_norm", LAYER_NORM, input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """As torch.nn.functional.rms_norm."""
    return _widening("rms_norm", RMS_NORM, input, normalized_shape, weight, eps)


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """As torch.nn.functional.softmax."""
    return dispatch(SOFTMAX, input, dim, _stacklevel, _softmax_type(input, dtype))


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    """As torch.nn.functional.log_softmax."""
    return dispatch(LOG_SOFTMAX, input, dim, _stacklevel, _softmax_type(input, dtype))


def interpolate(
    input: Tensor,
    size: _Size | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """As torch.nn.functional.interpolate."""
    settings = size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    name = resizing_operator(input, mode, antialias) if _is_autocasting() else None
    return _widening(name, INTERPOLATE, input, *settings)


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """As torch.nn.functional.pad."""
    name = padding_operator(pad, mode) if _is_autocasting() else None
    return _widening(name, PAD, input, pad, mode, value)


def _is_narrow(value: Any, device: str) -> bool:
    is_there = isinstance(value, Tensor) and value.device.type == device
    return is_there and value.dtype in (torch.float16, torch.bfloat16)


def _widening(name: str | None, operator: Operator, *arguments: Any) -> Tensor:
    """Any rule that autocast has for ATen's operator of that name runs it in float32."""
    for device in ("cpu", "cuda") if name and _is_autocasting() and not is_transformed() else ():
        if torch.is_autocast_enabled(device) and has_autocast_rule(name, device):
            arguments = tuple(
                each.float() if _is_narrow(each, device) else each for each in arguments
            )
    return dispatch(operator, *arguments)


def _softmax_type(x: Tensor, dtype: torch.dtype | None) -> torch.dtype | None:
    widens = dtype is None and torch.is_autocast_enabled("cuda") and _is_narrow(x, "cuda")
    return torch.float32 if widens else dtype


def _is_autocasting() -> bool:
    return torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu")


for _name in __all__:
    script_as(globals()[_name], getattr(torch.nn.functional, _name))
