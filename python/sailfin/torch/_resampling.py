"""Resize and pad and their gradients, in a graph and under autograd."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sailfin._graph import Dims, Form, Layout
from sailfin._pointwise import add_cast
from sailfin._resampling import add_padding, add_resize, add_resize_backward
from sailfin.torch._dispatch import Planned
from sailfin.torch._launch import Site, plan_launch
from sailfin.torch._layouts import order_of
from sailfin.torch._rule import Rule, compute

aten = torch.ops.aten

_NEAREST = {"mode": "nearest", "rounding": "down"}
_ANTIALIAS = {"antialias": True, "exclude_outside": True}
# For F.interpolate's mode and antialias: ATen's operators by their axes, and sailfin's options.
FILTERS: dict[tuple[str, bool], tuple[dict[int, str], dict[str, Any]]] = {
    ("nearest", False): (
        {axes: f"upsample_nearest{axes}d" for axes in (1, 2, 3)},
        _NEAREST | {"coordinates": "asymmetric"},
    ),
    ("nearest-exact", False): (
        {axes: f"_upsample_nearest_exact{axes}d" for axes in (1, 2, 3)},
        _NEAREST | {"coordinates": "tf_half_pixel_for_nn"},
    ),
    ("linear", False): ({1: "upsample_linear1d"}, {"mode": "linear"}),
    ("bilinear", False): ({2: "upsample_bilinear2d"}, {"mode": "linear"}),
    ("trilinear", False): ({3: "upsample_trilinear3d"}, {"mode": "linear"}),
    ("bicubic", False): ({2: "upsample_bicubic2d"}, {"mode": "cubic"}),
    ("bilinear", True): ({2: "_upsample_bilinear2d_aa"}, _ANTIALIAS | {"mode": "linear"}),
    ("bicubic", True): (
        {2: "_upsample_bicubic2d_aa"},
        _ANTIALIAS | {"mode": "cubic", "cubic_a": -0.5},
    ),
}


class Resize(NamedTuple):
    """With F.interpolate's words."""

    mode: str
    antialias: bool
    align_corners: bool
    # For each spatial axis, unless the extents give them.
    scales: Sequence[float] | None

    def add(self, site: Site, source: Any, shape: Dims, *, backward: bool) -> Any:
        options = FILTERS[self.mode, self.antialias][1] | {"convention": "pytorch"}
        options |= {"output": (source.shape if backward else shape)[2:], "scales": self.scales}
        if self.align_corners:
            options["coordinates"] = "align_corners"
        if not backward:
            return add_resize(site.graph, source, options)
        dx = Form.of(Layout(*source.layout)).layout(shape)
        return add_resize_backward(site.graph, source, options, dx)

    def natively(self, source: Tensor, shape: Dims, *, backward: bool) -> Tensor:
        axes = len(shape) - 2
        name = FILTERS[self.mode, self.antialias][0][axes]
        settings = [self.align_corners] * ("nearest" not in self.mode) + list(self.scales or ())
        if backward:
            return getattr(aten, f"{name}_backward")(source, source.shape[2:], shape, *settings)
        return getattr(aten, name).default(source, shape[2:], *settings)


class Padding(NamedTuple):
    """With F.pad's words."""

    pad: Sequence[int]
    mode: str
    value: float = 0

    def amounts(self, rank: int) -> tuple[list[int], list[int]]:
        """Before and after each axis."""
        pad = [*self.pad, *[0] * (2 * rank - len(self.pad))]
        return pad[-2::-2], pad[::-2]

    def padded(self, shape: Sequence[int]) -> Dims:
        return tuple(map(sum, zip(shape, *self.amounts(len(shape)), strict=True)))

    def add(self, site: Site, source: Any, shape: Dims, *, backward: bool) -> Any:
        options = {"border": self.mode, "value": self.value, "crop_last": self.mode != "circular"}
        direction, port = ("backward", "dy") if backward else ("forward", "x")
        amounts = self.amounts(len(shape))
        return add_padding(site.graph, direction, *amounts, options, **{port: source})

    def natively(self, source: Tensor, shape: Dims, *, backward: bool) -> Tensor:
        if not backward:
            return aten.pad(source, self.pad, self.mode, self.value)
        if self.mode == "constant":
            return aten.pad(source, [-each for each in self.pad])
        # Each axis adds its elements into those that they were copied from.
        for place in range(len(self.pad) // 2):
            axis, pad = -1 - place, self.pad[2 * place : 2 * place + 2]
            numbers = torch.arange(shape[axis], dtype=torch.float64, device="cpu")
            origins = aten.pad(numbers[None], pad, self.mode)[0].to(source.device, torch.int64)
            extents = list(source.shape)
            extents[axis] = shape[axis]
            source = source.new_zeros(extents).index_add(axis, origins, source)
        return source


class Resampling(NamedTuple):
    """A linear map, but for a constant border."""

    operation: Resize | Padding
    backward: bool
    # Of the result.
    shape: Dims
    order: Dims


def add_resampling(site: Site, source: Any, resampling: Resampling) -> list[Any]:
    operation, backward, shape, order = resampling
    layout = Layout(*source.layout)
    orders = [order, *(order_of(len(shape), channels_last=each) for each in (False, True))]
    packed = [Form(layout.type, each).layout(layout.shape) for each in orders if len(shape) > 2]
    # The fast kernels want one of those on both sides. Any other result is then a transposition.
    if site.is_last and packed and not any(map(layout.has_order_of, packed)):
        source = add_cast(site.graph, source, packed[0])
    return [operation.add(site, source, shape, backward=backward)]


def _plan(source: Tensor, resampling: Resampling) -> Planned:
    return plan_launch(add_resampling, [Form("", resampling.order)], source, resampling)


def transposed(resampling: Resampling, shape: Dims, order: Dims) -> Resampling:
    """Its gradient, for a source of that shape."""
    operation = resampling.operation
    if isinstance(operation, Padding):
        operation = operation._replace(value=0)
    return Resampling(operation, not resampling.backward, shape, order)


def _save(ctx: Any, _: Tensor, source: Tensor) -> None:
    ctx.shape = tuple(source.shape)


def _differentiate(ctx: Any, _: Any, dy: Tensor) -> tuple[Tensor]:
    (resampling,) = ctx.settings
    return (compute(RESAMPLING, dy, transposed(resampling, ctx.shape, resampling.order)),)


RESAMPLING = Rule(
    "resize or pad",
    add_resampling,
    _plan,
    save=_save,
    differentiate=_differentiate,
    formula=lambda x, how: how.operation.natively(x, how.shape, backward=how.backward),
)
