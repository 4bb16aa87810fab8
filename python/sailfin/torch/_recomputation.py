"""Checkpointing hands one pass what another saved, matching tensors only by their order.

One pass may be sailfin's and the other PyTorch's, so its hooks must see the same from either.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

Hooks = tuple[Callable[[Tensor], Any], Callable[[Any], Tensor]]


def is_checkpointing(hooks: Hooks) -> bool:
    return "checkpoint" in (getattr(hooks[0], "__module__", None) or "")


def showing_only(x: Tensor, hooks: Hooks) -> saved_tensors_hooks:
    """The hooks get x, whether or not it is saved. Anything else is kept as it is."""
    pack, unpack = hooks
    packed, place = pack(x), id(x)
    return saved_tensors_hooks(
        lambda tensor: None if id(tensor) == place else tensor.detach(),
        lambda kept: unpack(packed) if kept is None else kept,
    )
