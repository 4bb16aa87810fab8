"""The rules for ATen's operators. enable() takes each `plan`, and the compiler each `add`."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

from torch import Tensor

from sailfin.torch import (
    _batch_norm,
    _convolution,
    _indexed,
    _norm_operators,
    _pooling_operators,
    _resampling_operators,
)
from sailfin.torch._dispatch import NOT_TAKEN, UnservedError
from sailfin.torch._rule import Rule

_NEVER = 1 << 62


def _plan_if_taken(rule: Rule, shortest: dict[str, int], x: Tensor, *arguments: Any) -> Any:
    if prod(x.shape[-1:]) < shortest[x.device.type.upper()]:
        raise UnservedError(NOT_TAKEN)
    return rule.plan(x, *arguments)


def _plan_unless_sparse(rule: Rule, x: Tensor, size: Any, *arguments: Any) -> Any:
    """On a CPU sailfin reads whole rows, of which a large reduction needs only a few pixels."""
    planned = rule.plan(x, size, *arguments)
    width = arguments[0][-1] if rule.name.endswith("_backward") else x.shape[-1]
    if x.is_cpu and "_aa" not in rule.name and width > 8 * size[-1]:
        raise UnservedError(NOT_TAKEN)
    return planned


def _taken(rules: list[Rule], *, cpu: int = 0, cuda: int = 0) -> list[Rule]:
    """With a shorter last axis on that device, a call is PyTorch's unless enable() is strict."""
    shortest, limited = {"CPU": cpu, "CUDA": cuda}, []
    for rule in rules:
        if shortcut := rule.shortcut:
            least = {key: _NEVER if shortest[key] else n for key, n in shortcut.least.items()}
            shortcut = shortcut._replace(least=least)
        plan = partial(_plan_if_taken, rule, shortest)
        limited.append(replace(rule, plan_if_faster=plan, shortcut=shortcut))
    return limited


RULES = [
    *_convolution.RULES,
    *_batch_norm.RULES,
    *_pooling_operators.RULES,
    *_indexed.RULES,
    # bench/norms.py shows where PyTorch is faster.
    *_taken(_norm_operators.GROUP_RULES, cpu=_NEVER),
    *_taken(_norm_operators.INSTANCE_RULES),
    *_taken(_norm_operators.LAYER_RULES, cpu=4096),
    *_taken(_norm_operators.RMS_RULES),
    *(
        replace(rule, plan_if_faster=partial(_plan_unless_sparse, rule))
        for rule in _resampling_operators.RESIZE_RULES
    ),
    *_taken(_resampling_operators.PAD_RULES),
]
