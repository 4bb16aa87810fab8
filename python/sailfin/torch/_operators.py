"""The rules for ATen's operators. enable() takes each `plan`, and the compiler each `add`."""

from dataclasses import replace
from functools import partial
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


def _plan_on(devices: tuple[str, ...], rule: Rule, x: Tensor, *arguments: Any) -> Any:
    if x.device.type.upper() not in devices:
        raise UnservedError(NOT_TAKEN)
    return rule.plan(x, *arguments)


def _on(rules: list[Rule], *devices: str) -> list[Rule]:
    """On any other device, only a strict enable() takes them."""
    limited = []
    for rule in rules:
        if shortcut := rule.shortcut:
            least = {each: n if each in devices else _NEVER for each, n in shortcut.least.items()}
            shortcut = shortcut._replace(least=least)
        plan = partial(_plan_on, devices, rule)
        limited.append(replace(rule, plan_if_faster=plan, shortcut=shortcut))
    return limited


RULES = [
    *_convolution.RULES,
    *_batch_norm.RULES,
    *_pooling_operators.RULES,
    *_indexed.RULES,
    *_on(_norm_operators.GROUP_RULES, "CPU", "CUDA"),
    *_on(_norm_operators.INSTANCE_RULES, "CPU", "CUDA"),
    *_on(_norm_operators.LAYER_RULES, "CPU", "CUDA"),
    *_on(_norm_operators.RMS_RULES, "CPU", "CUDA"),
    *_on(_resampling_operators.RESIZE_RULES, "CPU", "CUDA"),
    *_on(_resampling_operators.PAD_RULES, "CPU", "CUDA"),
]
