"""Puts sailfin in place of PyTorch's kernels, so that unedited models use it."""

import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sailfin.torch import _dispatch
from sailfin.torch._batch_norm import LEAVES
from sailfin.torch._convolution import allows_tf32
from sailfin.torch._convolution_kernels import plan_backward, plan_forward
from sailfin.torch._dispatch import (
    NOT_PLAIN,
    Operator,
    attempt,
    in_pytorch,
    note_fallback,
    plan_or_refusal,
    plans,
)
from sailfin.torch._dropout import DROPOUT, FEATURE_DROPOUT
from sailfin.torch._indexed import FRACTIONAL, UNPOOL_TO
from sailfin.torch._internals import KernelOverrides
from sailfin.torch._pooling_operators import ADAPTIVE_AVERAGE, ADAPTIVE_MAX, AVERAGE, MAX


class Route(NamedTuple):
    aten: str
    operator: Operator
    # From the ATen operator's arguments after the first, to ours.
    translate: Callable[..., tuple[Any, ...]]


def _max(*, indices: bool) -> Callable[..., tuple[Any, ...]]:
    return lambda kernel, stride=None, padding=0, dilation=1, ceil=False: (
        kernel,
        stride,
        padding,
        dilation,
        ceil,
        indices,
    )


def _average(
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil: bool = False,
    pads: bool = True,
    *divisor: Any,
) -> tuple[Any, ...]:
    return kernel, stride, padding, ceil, pads, *divisor


def _routes() -> Iterator[Route]:
    """lp_pool has no operator of its own: PyTorch builds it from average pooling."""
    for axes in (1, 2, 3):
        yield Route(f"max_pool{axes}d", MAX[axes], _max(indices=False))
        yield Route(f"max_pool{axes}d_with_indices", MAX[axes], _max(indices=True))
        yield Route(f"avg_pool{axes}d", AVERAGE[axes], _average)
        yield Route(f"adaptive_avg_pool{axes}d", ADAPTIVE_AVERAGE[axes], lambda size: (size,))
        yield Route(f"adaptive_max_pool{axes}d", ADAPTIVE_MAX[axes], lambda size: (size, True))
    for axes in (2, 3):
        yield Route(
            f"fractional_max_pool{axes}d",
            FRACTIONAL[axes],
            lambda kernel, size, samples: (samples, kernel, size, None, True),
        )
        yield Route(
            f"max_unpool{axes}d", UNPOOL_TO[axes], lambda indices, size, *_: (indices, size)
        )
    for name, operator in (("dropout", DROPOUT), ("feature_dropout", FEATURE_DROPOUT)):
        yield Route(name, operator, lambda p, training: (p, training, False))
        yield Route(f"{name}_", operator, lambda p, training: (p, training, True))


def _kernel(route: Route, original: Any, *, records_gradients: bool) -> Callable[..., Any]:
    name, operator, translate = route

    def kernel(keys: Any, x: Tensor, *arguments: Any) -> Any:
        if not in_pytorch.active:
            needs_grad = records_gradients and x.requires_grad and torch.is_grad_enabled()
            result = attempt(operator, x, needs_grad, translate(*arguments))
            if not isinstance(result, str):
                return result
            note_fallback(name, result)
        return in_pytorch(original.call_boxed, keys, x, *arguments)

    return kernel


def _leaf_kernel(
    name: str, plan: Callable[..., Any], tensors: int, original: Any
) -> Callable[..., Any]:
    """For an operator beneath autograd, whose tensors are among its first arguments."""

    def kernel(keys: Any, x: Tensor, *arguments: Any) -> Any:
        if in_pytorch.active:
            return original.call_boxed(keys, x, *arguments)
        planned = plans.find(plan_or_refusal, plan, x, allows_tf32(x), *arguments)
        if callable(planned):
            return planned(x, *arguments[: tensors - 1])
        note_fallback(name, planned or NOT_PLAIN)
        return in_pytorch(original.call_boxed, keys, x, *arguments)

    return kernel


_lock = threading.Lock()
_installed: list[KernelOverrides] = []


def _install() -> KernelOverrides:
    overrides = KernelOverrides()
    backends = ["CPU", "CUDA"] if torch.version.cuda or torch.version.hip else ["CPU"]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for route in _routes():
            # Inference mode skips the autograd keys. Registering one key changes what the other
            # would resolve to, so all are looked up first.
            keys = [prefix + backend for backend in backends for prefix in ("Autograd", "")]
            originals = {key: torch.library.get_kernel(f"aten::{route.aten}", key) for key in keys}
            for key, original in originals.items():
                kernel = _kernel(route, original, records_gradients=key not in backends)
                overrides.add(route.aten, key, kernel)
        convolutions = [
            ("convolution", plan_forward, 3),
            ("convolution_backward", plan_backward, 3),
        ]
        for name, plan, tensors in (*convolutions, *LEAVES):
            for key in backends[1:] if name.startswith(("cudnn", "miopen")) else backends:
                original = torch.library.get_kernel(f"aten::{name}", key)
                overrides.add(name, key, _leaf_kernel(name, plan, tensors, original))
    return overrides


def _switch(*, on: bool, strict: bool) -> None:
    with _lock:
        if on and not _installed:
            _installed.append(_install())
        elif not on and _installed:
            _installed.pop().remove()
        _dispatch.policy.strict = strict


class Enabled:
    """What enable() returns. Leaving a `with` on it restores the state from before that call."""

    def __init__(self) -> None:
        self._before = {"on": bool(_installed), "strict": _dispatch.policy.strict}

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _switch(**self._before)


def enable(*, strict: bool = False) -> Enabled:
    """Runs PyTorch's operators on sailfin where it has them, in every thread, until disable().

    With `strict`, a call that sailfin cannot serve raises instead of going to PyTorch.
    """
    scope = Enabled()
    _switch(on=True, strict=strict)
    return scope


def disable() -> None:
    """Gives PyTorch its own kernels back."""
    _switch(on=False, strict=False)
