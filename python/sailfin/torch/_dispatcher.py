"""Puts Python kernels into PyTorch's dispatcher, by its private calls.

Other threads read the dispatcher's table with no lock, and would run a kernel as it was destroyed.
So ours are never removed: each is given a `native` kernel, to which it can pass a call on.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo import eval_frame

# Takes the call's dispatch keys, and then the operator's arguments.
Kernel = Callable[..., Any]

_library = torch.library.Library("aten", "IMPL")
_BACK_ENDS = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)
_DENSE = DispatchKey.CPU, DispatchKey.CUDA
_PYTHON_DISPATCHER = DispatchKeySet(DispatchKey.PythonDispatcher)
_CPU = DispatchKeySet(DispatchKey.CPU)
_SKIP = eval_frame._FrameAction.SKIP


def is_composite(name: str) -> bool:
    """Whether PyTorch builds it from other operators, which record its gradient."""
    has_kernel = getattr(torch.ops.aten, name).default.has_kernel_for_dispatch_key
    return has_kernel(DispatchKey.CompositeImplicitAutograd) and not any(map(has_kernel, _DENSE))


def is_for_dense_kernel(keys: DispatchKeySet) -> bool:
    """As opposed to a call on meta, quantized or sparse tensors, or on another device."""
    return (keys & (_BACK_ENDS - _PYTHON_DISPATCHER)).highestPriorityTypeId() in _DENSE


def override_beneath_autograd(name: str, make: Callable[[Kernel], Kernel]) -> None:
    """make(native) then runs just before any device's kernel, and after every mode and tracer.

    That key is skipped until its kernel is in place, and PyTorch's own stay where they are.
    """
    redispatch = getattr(torch.ops.aten, name).default._handle.redispatch_boxed

    def native(keys: DispatchKeySet, *arguments: Any) -> Any:
        return redispatch(keys & _BACK_ENDS, *arguments)

    _register(name, "BackendSelect", make(native))


def override_autograd(name: str, make: Callable[[Kernel], Kernel]) -> None:
    """make(native) then runs in the place of autograd's kernel, for the CPU and GPUs."""
    redispatch = getattr(torch.ops.aten, name).default._handle.redispatch_boxed

    def decompose(keys: DispatchKeySet, *arguments: Any) -> Any:
        """A composite's one kernel serves every key. Unlike call_boxed, this releases the GIL."""
        return redispatch((keys & _PYTHON_DISPATCHER) | _CPU, *arguments)

    for key in ("AutogradCPU", "AutogradCUDA"):
        original = torch.library.get_kernel(f"aten::{name}", key)
        _register(name, key, make(decompose if is_composite(name) else original.call_boxed))


def _register(name: str, key: str, kernel: Kernel) -> None:
    # Dynamo would compile it when code that it has left to run eagerly calls the operator.
    strategy = eval_frame._FrameExecStrategy(_SKIP, _SKIP)
    eval_frame.set_code_exec_strategy(kernel.__code__, strategy)
    _library.impl(name, kernel, key, with_keyset=True, allow_override=True)
    getattr(torch.ops.aten, name).default._dispatch_cache.clear()
