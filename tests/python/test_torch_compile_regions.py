"""Where the back end cuts a model into regions, and how it lays out what passes between them."""

import pytest
import torch
from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional as F
from torchvision.ops import SqueezeExcitation, StochasticDepth

import sailfin
from compile_support import LAYOUTS, expect_as_eager, leaves, names_in, pair, step, unit
from sailfin.torch._compiler import cutting, holdings
from sailfin.torch._compiler.layers import take_layers
from sailfin.torch._resampling import Resize
from support import served

pytestmark = pytest.mark.usefixtures("fresh_compiler")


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


@torch.library.custom_op("test::memory", mutates_args=(), tags=[torch.Tag.needs_fixed_stride_order])
def memory_of(x: torch.Tensor) -> torch.Tensor:
    return x.as_strided([x.numel()], [1]).clone()


memory_of.register_fake(lambda x: x.new_empty(x.numel()))


@pytest.mark.parametrize(
    "read",
    [
        memory_of,
        lambda y: torch.view_as_complex(y.unflatten(3, (2, 2))).abs(),
        lambda y: y.view(torch.int32) + 1,
    ],
    ids=["custom", "complex", "bits"],
)
def test_an_operator_that_reads_memory_gets_pytorchs_strides(device, read):
    def network(x, w):
        return read(F.conv2d(F.conv2d(x, w), w))

    x, w = (
        torch.randint(1, 4, each, device=device).double() for each in ((2, 8, 3, 4), (8, 8, 1, 1))
    )
    with served():
        torch.testing.assert_close(torch.compile(network, backend="sailfin")(x, w), network(x, w))


def test_what_inductor_makes_of_a_channels_last_image_has_pytorchs_strides(device):
    def network(x, w):
        y, z = (F.conv2d(F.conv2d(each, w), w) for each in (x, x.flip(0)))
        by_offset = y.cos().as_strided((5, 3), (7, 2), 1) + 1
        return y.sin(), y.sin() + y, y.flatten(2).exp(), y > 0, by_offset, *z.chunk(2, 1)

    def outcome(function):
        results = function(x, w)
        return results, torch.autograd.grad(results[0], x, results[0].detach())

    x, w = leaves(device, (2, 8, 3, 4), (8, 8, 1, 1))
    w = w.detach() / 4
    compiled = torch.compile(network, backend="sailfin", fullgraph=True)
    torch.testing.assert_close(outcome(compiled), outcome(network), check_stride=True)
