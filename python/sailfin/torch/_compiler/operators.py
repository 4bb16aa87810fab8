"""Norms, softmax, resize and pad as registered operators, which AOTAutograd does not take apart.

Regions take nearly all of them. The others, as in a branch of torch.cond, run by themselves.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from sailfin._graph import Dims, Form
from sailfin.torch import _norm, _softmax
from sailfin.torch._dispatch import Planned, find_compiled, in_pytorch
from sailfin.torch._launch import Site, plan_launch, with_type
from sailfin.torch._layouts import TYPE_NAMES, empty_in, layout_of
from sailfin.torch._norm import Norm
from sailfin.torch._resampling import Padding, Resampling, Resize, add_resampling, transposed

ours = torch.ops.sailfin

_library = torch.library.Library("sailfin", "FRAGMENT")
# What each adds to a graph.
RULES: dict[Any, Callable[..., Any]] = {}


def _define(schema: str, add: Any, trace: Any, formula: Any) -> Any:
    """trace() returns empty results, and formula() their values by PyTorch's operators."""
    name = _library.define(schema)

    def listed(results: Any) -> Sequence[Tensor]:
        return [results] if isinstance(results, Tensor) else results

    def plan(*arguments: Any) -> Planned:
        forms = [Form.of(layout_of(each)) for each in listed(trace(*arguments))]
        return plan_launch(add, forms, *arguments)

    def kernel(*arguments: Any) -> Any:
        if launch := find_compiled(name, plan, *arguments):
            return launch(*arguments)
        results = trace(*arguments)
        for result, values in zip(
            listed(results), listed(in_pytorch(formula, *arguments)), strict=True
        ):
            result.copy_(values)
        return results

    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"sailfin::{name}", trace, lib=_library)
    operator = getattr(ours, name).default
    RULES[operator] = add
    return operator


def _like(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty_like(x, dtype=dtype)


# ---- Norms ----


def parse_norm(text: str) -> Norm:
    axes, groups, rms, epsilon, (dtype, order), dx_like = json.loads(text)
    return Norm(tuple(axes), groups, rms, epsilon, Form(dtype, tuple(order)), dx_like)


def _trace_norm(x: Tensor, weight: Any, bias: Any, text: str) -> list[Tensor]:
    norm = parse_norm(text)
    wide = torch.promote_types(x.dtype, torch.float32)
    statistics = [
        x.new_empty(norm.statistics_shape(x.shape), dtype=wide) for _ in range(2 - norm.rms)
    ]
    return [empty_in(norm.form, x.shape, x.device), *statistics]


def _add_norm_backward(site: Site, dy: Any, x: Any, weight: Any, bias: Any, *others: Any) -> Any:
    *statistics, text = others
    dx, *sums = _norm.add_backward(site, dy, x, weight, bias, *statistics, parse_norm(text))
    pairs = zip((dx, *sums), (x, weight, bias), strict=True)
    return [with_type(site.graph, gradient, like.dtype) for gradient, like in pairs if like]


def _norm_backward_natively(*arguments: Any) -> list[Tensor]:
    gradients = _norm.BACKWARD.native(*arguments[:-1], parse_norm(arguments[-1]))
    return [each for each in gradients if each is not None]


_SAVED = "Tensor x, Tensor? weight, Tensor? bias, Tensor inverse_std, Tensor? mean, str norm"

NORM = _define(
    "norm(Tensor x, Tensor? weight, Tensor? bias, str norm) -> Tensor[]",
    lambda site, x, weight, bias, text: _norm.add_forward(site, x, weight, bias, parse_norm(text)),
    _trace_norm,
    lambda x, weight, bias, text: _norm.FORWARD.native(x, weight, bias, parse_norm(text)),
)
NORM_BACKWARD = _define(
    f"norm_backward(Tensor dy, {_SAVED}) -> Tensor[]",
    _add_norm_backward,
    lambda _, x, *others: [_like(x), *(p.new_empty(p.shape) for p in others[:2] if p is not None)],
    _norm_backward_natively,
)
# Its y. The first argument keeps it in the backward pass.
NORM_AGAIN = _define(
    f"norm_again(Tensor after, {_SAVED}) -> Tensor",
    lambda site, _, *others: [_norm.add_again(site, *others[:-1], parse_norm(others[-1]))],
    lambda _, x, *others: empty_in(parse_norm(others[-1]).form, x.shape, x.device),
    lambda _, *others: _norm.FORWARD.native(*others[:3], parse_norm(others[-1]))[0],
)


def _save_norm(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.text = inputs[3]
    ctx.save_for_backward(*inputs[:3], *(*output, None)[1:3])


def _differentiate_norm(ctx: Any, gradients: Sequence[Tensor]) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    found = iter(NORM_BACKWARD(gradients[0], *saved, ctx.text))
    return *(each if each is None else next(found) for each in saved[:3]), None


torch.library.register_autograd(NORM, _differentiate_norm, setup_context=_save_norm, lib=_library)

# ---- Softmax ----

_SETTINGS = "int axis, bool log, ScalarType dtype"

SOFTMAX = _define(
    f"softmax(Tensor x, {_SETTINGS}) -> Tensor",
    _softmax.add_forward,
    lambda x, axis, log, dtype: x.new_empty(x.shape, dtype=dtype),
    _softmax.FORWARD.native,
)
SOFTMAX_BACKWARD = _define(
    f"softmax_backward(Tensor dy, Tensor y, {_SETTINGS}) -> Tensor",
    _softmax.add_backward,
    lambda dy, y, axis, log, dtype: _like(y, dtype),
    _softmax.BACKWARD.native,
)


def _save_softmax(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.settings = *inputs[1:3], inputs[0].dtype
    ctx.save_for_backward(output)


def _differentiate_softmax(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    return SOFTMAX_BACKWARD(dy, *ctx.saved_tensors, *ctx.settings), None, None, None


torch.library.register_autograd(
    SOFTMAX, _differentiate_softmax, setup_context=_save_softmax, lib=_library
)

# ---- Resize and pad ----


def resample(x: Tensor, how: Resampling) -> Tensor:
    """The sizes, which may be symbolic, are a pad's amounts or the extents of a resize's result."""
    operation, backward, shape, order = how
    if isinstance(operation, Padding):
        return RESAMPLE(x, operation.pad, json.dumps([True, operation[1:], backward, order]))
    return RESAMPLE(x, shape[2:], json.dumps([False, operation, backward, order]))


def _parse(source_shape: Dims, sizes: Sequence[int], text: str) -> Resampling:
    is_pad, settings, backward, order = json.loads(text)
    if is_pad:
        padding = Padding(sizes, *settings)
        amounts = Padding([-each for each in padding.pad], "") if backward else padding
        return Resampling(padding, backward, amounts.padded(source_shape), order)
    return Resampling(Resize(*settings), backward, (*source_shape[:2], *sizes), order)


def _trace_resampling(x: Tensor, *settings: Any) -> Tensor:
    how = _parse(x.shape, *settings)
    return empty_in(Form(TYPE_NAMES[x.dtype], how.order), how.shape, x.device)


def _resample_natively(x: Tensor, *settings: Any) -> Tensor:
    how = _parse(x.shape, *settings)
    return how.operation.natively(x, how.shape, backward=how.backward)


RESAMPLE = _define(
    "resample(Tensor x, SymInt[] sizes, str how) -> Tensor",
    lambda site, x, *settings: add_resampling(site, x, _parse(x.shape, *settings)),
    _trace_resampling,
    _resample_natively,
)


def _save_resampling(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    x, *settings = inputs
    how = _parse(x.shape, *settings)
    ctx.how = transposed(how, x.shape, how.order)


torch.library.register_autograd(
    RESAMPLE,
    lambda ctx, dy: (resample(dy, ctx.how), None, None),
    setup_context=_save_resampling,
    lib=_library,
)
