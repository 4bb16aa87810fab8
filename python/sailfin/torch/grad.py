"""Convolution's gradients, with the names, signatures and results of torch.nn.grad.

Results are channels-last if grad_output is.
"""

from collections.abc import Sequence

from torch import Tensor

from sailfin.torch._arguments import for_axes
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


def _conv_input(
    axes: int,
    input_size: Sequence[int],
    weight: Tensor,
    grad_output: Tensor,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: int = 1,
) -> Tensor:
    settings = input_size, stride, padding, dilation, groups
    return dispatch(INPUT_GRADIENT[axes], grad_output, weight, *settings)


conv1d_input, conv2d_input, conv3d_input = for_axes(_conv_input, "conv{}d_input")


def _conv_weight(
    axes: int,
    input: Tensor,
    weight_size: Sequence[int],
    grad_output: Tensor,
    stride: _Size = 1,
    padding: _Size = 0,
    dilation: _Size = 1,
    groups: int = 1,
) -> Tensor:
    settings = weight_size, stride, padding, dilation, groups
    return dispatch(WEIGHT_GRADIENT[axes], grad_output, input, *settings)


conv1d_weight, conv2d_weight, conv3d_weight = for_axes(_conv_weight, "conv{}d_weight")
