"""Stands in for the decompositions that torch.nn.functional runs to be deterministic on a GPU.

They are built from indexing, and so never reach an operator that enable() overrides. sailfin
records these calls itself, so backward is deterministic even after enable() has ended.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor
from torch._decomp import decompositions

from sailfin._core import is_in_pytorch
from sailfin.torch._dispatch import Operator, Planned, dispatch
from sailfin.torch._internals import is_transformed, saved_tensor_hooks
from sailfin.torch._pooling_operators import MAX
from sailfin.torch._resampling import RESAMPLING
from sailfin.torch._resampling_operators import PAD, interpolation
from sailfin.torch._rule import prepare
from sailfin.torch._scopes import scopes

# Each lays its result out as the decomposition does, which is not always as the operator does.


def _plan_resize(mode: str, x: Tensor, _: bool, size: Any, corners: Any, scales: Any) -> Planned:
    how = interpolation(x, size, scales, mode, corners, None, False)
    if "linear" in mode and x.is_cuda and x.shape[1] < 16:
        how = how._replace(order=tuple(range(x.dim())))
    return prepare(RESAMPLING, x, how)


def _plan_linear(x: Tensor, *arguments: Any) -> Planned:
    return _plan_resize("bilinear" if x.dim() == 4 else "trilinear", x, *arguments)


def _plan_max_pool(*arguments: Any) -> Planned:
    pool = MAX[3].plan(*arguments, True)
    return lambda x: tuple(each.contiguous() for each in pool(x))


# By their names: how many arguments torch.nn.functional gives each, and the planner for those.
_PLANS: dict[str, tuple[int, Callable[..., Planned]]] = {
    "_upsample_linear_vec": (4, _plan_linear),
    "upsample_bicubic2d_vec": (4, partial(_plan_resize, "bicubic")),
    "_replication_pad": (2, lambda *arguments: PAD.plan(*arguments, "replicate", None)),
    "max_pool3d_with_indices": (6, _plan_max_pool),
}


def _stand_in(name: str, theirs: Callable[..., Any]) -> Callable[..., Any]:
    count, plan = _PLANS[name]
    operator = Operator(name, theirs, plan)

    def call(*arguments: Any, **named: Any) -> Any:
        if named or len(arguments) != count or is_transformed() or not scopes or is_in_pytorch():
            return theirs(*arguments, **named)
        # The other pass of a checkpoint may be PyTorch's, so this one saves what that would.
        return theirs(*arguments) if saved_tensor_hooks() else dispatch(operator, *arguments)

    return call


_THEIRS = {name: each for name, each in vars(decompositions).items() if name in _PLANS}
_OURS = {name: _stand_in(name, each) for name, each in _THEIRS.items()}


def follow_scopes() -> None:
    """torch.nn.functional looks them up at each call, and finds ours only while a scope is open."""
    is_enabled = None
    # Another thread may open or close one meanwhile.
    while is_enabled != (is_enabled := bool(scopes)):
        vars(decompositions).update(_OURS if is_enabled else _THEIRS)
