"""Under torch.use_deterministic_algorithms(True)."""

import copy
from contextlib import nullcontext
from itertools import permutations, product

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._decomp import decompositions
from torch.utils.checkpoint import checkpoint

import sailfin.torch
from support import as_tuple, assert_same, channels_last, deterministic, served

# What torch.nn.functional calls on a GPU: its name, x's spatial axes, and the other arguments.
DECOMPOSITIONS = {
    "bilinear": ("_upsample_linear_vec", 2, [7, 4], False, None),
    "trilinear": ("_upsample_linear_vec", 3, None, True, [2.0, 1.5, 0.5]),
    "bicubic": ("upsample_bicubic2d_vec", 2, [7, 4], False, None),
    "replicate": ("_replication_pad", 2, (2, 1, 0, 3)),
    "max pool": ("max_pool3d_with_indices", 3, 2, [], 0, 1, False),
}


@pytest.fixture(autouse=True)
def _deterministic():
    with deterministic():
        yield


@pytest.fixture(params=DECOMPOSITIONS)
def decomposed(request):
    name, axes, *arguments = DECOMPOSITIONS[request.param]
    if not hasattr(decompositions, name):
        pytest.skip(f"this PyTorch has no {name}")
    return lambda x: as_tuple(getattr(decompositions, name)(x, *arguments)), axes


def test_decompositions_reach_sailfin_and_keep_their_strides(device, decomposed):
    layer, axes = decomposed
    for channels, layout in product((3, 16), (torch.clone, channels_last)):
        x = layout(torch.randn(2, channels, *[6] * axes, device=device)).requires_grad_()
        expected = layer(x)
        with sailfin.torch.enable(strict=True), served():
            actual = layer(x)
        # Before 2.13, a decomposition that no CPU reaches lays its padding out as for a GPU.
        if device == "cpu" and torch.__version__ < "2.13":
            torch.testing.assert_close(actual, expected)
        else:
            assert_same(actual, expected)
        dy = torch.randn_like(expected[0])
        with served():
            dx = torch.autograd.grad(actual[0], x, dy)
        torch.testing.assert_close(dx, torch.autograd.grad(expected[0], x, dy))


def test_either_pass_of_a_checkpoint_may_be_enabled(device, decomposed):
    layer, axes = decomposed
    x = torch.randn(2, 3, *[6] * axes, device=device, requires_grad=True)
    expected = torch.autograd.grad(layer(x)[0].sin().sum(), x)
    for first, second in permutations([sailfin.torch.enable, nullcontext]):
        with first():
            loss = checkpoint(lambda x: layer(x)[0].sin(), x, use_reentrant=False).sum()
        with second():
            torch.testing.assert_close(torch.autograd.grad(loss, x), expected)


def test_the_last_scope_to_end_puts_pytorchs_functions_back():
    before = vars(decompositions).copy()
    with sailfin.torch.enable():
        with sailfin.torch.enable():
            pass
        assert vars(decompositions) != before
    assert vars(decompositions) == before
    sailfin.torch.enable()
    sailfin.torch.disable()
    assert vars(decompositions) == before


def test_autocast_does_not_widen_what_pytorch_would_decompose(cuda):
    x = torch.randn(2, 3, 6, 6, device=cuda).bfloat16()

    def layers():
        return F.interpolate(x, 9, mode="bilinear"), F.pad(x, (1, 1, 1, 1), "replicate")

    with torch.autocast(cuda, torch.bfloat16):
        with sailfin.torch.enable(strict=True), served():
            actual = layers()
        assert_same(actual, layers(), rtol=0.01, atol=0.01)


class Segmenter(nn.Module):
    """What nnU-Net and DeepLabV3 are made of."""

    def __init__(self):
        super().__init__()
        norm = nn.InstanceNorm2d(8, affine=True)
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), norm, nn.LeakyReLU(), nn.MaxPool2d(2))
        self.pooled = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8))
        dilated = nn.Conv2d(16, 8, 3, padding=2, dilation=2)
        self.head = nn.Sequential(dilated, nn.Dropout(), nn.ConvTranspose2d(8, 5, 2, 2))

    def forward(self, image):
        x = self.stem(image)
        x = torch.cat([x, F.interpolate(self.pooled(x), x.shape[2:], mode="bilinear")], 1)
        return F.interpolate(self.head(x), image.shape[2:], mode="bilinear")


@pytest.mark.parametrize("compiles", [False, True])
def test_a_segmentation_network_trains_to_the_same_bits_twice(device, compiles):
    torch.compiler.reset()
    first = Segmenter().to(device)
    second, before = copy.deepcopy(first), first.stem[0].weight.clone()
    images = torch.randn(4, 3, 32, 32, device=device)
    labels = torch.randint(5, (4, 32, 32), device=device)
    for model in (first, second):
        torch.manual_seed(1)
        run = torch.compile(model, backend="sailfin", fullgraph=True) if compiles else model
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        with nullcontext() if compiles else sailfin.torch.enable(strict=True), served():
            for _ in range(3):
                optimizer.zero_grad()
                F.cross_entropy(run(images), labels, reduction="none").mean().backward()
                optimizer.step()
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert not torch.equal(first.stem[0].weight, before)
