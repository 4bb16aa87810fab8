"""Batch norm: ATen's operators beneath autograd, and torch.nn.functional's function."""

from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional

from sailfin import _core
from sailfin._batch_norm import NormParameters, add_batch_norm, add_batch_norm_backward
from sailfin._errors import Error, Status
from sailfin._graph import Layout
from sailfin._pointwise import add_cast
from sailfin.torch._dispatch import Operator, Planned, UnservedError, find, in_pytorch
from sailfin.torch._internals import direct_apply, is_compiled
from sailfin.torch._launch import handle_for
from sailfin.torch._layouts import DTYPES, layout_of, packed, suggests_channels_last

Maybe = Tensor | None


class _Problem:
    """A graph whose inputs are those of some tensors that are not None."""

    def __init__(self, **tensors: Maybe) -> None:
        self.graph = _core.Graph()
        given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        self._device = given["x"].device
        if any(tensor.device != self._device for tensor in given.values()):
            raise UnservedError("its tensors are on different devices")
        self._names = list(tensors)
        self._inputs = {
            name: self.graph.input(name, layout_of(each)) for name, each in given.items()
        }

    def __getitem__(self, name: str) -> Any:
        return self._inputs.get(name)

    def like_x(self, image: _core.Tensor) -> _core.Tensor:
        """In the memory format that PyTorch gives its results."""
        x = Layout(*self["x"].layout)
        if self._device.type == "cuda" and x.strides == (1, x.shape[0]):
            return image
        channels_last = len(x.shape) in (4, 5) and suggests_channels_last(x.shape, x.strides)
        wanted = packed(x, channels_last=channels_last)
        return (
            image
            if wanted.has_order_of(Layout(*image.layout))
            else add_cast(self.graph, image, wanted)
        )

    def launch(
        self, results: Sequence[_core.Tensor], in_place: Sequence[_core.Tensor] = ()
    ) -> Planned:
        """It takes the inputs, None or not, and then the tensors for `in_place`."""
        for result in (*results, *in_place):
            self.graph.output(result)
        uids = [
            each.uid if each else 0 for each in (*map(self._inputs.get, self._names), *in_place)
        ]
        outputs = [(each.uid, each.shape, each.layout[2], DTYPES[each.dtype]) for each in results]
        return _core.TorchLaunch(
            self.graph.build(handle_for(self._device)), uids, outputs, self._device
        )


def _given(*tensors: Maybe) -> list[Tensor]:
    return [each for each in tensors if each is not None]


def _plan_forward(
    x: Tensor, _: bool, weight: Maybe, bias: Maybe, mean: Maybe, variance: Maybe, *settings: Any
) -> Planned:
    """Returns y, the saved mean and the saved inverse_std."""
    training, momentum, eps = settings
    if x.numel() == 0 or (training and x.numel() == x.shape[1:2].numel()):
        raise UnservedError("a channel has too few values")
    p = _Problem(x=x, weight=weight, bias=bias, mean=mean, variance=variance)
    parameters = NormParameters(p["weight"], p["bias"], p["mean"], p["variance"])
    y, *statistics = filter(
        None, add_batch_norm(p.graph, p["x"], parameters, training, eps, momentum)
    )
    if not training:
        infer = p.launch([p.like_x(y)])
        return lambda *tensors: (
            infer(*tensors),
            *_unused_statistics(tensors[0], *tensors[3:], eps=eps),
        )
    # On a CPU, PyTorch saves its statistics in the parameters' type.
    dtype = next((each.dtype for each in _given(weight, bias, mean)), x.dtype)
    if x.is_cpu and dtype.itemsize == 2:
        statistics[:2] = [
            add_cast(p.graph, each, Layout(p["x"].dtype, each.shape)) for each in statistics[:2]
        ]
    if mean is None:
        return p.launch([p.like_x(y), *statistics[:2]])
    train = p.launch([p.like_x(y), *statistics[:2]], statistics[2:])

    def run(*tensors: Tensor) -> Any:
        try:
            return train(*tensors, *tensors[3:])
        except Error as error:
            if error.status is not Status.BAD_ARGUMENT:
                raise
        # Unlike a plan, PyTorch lets the running statistics share memory with any argument.
        updated = [each.new_empty_strided(each.shape, each.stride()) for each in tensors[3:]]
        results = train(*tensors, *updated)
        for running, values in zip(tensors[3:], updated, strict=True):
            running.data.copy_(values)
        return results

    return run


def _unused_statistics(
    x: Tensor, mean: Tensor, variance: Tensor, *, eps: float
) -> tuple[Tensor, ...]:
    """What PyTorch saves outside training. On a GPU, its backward may read them."""
    if x.is_cpu:
        return mean.new_empty(0), mean.new_empty(0)
    wide = torch.promote_types(x.dtype, torch.float32)
    return mean.to(wide, copy=True), (variance.to(wide) + eps).rsqrt()


def _plan_backward(dy: Tensor, _: bool, x: Tensor, weight: Maybe, *arguments: Any) -> Planned:
    """Returns dx, dweight and dbias, or None in the place of each that is not wanted."""
    mean, variance, saved_mean, inverse_std, training, eps, wanted = arguments
    if x.numel() == 0 or not any(wanted):
        raise UnservedError("it has nothing to do")
    if training and saved_mean is not None and saved_mean.element_size() == 2:
        return _plan_backward_unrounded(dy, x, weight, *arguments)
    first = 5 if training else 3
    p = _Problem(
        dy=dy,
        x=x,
        weight=weight,
        mean=saved_mean if training else mean,
        spread=inverse_std if training else variance,
    )
    spread = {"inverse_std" if training else "variance": p["spread"]}
    parameters = NormParameters(p["weight"], None, p["mean"], **spread)
    dx, *others = add_batch_norm_backward(p.graph, p["dy"], p["x"], parameters, training, eps)
    results = [each for each, flag in zip((p.like_x(dx), *others), wanted, strict=True) if flag]
    launch = p.launch(results)

    def run(*tensors: Maybe) -> tuple[Maybe, ...]:
        gradients = launch(*tensors[:3], *tensors[first : first + 2])
        if len(results) == 3:
            return gradients
        remaining = iter([gradients] if len(results) == 1 else gradients)
        return tuple(next(remaining) if flag else None for flag in wanted)

    return run


def _plan_backward_unrounded(dy: Tensor, x: Tensor, weight: Maybe, *arguments: Any) -> Planned:
    """Statistics saved in 16 bits are worked out again: a mean of 60 would be off by 0.125."""
    *_, eps, wanted = arguments
    p = _Problem(x=x)
    results = add_batch_norm(p.graph, p["x"], NormParameters(), True, eps, 0)
    moments = p.launch([*filter(None, results[1:])])
    like = x.new_empty(x.shape[1], dtype=torch.float32)
    backward = _plan_backward(dy, False, x, weight, None, None, like, like, True, eps, wanted)

    def run(dy: Tensor, x: Tensor, weight: Maybe, *statistics: Tensor) -> Any:
        # A caller may have passed those of a larger batch.
        pairs = zip(moments(x), statistics[2:], strict=True)
        wide = [exact.where(exact.to(saved.dtype) == saved, saved) for exact, saved in pairs]
        return backward(dy, x, weight, None, None, *wide)

    return run


def _plan_cudnn_forward(x: Tensor, tf32: bool, *arguments: Any) -> Planned:
    *tensors, training, momentum, eps = arguments
    # Autograd saves it, in later calls too.
    with torch.inference_mode(False):
        reserve = torch.empty(0, dtype=torch.uint8, device=x.device)
    if training:
        train = _plan_forward(x, tf32, *arguments)
        return lambda *tensors: (*train(*tensors), reserve)
    p = _Problem(x=x, **dict(zip(("weight", "bias", "mean", "variance"), tensors, strict=True)))
    parameters = NormParameters(p["weight"], p["bias"], p["mean"], p["variance"])
    infer = p.launch(
        [p.like_x(add_batch_norm(p.graph, p["x"], parameters, False, eps, momentum)[0])]
    )
    return lambda x, weight, *others: (
        infer(x, weight, *others),
        weight.new_empty(0),
        weight.new_empty(0),
        reserve,
    )


def _plan_cudnn_backward(x: Tensor, tf32: bool, dy: Tensor, *arguments: Any) -> Planned:
    *tensors, eps, _ = arguments
    run = _plan_backward(dy, tf32, x, *tensors, True, eps, (True, True, True))
    return lambda x, dy, *others: run(dy, x, *others)


def _plan_miopen_forward(x: Tensor, tf32: bool, *arguments: Any) -> Planned:
    """It differs from cuDNN's operator only in having no reserve space."""
    run = _plan_cudnn_forward(x, tf32, *arguments)
    return lambda *tensors: run(*tensors)[:3]


def _plan_miopen_backward(x: Tensor, tf32: bool, dy: Tensor, *arguments: Any) -> Planned:
    return _plan_cudnn_backward(x, tf32, dy, *arguments, None)


# Each has its name, its planner, and how many of its first arguments are tensors.
LEAVES: list[tuple[str, Planned, int]] = [
    ("native_batch_norm", _plan_forward, 5),
    ("native_batch_norm_backward", _plan_backward, 7),
    ("cudnn_batch_norm", _plan_cudnn_forward, 5),
    ("cudnn_batch_norm_backward", _plan_cudnn_backward, 7),
    ("miopen_batch_norm", _plan_miopen_forward, 5),
    ("miopen_batch_norm_backward", _plan_miopen_backward, 7),
]


class SailfinBatchNorm(Function):
    @staticmethod
    def forward(ctx: Any, run: Planned, settings: tuple[bool, float], *tensors: Maybe) -> Tensor:
        x, weight, _, mean, variance = tensors
        y, *saved = run(*tensors)
        ctx.settings = settings
        ctx.save_for_backward(
            x, weight, *((None, None) if settings[0] else (mean, variance)), *saved
        )
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Maybe, ...]:
        tensors = dy, *ctx.saved_tensors
        settings = *ctx.settings, ctx.needs_input_grad[2:5]
        # Only PyTorch's own operator has a second derivative.
        if not torch.is_grad_enabled() and (
            run := find("batch norm's backward", _plan_backward, dy, False, *tensors[1:], *settings)
        ):
            return None, None, *run(*tensors), None, None
        gradients = in_pytorch(torch.ops.aten.native_batch_norm_backward, *tensors, *settings)
        return None, None, *gradients, None, None


_apply = direct_apply(SailfinBatchNorm)


def _plan_function(
    x: Tensor, _: bool, mean: Any, variance: Any, weight: Any, bias: Any, *settings: Any
) -> Planned:
    training, momentum, eps = settings
    tensors = weight, bias, mean, variance
    if is_compiled() or not all(each is None or isinstance(each, Tensor) for each in tensors):
        raise UnservedError("it is being compiled, or a parameter is not a tensor")
    if (
        not (isinstance(training, bool) and isinstance(momentum, Real) and isinstance(eps, Real))
        or float(eps) <= 0
    ):
        raise UnservedError(f"training, momentum and eps are {settings}")
    if len({each.dtype for each in _given(*tensors)}) > 1:
        raise UnservedError("its parameters have different types")
    apply = partial(_apply, _plan_forward(x, False, *tensors, *settings), (training, eps))

    def run(x: Tensor, mean: Maybe, variance: Maybe, weight: Maybe, bias: Maybe) -> Tensor:
        if torch.is_grad_enabled() and any(each.requires_grad for each in _given(mean, variance)):
            return in_pytorch(functional.batch_norm, x, mean, variance, weight, bias, *settings)
        return apply(x, weight, bias, mean, variance)

    return run


BATCH_NORM = Operator("batch_norm", functional.batch_norm, _plan_function, other_tensors=4)
