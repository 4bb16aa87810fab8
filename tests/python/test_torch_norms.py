"""Norms, softmax, resize and pad, through functional and under enable()."""

import itertools
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import sailfin.torch
from sailfin.torch import functional as sf
from support import as_tuple, assert_same, channels_last, deterministic, refused, served, storage_of

LAYOUTS = [
    torch.clone,
    channels_last,
    lambda x: x.mT.contiguous().mT,
    lambda x: channels_last(torch.cat([x, x], 1))[:, : x.shape[1]],
    lambda x: x[:1].expand_as(x),
]


def call(name, *arguments, **named):
    return lambda f, x, *_: getattr(f, name)(x, *arguments, **named)


# Each takes the module, an x of [2, 6, 6...], and a weight and a bias of [6]. Then x's ranks.
NORMS = {
    "group": (lambda f, x, w, b: f.group_norm(x, 2, w, b), (2, 3, 4, 5)),
    "bare group": (call("group_norm", 3), (4,)),
    "instance": (lambda f, x, w, b: f.instance_norm(x, weight=w, bias=b), (3, 4, 5)),
    "layer": (lambda f, x, w, b: f.layer_norm(x, [6], w, b), (2, 4)),
    "bare layer": (call("layer_norm", (6, 6), eps=0.1), (4,)),
    "rms": (lambda f, x, w, b: f.rms_norm(x, [6], w), (3, 4)),
}
RESAMPLINGS = {
    "nearest": (call("interpolate", scale_factor=2), (3, 4, 5)),
    "nearest-exact": (call("interpolate", 9, mode="nearest-exact"), (3, 4, 5)),
    "linear": (call("interpolate", scale_factor=1.7, mode="linear"), (3,)),
    "bilinear": (call("interpolate", (4, 9), mode="bilinear", align_corners=True), (4,)),
    "trilinear": (call("interpolate", scale_factor=(1, 0.6, 2), mode="trilinear"), (5,)),
    "bicubic": (call("interpolate", None, 1.4, "bicubic", recompute_scale_factor=True), (4,)),
    "smooth bilinear": (call("interpolate", (2, 4), mode="bilinear", antialias=True), (4,)),
    "smooth bicubic": (call("interpolate", (4, 9), mode="bicubic", antialias=True), (4,)),
    **{
        f"{mode} {axes}": (call("pad", [2, -1, 0, 3, 1, 1][: 2 * axes], mode), (axes + 1, axes + 2))
        for mode in ("reflect", "replicate", "circular")
        for axes in (1, 2, 3)
    },
}
ROUTED = NORMS | RESAMPLINGS
LAYERS = ROUTED | {
    "constant": (call("pad", (1, -2, 0, 1), value=3), (2, 4, 5)),
    "crop": (call("pad", (-1, -2)), (4,)),
    "softmax": (call("softmax", 1), (2, 4)),
    "log_softmax": (call("log_softmax", -1), (4,)),
}


def inputs(device, rank=4, dtype=torch.float64):
    x = torch.randn(2, *[6] * (rank - 1), device=device) + 1
    return [each.to(dtype) for each in (x, *torch.randn(2, 6, device=device))]


def passes(layer, f, *tensors):
    leaves = [each.detach().requires_grad_() for each in tensors]
    y = layer(f, *leaves)
    dy = torch.arange(y.numel()).sin().bfloat16().view(y.shape).to(y)
    gradients = torch.autograd.grad(y, leaves, dy, allow_unused=True)
    return [y, *(each for each in gradients if each is not None)]


def check(device, name, scope, module):
    layer, ranks = LAYERS[name]
    for rank, layout in itertools.product(ranks, LAYOUTS):
        x, *parameters = inputs(device, rank)
        x = layout(x)
        # Under autograd, a small channels-last RMS norm on a GPU stays PyTorch's own formula.
        is_formula = (module, name, x.is_cuda, rank) == (F, "rms", True, 4) and x.stride(1) == 1
        with scope():
            with served():
                y = layer(module, x, *parameters)
            with nullcontext() if is_formula else served():
                actual = passes(layer, module, x, *parameters)
        assert_same(y, layer(F, x, *parameters))
        assert storage_of(actual[0]) == storage_of(y)
        exact = passes(layer, F, *(each.cpu().contiguous() for each in (x, *parameters)))
        torch.testing.assert_close(actual, exact, check_device=False)


@pytest.mark.parametrize("name", ROUTED)
def test_gradients_have_pytorchs_strides_under_enable(device, name):
    """A gradient penalty views them."""
    layer, ranks = ROUTED[name]
    for rank, layout in itertools.product(ranks, LAYOUTS[:3]):
        x, *parameters = inputs(device, rank)
        with sailfin.torch.enable():
            dx = passes(layer, F, layout(x), *parameters)[1]
        assert storage_of(dx) == storage_of(passes(layer, F, layout(x), *parameters)[1])


@pytest.mark.parametrize("name", LAYERS)
def test_functional_has_pytorchs_values_and_strides(device, name):
    check(device, name, nullcontext, sf)


@pytest.mark.parametrize("name", ROUTED)
def test_enable_has_pytorchs_values_and_strides(device, name):
    check(device, name, partial(sailfin.torch.enable, strict=True), F)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if any(part in str(function) for part in ("_norm", "upsample", "_pad")):
            self.calls.append(partial(function, *args, **kwargs or {}))
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(
    "name", [name for name in ROUTED if "circ" not in name and name != "instance"]
)
def test_atens_operators_return_what_pytorchs_do(device, name):
    """Compiled code relies on the type and strides of every result, forward and backward."""
    layer, ranks = ROUTED[name]
    for rank, layout in itertools.product(ranks, LAYOUTS[:2]):
        x, *parameters = inputs(device, rank, torch.float32 if "smooth" in name else torch.bfloat16)
        with Recorder() as recorder:
            y = layer(
                F, layout(x).requires_grad_(), *(each.requires_grad_() for each in parameters)
            )
            y.backward(layout(torch.randn_like(y)))
        for again in recorder.calls:
            with torch.no_grad():
                with sailfin.torch.enable(strict=True), served():
                    actual = again()
                pairs = zip(as_tuple(actual), as_tuple(again()), strict=True)
            for ours, theirs in [pair for pair in pairs if pair[1] is not None]:
                assert_same(ours, theirs, rtol=0, atol=0.05 * theirs.abs().max().item())


@pytest.mark.parametrize("name", [*NORMS, "bicubic", "softmax"])
def test_16_bits_are_no_less_accurate_than_pytorchs(device, ours, name):
    layer = LAYERS[name][0]
    tensors = inputs(device, dtype=torch.bfloat16)
    exact = passes(layer, F, *(each.double() for each in tensors))
    with ours() as module:
        actual = passes(layer, module, *tensors)
    for a, b, right in zip(actual, passes(layer, F, *tensors), exact, strict=True):
        assert a.dtype == b.dtype
        assert (a - right).norm() <= max(1.5 * (b - right).norm(), right.norm() / 256)


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
@pytest.mark.parametrize("name", LAYERS)
def test_autocast_gives_pytorchs_types(device, ours, name):
    layer, ranks = LAYERS[name]
    x, *parameters = inputs(device, ranks[-1], torch.float32)
    x = x if "smooth" in name and device == "cpu" else x.bfloat16()
    with torch.autocast(device, torch.bfloat16):
        with ours() as module:
            actual = passes(layer, module, x, *parameters)
        expected = passes(layer, F, x, *parameters)
    for a, b in zip(actual, expected, strict=True):
        torch.testing.assert_close(a, b, rtol=0, atol=0.05 * b.abs().max().item())


@pytest.mark.parametrize(
    "name", [*NORMS, "bicubic", "reflect 2", "circular 2", "constant", "softmax"]
)
def test_second_derivatives(device, ours, name):
    tensors = [each.requires_grad_() for each in inputs(device)]
    with ours() as module:
        layer = partial(LAYERS[name][0], module)
        assert gradcheck(layer, tensors, fast_mode=True, check_batched_grad=True)
        assert gradgradcheck(layer, tensors, fast_mode=True)


@pytest.mark.parametrize("name", ["group", "instance", "layer", "rms"])
def test_parameters_learn_from_an_input_that_does_not(device, ours, name):
    layer, (x, w, b) = NORMS[name][0], inputs(device)
    with ours() as module:
        layer(module, x, w, b)
        actual = passes(lambda f, w: layer(f, x, w, b), module, w)
    torch.testing.assert_close(actual, passes(lambda f, w: layer(f, x, w, b), F, w))


@pytest.mark.parametrize("name", RESAMPLINGS)
def test_backward_runs_when_algorithms_must_be_deterministic(device, ours, name):
    layer, ranks = RESAMPLINGS[name]
    x = inputs(device, ranks[-1])[0]
    expected = passes(layer, F, x)
    with deterministic(), ours() as module, served():
        first, second = (passes(layer, module, x) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, expected)


@pytest.mark.parametrize("name", ["group", "instance", "rms", "bicubic", "circular 2"])
def test_either_pass_of_a_checkpoint_may_be_enabled(device, name):
    layer, tensors = partial(LAYERS[name][0], F), inputs(device)
    (expected,) = torch.autograd.grad(
        layer(tensors[0].requires_grad_(), *tensors[1:]).sin().sum(), tensors[0]
    )
    for first, second in itertools.permutations([sailfin.torch.enable, nullcontext]):
        with first():
            loss = checkpoint(lambda *each: layer(*each).sin(), *tensors, use_reentrant=False).sum()
        with second():
            torch.testing.assert_close(torch.autograd.grad(loss, tensors[0])[0], expected)


def test_a_large_channels_last_image_is_not_copied_for_a_norm(device):
    shape = (2, 16, 8, 8) if device == "cpu" else (2, 128, 128, 128)
    x = channels_last(torch.randn(shape, device=device)).requires_grad_()
    for layer in (F.instance_norm, *[partial(F.group_norm, num_groups=4)] * (device != "cpu")):
        expected = layer(x)
        with sailfin.torch.enable(strict=True), served():
            y = layer(x)
            saved = y.grad_fn.saved_tensors[0]
            (dx,) = torch.autograd.grad(y, x, expected.detach().sin())
        assert saved.data_ptr() == x.data_ptr()
        assert storage_of(dx) == storage_of(torch.autograd.grad(expected, x, y.detach())[0])
        assert_same(y, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "layer",
    [call("group_norm", 2), call("layer_norm", [400]), call("interpolate", 10, mode="linear")],
)
def test_a_cpu_leaves_nothing_to_pytorch_for_speed(layer):
    x = torch.randn(2, 4, 400, requires_grad=True)
    before = sailfin.stats()["runs"]
    with sailfin.torch.enable():
        layer(F, x).sum().backward()
    assert sailfin.stats()["runs"] - before == 2


def test_instance_norm_with_running_statistics_is_still_a_batch_norm(device):
    x = inputs(device)[0]
    ours, theirs = (torch.nn.InstanceNorm2d(6, track_running_stats=True).to(x) for _ in range(2))
    for mode in (torch.enable_grad, torch.inference_mode):
        with mode():
            with sailfin.torch.enable(strict=True), served():
                actual = ours(x), ours(x.detach().requires_grad_())
            expected = theirs(x), theirs(x)
        torch.testing.assert_close([actual, ours.running_var], [expected, theirs.running_var])


def test_rms_norms_default_epsilon_is_pytorchs(device):
    for dtype in (torch.bfloat16, torch.float32, torch.float64):
        x = (torch.randn(3, 8, device=device) * 1e-4).to(dtype)
        torch.testing.assert_close(sf.rms_norm(x, [8]), F.rms_norm(x, [8]))


@pytest.mark.parametrize(
    "mistake",
    [
        call("group_norm", 4),
        call("group_norm", 2, torch.ones(5)),
        call("layer_norm", [5]),
        call("layer_norm", [6], torch.ones(6, dtype=torch.float32)),
        call("instance_norm", use_input_stats=False),
        lambda f, x: f.instance_norm(x[..., :1, :1]),
        call("interpolate"),
        call("interpolate", 3, 2.0),
        call("interpolate", (3, 3, 3)),
        call("interpolate", 3, align_corners=True),
        call("interpolate", 3, mode="linear"),
        call("interpolate", 3, antialias=True),
        call("interpolate", scale_factor=0.1),
        call("pad", (6, 0, 0, 0), "reflect"),
        call("pad", (7, 0, 0, 0), "circular"),
        call("pad", (1, 1), "replicate"),
        call("pad", (1, 1, 1, 1), "reflect", 2.0),
        call("pad", (1, 1, 1)),
        call("pad", (-4, -4)),
        call("pad", (1, 1), "wrap"),
        call("softmax", 4),
    ],
)
def test_errors_are_pytorchs(device, ours, mistake):
    x = inputs(device)[0]
    with pytest.raises(Exception) as theirs:  # noqa: PT011
        mistake(F, x)
    with ours() as module, pytest.raises(theirs.type) as raised:
        mistake(module, x)
    assert str(raised.value) == str(theirs.value)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"scale_factor": 2.1}, "scale_factor 2.1 takes an extent of 4 to 8, .* by 2.1 or by 2;"),
        ({"scale_factor": 0.1}, r"an input of \[1, 2, 4, 4\] cannot be resized to \[0, 0\]"),
        ({"size": 8, "mode": "linear"}, "no mode 'linear' for 2 spatial axes"),
        ({"size": 8, "antialias": True}, "no antialiased mode 'nearest'"),
        ({"size": 8, "align_corners": True}, "align_corners is set, which mode 'nearest' does not"),
    ],
)
def test_a_refused_resize_says_why(settings, reason):
    with sailfin.torch.enable(strict=True), refused(reason, sailfin.Status.NOT_SUPPORTED):
        sf.interpolate(torch.ones(1, 2, 4, 4), **settings)


def test_the_advice_for_a_disputed_scale_works():
    x = torch.randn(1, 2, 4, 4)
    with served():
        y = sf.interpolate(x, scale_factor=2.1, recompute_scale_factor=True)
    assert torch.equal(y, F.interpolate(x, 8))
