"""Fractional max pooling and max unpooling as operators."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional

from sailfin._graph import Dims, Layout
from sailfin._operations import add
from sailfin.torch._arguments import check_rank, exactly_per_axis, flag, integer, per_axis
from sailfin.torch._dispatch import Operator, UnservedError, find
from sailfin.torch._internals import assert_on_device, direct_apply, is_compiled
from sailfin.torch._launch import Launch, Operand, plan_launch
from sailfin.torch._layouts import layout_of, packed, suggests_channels_last

Planned = Callable[[Tensor, Tensor], Any]


class Indexed:
    """An operation on x and one more tensor, whose gradient follows indices within each plane."""

    forward: Launch

    def __init__(self, x: Tensor, other: Tensor, axes: int, *, channels_last: bool) -> None:
        if is_compiled() or not isinstance(other, Tensor) or other.device != x.device:
            raise UnservedError("it is being compiled, or its tensors are on different devices")
        self.axes = axes
        self.batched = x.dim() == axes + 2
        self.channels_last = channels_last
        self.x_shape = x.shape
        self.x = self.operand(x).inside

    def operand(self, tensor: Tensor) -> Operand:
        layout = layout_of(tensor, batched=self.batched)
        return Operand(layout, packed(layout, channels_last=self.channels_last))

    def shaped(self, extents: Dims, type_name: str | None = None) -> Operand:
        layout = Layout(type_name or self.x.type, (*self.x.shape[:2], *extents))
        layout = packed(layout, channels_last=self.channels_last)
        return Operand(layout, layout)

    def plan_backward(self, dy: Tensor, *saved: Tensor) -> Launch:
        """For the indices, and then any samples."""
        raise NotImplementedError

    def backward_by_formula(self, dy: Tensor, indices: Tensor) -> Tensor:
        """Takes flattened planes."""
        raise NotImplementedError

    def function(self, *, needs_grad: bool) -> Planned:
        return partial(_apply, self) if needs_grad else self.forward


class Fractional(Indexed):
    def __init__(self, x: Tensor, samples: Tensor, window: Dims, output: Dims) -> None:
        super().__init__(x, samples, len(window), channels_last=False)
        # On the CPU, PyTorch places windows in the input's own precision.
        placement = self.x.type if x.is_cpu or self.x.type == "f64" else "f32"
        self.settings = {
            "window": window,
            "output": output,
            "placement_type": placement,
            "index_kind": "pytorch",
        }
        self.samples = packed(layout_of(samples), channels_last=False)._replace(alignment=16)
        self.forward = plan_launch(
            x.device,
            lambda graph, x, samples: add(
                graph,
                "fractional_pooling_forward",
                **self.settings,
                x=x,
                samples=samples,
                indices=...,
            ),
            {"x": self.operand(x), "samples": Operand(self.samples, self.samples)},
            [self.shaped(output), self.shaped(output, "i64")],
            batched=self.batched,
        )

    def plan_backward(self, dy: Tensor, *saved: Tensor) -> Launch:
        samples = Operand(layout_of(saved[1]), self.samples)
        return plan_launch(
            dy.device,
            lambda graph, **given: add(
                graph, "fractional_pooling_backward", **self.settings, **given, dx=self.x
            ),
            {"dy": self.operand(dy), "indices": self.operand(saved[0]), "samples": samples},
            [Operand(self.x, self.x)],
            batched=self.batched,
        )

    def backward_by_formula(self, dy: Tensor, indices: Tensor) -> Tensor:
        return dy.new_zeros(self.x_shape).flatten(-self.axes).scatter_add(-1, indices, dy)


def _with_checked_indices(launch: Launch, plane: int, x: Tensor, indices: Tensor) -> Tensor:
    """A GPU reports a bad one to sailfin's next call, but the program may wait only on PyTorch."""
    least, greatest = indices.aminmax()
    assert_on_device((least >= 0) & (greatest < plane), "an unpooling index is out of range")
    return launch(x, indices)


class Unpool(Indexed):
    def __init__(self, x: Tensor, indices: Tensor, output: Dims, *, channels_last: bool) -> None:
        super().__init__(x, indices, len(output), channels_last=channels_last)
        y = self.shaped(output)
        self.forward = plan_launch(
            x.device,
            lambda graph, **given: add(
                graph, "unpooling_forward", **given, output=y.inside.shape[2:], y=y.inside
            ),
            {"x": self.operand(x), "indices": self.operand(indices)},
            [y],
            batched=self.batched,
        )
        if x.is_cuda and x.numel():
            self.forward = partial(_with_checked_indices, self.forward, prod(output))

    def plan_backward(self, dy: Tensor, *saved: Tensor) -> Launch:
        return plan_launch(
            dy.device,
            lambda graph, **given: add(graph, "unpooling_backward", **given, dx=self.x),
            {"dy": self.operand(dy), "indices": self.operand(saved[0])},
            [Operand(self.x, self.x)],
            batched=self.batched,
        )

    def backward_by_formula(self, dy: Tensor, indices: Tensor) -> Tensor:
        return dy.gather(-1, indices)


class SailfinIndexed(Function):
    @staticmethod
    def forward(ctx: Any, operation: Indexed, x: Tensor, other: Tensor) -> Any:
        results = operation.forward(x, other)
        ctx.operation = operation
        ctx.set_materialize_grads(False)
        # As in PyTorch, hooks on saved tensors see the indices and not the samples.
        is_fractional = isinstance(results, tuple)
        ctx.samples = (other,) if is_fractional else ()
        ctx.save_for_backward(results[1] if is_fractional else other)
        if is_fractional:
            ctx.mark_non_differentiable(results[1])
        return results

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, *_: Any) -> tuple[None, Tensor | None, None]:
        if dy is None:
            return None, None, None
        operation, saved = ctx.operation, (*ctx.saved_tensors, *ctx.samples)
        if not torch.is_grad_enabled():
            planner = type(operation).plan_backward
            if launch := find("a backward pass through indices", planner, operation, dy, *saved):
                return None, launch(dy, *saved), None
        planes = (
            each.reshape(*each.shape[: -operation.axes], each.shape[-operation.axes :].numel())
            for each in (dy, saved[0])
        )
        return None, operation.backward_by_formula(*planes).view(operation.x_shape), None


_apply = direct_apply(SailfinIndexed)


def _plan_fractional(
    axes: int,
    x: Tensor,
    needs_grad: bool,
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
    pool = Fractional(x, example, window, output).function(needs_grad=needs_grad)
    with_indices = flag(return_indices)

    def run(x: Tensor, samples: Tensor | None) -> Any:
        if samples is None:
            samples = torch.rand(shape, dtype=x.dtype, device=x.device)
        # PyTorch's 2-D samples are for the width, then the height. A copy is always aligned.
        samples = samples.detach().contiguous()
        results = pool(x, samples.flip(-1) if axes == 2 else samples.clone())
        return results if with_indices else results[0]

    return run


def _plan_unpool_to(
    axes: int, x: Tensor, needs_grad: bool, indices: Tensor, output_size: Any, stride: Any = 1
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
    unpool = Unpool(x, indices, exactly_per_axis(output_size, axes), channels_last=channels_last)
    return unpool.function(needs_grad=needs_grad)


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


def _unpool(axes: int, plan: Callable[..., Planned]) -> Operator:
    name = f"max_unpool{axes}d"
    return Operator(name, getattr(functional, name), partial(plan, axes), other_tensors=1)


FRACTIONAL = {axes: _fractional(axes) for axes in (2, 3)}
UNPOOL = {axes: _unpool(axes, _plan_unpool) for axes in (1, 2, 3)}
# As PyTorch's kernels take it: with the output's extents already worked out.
UNPOOL_TO = {axes: _unpool(axes, _plan_unpool_to) for axes in (2, 3)}
