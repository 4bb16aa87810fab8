"""Batch norm against PyTorch's, as a function and under enable()."""

import copy
import re
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import gradcheck, gradgradcheck

import sailfin
import sailfin.torch
from sailfin.torch import functional as sf
from support import channels_last, served, storage_of

NAMES = ("running_mean", "running_var", "weight", "bias")
either_mode = pytest.mark.parametrize("training", [True, False], ids=["training", "inference"])


def parameters_for(x, names=NAMES, dtype=None):
    def draw():
        return (torch.rand(x.shape[1], device=x.device) + 0.5).to(dtype or x.dtype)

    return {name: draw() if name in names else None for name in NAMES}


def outcome(module, x, parameters, *, learns=("input", "weight", "bias"), dy=None, **settings):
    """y, the running statistics after it, and the gradients of what learns."""
    given = {name: each if each is None else each.clone() for name, each in parameters.items()}
    given["input"] = x.detach()
    leaves = [given[name].requires_grad_() for name in learns if given[name] is not None]
    y = module.batch_norm(**given, **settings)
    if dy is None:
        dy = (torch.arange(y.numel()) % 7 - 2).view(y.shape).to(y)
    return y, given["running_mean"], given["running_var"], *torch.autograd.grad(y, leaves, dy)


def check(ours, x, parameters, **settings):
    with ours() as module, served():
        actual = outcome(module, x, parameters, **settings)
    expected = outcome(F, x, parameters, **settings)
    torch.testing.assert_close(actual, expected)
    assert storage_of(actual[0]) == storage_of(expected[0])


def doubles(*shape, device="cpu"):
    return torch.randn(shape, dtype=torch.float64, device=device)


@either_mode
@pytest.mark.parametrize("shape", [(9, 5), (3, 5, 7), (3, 5, 4, 6), (4, 5, 1, 1), (2, 1, 3, 4, 2)])
def test_any_rank_and_layout(device, ours, shape, training):
    x = doubles(*shape, device=device)
    sliced = channels_last(torch.cat([x, x], 1))[:, : shape[1]]
    for each in (x, channels_last(x), sliced, x.mT.contiguous().mT, x[:, :1].expand(shape)):
        check(ours, each, parameters_for(x), training=training, momentum=0.3, eps=0.01)


@either_mode
@pytest.mark.parametrize("shape", [(9, 5), (3, 5, 7), (3, 5, 4, 6), (4, 5, 1, 1)])
def test_without_cudnn_a_gpu_keeps_the_order_of_axes(cuda, switch, shape, training):
    """As it does in bf16."""
    switch(torch.backends.cudnn, "enabled", False)
    x = doubles(*shape, device=cuda)
    transposed = x.mT.contiguous().mT
    for each in (x, channels_last(x), transposed, transposed[:, :3], x[:, :1].expand(shape)):
        parameters = parameters_for(each)
        expected = outcome(F, each, parameters, training=training)[0]
        with sailfin.torch.enable(), served():
            actual = outcome(F, each, parameters, training=training)[0]
        torch.testing.assert_close(actual, expected)
        assert storage_of(actual) == storage_of(expected)


@either_mode
def test_a_transposed_sequence_as_an_image_stays_channels_last(ours, training):
    x = doubles(3, 7, 5, device="cpu").mT.unsqueeze(3)
    parameters = parameters_for(x)
    with ours() as module, served():
        actual = outcome(module, x, parameters, training=training)
    assert storage_of(actual[0]) == storage_of(outcome(F, x, parameters, training=training)[0])
    # PyTorch's own gradients are wrong for these strides.
    torch.testing.assert_close(actual, outcome(F, x.contiguous(), parameters, training=training))


@pytest.mark.parametrize("names", [(), ("weight",), ("bias",), NAMES[:2], NAMES[2:]], ids=str)
def test_parameters_are_optional(device, ours, names):
    x = doubles(3, 4, 5, 5, device=device)
    parameters = parameters_for(x, names)
    with ours() as module, served():
        actual = outcome(module, x, parameters, training=True)
    # On a GPU, PyTorch fails for a bias with no weight.
    on_cpu = {name: each if each is None else each.cpu() for name, each in parameters.items()}
    expected = outcome(F, x.cpu(), on_cpu, training=True)
    torch.testing.assert_close(actual, expected, check_device=False)


@either_mode
@pytest.mark.parametrize("learns", [("input",), ("weight",), ("bias",), ("input", "bias")], ids=str)
def test_only_the_gradients_that_are_wanted(device, ours, learns, training):
    x = doubles(3, 4, 5, 5, device=device)
    check(ours, x, parameters_for(x), training=training, learns=learns)


def test_a_gradient_that_is_broadcast(device, ours):
    x = doubles(3, 4, 5, 5, device=device)
    check(ours, x, parameters_for(x), training=True, dy=x[0, 0].expand_as(x))


@either_mode
@pytest.mark.parametrize(
    ("dtype", "parameter_dtype"),
    [
        (torch.float32, torch.float32),
        (torch.bfloat16, torch.float32),
        (torch.bfloat16, torch.bfloat16),
        (torch.float16, torch.float32),
        (torch.float16, torch.float16),
    ],
)
def test_narrow_types_are_close_to_exact(device, ours, dtype, parameter_dtype, training):
    x = channels_last(torch.randn(4, 8, 6, 6, device=device).to(dtype))
    parameters = parameters_for(x, dtype=parameter_dtype)
    with ours() as module, served():
        actual = outcome(module, x, parameters, training=training)
    stock = outcome(F, x, parameters, training=training)
    wide = {name: each.double() for name, each in parameters.items()}
    exact = outcome(F, x.double(), wide, training=training)
    for result, like, truth in zip(actual, stock, exact, strict=True):
        assert result.dtype == like.dtype
        assert (result - truth).abs().max() <= 8 * torch.finfo(dtype).eps * truth.abs().max()


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_a_mean_that_dwarfs_the_spread(device, ours, layout):
    x = layout(torch.randn(16, 4, 32, 32, device=device) + 10_000)
    parameters = parameters_for(x)
    wide = {name: each.double() for name, each in parameters.items()}
    with ours() as module, served():
        y, mean, variance, dx, *_ = outcome(module, x, parameters, training=True, momentum=1.0)
    exact = outcome(F, x.double(), wide, training=True, momentum=1.0)
    # The mean is an f32 too, whose last bit is a thousandth of the spread. In dx, that is
    # multiplied by the distance from the mean, which reaches five spreads.
    torch.testing.assert_close(y, exact[0], rtol=0, atol=2e-3, check_dtype=False)
    torch.testing.assert_close(dx, exact[3], rtol=0, atol=1e-2, check_dtype=False)
    torch.testing.assert_close((mean, variance), exact[1:3], rtol=1e-4, atol=0, check_dtype=False)


@pytest.mark.parametrize("names", [NAMES, ()], ids=["with parameters", "without"])
@pytest.mark.parametrize("wide_parameters", [True, False])
@pytest.mark.parametrize("way", ["functional", "enabled", "compiled"])
def test_gradients_in_16_bits_far_from_zero(device, way, wide_parameters, names):
    x = (torch.randn(6, 5, 7, 7, device=device) + 60).bfloat16()
    dy = (torch.randn_like(x) + 1).bfloat16()
    parameters = parameters_for(x, names, torch.float32 if wide_parameters else None)
    torch.compiler.reset()
    compiled = torch.compile(lambda **given: F.batch_norm(**given), backend="sailfin")  # noqa: PLW0108
    module = {"functional": sf, "enabled": F, "compiled": SimpleNamespace(batch_norm=compiled)}[way]
    with sailfin.torch.enable(strict=True) if way == "enabled" else nullcontext(), served():
        actual = outcome(module, x, parameters, dy=dy, training=True)
    wide = {name: each if each is None else each.double() for name, each in parameters.items()}
    exact = outcome(F, x.double(), wide, dy=dy.double(), training=True)
    for result, truth in zip(actual[3:], exact[3:], strict=True):
        assert (result - truth).abs().max() <= 5e-3 * truth.abs().max()


@pytest.mark.parametrize("side", [4, 256])
def test_gradients_of_16_bit_parameters_are_sums_rounded_once(device, side):
    x, dy = torch.randint(-2, 3, (2, 2, 8, side, side), device=device).bfloat16()
    weight, zeros, ones = x.new_ones(8), torch.zeros(8, device=device), torch.ones(8, device=device)
    arguments = dy, x, weight, None, None, zeros, ones, True, 1e-5, [True] * 3
    with sailfin.torch.enable(strict=True), served():
        _, *actual = torch.ops.aten.native_batch_norm_backward(*arguments)
    expected = [each.sum((0, 2, 3), dtype=torch.float32).bfloat16() for each in (dy * x, dy)]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_backward_uses_the_statistics_that_it_is_given():
    x, dy = torch.randn(2, 4, 3, 5).bfloat16()
    weight, mean, inverse_std = torch.tensor([[1.0], [3], [0.5]]).repeat(1, 3).bfloat16()
    arguments = dy, x, weight, None, None, mean, inverse_std, True, 1e-5, [True] * 3
    with sailfin.torch.enable(strict=True), served():
        actual = torch.ops.aten.native_batch_norm_backward(*arguments)
    expected = torch.ops.aten.native_batch_norm_backward(*arguments)
    torch.testing.assert_close(actual, expected, rtol=0.02, atol=0.02)


def test_a_plan_from_inference_mode_serves_training(device):
    x, norm = torch.randn(4, 3, 5, 7, device=device), nn.BatchNorm2d(3, device=device)
    expected = torch.autograd.grad(norm(x).sin().sum(), norm.weight)
    with sailfin.torch.enable(strict=True), served():
        with torch.inference_mode():
            norm(x)
        actual = torch.autograd.grad(norm(x).sin().sum(), norm.weight)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@either_mode
def test_second_derivatives(device, ours, training):
    x = doubles(3, 2, 2, device=device)
    mean, variance, weight, bias = parameters_for(x).values()
    leaves = [each.requires_grad_() for each in (x, weight, bias)]
    with ours() as module:

        def normalize(x, weight, bias):
            return module.batch_norm(x, mean.clone(), variance.clone(), weight, bias, training)

        assert gradcheck(normalize, leaves)
        assert gradgradcheck(normalize, leaves, fast_mode=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.BatchNorm2d(4),
        lambda: nn.BatchNorm2d(4, momentum=None),
        lambda: nn.BatchNorm2d(4, affine=False, track_running_stats=False),
        lambda: nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
    ],
)
def test_a_module_trains_and_then_infers(device, make):
    batches = doubles(3, 2, 4, 5, 5, device=device)

    def history(module):
        outputs = [module(x) for x in batches]
        with torch.inference_mode():
            return outputs, module.eval()(batches[0]), module.state_dict()

    stock = make().to(batches)
    with sailfin.torch.enable(strict=True), served():
        actual = history(copy.deepcopy(stock))
    torch.testing.assert_close(actual, history(stock))


def test_one_tensor_may_stand_in_for_both_statistics(device, ours):
    x = doubles(3, 4, 5, device=device)
    unused = x.new_zeros(4)
    with ours() as module, served():
        y = module.batch_norm(x, unused, unused, training=True)
    torch.testing.assert_close(y, F.batch_norm(x, None, None, training=True))


def test_autocast_keeps_the_type(device, ours):
    x = torch.randn(4, 3, 5, 5, device=device).bfloat16()
    parameters = parameters_for(x, dtype=torch.float32)
    with torch.autocast(device, torch.bfloat16):
        with ours() as module, served():
            actual = module.batch_norm(x, **parameters)
        torch.testing.assert_close(actual, F.batch_norm(x, **parameters))


@pytest.mark.parametrize(("shape", "momentum"), [((0, 3, 4), 0.1), ((2, 3, 4), 1.5)])
def test_what_sailfin_refuses_goes_to_pytorch(ours, shape, momentum):
    x = doubles(*shape)
    parameters = parameters_for(x)
    with ours() as module:
        actual = outcome(module, x, parameters, training=True, momentum=momentum)
    torch.testing.assert_close(actual, outcome(F, x, parameters, training=True, momentum=momentum))


@pytest.mark.parametrize(
    "change",
    [
        {"input": torch.ones(1, 3)},
        {"input": torch.ones(3)},
        {"input": torch.ones(2, 3, dtype=torch.int64)},
        {"input": torch.ones(2, 3, dtype=torch.float64)},
        {"weight": torch.ones(4)},
        {"bias": torch.ones(3, dtype=torch.float64)},
        {"bias": 1.0},
        {"running_var": None},
        {"running_mean": None, "running_var": None, "training": False},
        {"running_mean": torch.ones(3, requires_grad=True)},
        {"momentum": None},
    ],
    ids="-".join,
)
def test_errors_are_pytorchs(ours, change):
    x = torch.ones(2, 3)
    arguments = {"input": x, **parameters_for(x), "training": True, **change}
    with pytest.raises((RuntimeError, ValueError, TypeError, IndexError)) as stock:
        F.batch_norm(**arguments)
    with ours() as module, pytest.raises(stock.type, match=re.escape(str(stock.value))):
        module.batch_norm(**arguments)


def test_it_compiles_as_pytorchs_own():
    x = doubles(4, 3, 5)
    parameters = parameters_for(x)
    compiled = torch.compile(sf.batch_norm, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(x, **parameters), F.batch_norm(x, **parameters))
