"""Functions with the names, signatures, results and errors of torch.nn.functional."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sailfin.torch._batch_norm import BATCH_NORM
from sailfin.torch._convolution import CONV, CONV_TRANSPOSE, convolve_with_autocast
from sailfin.torch._dispatch import dispatch
from sailfin.torch._dropout import CHANNEL_DROPOUT, DROPOUT
from sailfin.torch._indexed import FRACTIONAL, UNPOOL
from sailfin.torch._internals import script_as
from sailfin.torch._pooling_operators import (
    ADAPTIVE_AVERAGE,
    ADAPTIVE_MAX,
    AVERAGE,
    LP,
    MAX,
    pool_with_autocast,
)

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
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]

_Size = int | Sequence[int]
_OutputSize = int | Sequence[int | None]


def max_pool1d(
    input: Tensor,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    dilation: _Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As torch.nn.functional.max_pool1d."""
    return dispatch(
        MAX[1], input, kernel_size, stride, padding, dilation, ceil_mode, return_indices
    )


def max_pool2d(
    input: Tensor,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    dilation: _Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As torch.nn.functional.max_pool2d."""
    return dispatch(
        MAX[2], input, kernel_size, stride, padding, dilation, ceil_mode, return_indices
    )


def max_pool3d(
    input: Tensor,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    dilation: _Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As torch.nn.functional.max_pool3d."""
    # Autocast has no rule for the form with indices.
    pool = dispatch if return_indices else pool_with_autocast
    return pool(MAX[3], input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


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


def avg_pool2d(
    input: Tensor,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """As torch.nn.functional.avg_pool2d."""
    stride = () if stride is None else stride
    return dispatch(
        AVERAGE[2],
        input,
        kernel_size,
        stride,
        padding,
        ceil_mode,
        count_include_pad,
        divisor_override,
    )


def avg_pool3d(
    input: Tensor,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """As torch.nn.functional.avg_pool3d."""
    stride = () if stride is None else stride
    return pool_with_autocast(
        AVERAGE[3],
        input,
        kernel_size,
        stride,
        padding,
        ceil_mode,
        count_include_pad,
        divisor_override,
    )


def lp_pool1d(
    input: Tensor,
    norm_type: float,
    kernel_size: int,
    stride: _Size | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """As torch.nn.functional.lp_pool1d."""
    return dispatch(LP[1], input, norm_type, kernel_size, stride, ceil_mode, _is_autocasting())


def lp_pool2d(
    input: Tensor,
    norm_type: float,
    kernel_size: _Size,
    stride: _Size | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """As torch.nn.functional.lp_pool2d."""
    return dispatch(LP[2], input, norm_type, kernel_size, stride, ceil_mode, _is_autocasting())


def lp_pool3d(
    input: Tensor,
    norm_type: float,
    kernel_size: _Size,
    stride: _Size | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """As torch.nn.functional.lp_pool3d."""
    return dispatch(LP[3], input, norm_type, kernel_size, stride, ceil_mode, _is_autocasting())


def adaptive_avg_pool1d(input: Tensor, output_size: _Size) -> Tensor:
    """As torch.nn.functional.adaptive_avg_pool1d."""
    return dispatch(ADAPTIVE_AVERAGE[1], input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: _OutputSize) -> Tensor:
    """As torch.nn.functional.adaptive_avg_pool2d."""
    return dispatch(ADAPTIVE_AVERAGE[2], input, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: _OutputSize) -> Tensor:
    """As torch.nn.functional.adaptive_avg_pool3d."""
    return pool_with_autocast(ADAPTIVE_AVERAGE[3], input, output_size)


def adaptive_max_pool1d(input: Tensor, output_size: _Size, return_indices: bool = False) -> Any:
    """As torch.nn.functional.adaptive_max_pool1d."""
    return dispatch(ADAPTIVE_MAX[1], input, output_size, return_indices)


def adaptive_max_pool2d(
    input: Tensor, output_size: _OutputSize, return_indices: bool = False
) -> Any:
    """As torch.nn.functional.adaptive_max_pool2d."""
    return dispatch(ADAPTIVE_MAX[2], input, output_size, return_indices)


def adaptive_max_pool3d(
    input: Tensor, output_size: _OutputSize, return_indices: bool = False
) -> Any:
    """As torch.nn.functional.adaptive_max_pool3d."""
    return pool_with_autocast(ADAPTIVE_MAX[3], input, output_size, return_indices)


def fractional_max_pool2d(
    input: Tensor,
    kernel_size: _Size,
    output_size: _Size | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """As torch.nn.functional.fractional_max_pool2d."""
    arguments = _random_samples, kernel_size, output_size, output_ratio, return_indices
    return pool_with_autocast(FRACTIONAL[2], input, *arguments)


def fractional_max_pool3d(
    input: Tensor,
    kernel_size: _Size,
    output_size: _Size | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """As torch.nn.functional.fractional_max_pool3d."""
    arguments = _random_samples, kernel_size, output_size, output_ratio, return_indices
    return pool_with_autocast(FRACTIONAL[3], input, *arguments)


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """As torch.nn.functional.max_unpool1d."""
    return pool_with_autocast(UNPOOL[1], input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """As torch.nn.functional.max_unpool2d."""
    return pool_with_autocast(UNPOOL[2], input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: _Size,
    stride: _Size | None = None,
    padding: _Size = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """As torch.nn.functional.max_unpool3d."""
    return pool_with_autocast(UNPOOL[3], input, indices, kernel_size, stride, padding, output_size)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """As torch.nn.functional.dropout."""
    return dispatch(DROPOUT, input, p, training, inplace)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """As torch.nn.functional.dropout1d."""
    return dispatch(CHANNEL_DROPOUT[1], input, p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """As torch.nn.functional.dropout2d."""
    return dispatch(CHANNEL_DROPOUT[2], input, p, training, inplace)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """As torch.nn.functional.dropout3d."""
    return dispatch(CHANNEL_DROPOUT[3], input, p, training, inplace)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Size = 1,
    padding: _Size | str = 0,
    dilation: _Size = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.functional.conv1d."""
    return convolve_with_autocast(CONV[1], input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Size = 1,
    padding: _Size | str = 0,
    dilation: _Size = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.functional.conv2d."""
    return convolve_with_autocast(CONV[2], input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Size = 1,
    padding: _Size | str = 0,
    dilation: _Size = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.functional.conv3d."""
    return convolve_with_autocast(CONV[3], input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Size = 1,
    padding: _Size = 0,
    output_padding: _Size = 0,
    groups: int = 1,
    dilation: _Size = 1,
) -> Tensor:
    """As torch.nn.functional.conv_transpose1d."""
    settings = stride, padding, output_padding, groups, dilation
    return convolve_with_autocast(CONV_TRANSPOSE[1], input, weight, bias, *settings)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Size = 1,
    padding: _Size = 0,
    output_padding: _Size = 0,
    groups: int = 1,
    dilation: _Size = 1,
) -> Tensor:
    """As torch.nn.functional.conv_transpose2d."""
    settings = stride, padding, output_padding, groups, dilation
    return convolve_with_autocast(CONV_TRANSPOSE[2], input, weight, bias, *settings)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Size = 1,
    padding: _Size = 0,
    output_padding: _Size = 0,
    groups: int = 1,
    dilation: _Size = 1,
) -> Tensor:
    """As torch.nn.functional.conv_transpose3d."""
    settings = stride, padding, output_padding, groups, dilation
    return convolve_with_autocast(CONV_TRANSPOSE[3], input, weight, bias, *settings)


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


def _is_autocasting() -> bool:
    return torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu")


for _name in __all__:
    script_as(globals()[_name], getattr(torch.nn.functional, _name))
