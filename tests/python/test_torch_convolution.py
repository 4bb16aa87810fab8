"""Convolution under PyTorch."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck

import sailfin.torch
from sailfin import _core
from sailfin.torch import _convolution, grad
from sailfin.torch import functional as sf
from sailfin.torch._dispatch import plans
from support import channels_last, served, storage_of


def small_integers(*shape, device):
    """Sums of their products are exact, so each result is rounded only once."""
    return torch.randint(-1, 2, shape, device=device).bfloat16()


@pytest.mark.parametrize("layout", [torch.clone, channels_last], ids=["first", "last"])
@pytest.mark.parametrize(
    ("name", "x_shape", "w_shape", "options"),
    [
        ("conv2d", (4, 3, 40, 40), (32, 3, 7, 7), {"stride": 2, "padding": 3}),
        ("conv2d", (4, 64, 14, 14), (96, 64, 3, 3), {"padding": "same"}),
        ("conv2d", (4, 64, 14, 14), (64, 1, 5, 5), {"padding": 2, "groups": 64}),
        ("conv2d", (4, 64, 14, 14), (64, 8, 3, 3), {"stride": 2, "groups": 8}),
        ("conv1d", (2, 32, 300), (40, 32, 5), {"dilation": 3}),
        ("conv3d", (1, 16, 6, 9, 9), (24, 16, 3, 3, 3), {"padding": 1}),
        ("conv_transpose2d", (2, 48, 9, 9), (48, 48, 4, 4), {"stride": 2, "output_padding": 1}),
    ],
)
def test_layers_are_exact(device, layout, name, x_shape, w_shape, options):
    x, w = (layout(small_integers(*shape, device=device)) for shape in (x_shape, w_shape))
    tensors = [each.requires_grad_() for each in (x, w, small_integers(w_shape[0], device=device))]
    exact = [each.detach().double().requires_grad_() for each in tensors]
    expected = getattr(F, name)(*exact, **options)
    dy = layout(small_integers(*expected.shape, device=device))
    with served():
        y = getattr(sf, name)(*tensors, **options)
        actual = y, *torch.autograd.grad(y, tensors, dy)
    wanted = expected, *torch.autograd.grad(expected, exact, dy.double())
    for ours, theirs in zip(actual, wanted, strict=True):
        assert torch.equal(ours, theirs.round().bfloat16())
    if name == "conv2d":
        assert storage_of(y) == storage_of(layout(expected.contiguous()))


def test_gradients_by_themselves_follow_grad_output(device):
    x, w = small_integers(2, 16, 9, 9, device=device), small_integers(24, 16, 3, 3, device=device)
    dy = channels_last(small_integers(2, 24, 4, 4, device=device))
    with served():
        dx, dw = grad.conv2d_input(x.shape, w, dy, 2), grad.conv2d_weight(x, w.shape, dy, 2)
    assert torch.equal(dx, torch.nn.grad.conv2d_input(x.shape, w, dy, 2))
    assert torch.equal(dw, torch.nn.grad.conv2d_weight(x, w.shape, dy, 2))
    assert dx.stride(1) == dw.stride(1) == 1


def test_gradcheck(device):
    shapes = (2, 2, 5, 4), (4, 1, 2, 3), (4,)
    tensors = [
        torch.randn(each, dtype=torch.float64, device=device, requires_grad=True) for each in shapes
    ]

    def layer(*tensors):
        return sf.conv2d(*tensors, stride=(2, 1), padding=1, groups=2).sin()

    assert gradcheck(layer, tensors)
    assert gradgradcheck(layer, tensors, fast_mode=True)


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
@pytest.mark.parametrize("batch", [2, 0])
def test_only_the_bias_learns(device, ours, name, batch):
    x, w = small_integers(batch, 3, 5, 5, device=device), small_integers(3, 3, 2, 2, device=device)
    bias = small_integers(3, device=device).requires_grad_()
    with ours() as module, served():
        y = getattr(module, name)(x, w, bias)
        dy = small_integers(*y.shape, device=device)
        assert torch.equal(torch.autograd.grad(y, bias, dy)[0], dy.sum((0, 2, 3)))


def test_autocast(device):
    x, w = torch.ones(1, 8, 5, device=device), torch.ones(8, 8, 3, device=device)
    with torch.autocast(device, torch.bfloat16), served():
        y = sf.conv1d(x, w)
    assert (y.dtype, y.unique().tolist()) == (torch.bfloat16, [24])


def test_offsets_past_two_billion_elements_on_the_cpu():
    image, w = (
        small_integers(2, 8, 4, 5, 5, device="cpu"),
        small_integers(8, 8, 3, 3, 3, device="cpu"),
    )
    # Only the pages of the two images are ever touched.
    x = torch.empty_strided(image.shape, (2**31 + 8, *image.stride()[1:]), dtype=image.dtype)
    x.copy_(image)

    def results(x):
        return (
            sf.conv3d(x, w, padding=1),
            grad.conv3d_input(x.shape, w, x, padding=1),
            grad.conv3d_weight(x, w.shape, x, padding=1),
        )

    with served():
        assert all(map(torch.equal, results(x), results(image)))


def test_a_volume_of_more_than_two_billion_elements(cuda):
    if torch.cuda.mem_get_info()[0] < 30e9:
        pytest.skip("it needs 30 GB of GPU memory")
    image = channels_last(small_integers(1, 64, 32, 32, 32, device=cuda))
    w = channels_last(small_integers(64, 64, 3, 3, 3, device=cuda))
    x = image.movedim(1, -1).repeat(1030, 1, 1, 1, 1).movedim(-1, 1)
    with served():
        assert torch.equal(sf.conv3d(x, w, padding=1)[-1:], sf.conv3d(image, w, padding=1))
        dx, one = (grad.conv3d_input(each.shape, w, each, padding=1) for each in (x, image))
        assert torch.equal(dx[-1:], one)
        x[:-1] = 0
        dw, one = (grad.conv3d_weight(each, w.shape, each, padding=1) for each in (x, image))
        assert torch.equal(dw, one)


def layer_for_tensor_cores(device):
    """A smaller one is faster without them, and so exact under any setting."""
    x = torch.full((16, 32, 64, 64), 1 + 2**-15, device=device)
    return x, torch.ones(32, 32, 1, 1, device=device)


def test_enable_follows_the_tf32_setting(cuda, switch):
    x, w = layer_for_tensor_cores(cuda)
    for precision, expected in (("tf32", 32), ("ieee", 32 + 2**-10)):
        switch(torch.backends.cudnn.conv, "fp32_precision", precision)
        with sailfin.torch.enable(strict=True), served():
            assert F.conv2d(x, w).unique().tolist() == [expected]
            assert sf.conv2d(x, w).unique().tolist() == [expected]


@pytest.mark.parametrize(("matmul", "expected"), [("tf32", 32), ("ieee", 32 + 2**-10)])
def test_without_cudnn_tf32_follows_the_matmul_setting(cuda, switch, matmul, expected):
    x, w = layer_for_tensor_cores(cuda)
    switch(torch.backends.cudnn, "enabled", False)
    switch(torch.backends.cuda.matmul, "allow_tf32", matmul == "tf32")
    torch.compiler.reset()
    compiled = torch.compile(lambda x, w: F.conv2d(x, w), backend="sailfin")  # noqa: PLW0108
    with sailfin.torch.enable(strict=True), served():
        for convolve in (F.conv2d, sf.conv2d, compiled):
            assert convolve(x, w).unique().tolist() == [expected]


@pytest.mark.parametrize(("cudnn", "conv", "matmul"), list(product([False, True], repeat=3)))
def test_which_setting_allows_tf32(switch, cudnn, conv, matmul):
    switch(torch.backends.cudnn, "enabled", cudnn)
    switch(torch.backends.cudnn, "allow_tf32", conv)
    switch(torch.backends.cuda.matmul, "allow_tf32", matmul)
    assert _convolution.uses_tf32(torch.device("cuda")) == (conv if cudnn else matmul)
    assert not _convolution.uses_tf32(torch.device("cpu"))


@pytest.mark.parametrize("axes", [2, 3])
def test_strides_follow_the_switches_as_they_turn(device, ours, switch, axes):
    x = channels_last(torch.randn(16, 8, *[6] * axes, device=device))
    w = channels_last(torch.randn(8, 8, *[3] * axes, device=device))
    library = torch.backends.mkldnn if device == "cpu" else torch.backends.cudnn
    for on in (True, False, True):
        switch(library, "enabled", on)
        with ours() as module, served():
            y = getattr(module, f"conv{axes}d")(x, w)
        assert y.stride() == getattr(F, f"conv{axes}d")(x, w).stride()


@pytest.mark.parametrize(
    ("stride", "padding", "extra"), [(1, 0, 1), (1, 1, 3), (2, 4, 3), (2, 1, 2)]
)
def test_output_padding_below_only_the_dilation(device, ours, stride, padding, extra):
    x, w = (
        small_integers(*shape, device=device).double() for shape in ((2, 3, 6, 5), (3, 4, 3, 3))
    )

    def outcome(module, x, w):
        leaves = x.requires_grad_(), w.requires_grad_()
        y = module.conv_transpose2d(*leaves, None, stride, padding, (extra, 0), 1, 4)
        return y, *torch.autograd.grad(y.square().sum(), leaves)

    with ours() as module, served():
        actual = outcome(module, x, w)
    torch.testing.assert_close(actual, outcome(F, x, w))


@pytest.mark.parametrize("x_layout", [torch.clone, channels_last], ids=["first", "last"])
@pytest.mark.parametrize("w_layout", [torch.clone, channels_last], ids=["first", "last"])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_enable_keeps_memory_formats(device, x_layout, w_layout, axes):
    x = x_layout(torch.randn(2, 8, *[6] * axes, device=device)).requires_grad_()
    w = w_layout(torch.randn(8, 8, *[3] * axes, device=device)).requires_grad_()

    def formats():
        y = getattr(F, f"conv{axes}d")(x, w)
        return [each.stride() for each in (y, *torch.autograd.grad(y, (x, w), torch.ones_like(y)))]

    expected = formats()
    with sailfin.torch.enable(strict=True), served():
        assert formats() == expected


def test_enable_gives_second_gradients(device):
    shapes = (1, 2, 4, 3), (2, 2, 2, 2)
    tensors = [
        torch.randn(s, dtype=torch.float64, device=device, requires_grad=True) for s in shapes
    ]
    with sailfin.torch.enable(strict=True), served():
        for layer in (F.conv2d, F.conv_transpose2d):
            assert gradgradcheck(partial(layer, stride=(2, 1)), tensors, fast_mode=True)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2", "convnext_tiny"])
def test_networks_have_pytorchs_gradients(cuda, switch, name, layout):
    """Deep random networks amplify rounding, so the measure is how far PyTorch is from f64."""
    models = pytest.importorskip("torchvision.models")
    switch(torch.backends.cudnn.conv, "fp32_precision", "ieee")
    options = {
        "mobilenet_v2": {"dropout": 0},
        "convnext_tiny": {"stochastic_depth_prob": 0, "layer_scale": 1},
    }
    options["resnet50"] = {}
    with torch.device(cuda):
        model = models.get_model(name, **options[name]).to(memory_format=layout)
        images, labels = torch.randn(8, 3, 128, 128).to(memory_format=layout), torch.arange(8)

    def gradients(dtype, *, autocast=False):
        model.to(dtype)
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            loss = F.cross_entropy(model(images.to(dtype)), labels)
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))])

    exact = gradients(torch.float64)
    with sailfin.torch.enable(strict=True), served():
        assert (gradients(torch.float64) - exact).norm() <= 1e-9 * exact.norm()
    for autocast in (False, True):
        theirs = (gradients(torch.float32, autocast=autocast) - exact).norm() / exact.norm()
        with sailfin.torch.enable(strict=True), served():
            ours = (gradients(torch.float32, autocast=autocast) - exact).norm() / exact.norm()
        print(f"relative errors with {autocast=}: sailfin {ours:.2g}, PyTorch {theirs:.2g}")
        assert ours <= 3 * theirs + 1e-5


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_a_cold_cache_plans_the_backward_pass_ahead(device, ours, name, monkeypatch):
    planned = []
    build = _core.Graph.build

    def record(*arguments, **options):
        plan = build(*arguments, **options)
        planned.append(plan.explain())
        return plan

    monkeypatch.setattr(_core.Graph, "build", record)
    monkeypatch.setattr(_convolution, "_is_cache_cold", lambda device: True)
    x = channels_last(small_integers(2, 8, 6, 6, device=device)).requires_grad_()
    w = channels_last(small_integers(8, 8, 3, 3, device=device)).requires_grad_()
    plans.clear()
    with ours() as module:
        with ThreadPoolExecutor() as background:
            monkeypatch.setattr(_convolution, "_background", background)
            y = getattr(module, name)(x, w)
        foreseen, planned = planned, []
        y.backward(torch.ones_like(y))
    assert len(planned) == 1
    assert set(planned) <= set(foreseen)


def test_a_thread_that_outlives_the_main_one_trains_on_a_cold_cache(monkeypatch):
    ended = ThreadPoolExecutor()
    ended.shutdown()
    monkeypatch.setattr(_convolution, "_background", ended)
    monkeypatch.setattr(_convolution, "_is_cache_cold", lambda device: True)
    x, w = small_integers(2, 8, 6, 6, device="cpu"), small_integers(8, 8, 3, 3, device="cpu")
    plans.clear()
    with served():
        y = sf.conv2d(x, w.requires_grad_())
    torch.testing.assert_close(y, F.conv2d(x, w))
