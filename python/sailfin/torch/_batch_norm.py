"""ATen's operators for batch norm, and torch.nn.functional's function."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sailfin._batch_norm import NormParameters, add_batch_norm, add_batch_norm_backward
from sailfin._graph import Form, Layout
from sailfin._pointwise import add_cast, add_pointwise
from sailfin.torch._dispatch import Operator, Planned, UnservedError, in_pytorch
from sailfin.torch._internals import is_compiled
from sailfin.torch._launch import Site, plan_launch
from sailfin.torch._layouts import form_like, layout_of, suggested_form
from sailfin.torch._rule import Rule, compute, prepare

Maybe = Tensor | None

_ROW = Form("", (0,))

# ---- In a graph ----


def _add_training(site: Site, x: Any, *arguments: Any) -> Sequence[Any]:
    *parameters, training, momentum, eps = arguments
    if not training:
        raise UnservedError("it is not training")
    return add_batch_norm(site.graph, x, NormParameters(*parameters), True, eps, momentum)


def _add_inference(site: Site, x: Any, *arguments: Any) -> Sequence[Any]:
    return add_batch_norm(site.graph, x, NormParameters(*arguments[:4]), False, arguments[-1], 0)


def _add_inference_and_statistics(site: Site, x: Any, *arguments: Any) -> Sequence[Any]:
    mean, variance, *_, eps = arguments[2:]
    wide = add_cast(site.graph, variance, site.forms[2].layout(variance.shape))
    deviation = add_pointwise(site.graph, "sqrt", add_pointwise(site.graph, "add", wide, eps))
    y = _add_inference(site, x, *arguments)[0]
    return y, mean, add_pointwise(site.graph, "divide", 1.0, deviation)


def _add_backward(site: Site, dy: Any, x: Any, scale: Any, *arguments: Any) -> Sequence[Any]:
    mean, variance, saved_mean, inverse_std, training, eps, _ = arguments
    statistics = (saved_mean, None, inverse_std) if training else (mean, variance, None)
    parameters = NormParameters(scale, None, *statistics)
    return add_batch_norm_backward(site.graph, dy, x, parameters, training, eps)


# ---- Eagerly ----


def _form(x: Tensor, *parameters: Maybe) -> Form:
    if x.is_cuda and x.stride() == (1, *x.shape[:1]):
        return form_like(x, channels_last=False)._replace(order=(1, 0))
    are_packed = all(each is None or each.is_contiguous() for each in parameters)
    if x.is_cpu and x.dim() in (4, 5) and are_packed and not x.is_contiguous():
        # Axes of extent 1 can hide this from suggest_memory_format.
        layout, last = layout_of(x), form_like(x, channels_last=True)
        if layout.has_order_of(last.layout(layout.shape)):
            return last
    return suggested_form(x)


def _plan_forward(library: str, x: Tensor, *arguments: Any, like_cudnn: bool = False) -> Planned:
    """Returns y, the saved mean and inverse_std, and for cuDNN a reserve space."""
    *parameters, training, _, _ = arguments
    if x.numel() == 0 or (training and x.numel() == x.shape[1:2].numel()):
        raise UnservedError("a channel has too few values")
    like = layout_of(next((each for each in parameters if each is not None), x)).type
    saved: Form | Layout
    if training:
        # On a CPU, PyTorch saves its statistics in the parameters' type.
        add, saved = _add_training, Form(like, (0,)) if x.is_cpu else _ROW
    elif library == "cuda":
        # PyTorch's backward pass may read them.
        add, saved = _add_inference_and_statistics, Form("f64" if like == "f64" else "f32", (0,))
    else:
        add, saved = _add_inference, Layout(like, (0,), (1,))

    def add_with_reserve(*given: Any) -> list[Any]:
        made = add(*given)
        return [*made[:3], None, *made[3:]]

    y = _form(x, *parameters)
    if library == "cuda" and not like_cudnn:
        # PyTorch's own kernel keeps any order of axes.
        y = Form.of(layout_of(torch.empty_like(x, device="meta")))
    forms = y, saved, saved, *[Layout("u8", (0,), (1,))] * (library == "cudnn")
    updates = (3, 4) if training and all(each is not None for each in parameters[2:]) else ()
    return plan_launch(add_with_reserve, forms, x, *arguments, updates=updates)


def _plan_native_forward(x: Tensor, *arguments: Any, like_cudnn: bool = False) -> Planned:
    if not arguments[4] and any(each is None for each in arguments[2:4]):
        raise UnservedError("it has no statistics")
    return _plan_forward(x.device.type, x, *arguments, like_cudnn=like_cudnn)


def _plan_backward(dy: Tensor, x: Tensor, weight: Maybe, *arguments: Any) -> Planned:
    """Returns dx, dweight and dbias, or None in the place of each that is not wanted."""
    _, _, saved_mean, _, training, eps, wanted = arguments
    if x.numel() == 0 or not any(wanted):
        raise UnservedError("it has nothing to do")
    if not (training and saved_mean is not None and saved_mean.element_size() == 2):
        forms = (_form(x), _ROW, _ROW)
        kept = [form if flag else None for form, flag in zip(forms, wanted, strict=True)]
        return plan_launch(_add_backward, kept, dy, x, weight, *arguments)

    # Statistics saved in 16 bits are worked out again: a mean of 60 would be off by 0.125.
    moments = plan_launch(_add_training, (None, _ROW, _ROW), x, True, 0, eps)
    like = x.new_empty(x.shape[1], dtype=torch.float32)
    backward = _plan_backward(dy, x, weight, None, None, like, like, True, eps, wanted)

    def run(dy: Tensor, x: Tensor, weight: Maybe, *others: Any) -> Any:
        # A caller may have passed those of a larger batch.
        pairs = zip(moments(x)[1:], others[2:4], strict=True)
        wide = [exact.where(exact.to(saved.dtype) == saved, saved) for exact, saved in pairs]
        return backward(dy, x, weight, None, None, *wide)

    return run


def _plan_library_backward(x: Tensor, *arguments: Any) -> Planned:
    """cuDNN's and MIOpen's take x first, and only train."""

    def add(site: Site, x: Any, dy: Any, *others: Any) -> Sequence[Any]:
        return _add_backward(site, dy, x, *others[:5], True, others[5], None)

    if x.numel() == 0:
        raise UnservedError("it has nothing to do")
    return plan_launch(add, (_form(x), _ROW, _ROW), x, *arguments[:7])


def _save(ctx: Any, results: Sequence[Tensor], x: Tensor, weight: Maybe, *others: Maybe) -> None:
    running = (None, None) if ctx.settings[0] else others[1:]
    ctx.mark_non_differentiable(*results[1:])
    ctx.save_for_backward(x, weight, *running, *results[1:])


def _differentiate(ctx: Any, wanted: Sequence[bool], dy: Tensor, *_: Any) -> Any:
    training, _momentum, eps = ctx.settings
    return compute(_BACKWARD, dy, *ctx.saved_tensors, training, eps, wanted[:3])


_FORWARD = Rule("native_batch_norm", None, _plan_native_forward, 5, _save, _differentiate)
_BACKWARD = Rule("native_batch_norm_backward", _add_backward, _plan_backward, tensors=7)
RULES = [
    _FORWARD,
    _BACKWARD,
    Rule("cudnn_batch_norm", plan=partial(_plan_forward, "cudnn")),
    Rule("cudnn_batch_norm_backward", plan=_plan_library_backward),
    Rule("miopen_batch_norm", plan=partial(_plan_forward, "miopen")),
    Rule("miopen_batch_norm_backward", plan=_plan_library_backward),
    Rule("_native_batch_norm_legit_functional", _add_training),
    Rule("_native_batch_norm_legit.no_stats", _add_training),
    Rule("_native_batch_norm_legit_no_training", _add_inference),
]


# ---- As a function ----


def _plan_function(
    x: Tensor, _: bool, mean: Any, variance: Any, weight: Any, bias: Any, *settings: Any
) -> Planned:
    training, momentum, eps = settings
    tensors = weight, bias, mean, variance
    if is_compiled() or not all(isinstance(each, Tensor | None) for each in tensors):
        raise UnservedError("it is being compiled, or a parameter is not a tensor")
    if (
        not (isinstance(training, bool) and isinstance(momentum, Real) and isinstance(eps, Real))
        or float(eps) <= 0
    ):
        raise UnservedError(f"training, momentum and eps are {settings}")
    if len({each.dtype for each in tensors if each is not None}) > 1:
        raise UnservedError("its parameters have different types")
    like_cudnn = x.dtype != torch.bfloat16 and weight is not None and bias is not None
    rule = replace(_FORWARD, plan=partial(_plan_native_forward, like_cudnn=like_cudnn))
    normalize = prepare(rule, x, *tensors, *settings)

    def run(x: Tensor, mean: Any, variance: Any, weight: Maybe, bias: Maybe) -> Tensor:
        learns = mean is not None and (mean.requires_grad or variance.requires_grad)
        if learns and torch.is_grad_enabled():
            return in_pytorch(functional.batch_norm, x, mean, variance, weight, bias, *settings)
        return normalize(x, weight, bias, mean, variance)[0]

    return run


BATCH_NORM = Operator("batch_norm", functional.batch_norm, _plan_function, other_tensors=4)
