"""Every private name of PyTorch's that the Python code uses. Checked against 2.10 to 2.13."""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import Function, forward_ad
from torch.compiler import is_dynamo_compiling

# A library whose dependencies include PyTorch's OpenMP runtime.
EXTENSION_LIBRARY: str = torch._C.__file__


def is_transformed() -> bool:
    """Whether something must see each operator, and so would miss a launch of ours."""
    return bool(
        is_dynamo_compiling()
        or _are_functorch_transforms_active()
        or _len_torch_dispatch_stack()
        or _is_tracing()
        or forward_ad._current_level >= 0
    )


def direct_apply(function: type[Function]) -> Callable[..., Any]:
    """function.apply without its Python wrapper, which is slow and only serves functorch."""
    apply: Callable[..., Any] = super(Function, function).apply  # type: ignore[misc]
    return apply
