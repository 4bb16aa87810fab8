"""torch.compile(backend="sailfin") against eager PyTorch."""

import copy

import pytest
import torch
from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torchvision.ops import SqueezeExcitation, StochasticDepth

import sailfin
from sailfin.torch._compiler import cutting, holdings, inductor
from sailfin.torch._compiler.layers import take_layers
from sailfin.torch._resampling import Resize
from support import served

LAYOUTS = {"first": torch.contiguous_format, "last": torch.channels_last}


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def left_to_inductor(monkeypatch):
    """The names of the operators in each graph that reaches Inductor."""
    graphs = []
    compile_graph = inductor.compile_fx_inner

    def record(module, *arguments, **settings):
        graphs.append(
            [str(node.target) for node in module.graph.nodes if node.op == "call_function"]
        )
        return compile_graph(module, *arguments, **settings)

    monkeypatch.setattr(inductor, "compile_fx_inner", record)
    return graphs


def unit(channels, filters, activation, *, window=3, **settings):
    conv = nn.Conv2d(channels, filters, window, padding=window // 2, bias=False, **settings)
    return nn.Sequential(conv, nn.BatchNorm2d(filters), activation)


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


def step(model, x):
    """The output, then every gradient and every buffer."""
    model.zero_grad()
    y = model(x)
    y.square().sum().backward()
    return [y, *(each.grad for each in model.parameters()), *model.buffers()]


def pair(model, **settings):
    return model, torch.compile(copy.deepcopy(model), backend="sailfin", fullgraph=True, **settings)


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


@pytest.mark.parametrize("batch", [1, 3])
def test_squeeze_excite_and_stochastic_depth_cut_no_region(device, left_to_inductor, batch):
    def block():
        # No hard sigmoid: on a GPU, PyTorch's has only f32's 1/6, even in f64.
        return unit(8, 8, nn.SiLU()), SqueezeExcitation(8, 4), StochasticDepth(0.3, "row")

    model = nn.Sequential(*block(), *block(), nn.Conv2d(8, 8, 1))
    model.to(device, torch.float64, memory_format=LAYOUTS["last"])
    x = torch.randn(batch, 8, 5, 5, device=device).double().to(memory_format=LAYOUTS["last"])
    models, reaches_first_layer = pair(model, options={"fallback_random": True}), False
    for seed in range(6):
        results = []
        for each in models:
            torch.manual_seed(seed)
            results.append(step(each, x))
        torch.testing.assert_close(*results)
        reaches_first_layer |= results[0][1].any().item()
    assert reaches_first_layer
    assert [sum("sailfin.region" in name for name in graph) for graph in left_to_inductor] == [1, 1]


def test_fallback_random_draws_what_eager_does(device):
    def noisy(x, w):
        y = F.conv2d(x, w)
        return F.dropout(y * torch.empty_like(y).exponential_()) + torch.empty_like(y).bernoulli_()

    tensors, results = leaves(device, (2, 3, 5, 5), (4, 3, 1, 1)), []
    for run in (noisy, torch.compile(noisy, backend="sailfin", options={"fallback_random": True})):
        torch.manual_seed(1)
        results.append(run(*tensors))
    torch.testing.assert_close(*results)


def test_a_norm_after_global_pooling(device, left_to_inductor):
    """ConvNeXt's head. Inductor can scatter the pooling's gradient before its target exists."""

    def head(x, w, scale, v):
        pooled = F.adaptive_avg_pool2d(F.conv2d(x.to(memory_format=LAYOUTS["last"]), w), 1)
        normal = F.layer_norm(pooled.permute(0, 2, 3, 1), [24], scale).permute(0, 3, 1, 2)
        return (F.linear(normal.flatten(1), v),)

    expect_as_eager(head, leaves(device, (2, 4, 2, 2), (24, 4, 1, 1), (24,), (5, 24)))
    assert "aten.as_strided_scatter.default" not in left_to_inductor[1]


def test_inductor_keeps_the_whole_of_a_norm_over_channels(device, left_to_inductor):
    def network(x, w):
        y = F.conv2d(x, w)
        centred = y - y.mean(1, keepdim=True)
        return (F.conv2d(centred / (centred.square().mean(1, keepdim=True) + 1).sqrt(), w),)

    expect_as_eager(network, leaves(device, (2, 4, 5, 5), (4, 4, 1, 1)))
    assert sum("sailfin.region" in name for name in left_to_inductor[0]) == 2
    assert {"aten.sub.Tensor", "aten.div.Tensor"} <= set(left_to_inductor[0])


def test_regions_that_differ_only_in_shapes_stay_apart(device):
    def twice(x, w, v):
        return F.conv2d(F.conv2d(x, w).cumsum(1), v).cumsum(1)

    shapes = (2, 3, 9, 9), (4, 3, 3, 3), (5, 4, 3, 3)
    tensors = [torch.randn(each, device=device, dtype=torch.float64) for each in shapes]
    torch.testing.assert_close(torch.compile(twice, backend="sailfin")(*tensors), twice(*tensors))


class UNet(nn.Module):
    """A block of a diffusion network, one of nnU-Net, and each way to another size."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect")
        self.norm = nn.GroupNorm(2, 8)
        self.scale, self.shift = map(nn.Parameter, torch.randn(2, 1, 8, 1, 1))
        self.down = nn.Sequential(
            nn.SiLU(),
            nn.ZeroPad2d((0, 1, 0, 1)),
            nn.Conv2d(8, 8, 3, 2, bias=False),
            nn.InstanceNorm2d(8, affine=True),
            nn.LeakyReLU(inplace=True),
            nn.Upsample(scale_factor=2),
        )
        self.merge = nn.Conv2d(16, 8, 3, padding=1, padding_mode="circular")
        self.channels = nn.LayerNorm(8)
        self.head = nn.Sequential(
            nn.Conv2d(8, 12, 1),
            nn.PixelShuffle(2),
            nn.Upsample(scale_factor=0.7, mode="bilinear"),
            nn.LogSoftmax(1),
        )

    def forward(self, x):
        x = self.stem(x)
        x = self.merge(torch.cat([self.down(self.norm(x) * self.scale + self.shift), x], 1))
        return self.head(self.channels(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2))


def test_a_u_net_is_one_region_in_one_layout_at_any_batch_size(device, left_to_inductor):
    eager, compiled = pair(UNet().to(device, torch.float64))
    saved = []
    for batch in (2, 3):
        x = torch.randn(batch, 3, 6, 6, device=device, dtype=torch.float64)
        torch._dynamo.mark_dynamic(x, 0)
        with saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
            actual = step(compiled, x)
        expected = step(eager, x)
        torch.testing.assert_close(actual, expected)
        assert actual[0].stride() == expected[0].stride()
    assert [
        [name.rstrip("0123456789") for name in names_in(graph)] for graph in left_to_inductor
    ] == [["region"]] * 2
    images = [each for each in saved if each.shape[:2] in ((3, 8), (3, 16)) and each.shape[2] > 1]
    assert all(each.is_contiguous(memory_format=LAYOUTS["last"]) for each in images)
    # What each convolution and norm reads, and nothing that backward can work out from those.
    assert len(images) == 6


def test_a_large_backward_pass_is_cut_into_growing_regions(device, left_to_inductor, monkeypatch):
    """Each may hold as much as those before it have freed."""
    monkeypatch.setattr(holdings, "_SMALL_BYTES", 0)
    sizes, swap = [], cutting._swap
    monkeypatch.setattr(
        cutting, "_swap", lambda *given: sizes.append(len(given[1])) or swap(*given)
    )
    eager, compiled = pair(nn.Sequential(*(nn.Conv2d(8, 8, 1) for _ in range(24))).to(device))
    x = torch.randn(2, 8, 16, 16, device=device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        torch.testing.assert_close(step(compiled, x), step(eager, x), rtol=1e-3, atol=1e-3)
    assert len(names_in(left_to_inductor[0])) == 1
    backward = sizes[1:-1]
    assert backward == sorted(backward)
    assert 4 * backward[0] <= backward[-1]


def test_a_region_ends_before_its_largest_layer_if_it_holds_a_dead_input(
    device, left_to_inductor, monkeypatch
):
    def model(x, w, wide):
        y = F.conv2d(F.conv2d(x.cumsum(3), w), w)
        return F.conv2d(F.conv2d(y, wide)[:, :8], w)

    monkeypatch.setattr(holdings, "_SMALL_BYTES", 0)
    tensors = leaves(device, (2, 8, 4, 4), (8, 8, 1, 1), (64, 8, 1, 1))
    with torch.no_grad():
        torch.testing.assert_close(
            torch.compile(model, backend="sailfin")(*tensors), model(*tensors)
        )
    assert names_in(left_to_inductor[0]) == ["cumsum", "region1", "region1"]


def test_a_slice_that_leaves_a_region_is_channels_last(device, monkeypatch):
    """As a skip connection's gradient does."""

    def skipping(x, w, wide):
        x = F.conv2d(x, w)
        return (F.conv2d(torch.cat([F.conv2d(F.conv2d(x, w).cumsum(3), w), x], 1), wide),)

    regions, swap = [], cutting._swap
    monkeypatch.setattr(
        cutting, "_swap", lambda *given: regions.append(swap(*given)) or regions[-1]
    )
    expect_as_eager(skipping, leaves(device, (2, 8, 4, 4), (8, 8, 1, 1), (8, 16, 1, 1)))
    slices = [
        form
        for each in regions
        for use, form in each.region.outputs
        if each.region.calls[use.call].operator is torch.ops.aten.slice.Tensor
    ]
    assert [form.order for form in slices] == [(0, 2, 3, 1)]


def test_casts_around_a_norm_over_channels_join_its_region(device, left_to_inductor):
    def block(x, w, linear):
        y = F.conv2d(x, w).permute(0, 2, 3, 1)
        return F.linear(F.layer_norm(y, (8,)).bfloat16(), linear)

    def outcome(function):
        y = function(*tensors)
        return y, *torch.autograd.grad(y, tensors, y.detach())

    x, w, linear = leaves(device, (2, 8, 4, 4), (8, 8, 1, 1), (8, 8))
    tensors = x.float(), w.float(), linear.bfloat16()
    for a, b in zip(outcome(torch.compile(block, backend="sailfin")), outcome(block), strict=True):
        assert (a - b).norm() < 0.02 * b.norm()
    assert not any("convert_element_type" in names_in(graph) for graph in left_to_inductor)


def test_a_quotient_by_one_is_left_out(device, monkeypatch):
    regions, swap = [], cutting._swap
    monkeypatch.setattr(
        cutting, "_swap", lambda *given: regions.append(swap(*given)) or regions[-1]
    )
    expect_as_eager(
        lambda x, w: (F.conv2d(F.conv2d(x, w) / 1.0, w) / 3,),
        leaves(device, (2, 8, 4, 4), (8, 8, 1, 1)),
    )
    assert [len(each.region.calls) for each in regions] == [3, 4]


def test_a_channels_first_model_saves_channels_last_indices(device):
    layers = unit(3, 8, nn.ReLU()), nn.MaxPool2d(2), nn.Conv2d(8, 2, 1)
    eager, compiled = pair(nn.Sequential(*layers).to(device, torch.float64))
    x, saved = torch.randn(2, 3, 6, 6, device=device, dtype=torch.float64), []
    with saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        actual = step(compiled, x)
    torch.testing.assert_close(actual, step(eager, x))
    (indices,) = (each for each in saved if each.dtype == torch.uint8)
    assert indices.is_contiguous(memory_format=LAYOUTS["last"])


def names_in(graph):
    """Of the operators that do any work."""
    names = [name.split(".")[1] for name in graph if "." in name]
    return [name for name in names if name not in ("sym_size", "view")]


def test_nothing_is_stored_in_the_float32_of_a_gpus_autocast(device, monkeypatch):
    def block(x, w):
        with torch.autocast(device, torch.bfloat16):
            y = F.conv2d(F.silu(F.group_norm(F.conv2d(x, w), 2)), w)
            return F.conv2d(F.interpolate(y.float(), scale_factor=2, mode="bilinear"), w)

    def outcome(function):
        y = function(x, w)
        return y, *torch.autograd.grad(y, w, y.detach())

    resized, add = [], Resize.add
    monkeypatch.setattr(
        Resize,
        "add",
        lambda *given, **named: resized.append(given[2].dtype) or add(*given, **named),
    )
    x, w = torch.randn(2, 8, 4, 4, device=device), torch.randn(8, 8, 1, 1, device=device)
    w.requires_grad_()
    compiled, saved = torch.compile(block, backend="sailfin"), []
    with saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        actual = outcome(compiled)
    assert {each.dtype for each in saved if each.shape[-1] > 1} == {torch.bfloat16}
    assert set(resized) == {"bf16"}
    for a, b in zip(actual, outcome(block), strict=True):
        assert (a - b).norm() < 0.02 * b.norm()


def test_a_transformer_reaches_inductor_as_it_would_without_sailfin(device):
    def block(x, w):
        x = F.rms_norm(F.layer_norm(x, [8], w), [8], w)
        return F.pad((x @ x.mT).softmax(-1) @ x, (0, 1))

    def capture(module, _):
        before = module.code
        take_layers(module, with_dropout=False)
        assert module.code == before
        return module

    x, w = torch.randn(2, 5, 8, device=device), torch.randn(8, device=device)
    torch.compile(block, backend=capture, fullgraph=True)(x, w)


def test_doubling_an_image_of_any_size_stays_in_its_region(device, left_to_inductor):
    def block(x, w, scale):
        y = F.rms_norm(F.conv2d(x, w).movedim(1, -1), [8], scale, 1e-6).movedim(-1, 1)
        return (F.conv2d(F.interpolate(y, scale_factor=2), w),)

    tensors = leaves(device, (2, 8, 3, 5), (8, 8, 1, 1), (8,))
    torch._dynamo.mark_dynamic(tensors[0], (2, 3))
    expect_as_eager(block, tensors)
    assert [len(names_in(graph)) for graph in left_to_inductor] == [1, 1]


def test_symbolic_sizes_cut_no_region(device):
    """Each way in which a U-Net gets back to the size of its skip connection."""

    def network(x, w):
        skip = F.silu(F.group_norm(F.conv2d(x, w), 2))
        small = F.conv2d(F.interpolate(skip, scale_factor=0.5, mode="bilinear"), w)
        height, width = skip.shape[2:]
        large = F.interpolate(small, (2 * small.shape[2], 2 * small.shape[3]))
        parts = [
            F.interpolate(small, (height, width), mode="bicubic"),
            F.pad(large, (0, width - large.shape[3], height - large.shape[2], 0)),
        ]
        return torch.cat([*parts, skip], 1)

    compiled = torch.compile(network, backend="sailfin", fullgraph=True)
    for extents in ((6, 8), (9, 11), (11, 6)):
        tensors = leaves(device, (2, 4, *extents), (4, 4, 1, 1))
        expected = network(*tensors)
        before = sailfin.stats()
        y = compiled(*tensors)
        gradients = torch.autograd.grad(y, tensors, expected.detach())
        assert sailfin.stats()["runs"] == before["runs"] + 2
        assert sailfin.stats()["fallbacks"] == before["fallbacks"]
        torch.testing.assert_close(y, expected)
        torch.testing.assert_close(gradients, torch.autograd.grad(expected, tensors, y.detach()))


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


def leaves(device, *shapes):
    return [
        torch.randn(each, device=device, dtype=torch.float64, requires_grad=True) for each in shapes
    ]


def expect_as_eager(function, tensors, **settings):
    """For a function that returns a tuple, whose first result gets the gradient."""

    def results(run):
        outputs = run(*tensors)
        return outputs, torch.autograd.grad(outputs[0].square().sum(), tensors)

    compiled = torch.compile(function, backend="sailfin", fullgraph=True, **settings)
    before = sailfin.stats()["runs"]
    torch.testing.assert_close(results(compiled), results(function))
    assert sailfin.stats()["runs"] >= before + 2


def test_returned_views_keep_their_offsets(device):
    def halves(x, w):
        y = F.conv2d(x, w)
        return y[:, 4:].flatten(1), y[:, :4].flatten(1), y[:, 2:7][:, 1:]

    expect_as_eager(halves, leaves(device, (3, 2, 5, 5), (8, 2, 3, 3)), dynamic=True)


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


def test_checkpointed_layers_are_run_again_in_backward(device):
    model = Checkpointed(unit(2, 4, nn.ReLU()), nn.Softmax(1), unit(4, 5, nn.Identity()))
    eager, compiled = pair(model.to(device, torch.float64))
    x = torch.randn(3, 2, 7, 7, device=device, dtype=torch.float64)
    # Eager PyTorch updates the running statistics again in backward.
    count = 1 + len(list(model.parameters()))
    torch.testing.assert_close(step(compiled, x)[:count], step(eager, x)[:count])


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


def test_dropout_on_a_cpu_in_each_form():
    layers = nn.Sequential(nn.Dropout(0.2), nn.Dropout2d(0.2), nn.Dropout(0.2, inplace=True))
    x = torch.ones(4, 16, 8, 8, requires_grad=True)
    before = sailfin.stats()["runs"]
    y = torch.compile(layers, backend="sailfin", dynamic=True)(x)
    y.sum().backward()
    assert sailfin.stats()["runs"] == before + 6
    assert y.unique().tolist() == [0, 1.25**3]
    assert torch.equal(x.grad, y)


def attend(x):
    keys = torch.zeros(1, 1, 64, 64, device=x.device)
    return F.scaled_dot_product_attention(keys, keys, x.diag_embed()[None, None], dropout_p=0.5)


RANDOM = {
    "dropout": F.dropout,
    "mask": lambda x: x * (torch.rand_like(x) < 0.5),
    "bernoulli": lambda x: x * torch.bernoulli(torch.full_like(x, 0.5)),
    "attention": lambda x: attend(x).sum((0, 1, 2)),
}


@pytest.mark.parametrize("layer", RANDOM)
def test_backward_draws_nothing_again_with_no_memory_budget(device, layer):
    x = torch.ones(64, device=device, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=0.0):
        y = torch.compile(RANDOM[layer], backend="sailfin")(x)
        y.sum().backward()
    assert y.unique().numel() > 1
    torch.testing.assert_close(x.grad, y)


def test_backward_sees_buffers_as_they_were_copied(device):
    def both(x, mean, variance, gains):
        y = F.batch_norm(x, mean.clone(), variance.clone(), eps=1e-9) * gains.clone()[1:]
        gains.add_(1)
        return y, F.batch_norm(x.detach(), mean, variance, training=True, momentum=0.5)

    (x,) = leaves(device, (6, 3))
    buffers = [x.new_zeros(3), x.new_full((3,), 4), x.new_full((4,), 3)]
    torch.compile(both, backend="sailfin")(x, *buffers)[0].sum().backward()
    torch.testing.assert_close(x.grad, torch.full_like(x, 1.5))
    torch.testing.assert_close(buffers[0], x.detach().mean(0) / 2)
    assert buffers[2].tolist() == [4] * 4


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


class Observed(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Conv2d(3, 8, 3)
        self.branch = nn.Sequential(nn.ELU(), nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8))

    def forward(self, x):
        y = self.body(x)
        self.branch(y)
        return y


def test_a_branch_that_only_updates_its_statistics(device):
    eager, compiled = pair(Observed().to(device, torch.float64))
    x = torch.randn(2, 3, 8, 8, device=device, dtype=torch.float64)
    torch.testing.assert_close(step(compiled, x), step(eager, x))


def test_a_parameter_of_a_subclass(device):
    def pooled(x, w):
        return (F.conv2d(sailfin.torch.functional.max_pool2d(x, 2), w),)

    expect_as_eager(pooled, list(map(Tagged, leaves(device, (3, 2, 8, 8), (4, 2, 3, 3)))))


def test_one_batch_norm_called_twice(device):
    layer = unit(4, 4, nn.ReLU())
    eager, compiled = pair(nn.Sequential(layer, layer).to(device, torch.float64))
    x = torch.randn(3, 4, 5, 5, device=device, dtype=torch.float64)
    torch.testing.assert_close(step(compiled, x), step(eager, x))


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
