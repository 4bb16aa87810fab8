"""PyTorch's tensors as layouts, and its rules for memory formats."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sailfin import _core
from sailfin._graph import Dims, Form, Layout
from sailfin.torch._dispatch import UnservedError

DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "i8": torch.int8,
    "u8": torch.uint8,
    "i32": torch.int32,
    "i64": torch.int64,
}
TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def layout_of(tensor: Tensor, *, batched: bool = True) -> Layout:
    """An unbatched tensor is described as a batch of one."""
    if tensor.dtype not in TYPE_NAMES:
        raise UnservedError(f"there is no kernel for {tensor.dtype}")
    shape, strides = tuple(tensor.shape), tensor.stride()
    if not batched:
        shape, strides = (1, *shape), (tensor.numel(), *strides)
    return Layout(TYPE_NAMES[tensor.dtype], shape, strides, _core.alignment_of(tensor.data_ptr()))


def form_like(image: Tensor, *, channels_last: bool) -> Form:
    return Form(layout_of(image).type, order_of(image.dim(), channels_last=channels_last))


def empty_in(form: Form, shape: Sequence[int], device: torch.device) -> Tensor:
    return torch.empty_permuted(shape, form.order, dtype=DTYPES[form.dtype], device=device)


def suggested_form(x: Tensor) -> Form:
    channels_last = x.dim() in (4, 5) and suggests_channels_last(x.shape, x.stride())
    return form_like(x, channels_last=channels_last)


def order_of(rank: int, *, channels_last: bool) -> Dims:
    return (0, *range(2, rank), 1) if channels_last else tuple(range(rank))


def suggests_channels_last(shape: Dims, strides: Dims) -> bool:
    """PyTorch's suggest_memory_format, which goes by the order of the strides, gaps or not."""
    if strides[1] == 0 or 0 in shape:
        return False
    least = 0
    for axis in reversed(order_of(len(shape), channels_last=True)):
        if strides[axis] < least or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * shape[axis]
    return True
