"""The private names of PyTorch's that eager calls use. Checked against 2.10 to 2.16."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial, reduce
from operator import or_
from typing import Any
from weakref import WeakSet

import torch
from torch._C import (
    DispatchKey,
    DispatchKeySet,
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
    _TorchDispatchModeKey,
)
from torch._guards import TracingContext
from torch.autograd import Function, forward_ad
from torch.compiler import is_dynamo_compiling
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _detect_infra_mode, _disable_current_modes

from sailfin import _core

# The compilations whose graphs may hold sailfin's operators.
claimed_graphs: WeakSet[TracingContext] = WeakSet()

is_jit_tracing = _is_tracing
saved_tensor_hooks = partial(torch._C._autograd._top_saved_tensors_default_hooks, False)
assert_on_device = torch._assert_async


def is_transformed() -> bool:
    """Whether something must see each operator, and so would miss a launch of ours."""
    return bool(
        is_dynamo_compiling()
        or _are_functorch_transforms_active()
        or _len_torch_dispatch_stack()
        or _is_tracing()
        or forward_ad._current_level >= 0
        or (_is_torch_function_mode_enabled() and _has_function_mode())
    )


def _has_function_mode() -> bool:
    """The default device is one too, but it changes only where new tensors go."""
    return any(type(mode) is not DeviceContext for mode in _get_current_function_mode_stack())


def is_traced() -> bool:
    """Whether what sees each operator records it or runs it on tensors of another kind."""
    return bool(
        is_dynamo_compiling()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or torch._C._get_dispatch_mode(_TorchDispatchModeKey.FAKE)
        or _detect_infra_mode(_TorchDispatchModeKey.PROXY)
        or _detect_infra_mode(_TorchDispatchModeKey.FUNCTIONAL)
    )


@contextmanager
def hidden_from_modes() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def load_libtorch() -> None:
    names = ["BackendSelect", "ADInplaceOrView"]
    names += [kind + each for kind in ("", "Autograd", "Autocast") for each in ("CPU", "CUDA")]
    plain = reduce(or_, (DispatchKeySet(getattr(DispatchKey, name)) for name in names))
    with hidden_from_modes(), torch._C._DisableFuncTorch():
        sample = torch.empty(0, device="cpu")
        keys = torch._C._dispatch_keys(sample)
        _core.load_libtorch(torch._C.__file__, plain.raw_repr(), sample, keys.raw_repr())


def is_compiled() -> bool:
    """Whether torch.compile is tracing a graph that may hold sailfin's operators."""
    return (
        # A compiler also runs operators on real tensors, to fold constants.
        torch._C._get_dispatch_mode(_TorchDispatchModeKey.FAKE) is not None
        and TracingContext.try_get() in claimed_graphs
        and not _are_functorch_transforms_active()
        and forward_ad._current_level < 0
    )


def is_in_compiler() -> bool:
    return _len_torch_dispatch_stack() > 0 and TracingContext.try_get() is not None


def example_size(size: Any) -> int:
    """A size as it was while tracing, which adds no guard. One that depends on data has none."""
    return size if isinstance(size, int) else int(size.node.hint)


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._is_view()


def uses_vendor_library() -> bool:
    """One switch serves cuDNN and MIOpen."""
    return torch._C._get_cudnn_enabled()


def convolutions_allow_tf32() -> bool:
    """Without cuDNN, PyTorch convolves by matrix products."""
    operation = "conv" if uses_vendor_library() else "matmul"
    return torch._C._get_fp32_precision_getter("cuda", operation) == "tf32"


def convolution_is_channels_last(x: torch.Tensor, weight: torch.Tensor, *settings: Any) -> bool:
    """As PyTorch would lay the results out, which compiled code relies on. It checks shapes too."""
    backend = torch._C._select_conv_backend(x, weight, None, *settings)
    if x.dim() == 3:
        x, weight = x.contiguous().unsqueeze(2), weight.unsqueeze(2)
    chosen = torch._C._conv_determine_backend_memory_format(x, weight, backend)
    return chosen != torch.contiguous_format


@cache
def has_autocast_rule(operator: str, device: str) -> bool:
    key = f"Autocast{device.upper()}"
    return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{operator}", key)


class _Overloads:
    """The names of a function's compiled overloads, which are compiled when first asked for."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __iter__(self) -> Iterator[str]:
        return (each.qualified_name for each in torch.jit._script._get_overloads(self._function))


def script_as(function: Callable[..., Any], native: Callable[..., Any]) -> None:
    """Makes TorchScript compile a call of `function` as one of `native`."""
    if operator := torch.jit._builtins._find_builtin(native):
        torch.jit._builtins._register_builtin(function, operator)
    elif native in (overloads := torch._jit_internal.boolean_dispatched):
        overloads[function] = overloads[native]
    elif torch._jit_internal._get_fn_overloads(torch._jit_internal._qualified_name(native)):
        torch.jit._state._jit_function_overload_caching[function] = _Overloads(native)
    else:
        function.__prepare_scriptable__ = lambda: native  # type: ignore[attr-defined]


def direct_apply(function: type[Function]) -> Callable[..., Any]:
    """function.apply without its Python wrapper, which is slow and only serves functorch."""
    apply: Callable[..., Any] = super(Function, function).apply  # type: ignore[misc]
    return apply
