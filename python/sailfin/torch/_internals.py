"""Every private name of PyTorch's that the Python code uses. Checked against 2.10 to 2.13."""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch._functorch import config as functorch_config
from torch._guards import TracingContext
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


def is_compiled() -> bool:
    """Whether torch.compile is tracing. Exported or transformed graphs keep PyTorch's own."""
    return (
        TracingContext.try_get() is not None
        and not torch.compiler.is_exporting()
        and not _are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


def example_size(size: Any) -> int:
    """A size as it was while tracing, which adds no guard. One that depends on data has none."""
    return size if isinstance(size, int) else int(size.node.hint)


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._is_view()


def convolution_is_channels_last(x: torch.Tensor, weight: torch.Tensor, *settings: Any) -> bool:
    """As PyTorch would lay the results out, which compiled code relies on. It checks shapes too."""
    backend = torch._C._select_conv_backend(x, weight, None, *settings)
    if x.dim() == 3:
        x, weight = x.contiguous().unsqueeze(2), weight.unsqueeze(2)
    chosen = torch._C._conv_determine_backend_memory_format(x, weight, backend)
    return chosen != torch.contiguous_format


class KernelOverrides:
    """Kernels in place of ATen's, until remove()."""

    def __init__(self) -> None:
        self._library = torch.library.Library("aten", "IMPL")
        self._names: set[str] = set()
        # This cache cannot tell whose kernels a graph was traced with.
        self._cached_graphs = functorch_config.enable_autograd_cache
        functorch_config.enable_autograd_cache = False

    def add(self, name: str, key: str, kernel: Callable[..., Any]) -> None:
        self._library.impl(name, kernel, key, with_keyset=True, allow_override=True)
        self._names.add(name)
        self._forget_resolution(name)

    def remove(self) -> None:
        self._library._destroy()
        for name in self._names:
            self._forget_resolution(name)
        functorch_config.enable_autograd_cache = self._cached_graphs

    @staticmethod
    def _forget_resolution(name: str) -> None:
        getattr(torch.ops.aten, name).default._dispatch_cache.clear()


def direct_apply(function: type[Function]) -> Callable[..., Any]:
    """function.apply without its Python wrapper, which is slow and only serves functorch."""
    apply: Callable[..., Any] = super(Function, function).apply  # type: ignore[misc]
    return apply
