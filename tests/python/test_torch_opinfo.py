"""PyTorch's own samples and error inputs for each function that sailfin offers."""

import itertools
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck

import sailfin
from sailfin.torch import functional as sf
from support import as_tuple, channels_last, run_python, served, storage_of

pytest.importorskip("expecttest", reason="PyTorch's OpInfo database needs expecttest")
# The import would forbid every later test to set PyTorch's switches.
with torch.backends.__allow_nonbracketed_mutation():
    from torch.testing._internal.common_methods_invocations import op_db

INFOS = {
    name: info
    for info in op_db
    if (name := info.name.removeprefix("nn.functional.")) in sf.__all__
    and name != info.name
    and not info.variant_test_name
}
POOLS = [name for name in INFOS if "pool" in name]
INFOS |= {
    f"{name} {info.variant_test_name}".strip(): info
    for info in op_db
    if (name := info.name.removeprefix("nn.functional."))
    in ("interpolate", "pad", "softmax", "log_softmax")
}
LAYERS = [
    name
    for name in INFOS
    if name != "batch_norm"
    and any(part in name for part in ("_norm", "interpolate", "pad", "softmax"))
]
DROPOUTS = [name for name in INFOS if "dropout" in name]


def run(module, name, sample):
    torch.manual_seed(1)
    results = as_tuple(getattr(module, name)(sample.input, *sample.args, **sample.kwargs))
    dy = torch.linspace(-1, 2, results[0].numel()).view(results[0].shape).to(results[0])
    return results, torch.autograd.grad(results[0], sample.input, dy)


def test_pytorch_has_samples_for_all_but_these():
    missing = set(sf.__all__) - {name.split()[0] for name in INFOS}
    assert missing <= {"dropout1d", "lp_pool1d", "lp_pool2d", "lp_pool3d"}


@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients_of_norms_and_resampling(device, ours, name):
    def outcome(module, sample):
        tensors = [sample.input, *sample.args, *sample.kwargs.values()]
        leaves = [each for each in tensors if getattr(each, "requires_grad", False)]
        y = getattr(module, name.split()[0])(sample.input, *sample.args, **sample.kwargs)
        return y, torch.autograd.grad(y.sin().sum(), leaves, allow_unused=True)

    before = sailfin.stats()["runs"]
    for sample in INFOS[name].sample_inputs(device, torch.float64, requires_grad=True):
        with ours() as module:
            actual = outcome(module, sample)
        expected = outcome(F, sample)
        torch.testing.assert_close(actual, expected, equal_nan=True)
        assert storage_of(actual[0]) == storage_of(expected[0])
    left = ["softmax", "constant"]
    is_pytorchs = "lanczos" in name or (module is F and any(each in name for each in left))
    assert (sailfin.stats()["runs"] == before) == is_pytorchs


@pytest.mark.parametrize("name", POOLS)
def test_pooling_values_and_gradients(device, ours, name):
    before, count = sailfin.stats(), 0
    for sample in INFOS[name].sample_inputs(device, torch.float64, requires_grad=True):
        with ours() as module:
            actual = run(module, name, sample)
        expected = run(F, name, sample)
        torch.testing.assert_close(
            actual,
            expected,
            equal_nan=True,
        )
        assert storage_of(actual[0][0]) == storage_of(expected[0][0])
        count += 1
    assert sailfin.stats()["runs"] - before["runs"] >= count > 0
    assert sailfin.stats()["fallbacks"] == before["fallbacks"]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", [name for name in INFOS if "conv" in name])
def test_convolution_values_and_gradients(device, ours, name):
    def outcome(module, sample):
        tensors = [each for each in (sample.input, *sample.args) if isinstance(each, torch.Tensor)]
        y = getattr(module, name)(sample.input, *sample.args, **sample.kwargs)
        return y, torch.autograd.grad(y.square().sum(), tensors)

    before = sailfin.stats()["runs"]
    for sample in INFOS[name].sample_inputs(device, torch.float64, requires_grad=True):
        with ours() as module:
            actual = outcome(module, sample)
        torch.testing.assert_close(actual, outcome(F, sample))
    assert sailfin.stats()["runs"] > before


def test_batch_norm_values_gradients_and_running_statistics(device, ours):
    def outcome(module, sample):
        statistics = [each if each is None else each.clone() for each in sample.args[:2]]
        others = (*sample.args[2:], *sample.kwargs.values())
        y = module.batch_norm(sample.input, *statistics, *sample.args[2:], **sample.kwargs)
        leaves = [sample.input, *(each for each in others if isinstance(each, torch.Tensor))]
        return y, statistics, torch.autograd.grad(y.sin().sum(), leaves)

    for sample in INFOS["batch_norm"].sample_inputs(device, torch.float64, requires_grad=True):
        settings = {"training": False, "momentum": 0.1} | sample.kwargs
        is_refused = not sample.input.numel() or (settings["training"] and settings["momentum"] < 0)
        with ours() as module, nullcontext() if is_refused else served():
            actual = outcome(module, sample)
        torch.testing.assert_close(actual, outcome(F, sample), equal_nan=True)


@pytest.mark.filterwarnings("ignore:dropout.d")
@pytest.mark.parametrize("name", DROPOUTS)
def test_dropout_values_and_gradients(device, name):
    before = sailfin.stats()["runs"]
    for sample in INFOS[name].sample_inputs(device, torch.float64, requires_grad=True):
        x, p = sample.input, sample.kwargs.get("p", 0.5)
        y = getattr(sf, name)(x, **sample.kwargs)
        (dx,) = torch.autograd.grad(y.sum(), x)
        scales = (
            {1} if not sample.kwargs.get("training", True) else {0, 1 / (1 - p) if p < 1 else 0}
        )
        assert set(dx.flatten().tolist()) <= scales
        torch.testing.assert_close(y, x * dx)
    assert sailfin.stats()["runs"] > before


@pytest.mark.parametrize("name", [name for name in INFOS if INFOS[name].error_inputs_func])
def test_error_inputs(device, ours, name):
    for error in INFOS[name].error_inputs(device):
        sample = error.sample_input
        with ours() as module, pytest.raises(error.error_type, match=error.error_regex or None):
            getattr(module, name.split()[0])(sample.input, *sample.args, **sample.kwargs)


@pytest.mark.parametrize("axes", [2, 3])
def test_gradcheck_of_fractional_pooling(device, axes):
    x = torch.randn(1, 2, *[5] * axes, dtype=torch.float64, device=device, requires_grad=True)
    samples = torch.rand(1, 2, axes).to(x.detach())

    def pool(x):
        return getattr(sf, f"fractional_max_pool{axes}d")(x, 2, 3, _random_samples=samples).sin()

    assert gradcheck(pool, x)
    assert gradgradcheck(pool, x, fast_mode=True)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_gradcheck_of_unpooling(device, axes):
    x = torch.randn(1, 2, *[4] * axes, dtype=torch.float64, device=device)
    pooled, indices = getattr(F, f"max_pool{axes}d")(x, 2, return_indices=True)

    def unpool(pooled):
        return getattr(sf, f"max_unpool{axes}d")(pooled, indices, 2).sin()

    assert gradcheck(unpool, pooled.requires_grad_())
    assert gradgradcheck(unpool, pooled)


def test_narrow_types_and_channels_last(device):
    for dtype, layout in itertools.product(
        [torch.bfloat16, torch.float32], [torch.clone, channels_last]
    ):
        x = layout(torch.randn(2, 8, 20, 22, device=device).to(dtype))
        samples = torch.rand(2, 8, 2).to(x) * 0.9
        pooled, indices = F.max_pool2d(x, 2, return_indices=True)
        for name, arguments in [
            ("fractional_max_pool2d", (x, 3, (9, 11), None, False, samples)),
            ("max_unpool2d", (pooled, indices, 2)),
        ]:
            with served():
                actual = getattr(sf, name)(*arguments)
            expected = getattr(F, name)(*arguments)
            assert torch.equal(actual, expected)
            assert storage_of(actual) == storage_of(expected)


def test_an_unpooling_index_out_of_range_is_an_error_on_the_cpu():
    with pytest.raises(RuntimeError, match="is 9, which is out of range"):
        sf.max_unpool1d(torch.ones(1, 1, 2), torch.tensor([[[0, 9]]]), 2)


def test_on_a_gpu_pytorchs_next_wait_reports_it(cuda):
    """In a process of its own, since PyTorch's assertions end CUDA for it."""
    script = """
import pytest, torch
from sailfin.torch import functional as sf
with pytest.raises(RuntimeError, match="assert"):
    sf.max_unpool1d(torch.ones(1, 1, 2).cuda(), torch.tensor([[[0, 9]]]).cuda(), 2)
    torch.cuda.synchronize()
"""
    run_python("-c", script)
