"""torch.compile(backend="sailfin") against eager PyTorch."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import sailfin
from compile_support import LAYOUTS, expect_as_eager, leaves, pair, step, unit
from support import served

pytestmark = pytest.mark.usefixtures("fresh_compiler")


class Blocks(nn.Module):
    """One of each of the blocks that ResNet, MobileNet and GoogLeNet are made of."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(unit(3, 16, nn.ReLU(inplace=True)), nn.MaxPool2d(3, 2, 1))
        self.residual = unit(16, 16, nn.Identity())
        self.inverted = nn.Sequential(
            unit(16, 32, nn.ReLU6(inplace=True), window=1),
            unit(32, 32, nn.Hardswish(), groups=32),
            unit(32, 16, nn.Identity(), window=1),
        )
        self.branches = nn.ModuleList(
            [
                unit(16, 8, nn.SiLU(), window=1),
                nn.Sequential(nn.AvgPool2d(3, 1, 1), nn.Conv2d(16, 16, 1), nn.LeakyReLU(0.2)),
            ]
        )
        self.last = unit(24, 16, nn.ReLU(), stride=2)

    def forward(self, x):
        x = self.stem(x)
        x = F.relu(self.residual(x) + x)
        x = x + self.inverted(x)
        x = self.last(torch.cat([branch(x) for branch in self.branches], 1))
        return F.adaptive_avg_pool2d(x, 1)


def test_training_follows_eager_at_any_batch_size(device, left_to_inductor):
    eager, compiled = pair(Blocks().to(device, torch.float64, memory_format=torch.channels_last))
    for batch in (4, 6, 3):
        x = torch.randn(batch, 3, 16, 16, device=device).double().to(memory_format=LAYOUTS["last"])
        torch.testing.assert_close(step(compiled, x), step(eager, x))
    # Forward and backward: for the first size, and then for any.
    assert len(left_to_inductor) == 4
    for graph in left_to_inductor:
        assert sum("sailfin.region" in name for name in graph) == 1
        assert not [name for name in graph if "conv" in name or "pool" in name or "rsqrt" in name]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_inference_is_one_run(device, layout):
    model = Blocks().to(device, torch.float64, memory_format=LAYOUTS[layout])
    x = torch.randn(2, 3, 16, 16, device=device).double().to(memory_format=LAYOUTS[layout])
    model(x)
    eager, compiled = pair(model.eval())
    with torch.no_grad():
        compiled(x)
        before = sailfin.stats()["runs"]
        torch.testing.assert_close(compiled(x), eager(x))
    assert sailfin.stats()["runs"] == before + 1


def test_autocast_is_close_to_exact_and_repeats(device, left_to_inductor):
    model = Blocks().to(device, memory_format=torch.channels_last)
    x = torch.randn(8, 3, 32, 32, device=device).to(memory_format=torch.channels_last)
    exact = step(copy.deepcopy(model).double(), x.double())

    def under_autocast(each):
        with torch.autocast(device, torch.bfloat16):
            return step(each, x)

    def error(results):
        return sum((a - b).double().square().sum() for a, b in zip(results, exact, strict=True))

    first, second = (under_autocast(pair(model)[1]) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert error(first) < 4 * error(under_autocast(model))
    assert [sum("sailfin.region" in name for name in graph) for graph in left_to_inductor] == [1, 1]


class Arithmetic(nn.Module):
    def forward(self, x):
        return (2 - x) / (x * x + 1.5) - (-x) / 3 * 0.25


class Functions(nn.Module):
    """Each after a layer of its own, whose results lie on both sides of every bend."""

    def __init__(self):
        super().__init__()
        functions = [
            nn.Hardsigmoid(),
            nn.Mish(),
            nn.ELU(0.7),
            nn.ELU(1.3, inplace=True),
            nn.Softplus(2, 3),
            nn.PReLU(4),
            Arithmetic(),
        ]
        self.branches = nn.ModuleList(nn.Sequential(nn.Conv2d(4, 4, 1), f) for f in functions)

    def forward(self, x):
        return torch.cat([branch(x) for branch in self.branches], 1)


def test_functions_join_their_layers(device, left_to_inductor):
    eager, compiled = pair(Functions().to(device, torch.float64))
    x = 8 * torch.randn(2, 4, 6, 6, device=device, dtype=torch.float64)
    torch.testing.assert_close(step(compiled, x), step(eager, x))
    assert len(left_to_inductor) == 2
    for graph in left_to_inductor:
        assert sum("sailfin.region" in name for name in graph) == 1
        assert {name for name in graph if "aten." in name} <= {"aten.view.default"}


def test_a_norm_after_global_pooling(device, left_to_inductor):
    """ConvNeXt's head. Inductor can scatter the pooling's gradient before its target exists."""

    def head(x, w, scale, v):
        pooled = F.adaptive_avg_pool2d(F.conv2d(x.to(memory_format=LAYOUTS["last"]), w), 1)
        normal = F.layer_norm(pooled.permute(0, 2, 3, 1), [24], scale).permute(0, 3, 1, 2)
        return (F.linear(normal.flatten(1), v),)

    expect_as_eager(head, leaves(device, (2, 4, 2, 2), (24, 4, 1, 1), (24,), (5, 24)))
    assert "aten.as_strided_scatter.default" not in left_to_inductor[1]


def test_a_scale_that_pytorchs_kernels_dispute_stays_with_inductor(device):
    def resized(x):
        return F.interpolate(x, scale_factor=(1.1, 2.05))

    x = torch.randn(1, 2, 6, 6, device=device)
    results = [torch.compile(resized, backend=each)(x) for each in ("sailfin", "inductor")]
    torch.testing.assert_close(*results)


def test_a_resize_in_a_branch_runs_by_itself(device):
    def like(x):
        return F.interpolate(x, (7, 9), mode="bicubic")

    def either(x):
        return torch.cond(x.sum() > 0, like, lambda x: -like(x), [x])

    x = torch.rand(2, 3, 4, 5, device=device, dtype=torch.float64)
    with served():
        torch.testing.assert_close(torch.compile(either, backend="sailfin")(x), like(x))


class Mixed(nn.Module):
    """Regions between operators that sailfin lacks, and forms of its own that it must leave."""

    def __init__(self):
        super().__init__()
        self.up = nn.ConvTranspose2d(4, 8, 2, stride=2)
        self.frozen = nn.BatchNorm2d(8).eval()
        self.conv = nn.Conv2d(8, 8, 3)
        self.linear = nn.Linear(8, 5)

    def forward(self, x):
        x = F.gelu(self.frozen(self.up(x)))
        y, where = F.max_pool2d(x.cumsum(1), 2, return_indices=True)
        y = torch.add(self.conv(y).tanh(), y[:, :, 1:-1, 1:-1], alpha=2) + where.sum()
        return F.silu(self.linear(F.max_pool2d(y[0], 2).mean((1, 2)))).relu()


def test_what_sailfin_lacks_goes_to_inductor(device):
    eager, compiled = pair(Mixed().to(device, torch.float64))
    x = torch.randn(2, 4, 6, 6, device=device, dtype=torch.float64)
    before = sailfin.stats()["runs"]
    torch.testing.assert_close(step(compiled, x), step(eager, x))
    assert sailfin.stats()["runs"] >= before + 4


def test_returned_views_keep_their_offsets(device):
    def halves(x, w):
        y = F.conv2d(x, w)
        return y[:, 4:].flatten(1), y[:, :4].flatten(1), y[:, 2:7][:, 1:]

    expect_as_eager(halves, leaves(device, (3, 2, 5, 5), (8, 2, 3, 3)), dynamic=True)


@pytest.mark.parametrize("wants_indices", [False, True])
def test_indices_of_a_transposed_image(device, wants_indices):
    def pooled(x, w):
        y, where = F.max_pool2d(F.conv2d(x, w).transpose(2, 3), 2, return_indices=True)
        return (y, where, torch.cat([where, where.mT], 1)) if wants_indices else (y,)

    expect_as_eager(pooled, leaves(device, (3, 2, 8, 8), (4, 2, 3, 3)))


def test_integers_stay_with_inductor(device):
    x = torch.randint(100, (2, 3, 6, 6), device=device, dtype=torch.uint8).mT
    before = sailfin.stats()["runs"]
    pooled = torch.compile(lambda x: F.max_pool2d(x, 2), backend="sailfin")(x)
    torch.testing.assert_close(pooled, F.max_pool2d(x.float(), 2).byte())
    assert sailfin.stats()["runs"] == before


class Tagged(nn.Parameter):
    pass


def test_dropout_of_a_subclass():
    def dropped(x):
        return F.dropout(x, 0.5)

    with served():
        y = torch.compile(dropped, backend="sailfin")(Tagged(torch.ones(256)))
    assert y.unique().tolist() == [0, 2]


@pytest.mark.parametrize(
    ("layout", "dynamic"), [("first", False), ("last", False), ("first", True)]
)
def test_an_empty_batch(device, layout, dynamic):
    model = nn.Sequential(nn.Conv2d(3, 5, 3), nn.ReLU(), nn.ConvTranspose2d(5, 4, 3))
    eager, compiled = pair(model.to(device, memory_format=LAYOUTS[layout]), dynamic=dynamic)
    x = torch.zeros(0, 3, 7, 7, device=device).to(memory_format=LAYOUTS[layout]).requires_grad_()
    torch.testing.assert_close(step(compiled, x), step(eager, x))


def test_a_batch_whose_size_depends_on_data(device):
    def chosen(x, w):
        y = F.conv2d(x, w)
        return (F.conv2d(y[y[:, 0, 0, 0] > y[:, 0, 0, 0].min()], w),)

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        expect_as_eager(chosen, leaves(device, (3, 4, 6, 6), (4, 4, 2, 2)))


def test_a_parameter_of_a_subclass(device):
    def pooled(x, w):
        return (F.conv2d(sailfin.torch.functional.max_pool2d(x, 2), w),)

    expect_as_eager(pooled, list(map(Tagged, leaves(device, (3, 2, 8, 8), (4, 2, 3, 3)))))


def test_backward_masks_what_forward_did_far_from_zero(device):
    _, compiled = pair(nn.Sequential(nn.BatchNorm2d(4), nn.ReLU()).to(device))
    y = compiled(torch.randn(8, 4, 16, 16, device=device).add(100.25).bfloat16())
    y.sum().backward()
    _, bias = compiled.parameters()
    torch.testing.assert_close(bias.grad, (y > 0).sum((0, 2, 3)).float(), rtol=0.01, atol=0)


@pytest.mark.parametrize("as_option", [False, True])
def test_the_users_joint_pass_runs_too(as_option):
    seen = []
    setting = {"joint_custom_post_pass": lambda graph: seen.append(str(graph))}
    with torch._inductor.config.patch({} if as_option else setting):
        expect_as_eager(
            lambda x, w: (F.conv2d(x, w),),
            leaves("cpu", (3, 2, 5, 5), (4, 2, 3, 3)),
            options=setting if as_option else None,
        )
    assert any("convolution_backward" in graph for graph in seen)
