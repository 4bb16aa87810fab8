"""Unedited models under sailfin.torch.enable()."""

import copy
import re
import threading
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import gradgradcheck
from torch.utils.data import DataLoader

import sailfin
import sailfin.torch
from support import run_python, served


@pytest.fixture(autouse=True)
def _disable_afterwards():
    yield
    sailfin.torch.disable()


def runs_during(function, *arguments):
    before = sailfin.stats()["runs"]
    function(*arguments)
    return sailfin.stats()["runs"] - before


def small_network():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.MaxPool2d(3, 2, 1),
        nn.AvgPool2d(2, 1),
        nn.AdaptiveMaxPool2d(5),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


def step(model, x):
    y = model(x)
    return y, torch.autograd.grad(y.square().sum(), list(model.parameters()))


def test_enable_disable_and_with():
    x = torch.randn(1, 2, 6, 6)
    assert runs_during(F.max_pool2d, x, 2) == 0
    sailfin.torch.enable()
    sailfin.torch.enable()
    with sailfin.torch.enable(strict=True):
        assert runs_during(F.max_pool2d, x, 2) == 1
    assert runs_during(F.max_pool2d, x, 2) == 1
    F.max_pool2d(x.long(), 2)
    sailfin.torch.disable()
    assert runs_during(F.max_pool2d, x, 2) == 0
    with sailfin.torch.enable():
        assert runs_during(F.lp_pool2d, x, 2, 2) == 1
    assert runs_during(F.dropout, x) == 0
    assert "MaxPool2D" in type(F.max_pool2d(x.requires_grad_(), 2).grad_fn).__name__


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_googlenet_gives_pytorchs_outputs_and_gradients(device, memory_format):
    models = pytest.importorskip("torchvision.models")
    model = models.googlenet(aux_logits=False, init_weights=False, dropout=0)
    model.to(device, torch.float64, memory_format=memory_format)
    x = torch.randn(3, 3, 64, 64).to(device, torch.float64, memory_format=memory_format)
    with sailfin.torch.enable(strict=True):
        before = sailfin.stats()["runs"]
        actual = step(copy.deepcopy(model), x)
        # Poolings, batch norms and convolutions, of which the first needs no dgrad.
        assert sailfin.stats()["runs"] - before == 2 * 14 + 2 * 57 + 3 * 57 - 1
    torch.testing.assert_close(actual, step(model, x))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_modes_and_autocast(device, mode):
    model = nn.Sequential(small_network(), nn.Unflatten(1, (1, 2, 2, 2)), nn.AvgPool3d(2))
    model.to(device)
    x = torch.randn(2, 3, 20, 20, device=device)
    with mode(), torch.autocast(device, torch.bfloat16):
        expected = model(x)
        with sailfin.torch.enable(strict=True):
            assert runs_during(model, x) == 6
            assert runs_during(F.dropout2d, x) == 1
            actual = model(x)
    torch.testing.assert_close(actual, expected, atol=0.02, rtol=0.02)
    assert actual.requires_grad == expected.requires_grad


def test_double_backward(device):
    model = small_network()[1:].to(device)
    x = torch.randn(1, 2, 12, 12, dtype=torch.float64, device=device, requires_grad=True)
    with sailfin.torch.enable(), served():
        assert gradgradcheck(lambda x: model(x).sin(), x, fast_mode=True)


def test_a_fallback_is_counted_once_and_explained():
    script = """
import torch, sailfin, sailfin.torch
sailfin.torch.enable()
x = torch.arange(16).view(1, 1, 4, 4)
print(torch.nn.MaxPool2d(2)(x).flatten().tolist(), sailfin.stats()["fallbacks"])
print(sailfin.torch.functional.max_pool2d(x, 4).item(), sailfin.stats()["fallbacks"])"""
    done = run_python("-c", script, SAILFIN_LOG="1")
    assert done.stdout.splitlines() == ["[5, 7, 13, 15] 1", "15 2"]
    assert re.search("max_pool2d falls back: .*i64", done.stderr)
    assert "Overriding" not in done.stderr


def test_strict_raises_before_anything_is_written():
    x = torch.ones([2] * 9)
    with sailfin.torch.enable(strict=True), pytest.raises(sailfin.Error, match="would fall back"):
        F.dropout(x, inplace=True)
    assert x.min() == 1


def test_transforms_and_other_kinds_of_tensor_still_work():
    x = torch.randn(3, 2, 6, 6)
    quantized = torch.quantize_per_tensor(x, 0.1, 0, torch.quint8)

    def results():
        gradients = torch.vmap(torch.func.grad(lambda x: F.max_pool2d(x, 2).square().sum()))(x)
        traced = torch.export.export(nn.MaxPool2d(2), (x,))
        assert "sailfin" not in str(traced.graph)
        return (
            gradients,
            F.max_pool2d(quantized, 2).dequantize(),
            F.avg_pool2d(x.to("meta"), 2).shape,
        )

    with sailfin.torch.enable():
        actual = results()
    torch.testing.assert_close(actual, results())


@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile(device, dynamic):
    model = small_network().to(device, memory_format=torch.channels_last)
    torch.compiler.reset()
    compiled = torch.compile(model, dynamic=dynamic)
    for size in (20, 27) if dynamic else (20,):
        x = torch.randn(2, 3, size, size, device=device)
        expected = step(model, x)
        with sailfin.torch.enable(strict=True):
            assert runs_during(step, compiled, x) == 10
            torch.testing.assert_close(step(compiled, x), expected, atol=1e-3, rtol=1e-3)


def test_torch_compile_of_inference_and_dropout(device):
    torch.compiler.reset()
    x = torch.ones(2, 4, 8, 8, device=device, requires_grad=True)
    with sailfin.torch.enable(strict=True):
        with served():
            y = torch.compile(lambda x: F.dropout(x + 0, inplace=True))(x)
            assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
        assert y.unique().tolist() == [0, 2]
        with torch.inference_mode():
            assert runs_during(torch.compile(lambda x: F.avg_pool2d(x, 2)), x.detach()) == 1


def test_other_threads():
    counts = []
    x = torch.randn(1, 1, 4, 4)
    with sailfin.torch.enable():
        thread = threading.Thread(target=lambda: counts.append(runs_during(F.avg_pool2d, x, 2)))
        thread.start()
        thread.join()
    assert counts == [1]


def pool_in_worker(batch):
    return runs_during(F.max_pool2d, batch[0], 2), F.max_pool2d(batch[0], 2)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_dataloader_workers():
    images = torch.randn(4, 32, 64, 64)
    expected = F.max_pool2d(images, 2)
    with sailfin.torch.enable(strict=True):
        F.max_pool2d(images, 2)
        loader = DataLoader(images, num_workers=2, collate_fn=pool_in_worker, timeout=60)
        counts, results = zip(*loader, strict=True)
    assert counts == (1, 1, 1, 1)
    assert torch.equal(torch.stack(results), expected)


def train_as_rank(rank, store, device):
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    model = small_network().to(device, torch.float64)
    x = torch.randn(2, 3, 3, 20, 20).to(device, torch.float64)
    _, expected = step(model, x.flatten(0, 1))
    with sailfin.torch.enable(strict=True), served():
        parallel = nn.parallel.DistributedDataParallel(model)
        (2 * parallel(x[rank]).square().sum()).backward()
    torch.testing.assert_close([each.grad for each in model.parameters()], list(expected))
    torch.distributed.destroy_process_group()


def test_distributed_data_parallel(device, tmp_path):
    torch.multiprocessing.spawn(train_as_rank, (tmp_path / "store", device), nprocs=2)


def test_the_digits_example_learns_and_repeats(device):
    pytest.importorskip("sklearn", reason="scikit-learn, which has the digits, is not installed")
    script = Path(__file__).parents[2] / "examples" / "train_digits.py"
    first, second = (run_python(script, "--device", device).stdout.splitlines() for _ in range(2))
    print(*first, sep="\n")
    assert float(first[0].split()[-1].rstrip("%")) >= 97
    assert first[1] == second[1]
    assert "'runs': 0" not in first[2]
