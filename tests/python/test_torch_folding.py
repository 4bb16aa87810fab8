"""The back end's option that folds nearest upsampling into the convolution after it."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import sailfin
from sailfin.torch._compiler import inductor
from sailfin.torch._compiler.layers import take_layers
from support import assert_same, channels_last

FOLD = {"fold_upsampling": True}


pytestmark = pytest.mark.usefixtures("fresh_compiler")


def folding(function):
    """With the rewritten graph run by PyTorch, which spares Inductor's time."""

    def rewrite(module, _):
        take_layers(module, with_dropout=False, folds=True)
        return module

    return torch.compile(function, backend=rewrite, fullgraph=True)


def outcome(function, x, w):
    """y and the gradients, and whether any convolution was a transposed one."""
    x, w = (each.detach().requires_grad_() for each in (x, w))
    y = function(x.clone().add_(1), w)
    nodes, is_transposed = [y.grad_fn], False
    for node in nodes:
        is_transposed |= getattr(node, "_saved_transposed", False)
        nodes += [each for each, _ in node.next_functions if each]
    return (y, *torch.autograd.grad(y.sin().sum(), (x, w))), is_transposed


def doubled(x, **settings):
    return F.interpolate(x, **{"scale_factor": 2} | settings)


def overwriting(x, w):
    large = doubled(x)
    x.mul_(3)
    return F.conv2d(large, w, padding=1)


def reading_twice(x, w):
    large = doubled(x)
    return F.conv2d(large, w, padding=1) + large[:, :1]


# Each has a window, and whether it folds. x has 4 channels, and extents from 3 up.
LAYERS = {
    "1-D": (lambda x, w: F.conv1d(doubled(x), w, w[:, 0, 0], padding=1), (3,), True),
    "2-D": (lambda x, w: F.conv2d(doubled(x, mode="nearest-exact"), w, None, 1, 1), (3, 3), True),
    "3-D": (lambda x, w: F.conv3d(doubled(x), w, padding="same"), (3, 3, 3), True),
    "video": (lambda x, w: F.conv3d(doubled(x, scale_factor=(1, 2, 2)), w), (3, 3, 3), True),
    "by size": (lambda x, w: F.conv2d(F.interpolate(x, (6, 4)), w, padding=(4, 0)), (5, 2), True),
    "groups": (lambda x, w: F.conv2d(doubled(x), w[:, :2], padding=1, groups=2), (3, 3), True),
    "casts": (lambda x, w: F.conv2d(doubled(x.float()).type_as(x), w), (3, 3), True),
    "x overwritten": (lambda x, w: overwriting(x + 1, w), (3, 3), True),
    "input overwritten": (lambda x, w: overwriting(x[:1], w), (3, 3), False),
    "read twice": (reading_twice, (3, 3), False),
    "overwritten": (lambda x, w: F.conv2d(doubled(x).cumsum_(2), w), (3, 3), False),
    "bilinear": (lambda x, w: F.conv2d(doubled(x, mode="bilinear"), w), (3, 3), False),
    "tripled": (lambda x, w: F.conv2d(doubled(x, scale_factor=(2, 3)), w), (3, 3), False),
    "nearly doubled": (lambda x, w: F.conv2d(doubled(x, scale_factor=2.1), w), (3, 3), False),
    "odd size": (lambda x, w: F.conv2d(F.interpolate(x, (6, 7)), w), (3, 3), False),
    "strided": (lambda x, w: F.conv2d(doubled(x), w, stride=(1, 2)), (3, 3), False),
    "dilated": (lambda x, w: F.conv2d(doubled(x), w, dilation=2), (3, 3), False),
    "wide padding": (lambda x, w: F.conv2d(doubled(x), w, padding=3), (3, 3), False),
    "unbatched": (lambda x, w: F.conv2d(doubled(x[0]), w), (3, 3), False),
}


@pytest.mark.parametrize("name", LAYERS)
def test_values_gradients_and_strides_are_eagers(device, name):
    layer, window, folds = LAYERS[name]
    x = torch.randn(2, 4, *range(3, 3 + len(window)), device=device, dtype=torch.float64)
    w = torch.randn(6, 4, *window).to(x)
    for layout in (torch.clone, channels_last):
        actual, is_folded = outcome(folding(layer), layout(x), w)
        expected, _ = outcome(layer, layout(x), w)
        assert is_folded == folds
        assert_same(actual[0], expected[0])
        torch.testing.assert_close(actual, expected, rtol=1e-6, atol=1e-6)


def test_16_bit_weights_are_summed_in_f32(device):
    """In bf16, 256 + 1 would be rounded to 256 before -256 is added."""
    w = torch.tensor([[256, 1, 0], [-256, 0, 0], [0, 0, 0]], device=device).bfloat16()[None, None]
    x = torch.zeros(1, 1, 2, 2).to(w)
    x[0, 0, 0, 0] = 1
    y = folding(lambda x, w: F.conv2d(doubled(x), w, padding=1))(x, w)
    assert y[0, 0, 1, 1] == 1


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(4, 8, 3, 2, 1)
        self.up = nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(8, 8, 3, padding=1))
        self.head = nn.Conv2d(12, 2, 1)

    def forward(self, x):
        return self.head(torch.cat([self.up(self.down(x)), x], 1))


@pytest.mark.parametrize("options", [None, FOLD])
def test_the_option_leaves_one_region_a_pass(device, monkeypatch, options):
    calls, swap = [], inductor.swap_regions
    monkeypatch.setattr(
        inductor,
        "swap_regions",
        lambda graph, **how: calls.append(str(graph)) or swap(graph, **how),
    )
    model, x = Decoder().to(device, torch.float64), torch.randn(2, 4, 6, 6, device=device).double()
    before, results = sailfin.stats()["runs"], []
    for run in (torch.compile(model, backend="sailfin", options=options), model):
        y = run(x)
        results.append((y, torch.autograd.grad(y.sin().sum(), list(model.parameters()))))
    torch.testing.assert_close(*results)
    assert sailfin.stats()["runs"] == before + 2
    assert ["resample" in each for each in calls] == [options is None] * 2


def test_it_takes_diffusers_upsampling(device):
    upsampling = pytest.importorskip("diffusers.models.upsampling", reason="diffusers is missing")
    layer = upsampling.Upsample2D(4, use_conv=True).to(device, torch.float64)
    x = torch.randn(2, 4, 3, 5, device=device, dtype=torch.float64)
    y = folding(layer)(x)
    assert y.grad_fn._saved_transposed
    torch.testing.assert_close(y, layer(x))


def test_the_option_is_a_bool():
    compiled = torch.compile(lambda x: x + 1, backend="sailfin", options={"fold_upsampling": "no"})
    with pytest.raises(RuntimeError, match="fold_upsampling is 'no'; expected True or False"):
        compiled(torch.ones(1))
