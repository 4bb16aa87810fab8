"""Puts kernels into PyTorch's dispatcher, by its private calls.

Other threads read the dispatcher's table with no lock, and would run a kernel as it was destroyed.
So ours are never removed: each is given a `native` kernel, to which it can pass a call on.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo import eval_frame

from sailfin import _core
from sailfin.torch._scopes import scopes, strict_scopes

# Takes the call's dispatch keys, and then all of the operator's arguments.
Kernel = Callable[..., Any]

_library = torch.library.Library("aten", "IMPL")
_BACK_ENDS = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)
_DENSE = DispatchKey.CUDA, DispatchKey.CPU
_PYTHON_DISPATCHER = DispatchKeySet(DispatchKey.PythonDispatcher)
_CPU = DispatchKeySet(DispatchKey.CPU)
_SKIP = eval_frame._FrameAction.SKIP
# The keys under which a device's kernel may lie, in order, each after the bits that it needs.
_DEVICE_KEYS = [
    (DispatchKeySet(device).raw_repr(), key.value)
    for device in _DENSE
    for key in (
        device,
        DispatchKey.CompositeExplicitAutogradNonFunctional,
        DispatchKey.CompositeExplicitAutograd,
        DispatchKey.CompositeImplicitAutograd,
    )
]
# A front reads PyTorch's private structures, and a newer release may have changed them.
_HAS_FRONTS = torch.__version__ < "2.17.0.dev0"


class Front(NamedTuple):
    """A kernel in C++ that runs cached launches, and passes other calls on."""

    plans: _core.PlanCache
    # What comes before a call's arguments in its key.
    planning: tuple[Any, ...]
    arguments: int
    python: Any
    # If it stands in for autograd's kernel: that, and the fewest elements that Python records.
    autograd: Any = None
    least: int = 0
    scopes: dict[Any, Any] = scopes
    strict_scopes: dict[Any, Any] = strict_scopes
    devices: Any = _DEVICE_KEYS


def is_for_dense_kernel(keys: DispatchKeySet) -> bool:
    """As opposed to a call on meta, quantized or sparse tensors, or on another device."""
    return (keys & (_BACK_ENDS - _PYTHON_DISPATCHER)).highestPriorityTypeId() in _DENSE


def override_beneath_autograd(
    name: str, make: Callable[[Kernel], Kernel], plans: _core.PlanCache, planning: tuple[Any, ...]
) -> None:
    """make(native) then runs just before any device's kernel, and after every mode and tracer.

    That key is skipped until its kernel is in place, and PyTorch's own stay where they are.
    """
    redispatch = getattr(torch.ops.aten, name).default._handle.redispatch_boxed
    kernel = make(lambda keys, *arguments: redispatch(keys & _BACK_ENDS, *arguments))
    _register(name, kernel, "TESTING_ONLY_GenericMode", {"BackendSelect": ()}, plans, planning)


def override_autograd(
    name: str,
    make: Callable[[Kernel], Kernel],
    plans: _core.PlanCache,
    planning: tuple[Any, ...],
    least: dict[str, int],
) -> None:
    """make(native) then runs in the place of autograd's kernel, for the CPU and GPUs."""
    operator = getattr(torch.ops.aten, name).default
    has_kernel, redispatch = operator.has_kernel_for_dispatch_key, operator._handle.redispatch_boxed
    decomposes = has_kernel(DispatchKey.CompositeImplicitAutograd) and not any(
        map(has_kernel, _DENSE)
    )
    theirs = {each: torch.library.get_kernel(operator, f"Autograd{each}") for each in least}

    def native(keys: DispatchKeySet, *arguments: Any) -> Any:
        if decomposes:
            # A composite's one kernel serves every key. Unlike call_boxed, this releases the GIL.
            return redispatch((keys & _PYTHON_DISPATCHER) | _CPU, *arguments)
        return theirs["CUDA" if keys.has(DispatchKey.AutogradCUDA) else "CPU"].call_boxed(
            keys, *arguments
        )

    fronts = {f"Autograd{each}": (theirs[each], count) for each, count in least.items()}
    _register(name, make(native), "TESTING_ONLY_GenericWrapper", fronts, plans, planning)


def _register(name: str, kernel: Kernel, spare: str, fronts: dict[str, Any], *cache: Any) -> None:
    """The Python kernel lies under a spare key, where only its fronts find it."""
    operator = getattr(torch.ops.aten, name).default
    defaults = [each.default_value for each in operator._schema.arguments]

    def with_defaults(keys: DispatchKeySet, *arguments: Any) -> Any:
        return kernel(keys, *arguments, *defaults[len(arguments) :])

    # Dynamo would compile it when code that it has left to run eagerly calls the operator.
    strategy = eval_frame._FrameExecStrategy(_SKIP, _SKIP)
    eval_frame.set_code_exec_strategy(with_defaults.__code__, strategy)
    for key in [spare] if _HAS_FRONTS else fronts:
        _library.impl(name, with_defaults, key, with_keyset=True, allow_override=True)
    for key, autograd in fronts.items() if _HAS_FRONTS else ():
        python = torch.library.get_kernel(operator, torch._C._dispatch_key_parse(spare))
        _core.add_front(name, key, Front(cache[0], cache[1], len(defaults), python, *autograd))
    operator._dispatch_cache.clear()
