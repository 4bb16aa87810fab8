"""Convolution's gradients, with the names, signatures and results of torch.nn.grad.

Results are channels-last if grad_output is.
"""

from collections.abc import Sequence

from torch import Tensor

from sailfin.torch._convolution import INPUT_GRADIENT, WEIGHT_GRADIENT
from sailfin.torch._dispatch import dispatch

__all__ = [
    "conv1d_input",
    "conv1d_weight",
    "conv2d_input",
    "conv2d_weight",
    "conv3d_input",
    "conv3d_weight",
]

_Size = int | Sequence[int]


def conv1d_input(
    input_size: Sequence[int],
    weight: Tensor,
    grad_output: Tensor,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.grad.conv1d_input."""
    settings = input_size, stride, padding, dilation, groups
    return dispatch(INPUT_GRADIENT[1], grad_output, weight, *settings)


def conv1d_weight(
    input: Tensor,
    weight_size: Sequence[int],
    grad_output: Tensor,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.grad.conv1d_weight."""
    settings = weight_size, stride, padding, dilation, groups
    return dispatch(WEIGHT_GRADIENT[1], grad_output, input, *settings)


def conv2d_input(
    input_size: Sequence[int],
    weight: Tensor,
    grad_output: Tensor,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.grad.conv2d_input."""
    settings = input_size, stride, padding, dilation, groups
    return dispatch(INPUT_GRADIENT[2], grad_output, weight, *settings)


def conv2d_weight(
    input: Tensor,
    weight_size: Sequence[int],
    grad_output: Tensor,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.grad.conv2d_weight."""
    settings = weight_size, stride, padding, dilation, groups
    return dispatch(WEIGHT_GRADIENT[2], grad_output, input, *settings)


def conv3d_input(
    input_size: Sequence[int],
    weight: Tensor,
    grad_output: Tensor,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.grad.conv3d_input."""
    settings = input_size, stride, padding, dilation, groups
    return dispatch(INPUT_GRADIENT[3], grad_output, weight, *settings)


def conv3d_weight(
    input: Tensor,
    weight_size: Sequence[int],
    grad_output: Tensor,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.grad.conv3d_weight."""
    settings = weight_size, stride, padding, dilation, groups
    return dispatch(WEIGHT_GRADIENT[3], grad_output, input, *settings)
