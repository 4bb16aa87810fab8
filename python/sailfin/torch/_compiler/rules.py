"""ATen's operators as operations of a sailfin graph. A rule refuses what it cannot do exactly."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from sailfin._batch_norm import NormParameters, add_batch_norm
from sailfin._core import Tensor
from sailfin._graph import Dims, Layout
from sailfin._operations import add
from sailfin._pointwise import (
    Activation,
    add_concatenation,
    add_pointwise,
    add_pointwise_backward,
)
from sailfin._pooling import Pooling, add_pooling
from sailfin.torch import _operators
from sailfin.torch._compiled_pooling import parse_pooling
from sailfin.torch._compiler import operators
from sailfin.torch._dispatch import UnservedError
from sailfin.torch._launch import Site, with_type
from sailfin.torch._pooling import add_backward, add_forward

aten = torch.ops.aten


# Takes a Site and the operator's arguments. Returns a result or a sequence of them, with None for
# those that it does not compute.
Rule = Callable[..., Any]


@torch.library.custom_op("sailfin::normalized_again", mutates_args=())
def normalized_again(
    after: torch.Tensor, x: torch.Tensor, parameters: list[torch.Tensor | None], eps: float
) -> torch.Tensor:
    """Batch norm's y, from its NormParameters. `after` keeps it in the backward pass."""
    shape = (-1, *[1] * (x.dim() - 2))
    scale, bias, mean, variance, inverse_std = (
        each if each is None else each.view(shape) for each in parameters
    )
    gain: Any = inverse_std if variance is None else (variance + eps).rsqrt()
    y = (x - mean) * (gain if scale is None else gain * scale)  # type: ignore[operator]
    return torch.empty_like(x).copy_(y if bias is None else y + bias)


@normalized_again.register_fake
def _(after: torch.Tensor, x: torch.Tensor, *_: Any) -> torch.Tensor:
    return torch.empty_like(x)


def _require(condition: object) -> None:
    if not condition:
        raise UnservedError("sailfin has no operation for these arguments")


def _norm_again(
    site: Site, _: Tensor, x: Tensor, parameters: list[Tensor | None], eps: float
) -> Tensor:
    return add_batch_norm(site.graph, x, NormParameters(*parameters), False, eps, 0)[0]


# ---- Pointwise ----


def _binary(function: str, site: Site, x: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    """Either operand may be a number."""
    _require(alpha == 1)
    return add_pointwise(site.graph, function, x, other)


def _prelu_backward(site: Site, dy: Tensor, x: Tensor, weight: Tensor) -> list[Tensor]:
    """The weight's gradient is still to be summed."""
    apply = partial(add_pointwise, site.graph)
    is_positive = apply("greater", x, 0)
    return [
        apply("where", is_positive, dy, apply("multiply", dy, weight)),
        apply("where", is_positive, 0, apply("multiply", dy, x)),
    ]


def _elu_backward(site: Site, dy: Tensor, *arguments: Any) -> Tensor:
    *settings, at_result, at = arguments
    elu = _elu(*settings)
    if not at_result:
        return add_pointwise_backward(site.graph, dy, at, elu)
    apply = partial(add_pointwise, site.graph)
    return apply(
        "multiply", dy, apply("where", apply("greater", at, 0), 1, apply("add", at, elu.alpha))
    )


def _cast(site: Site, x: Tensor, _: torch.dtype) -> Tensor:
    return with_type(site.graph, x, site.forms[0].dtype)


def _clip(low: Any = None, high: Any = None) -> Activation:
    return Activation("clip", *(bound if bound is None else float(bound) for bound in (low, high)))


def _gelu(*, approximate: str = "none") -> Activation:
    return Activation("gelu" if approximate == "none" else "gelu_tanh")


def _threshold(threshold: Any) -> Activation:
    _require(threshold == 0)
    return Activation("relu")


def _leaky_relu(slope: Any = 0.01, at_result: bool = False) -> Activation:
    _require(slope >= 0 or not at_result)
    return Activation("leaky_relu", slope=float(slope))


def _elu(alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Activation:
    _require(scale == input_scale == 1)
    return Activation("elu", alpha=float(alpha))


def _softplus(beta: Any = 1, threshold: Any = 20) -> Activation:
    return Activation("softplus", beta=float(beta), threshold=float(threshold))


def _plain(function: str) -> Callable[[], Activation]:
    return lambda: Activation(function)


def _activate(
    describe: Callable[..., Activation], site: Site, x: Tensor, *arguments: Any, **named: Any
) -> Tensor:
    return add_pointwise(site.graph, describe(*arguments, **named), x)


def _activate_backward(
    describe: Callable[..., Activation],
    site: Site,
    dy: Tensor,
    at: Tensor,
    *arguments: Any,
    **named: Any,
) -> Tensor:
    return add_pointwise_backward(site.graph, dy, at, describe(*arguments, **named))


def _concatenate(site: Site, parts: list[Tensor], axis: int = 0) -> Tensor:
    return add_concatenation(site.graph, parts, axis % len(parts[0].shape))


def _slice(
    site: Site, x: Tensor, axis: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    _require(step == 1)
    taken = range(x.shape[axis])[start:end]
    return add(
        site.graph, "slice", x=x, axis=axis % len(x.shape), start=taken.start, count=len(taken)
    )[0]


def _shuffled(site: Site, x: Tensor, parts: Dims, axes: Dims, shape: Dims) -> Tensor:
    split = add(site.graph, "reshape", x=x, y=Layout(x.dtype, parts))[0]
    moved = add(site.graph, "permutation", x=split, axes=axes)[0]
    return add(site.graph, "reshape", x=moved, y=site.forms[0].layout(shape))[0]


def _pixel_shuffle(site: Site, x: Tensor, r: int) -> Tensor:
    _require(len(x.shape) == 4)
    n, c, h, w = x.shape[0], x.shape[1] // r**2, *x.shape[2:]
    return _shuffled(site, x, (n, c, r, r, h, w), (0, 1, 4, 2, 5, 3), (n, c, h * r, w * r))


def _pixel_unshuffle(site: Site, x: Tensor, r: int) -> Tensor:
    _require(len(x.shape) == 4)
    n, c, h, w = *x.shape[:2], x.shape[2] // r, x.shape[3] // r
    return _shuffled(site, x, (n, c, h, r, w, r), (0, 1, 3, 5, 2, 4), (n, c * r * r, h, w))


def _sum(site: Site, x: Tensor, axes: Any, keepdim: bool = False, dtype: Any = None) -> Tensor:
    """The gradient of a factor or a bias. Inductor fuses a sum over channels better."""
    axes = sorted(axis % max(len(x.shape), 1) for axis in axes or ())
    _require(len(x.shape) > 2 and axes and 1 not in axes)
    _require(keepdim or len(axes) == len(x.shape) - 1)
    wide = _cast(site, x, dtype)
    return add(site.graph, "reduction", x=wide, reducer="sum", axes=axes, keep_axes=keepdim)[0]


# ---- Pooling ----


def _mean(site: Site, x: Tensor, axes: Any, keepdim: bool = False) -> list[Tensor]:
    rank = len(x.shape)
    _require(
        keepdim and rank > 2 and sorted(axis % rank for axis in axes or ()) == list(range(2, rank))
    )
    return add_pooling(site.graph, Pooling("average", adaptive=(1,) * (rank - 2)), x)


def _own_pool(site: Site, x: Tensor, pooling: str, *_: Any) -> list[Tensor]:
    return add_forward(site, x, parse_pooling(pooling))


def _own_pool_backward(
    site: Site, dy: Tensor, saved: list[Tensor], pooling: str, extents: list[int], _: bool
) -> list[Tensor]:
    indices = saved[0] if saved else None
    return add_backward(
        site, dy, parse_pooling(pooling), (*dy.shape[:2], *extents), indices=indices
    )


TRAINING_NORMS = (
    aten._native_batch_norm_legit_functional.default,
    aten._native_batch_norm_legit.no_stats,
)

# Their integers may be symbolic. A region is given those at each run, and plans for each new set.
TAKING_SIZES = (
    operators.RESAMPLE,
    aten.slice.Tensor,
    torch.ops.sailfin.pool.default,
    torch.ops.sailfin.pool_backward.default,
)

# A region is worth making only around one of these.
ANCHORS: dict[Any, Rule] = {
    **{rule.native: rule.add for rule in _operators.RULES if rule.add},
    **operators.RULES,
    torch.ops.sailfin.pool.default: _own_pool,
    torch.ops.sailfin.pool_backward.default: _own_pool_backward,
}

# Each has a gradient named `*_backward`. The value reads the arguments after their tensors.
_ACTIVATIONS: dict[str, Callable[..., Activation]] = {
    "gelu": _gelu,
    "hardsigmoid": _plain("hard_sigmoid"),
    "hardswish": _plain("hard_swish"),
    "hardtanh": lambda low=-1, high=1: _clip(low, high),
    "leaky_relu": _leaky_relu,
    "mish": _plain("mish"),
    "sigmoid": _plain("sigmoid"),
    "silu": _plain("silu"),
    "softplus": _softplus,
    "tanh": _plain("tanh"),
}

# These take dy, and then the tensor that the slope is taken at.
GRADIENTS: dict[Any, Rule] = {
    aten.threshold_backward.default: partial(_activate_backward, _threshold),
    **{
        getattr(aten, f"{name}_backward").default: partial(_activate_backward, describe)
        for name, describe in _ACTIVATIONS.items()
    },
}

ARITHMETIC: dict[Any, Rule] = {
    overload: partial(_binary, function)
    for packet, function in {
        aten.add: "add",
        aten.sub: "subtract",
        aten.mul: "multiply",
        aten.div: "divide",
    }.items()
    for overload in (packet.Tensor, packet.Scalar)
}

RULES: dict[Any, Rule] = {
    **ANCHORS,
    **GRADIENTS,
    **ARITHMETIC,
    **{
        getattr(aten, name).default: partial(_activate, describe)
        for name, describe in (_ACTIVATIONS | {"relu": _plain("relu"), "elu": _elu}).items()
    },
    aten.elu_backward.default: _elu_backward,
    aten._prelu_kernel.default: partial(_binary, "prelu"),
    aten._prelu_kernel_backward.default: _prelu_backward,
    aten.neg.default: partial(_binary, "multiply", other=-1),
    torch.ops.prims.convert_element_type.default: _cast,
    aten.cat.default: _concatenate,
    aten.slice.Tensor: _slice,
    aten.pixel_shuffle.default: _pixel_shuffle,
    aten.pixel_unshuffle.default: _pixel_unshuffle,
    aten.sum.dim_IntList: _sum,
    aten.mean.dim: _mean,
    torch.ops.sailfin.normalized_again.default: _norm_again,
}
