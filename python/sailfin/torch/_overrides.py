"""Puts sailfin in place of PyTorch's kernels, so that unedited models use it."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sailfin.torch._batch_norm import LEAVES
from sailfin.torch._convolution import allows_tf32
from sailfin.torch._convolution_kernels import plan_backward, plan_forward
from sailfin.torch._dispatch import (
    NOT_PLAIN,
    TRANSFORMED,
    Operator,
    attempt,
    in_pytorch,
    note_fallback,
    plan_or_refusal,
    plans,
    this_thread,
)
from sailfin.torch._dispatcher import (
    Kernel,
    is_composite,
    is_for_dense_kernel,
    override_autograd,
    override_beneath_autograd,
)
from sailfin.torch._indexed import FRACTIONAL, UNPOOL_TO
from sailfin.torch._internals import (
    is_in_compiler,
    is_jit_tracing,
    is_transformed,
    saved_tensor_hooks,
)
from sailfin.torch._pooling_operators import ADAPTIVE_AVERAGE, ADAPTIVE_MAX, AVERAGE, MAX
from sailfin.torch._recomputation import save
from sailfin.torch._scopes import Enabled, scopes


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
    """lp_pool has no operator of its own: PyTorch builds it from average pooling.

    Dropout is left alone. Any call may be run again from the same state of the generator, on the
    other side of an enable(), and must then draw the same mask.
    """
    for axes in (1, 2, 3):
        yield Route(f"max_pool{axes}d", MAX[axes], _max(indices=False))
        yield Route(f"max_pool{axes}d_with_indices", MAX[axes], _max(indices=True))
        yield Route(f"avg_pool{axes}d", AVERAGE[axes], _average)
        yield Route(f"adaptive_avg_pool{axes}d", ADAPTIVE_AVERAGE[axes], lambda size: (size,))
        yield Route(f"adaptive_max_pool{axes}d", ADAPTIVE_MAX[axes], lambda size: (size, True))
    for axes in (2, 3):
        yield Route(f"_adaptive_avg_pool{axes}d", ADAPTIVE_AVERAGE[axes], lambda size: (size,))
        yield Route(
            f"fractional_max_pool{axes}d",
            FRACTIONAL[axes],
            lambda kernel, size, samples: (samples, kernel, size, None, True),
        )
        yield Route(f"max_unpool{axes}d", UNPOOL_TO[axes], lambda *arguments: arguments[:3])


def _saving_its_input(operator: Operator) -> Operator:
    def plan(*arguments: Any) -> Callable[..., Any]:
        planned = operator.plan(*arguments)
        return lambda x, *others: planned(save(x), *others)

    return operator._replace(plan=plan)


def _autograd_kernel(route: Route, native: Kernel) -> Kernel:
    name, operator, translate = route
    decomposes = is_composite(name)
    like_pytorch = operator if "unpool" in name else _saving_its_input(operator)

    def kernel(keys: Any, x: Tensor, *arguments: Any) -> Any:
        if not scopes or this_thread.is_in_pytorch:
            return native(keys, x, *arguments)
        if is_in_compiler():
            # Importing Dynamo takes seconds, which an eager program is spared.
            from sailfin.torch._compiler.claims import claim_for_overrides  # noqa: PLC0415

            claim_for_overrides()
        needs_grad, ours = torch.is_grad_enabled() and x.requires_grad, operator
        # The other pass of a checkpoint may be PyTorch's, so this one saves just what that would.
        if needs_grad and saved_tensor_hooks() and not is_transformed():
            if decomposes:
                return native(keys, x, *arguments)
            ours = like_pytorch
        result = attempt(ours, x, needs_grad, translate(*arguments))
        if not isinstance(result, str):
            return result
        note_fallback(name, result)
        return in_pytorch(native, keys, x, *arguments)

    return kernel


def _pooling_kernel(route: Route, native: Kernel) -> Kernel:
    """For calls that skip autograd's keys: those of inference mode and of compiled code."""
    name, operator, translate = route

    def kernel(keys: Any, x: Tensor, *arguments: Any) -> Any:
        if not scopes or this_thread.is_in_pytorch or not is_for_dense_kernel(keys):
            return native(keys, x, *arguments)
        result = attempt(operator, x, False, translate(*arguments))
        if not isinstance(result, str):
            return result
        note_fallback(name, result)
        return in_pytorch(native, keys, x, *arguments)

    return kernel


def _leaf_kernel(name: str, plan: Callable[..., Any], tensors: int, native: Kernel) -> Kernel:
    """For an operator whose tensors are among its first arguments, and whose gradient is ATen's."""

    def kernel(keys: Any, x: Tensor, *arguments: Any) -> Any:
        if not scopes or this_thread.is_in_pytorch:
            return native(keys, x, *arguments)
        # Every other tracer has seen the call by now. This one records what convolution calls.
        planned = (
            TRANSFORMED
            if is_jit_tracing()
            else plans.find(plan_or_refusal, plan, x, allows_tf32(x), *arguments)
        )
        if callable(planned):
            return planned(x, *arguments[: tensors - 1])
        if is_for_dense_kernel(keys):
            note_fallback(name, planned or NOT_PLAIN)
        return in_pytorch(native, keys, x, *arguments)

    return kernel


_installing = threading.Lock()
_installed = threading.Event()


def _install() -> None:
    for route in _routes():
        override_autograd(route.aten, partial(_autograd_kernel, route))
        override_beneath_autograd(route.aten, partial(_pooling_kernel, route))
    convolutions = ("convolution", plan_forward, 3), ("convolution_backward", plan_backward, 3)
    for name, plan, tensors in (*convolutions, *LEAVES):
        override_beneath_autograd(name, partial(_leaf_kernel, name, plan, tensors))


def enable(*, strict: bool = False) -> Enabled:
    """Runs PyTorch's operators on sailfin where it has them, in every thread, until disable().

    With `strict`, a call that sailfin cannot serve raises instead of going to PyTorch.
    """
    if not _installed.is_set():
        with _installing:
            if not _installed.is_set():
                _install()
                _installed.set()
    return Enabled(strict=strict)


def disable() -> None:
    """Undoes every enable()."""
    scopes.clear()
