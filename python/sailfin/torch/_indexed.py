"""Fractional max pooling and max unpooling as rules and operators."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sailfin._graph import Dims, Form
from sailfin._operations import add
from sailfin.torch._arguments import check_rank, exactly_per_axis, flag, integer, per_axis
from sailfin.torch._dispatch import Operator, Planned, UnservedError
from sailfin.torch._internals import assert_on_device, is_compiled, saved_tensor_hooks
from sailfin.torch._launch import Site, plan_launch
from sailfin.torch._layouts import TYPE_NAMES, layout_of, order_of, suggests_channels_last
from sailfin.torch._rule import Rule, compute, prepare


class Indexed(NamedTuple):
    """An operation on x and one more tensor, whose gradient follows indices within each plane."""

    x_shape: Dims
    output: Dims
    channels_last: bool
    # For fractional pooling.
    window: Dims = ()
    placement_type: str | None = None

    def launch(self, direction: str, image: Tensor, indices: Any, samples: Any) -> Planned:
        kind = f"{'fractional_' if self.window else 'un'}pooling_{direction}"
        order = order_of(len(self.output) + 2, channels_last=self.channels_last)
        forms = [Form(layout_of(image).type, order), Form("i64", order)]
        settings: dict[str, Any] = {"output": self.output}
        if self.window:
            settings |= {"window": self.window, "placement_type": self.placement_type}
            settings["index_kind"] = "pytorch"

        def define(site: Site, image: Any, indices: Any, samples: Any) -> Any:
            batch, named = image.shape[:2], settings | {"indices": indices, "samples": samples}
            if direction == "backward":
                dx = forms[0].layout((*batch, *self.x_shape[-len(self.output) :]))
                named |= {"dy": image, "dx": dx} | ({} if self.window else {"output": None})
            else:
                y, found = (form.layout((*batch, *self.output)) for form in forms)
                named |= {"x": image, "y": y, "indices": indices or found}
            return add(site.graph, kind, **named)

        # Samples have a batch axis even where the image has none.
        drawn = None if samples is None else layout_of(samples)
        return plan_launch(define, forms, image, indices, drawn, order=order)


def _plan_forward(x: Tensor, indices: Any, samples: Any, operation: Indexed) -> Planned:
    other = samples if indices is None else indices
    if is_compiled() or other.device != x.device:
        raise UnservedError("it is being compiled, or its tensors are on different devices")
    launch = operation.launch("forward", x, indices, samples)
    if indices is None or not x.is_cuda or not x.numel():
        return launch

    def checked(x: Tensor, indices: Tensor, _: None) -> Any:
        """A GPU reports a bad one to sailfin's next call, but programs may wait only on PyTorch."""
        least, greatest = indices.aminmax()
        is_inside = (least >= 0) & (greatest < prod(operation.output))
        assert_on_device(is_inside, "an unpooling index is out of range")
        return launch(x, indices)

    return checked


def _save(ctx: Any, results: Any, x: Tensor, indices: Any, samples: Any) -> None:
    """Hooks on saved tensors see what PyTorch's would, so that a checkpoint's passes agree."""
    ctx.samples = samples
    shown = [x] if indices is None and saved_tensor_hooks() else []
    ctx.save_for_backward(*shown, results[1] if indices is None else indices)


def _differentiate(ctx: Any, _: Any, dy: Tensor, *__: Any) -> tuple[Tensor]:
    return (compute(_BACKWARD, dy, ctx.saved_tensors[-1], ctx.samples, *ctx.settings),)


def _backward_natively(dy: Tensor, indices: Tensor, _: Any, operation: Indexed) -> Tensor:
    axes, x_shape = len(operation.output), operation.x_shape
    dy, indices = (
        each.reshape(*each.shape[:-axes], each.shape[-axes:].numel()) for each in (dy, indices)
    )
    if not operation.window:
        return dy.gather(-1, indices).view(x_shape)
    return dy.new_zeros(x_shape).flatten(-axes).scatter_add(-1, indices, dy).view(x_shape)


_FORWARD = Rule("pooling through indices", None, _plan_forward, 3, _save, _differentiate)
_BACKWARD = Rule(
    "a backward pass through indices",
    plan=lambda dy, indices, samples, operation: operation.launch("backward", dy, indices, samples),
    tensors=3,
    formula=_backward_natively,
)


def _plan_fractional(
    axes: int,
    x: Tensor,
    _: bool,
    samples: Tensor | None,
    kernel_size: Any,
    output_size: Any,
    output_ratio: Any,
    return_indices: Any,
) -> Planned:
    check_rank(x, axes)
    sizes = x.shape[-axes:]
    if output_size is None:
        ratios = output_ratio if isinstance(output_ratio, tuple | list) else [output_ratio] * axes
        if len(ratios) != axes or not all(isinstance(each, float) for each in ratios):
            raise UnservedError(f"output_ratio is {output_ratio}")
        output_size = [int(size * ratio) for size, ratio in zip(sizes, ratios, strict=True)]
    window, output = exactly_per_axis(kernel_size, axes), exactly_per_axis(output_size, axes)
    if axes == 3 and any(o + k > size for o, k, size in zip(output, window, sizes, strict=True)):
        raise UnservedError("the windows fill the input")
    shape = (x.shape[0] if x.dim() == axes + 2 else 1, x.shape[-axes - 1], axes)
    example = x.new_empty(shape) if samples is None else samples
    if not isinstance(example, Tensor) or (example.shape, example.dtype) != (shape, x.dtype):
        raise UnservedError("the samples do not have the input's type, batch and channels")
    # On the CPU, PyTorch places windows in the input's own precision.
    placement = TYPE_NAMES.get(x.dtype) if x.is_cpu or x.dtype is torch.float64 else "f32"
    operation = Indexed(x.shape, output, False, window, placement)
    pool = prepare(_FORWARD, x, None, example.new_empty(shape), operation)
    with_indices = flag(return_indices)

    def run(x: Tensor, samples: Tensor | None) -> Any:
        if samples is None:
            samples = torch.rand(shape, dtype=x.dtype, device=x.device)
        # PyTorch's 2-D samples are for the width, then the height. A copy is always aligned.
        samples = samples.detach().contiguous()
        results = pool(x, None, samples.flip(-1) if axes == 2 else samples.clone())
        return results if with_indices else results[0]

    return run


def _plan_unpool_to(
    axes: int, x: Tensor, _: bool, indices: Tensor, output_size: Any, stride: Any = 1, *__: Any
) -> Planned:
    check_rank(x, axes)
    if min(per_axis(stride, axes)) < 1:
        raise UnservedError(f"stride is {stride}")
    if not isinstance(indices, Tensor) or indices.shape != x.shape:
        raise UnservedError("the indices do not have the input's shape")
    # PyTorch unpools one axis as two, with a width of 1.
    extra = (1,) * (axes == 1)
    channels_last = (
        axes < 3
        and x.dim() == axes + 2
        and x.is_cpu
        and suggests_channels_last((*x.shape, *extra), (*x.stride(), *extra))
    )
    operation = Indexed(x.shape, exactly_per_axis(output_size, axes), channels_last)
    unpool = prepare(_FORWARD, x, indices, None, operation)
    return lambda x, indices, *_: unpool(x, indices, None)


def _plan_unpool(
    axes: int,
    x: Tensor,
    needs_grad: bool,
    indices: Tensor,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    output_size: Any,
) -> Planned:
    check_rank(x, axes)
    window, pads = exactly_per_axis(kernel_size, axes), exactly_per_axis(padding, axes)
    steps = window if stride is None else exactly_per_axis(stride, axes)
    geometry = zip(x.shape[-axes:], window, steps, pads, strict=True)
    output = [(size - 1) * step + k - 2 * pad for size, k, step, pad in geometry]
    if output_size is not None:
        if not isinstance(output_size, tuple | list) or len(output_size) not in (axes, axes + 2):
            raise UnservedError(f"output_size is {output_size}")
        usual, output = output, list(map(integer, output_size[-axes:]))
        if any(abs(a - b) >= step for a, b, step in zip(usual, output, steps, strict=True)):
            raise UnservedError("output_size is too far from what the windows cover")
    return _plan_unpool_to(axes, x, needs_grad, indices, output, steps)


def _fractional(axes: int) -> Operator:
    name = f"fractional_max_pool{axes}d"
    function = getattr(functional, name)
    return Operator(
        name,
        lambda x, samples, *arguments: function(x, *arguments, _random_samples=samples),
        partial(_plan_fractional, axes),
        other_tensors=1,
    )


def _unpool(axes: int) -> Operator:
    name = f"max_unpool{axes}d"
    return Operator(name, getattr(functional, name), partial(_plan_unpool, axes), other_tensors=1)


def _plan_with_samples(axes: int, x: Tensor, _: bool, window: Any, size: Any, drawn: Any) -> Any:
    pool = _plan_fractional(axes, x, False, drawn, window, size, None, True)
    return lambda x, _, __, drawn: pool(x, drawn)


def _rule(family: str, plan: Callable[..., Planned], axes: int) -> Rule:
    name = f"{family}{axes}d"
    above = Operator(name, getattr(torch.ops.aten, name), partial(plan, axes), other_tensors=3)
    return Rule(name, plan=lambda x, *others: above.plan(x, False, *others), above_autograd=above)


FRACTIONAL = {axes: _fractional(axes) for axes in (2, 3)}
UNPOOL = {axes: _unpool(axes) for axes in (1, 2, 3)}
RULES = [
    *(_rule("fractional_max_pool", _plan_with_samples, axes) for axes in (2, 3)),
    *(_rule("max_unpool", _plan_unpool_to, axes) for axes in (2, 3)),
]
