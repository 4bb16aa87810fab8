"""PyTorch's convolutions as operators. Each direction's gradients are the other two directions."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional, grad

from sailfin import _core
from sailfin._convolution import Geometry, add_convolution
from sailfin._graph import Dims, Layout
from sailfin._library import stats
from sailfin._operations import add
from sailfin.torch._arguments import check_rank, integer, per_axis
from sailfin.torch._dispatch import (
    Operator,
    UnservedError,
    dispatch,
    find,
    in_pytorch,
    plan_or_refusal,
    plans,
)
from sailfin.torch._internals import (
    convolution_is_channels_last,
    convolutions_allow_tf32,
    direct_apply,
    is_compiled,
)
from sailfin.torch._launch import Launch, Operand, plan_launch
from sailfin.torch._layouts import layout_of, packed, suggests_channels_last

aten = torch.ops.aten
Planned = Callable[..., Tensor]

# NVIDIA's libraries obey this over any setting of PyTorch's.
_TF32_IS_BARRED = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"

_background = ThreadPoolExecutor(thread_name_prefix="sailfin")


def _is_cache_cold(device: torch.device) -> bool:
    return device.type == "cuda" and stats()["compiles"] > 0


def uses_tf32(device: torch.device) -> bool:
    return device.type == "cuda" and not _TF32_IS_BARRED and convolutions_allow_tf32()


def allows_tf32(tensor: Tensor) -> bool:
    if tensor.dtype is not torch.float32 or not tensor.is_cuda:
        return False
    return not _TF32_IS_BARRED and convolutions_allow_tf32()


def convolve(
    graph: _core.Graph,
    direction: str,
    geometry: Geometry,
    result: Layout,
    a: _core.Tensor,
    b: _core.Tensor,
    bias: _core.Tensor | None = None,
) -> list[_core.Tensor]:
    """Adds one direction of a layer, which is transposed if it has an output padding."""
    if direction != "dgrad" and any(_surplus(geometry)):
        # No window of a transposed layer reaches its output padding, so its gradients skip that.
        wide, pads = a if direction == "fprop" else b, []
        for axis, extra in enumerate(geometry.output_padding, 2):
            pad = geometry.pad[axis - 2]
            pads.append(max(pad - extra, 0))
            wide = add(
                graph, "slice", x=wide, axis=axis, count=wide.shape[axis] - max(extra - pad, 0)
            )[0]
        a, b = (wide, b) if direction == "fprop" else (a, wide)
        geometry = geometry._replace(pad_after=tuple(pads))
    return add_convolution(graph, direction, geometry, result, a, b, bias)


def _surplus(geometry: Geometry) -> list[int]:
    """How many more windows fit along each axis for a transposed layer's output padding."""
    pairs = zip(geometry.output_padding, geometry.stride, strict=False)
    return [extra // step for extra, step in pairs]


class Product(NamedTuple):
    """One direction: fprop of x and w, dgrad of dy and w, or wgrad of dy and x."""

    direction: str
    geometry: Geometry
    shape: Dims
    channels_last: bool

    def prepare(self, first: Tensor, *others: Tensor) -> None:
        """Raises if a call would be refused."""
        planned = plans.find(
            plan_or_refusal, Product.plan, self, first, allows_tf32(first), *others
        )
        if isinstance(planned, str):
            raise UnservedError(planned)

    def compute(self, first: Tensor, *others: Tensor) -> Tensor:
        launch = find("convolution", Product.plan, self, first, allows_tf32(first), *others)
        tensors = first, *others
        if launch is None:
            return in_pytorch(self.natively, *tensors)
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            return _apply(self, launch, *tensors)
        return launch(*tensors)

    def plan(self, first: Tensor, tf32: bool, *others: Tensor) -> Launch:
        return self._plan(first.device, tf32, *map(layout_of, (first, *others)))

    def _plan(self, device: torch.device, tf32: bool, *inputs: Layout) -> Launch:
        layouts = dict(zip(("a", "b", "bias"), inputs, strict=False))
        result = packed(Layout(layouts["a"].type, self.shape), channels_last=self.channels_last)
        return plan_launch(
            device,
            lambda graph, **given: convolve(graph, self.direction, self.geometry, result, **given),
            {name: Operand(each, each) for name, each in layouts.items()},
            [Operand(result, result)],
            batched=True,
            tf32=tf32,
        )

    def foresee_gradients(self, x: Tensor, weight: Tensor) -> None:
        """Compiles a layer's backward kernels in the background, while the forward pass goes on."""
        if not (torch.is_grad_enabled() and _is_cache_cold(x.device)):
            return
        image, filters = layout_of(x), layout_of(weight)
        dy = packed(Layout(image.type, self.shape), channels_last=self.channels_last)
        is_plain = self.direction == "fprop"
        for like, direction, *inputs in (
            (x, "dgrad" if is_plain else "fprop", dy, filters),
            (weight, "wgrad", *((dy, image) if is_plain else (image, dy))),
        ):
            if like.requires_grad:
                product = self._replace(direction=direction, shape=tuple(like.shape))
                # Any error comes again when the backward pass is planned.
                _background.submit(product._plan, x.device, allows_tf32(x), *inputs)

    def natively(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        """By PyTorch's operators, whose pads are the same on both sides."""
        stride, pad, pad_after, dilation, groups, *_ = self.geometry
        extra = [after - before for before, after in zip(pad, pad_after, strict=True)]
        widening = [amount for each in reversed(extra) for amount in (0, each)]
        settings = stride, pad, dilation, False, [0] * len(pad), groups
        surplus = [amount for each in reversed(_surplus(self.geometry)) for amount in (0, each)]
        if self.direction == "fprop":
            y = aten.convolution(functional.pad(a, widening), b, bias, *settings)
            return functional.pad(y, [-amount for amount in surplus]) if any(surplus) else y
        if any(surplus):
            a = functional.pad(a, surplus)
        # It stands for the tensor whose gradient is wanted, and gives only its shape.
        unread = torch.zeros((), dtype=a.dtype, device=a.device).expand(self.shape)
        is_dgrad = self.direction == "dgrad"
        x, w = (unread, b) if is_dgrad else (b, unread)
        dx, dw, _ = aten.convolution_backward(
            a, functional.pad(x, widening), w, None, *settings, (is_dgrad, not is_dgrad, False)
        )
        if not is_dgrad:
            return dw
        dx = functional.pad(dx, [-amount for amount in widening])
        return dx if bias is None else dx + bias.view(-1, *[1] * len(pad))

    def gradient(self, direction: str, like: Tensor) -> "Product":
        return Product(direction, self.geometry, tuple(like.shape), _is_channels_last(like))


class SailfinConvolution(Function):
    @staticmethod
    def forward(ctx: Any, product: Product, launch: Launch, *tensors: Tensor) -> Tensor:
        ctx.product = product
        ctx.save_for_backward(*tensors[:2])
        return launch(*tensors)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        a, b = ctx.saved_tensors
        recipes = {
            "fprop": (("dgrad", g, b), ("wgrad", g, a)),
            "dgrad": (("fprop", g, b), ("wgrad", a, g)),
            "wgrad": (("fprop", b, g), ("dgrad", a, g)),
        }[ctx.product.direction]
        wanted = ctx.needs_input_grad[2:]
        gradients = [
            ctx.product.gradient(direction, like).compute(*tensors) if needed else None
            for (direction, *tensors), like, needed in zip(recipes, (a, b), wanted, strict=False)
        ]
        if len(wanted) == 3:
            gradients.append(g.sum([0, *range(2, g.dim())]) if wanted[2] else None)
        return None, None, *gradients


_apply = direct_apply(SailfinConvolution)


def _is_channels_last(tensor: Tensor) -> bool:
    return suggests_channels_last(tuple(tensor.shape), tensor.stride())


def is_laid_out_channels_last(x: Tensor, weight: Tensor, *settings: Any) -> bool:
    """Takes the settings of ATen's convolution."""
    try:
        return convolution_is_channels_last(x, weight, *settings)
    except RuntimeError as error:
        raise UnservedError(str(error)) from error


def _check(axes: int, x: Tensor, other: Any, bias: Any = None) -> None:
    check_rank(x, axes)
    tensors = [other] if bias is None else [other, bias]
    if is_compiled() or not all(isinstance(t, Tensor) and t.device == x.device for t in tensors):
        raise UnservedError("it is being compiled, or its tensors are on different devices")
    if other.dim() != axes + 2:
        raise UnservedError(f"the second tensor has {other.dim()} axes")


def _geometry(axes: int, stride: Any, padding: Any, dilation: Any, groups: Any) -> Geometry:
    steps, pad = per_axis(stride, axes), per_axis(padding, axes)
    if min(steps) < 1:
        raise UnservedError(f"stride is {stride}")
    return Geometry(steps, pad, pad, per_axis(dilation, axes), integer(groups))


def _spans(weight: Tensor, geometry: Geometry) -> list[int]:
    return [d * (k - 1) + 1 for k, d in zip(weight.shape[2:], geometry.dilation, strict=True)]


def layer_product(
    x: Tensor, weight: Tensor, geometry: Geometry, *, transposed: bool, channels_last: bool
) -> Product:
    """The forward pass of a layer, for a batched x."""
    each_axis = zip(x.shape[2:], _spans(weight, geometry), *geometry[:3], strict=True)
    if transposed:
        channels = weight.shape[1] * geometry.groups
        least = [(size - 1) * step + span - a - b for size, span, step, a, b in each_axis]
        extents = [a + b for a, b in zip(least, geometry.output_padding, strict=True)]
    else:
        channels = weight.shape[0]
        extents = [(size + a + b - span) // step + 1 for size, span, step, a, b in each_axis]
    shape = (x.shape[0], channels, *extents)
    return Product("dgrad" if transposed else "fprop", geometry, shape, channels_last)


def _layer(geometry: Geometry, x: Tensor, weight: Tensor, bias: Tensor | None) -> Planned:
    batched = x.dim() == weight.dim()
    x = x if batched else x.unsqueeze(0)
    stride, _, pad, dilation, groups, extra, _ = geometry
    transposed = bool(extra)
    settings = stride, pad, dilation, transposed, extra or (0,) * len(pad), groups
    channels_last = is_laid_out_channels_last(x, weight, *settings)
    product = layer_product(x, weight, geometry, transposed=transposed, channels_last=channels_last)
    product.foresee_gradients(x, weight)
    product.prepare(x, weight, *([] if bias is None else [bias]))

    def run(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        others = (weight,) if bias is None else (weight, bias)
        if batched:
            return product.compute(x, *others)
        return product.compute(x.unsqueeze(0), *others).squeeze(0)

    return run


def _plan_conv(axes: int, x: Tensor, _: bool, weight: Tensor, bias: Any, *settings: Any) -> Planned:
    _check(axes, x, weight, bias)
    stride, padding, dilation, groups = settings
    geometry = _geometry(
        axes, stride, 0 if padding in ("same", "valid") else padding, dilation, groups
    )
    spans = _spans(weight, geometry)
    if padding == "same":
        if max(geometry.stride) > 1:
            raise UnservedError("padding is 'same' with a stride")
        before = tuple((span - 1) // 2 for span in spans)
        geometry = geometry._replace(pad=before, pad_after=tuple(span // 2 for span in spans))
    return _layer(geometry, x, weight, bias)


def _plan_transpose(
    axes: int, x: Tensor, _: bool, weight: Tensor, bias: Any, *settings: Any
) -> Planned:
    _check(axes, x, weight, bias)
    stride, padding, output_padding, groups, dilation = settings
    geometry = _geometry(axes, stride, padding, dilation, groups)
    extra = per_axis(output_padding, axes)
    return _layer(geometry._replace(output_padding=extra), x, weight, bias)


def _plan_gradient(
    direction: str, axes: int, dy: Tensor, _: bool, other: Tensor, shape: Any, *settings: Any
) -> Planned:
    _check(axes, dy, other)
    if not isinstance(shape, tuple | list) or len(shape) != axes + 2 or dy.dim() != axes + 2:
        raise UnservedError(f"the result's size is {shape}, and grad_output has {dy.dim()} axes")
    geometry = _geometry(axes, *settings)
    product = Product(direction, geometry, tuple(map(integer, shape)), _is_channels_last(dy))
    product.prepare(dy, other)
    return product.compute


def _layers(family: str, plan: Callable[..., Planned]) -> dict[int, Operator]:
    names = {axes: f"{family}{axes}d" for axes in (1, 2, 3)}
    return {
        axes: Operator(name, getattr(functional, name), partial(plan, axes), other_tensors=2)
        for axes, name in names.items()
    }


def _gradient(direction: str, axes: int) -> Operator:
    name = f"conv{axes}d_{'input' if direction == 'dgrad' else 'weight'}"

    def native(dy: Tensor, other: Tensor, shape: Any, *settings: Any) -> Any:
        first_two = (shape, other) if direction == "dgrad" else (other, shape)
        return getattr(grad, name)(*first_two, dy, *settings)

    return Operator(name, native, partial(_plan_gradient, direction, axes), other_tensors=1)


CONV = _layers("conv", _plan_conv)
CONV_TRANSPOSE = _layers("conv_transpose", _plan_transpose)
INPUT_GRADIENT = {axes: _gradient("dgrad", axes) for axes in (1, 2, 3)}
WEIGHT_GRADIENT = {axes: _gradient("wgrad", axes) for axes in (1, 2, 3)}


def convolve_with_autocast(operator: Operator, *arguments: Any) -> Any:
    if torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"):
        return dispatch(operator, *map(_narrowed, arguments))
    return dispatch(operator, *arguments)


def _narrowed(value: Any) -> Any:
    if (
        not isinstance(value, Tensor)
        or not value.is_floating_point()
        or value.dtype == torch.float64
    ):
        return value
    kind = value.device.type
    casts = kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind)
    return value.to(torch.get_autocast_dtype(kind)) if casts else value
