"""Puts sailfin in place of PyTorch's kernels, so that unedited models use it.

Dropout is left alone. Any call may be run again from the same state of the generator, on the other
side of an enable(), and must then draw the same mask.
"""

import threading
from functools import partial
from typing import Any

import torch

from sailfin._core import is_in_pytorch
from sailfin.torch._deterministic import follow_scopes
from sailfin.torch._dispatch import (
    NOT_PLAIN,
    NOT_TAKEN,
    TRANSFORMED,
    Planned,
    attempt,
    in_pytorch,
    note_fallback,
    plan_beneath_modes,
    plan_or_refusal,
    plans,
)
from sailfin.torch._dispatcher import (
    Kernel,
    is_for_dense_kernel,
    override_autograd,
    override_beneath_autograd,
)
from sailfin.torch._internals import (
    is_in_compiler,
    is_jit_tracing,
    is_transformed,
    saved_tensor_hooks,
)
from sailfin.torch._operators import RULES
from sailfin.torch._rule import Rule, Shortcut
from sailfin.torch._scopes import Enabled, close, is_strict, observers, scopes

# With fewer elements, recording a gradient in Python takes longer than it saves. PyTorch then
# records it, and its operators reach sailfin beneath autograd.
_LEAST_RECORDED = {"CPU": 1 << 16, "CUDA": 1 << 24}


def _plan(rule: Rule, *arguments: Any) -> Planned | str | None:
    """A front finds only the first of the two, so strictness never changes what it runs."""
    planned = plan_beneath_modes(rule.plan_if_faster or rule.plan, *arguments)
    if not callable(planned) and rule.plan_if_faster and is_strict():
        return plan_beneath_modes(rule.plan, *arguments)
    return planned


def _leaf_kernel(rule: Rule, native: Kernel) -> Kernel:
    def kernel(keys: Any, *arguments: Any) -> Any:
        if not scopes or is_in_pytorch():
            return native(keys, *arguments)
        # Every other tracer has seen the call by now. This one records what convolution calls.
        planned = TRANSFORMED if is_jit_tracing() else _plan(rule, *arguments)
        if callable(planned):
            return planned(*arguments)
        if planned == NOT_TAKEN:
            return native(keys, *arguments)
        if is_for_dense_kernel(keys):
            note_fallback(rule.name, planned or NOT_PLAIN)
        return in_pytorch(native, keys, *arguments)

    return kernel


def _autograd_kernel(rule: Rule, has_backward: bool, native: Kernel) -> Kernel:
    leaf = _leaf_kernel(rule, native)

    def kernel(keys: Any, x: torch.Tensor, *arguments: Any) -> Any:
        if not scopes or is_in_pytorch():
            return native(keys, x, *arguments)
        if is_in_compiler():
            # Importing Dynamo takes seconds, which an eager program is spared.
            from sailfin.torch._compiler.claims import claim_for_overrides  # noqa: PLC0415

            claim_for_overrides()
        needs_grad = torch.is_grad_enabled() and x.requires_grad
        if not is_transformed():
            if not needs_grad:
                return leaf(keys, x, *arguments)
            # The other pass of a checkpoint may be PyTorch's, so this one saves what that would.
            if has_backward and saved_tensor_hooks():
                return native(keys, x, *arguments)
        result = attempt(rule.above_autograd, x, needs_grad, arguments)  # type: ignore[arg-type]
        if not isinstance(result, str):
            return result
        note_fallback(rule.name, result)
        return in_pytorch(native, keys, x, *arguments)

    return kernel


def _shortcut_kernel(rule: Rule, shortcut: Shortcut, native: Kernel) -> Kernel:
    """What it passes on comes back as other operators, which serve it or count the fallback."""
    leaf = _leaf_kernel(rule, native)

    def kernel(keys: Any, *arguments: Any) -> Any:
        if not scopes or is_in_pytorch() or is_transformed():
            return native(keys, *arguments)
        tensors = (each for each in arguments if isinstance(each, torch.Tensor))
        if not (torch.is_grad_enabled() and any(each.requires_grad for each in tensors)):
            return leaf(keys, *arguments)
        # The other pass of a checkpoint may be PyTorch's, so this one saves what that would.
        planned = not saved_tensor_hooks() and plans.find(
            plan_or_refusal, shortcut.plan, *arguments
        )
        return planned(*arguments) if callable(planned) else native(keys, *arguments)

    return kernel


_installing = threading.Lock()
_installed = threading.Event()


def _install() -> None:
    for rule in RULES:
        if rule.plan is None:
            continue
        cache = plans, (plan_or_refusal, rule.plan_if_faster or rule.plan)
        if rule.above_autograd:
            # ATen's backward operators for those with more tensors have no rules.
            has_backward = not rule.above_autograd.other_tensors
            least = {device: count * has_backward for device, count in _LEAST_RECORDED.items()}
            make = partial(_autograd_kernel, rule, has_backward)
            override_autograd(rule.name, make, *cache, least)
        if rule.shortcut:
            make = partial(_shortcut_kernel, rule, rule.shortcut)
            override_autograd(rule.name, make, *cache, rule.shortcut.least)
        override_beneath_autograd(rule.name, partial(_leaf_kernel, rule), *cache)
    observers.append(follow_scopes)


def enable(*, strict: bool = False) -> Enabled:
    """Runs PyTorch's operators on sailfin where it has them, in every thread, until disable().

    With `strict`, a call that sailfin cannot serve raises instead of going to PyTorch, and none
    goes there for speed.
    """
    if not _installed.is_set():
        with _installing:
            if not _installed.is_set():
                _install()
                _installed.set()
    return Enabled(strict=strict)


def disable() -> None:
    """Undoes every enable()."""
    close(*scopes.copy())
