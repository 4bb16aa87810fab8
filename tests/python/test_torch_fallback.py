"""PyTorch computes what sailfin cannot plan, as on a GPU that is too old or has no compiler."""

import copy
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sailfin
import sailfin.torch
from sailfin import Status, _core
from sailfin.torch import _dispatch, _launch
from sailfin.torch import functional as sf
from sailfin.torch._compiler import nodes
from support import assert_same, refused, run_python, served


class Network(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = "sf" if module is sf else "F"
        torch.manual_seed(0)
        self.w = nn.Parameter(torch.randn(4, 4, 2, 2, dtype=torch.float64))
        self.scale = nn.Parameter(torch.rand(4, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(4, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(4, dtype=torch.float64))

    def forward(self, x):
        f = sf if self.module == "sf" else F
        x = f.conv_transpose2d(x, self.w, self.scale, 1, 1, 2, 1, 3)
        x = f.batch_norm(f.conv2d(x, self.w), self.mean, self.variance, self.scale, None, True)
        x = f.avg_pool2d(f.max_pool2d(x.relu(), 3, 2, 1), 2, 1)
        rows = f.adaptive_avg_pool1d(f.avg_pool1d(x.flatten(2), 2), 3)
        return rows.sum() + f.adaptive_max_pool2d(x, 2)


def step(model, device, between=lambda: None):
    torch.manual_seed(1)
    x = torch.randn(3, 4, 8, 8, dtype=torch.float64, device=device, requires_grad=True)
    y = model.to(device)(x)
    between()
    return y, *torch.autograd.grad(y.square().sum(), (x, *model.parameters())), *model.buffers()


@pytest.fixture
def fail_to_build(monkeypatch):
    """Makes each plan fail with the next of some statuses, and then with the last for ever."""
    build = _core.Graph.build

    def start(*statuses):
        remaining = list(statuses)

        def fail(*arguments, **options):
            if (status := remaining.pop(0) if remaining[1:] else remaining[0]) is None:
                return build(*arguments, **options)
            raise sailfin.Error(status, "the driver says no")

        _dispatch.plans.clear()
        monkeypatch.setattr(_core.Graph, "build", fail)

    monkeypatch.setattr(_dispatch, "_unwarned", threading.Lock())
    yield start
    _dispatch.plans.clear()
    nodes._is_usable.cache_clear()


@contextmanager
def one_warning():
    before = sailfin.stats()["fallbacks"]
    with pytest.warns(UserWarning, match="the driver says no") as caught:
        yield
    assert len([each for each in caught if "sailfin" in str(each.message)]) == 1
    assert sailfin.stats()["fallbacks"] > before


@pytest.mark.parametrize(
    "status", [Status.NOT_INITIALIZED, Status.ARCHITECTURE_MISMATCH, Status.COMPILE_FAILED]
)
def test_every_call_goes_to_pytorch(device, ours, fail_to_build, status):
    fail_to_build(status)
    with ours() as module, one_warning():
        actual = step(Network(module), device)
    assert_same(actual, step(Network(F), device), rtol=1e-12, atol=1e-12)


def test_backward_alone_goes_to_pytorch(device, ours, fail_to_build):
    with ours() as module, one_warning():
        actual = step(Network(module), device, lambda: fail_to_build(Status.COMPILE_FAILED))
    torch.testing.assert_close(actual, step(Network(F), device))


def test_compiled_graphs_go_to_pytorch_in_either_pass(device, fail_to_build):
    torch.compiler.reset()
    expected = step(Network(F), device)

    def check(first, second):
        fail_to_build(first)
        with sailfin.torch.enable():
            compiled = torch.compile(Network(F), backend="sailfin", fullgraph=True)
            actual = step(compiled, device, lambda: fail_to_build(second))
        torch.testing.assert_close(actual, expected)

    with one_warning():
        check(Status.COMPILE_FAILED, Status.COMPILE_FAILED)
        check(Status.COMPILE_FAILED, None)
        check(None, Status.COMPILE_FAILED)


def test_a_device_that_has_no_handle_is_left_to_inductor(device, fail_to_build, monkeypatch):
    def refuse(*_):
        raise sailfin.Error(Status.ARCHITECTURE_MISMATCH, "the driver says no")

    torch.compiler.reset()
    _dispatch.plans.clear()
    nodes._is_usable.cache_clear()
    monkeypatch.setattr(_launch, "_cpu_handle", refuse)
    monkeypatch.setattr(sailfin._library, "handle", refuse)
    layer, before = nn.Conv2d(4, 4, 3).double(), sailfin.stats()["fallbacks"]
    with pytest.warns(UserWarning, match="the driver says no"):
        actual = step(torch.compile(copy.deepcopy(layer), backend="sailfin"), device)
    torch.testing.assert_close(actual, step(layer, device))
    assert sailfin.stats()["fallbacks"] == before


@pytest.mark.filterwarnings("ignore:PyTorch computes")
def test_strict_raises(device, ours, fail_to_build):
    fail_to_build(Status.ARCHITECTURE_MISMATCH)
    refusal = refused("would fall back.*the driver says no", Status.NOT_SUPPORTED)
    with ours() as module, sailfin.torch.enable(strict=True), refusal:
        step(Network(module), device)


def test_dropouts_backward_keeps_the_mask_with_no_kernel(device, fail_to_build):
    x = torch.ones(40, 50, device=device, requires_grad=True)
    y = sf.dropout(x)
    # The second plan is for a copy on the CPU.
    fail_to_build(Status.COMPILE_FAILED, None)
    with one_warning():
        y.backward(torch.ones_like(y))
    assert torch.equal(x.grad, y)


def test_a_load_that_lacks_memory_frees_pytorchs_cache(device, ours, fail_to_build, monkeypatch):
    x, emptied = torch.randn(2, 3, 8, 8, device=device), []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(True))
    fail_to_build(Status.ALLOCATION_FAILED, None)
    with ours() as module, served():
        y = module.max_pool2d(x, 2)
    assert emptied == [True]
    assert torch.equal(y, F.max_pool2d(x, 2))

    fail_to_build(Status.ALLOCATION_FAILED, Status.ALLOCATION_FAILED, None)
    with ours() as module:
        with pytest.raises(torch.OutOfMemoryError, match="the driver says no"):
            module.max_pool2d(x, 2)
        with served():
            module.max_pool2d(x, 2)


def test_a_gpu_with_no_compiler_and_no_cache(cuda, tmp_path):
    script = """
import sys, torch, sailfin.torch
sys.path.insert(0, sys.argv[1])
from test_torch_fallback import F, Network, sf, step
expected = step(Network(F), "cuda")
torch.testing.assert_close(step(Network(sf), "cuda"), expected)
assert sf.dropout(torch.ones(99, device="cuda")).unique().tolist() == [0, 2]
with sailfin.torch.enable():
    for model in (Network(F), torch.compile(Network(F), backend="sailfin")):
        torch.testing.assert_close(step(model, "cuda"), expected)
assert sailfin.stats()["runs"] == 0 < sailfin.stats()["fallbacks"]
"""
    nowhere = {"SAILFIN_NVRTC": str(tmp_path / "none.so"), "SAILFIN_CACHE_DIR": str(tmp_path)}
    done = run_python("-W", "always", "-c", script, Path(__file__).parent, **nowhere)
    assert done.stderr.count("Warning: PyTorch computes what sailfin cannot run") == 1


def test_kernels_load_when_pytorchs_cache_holds_all_memory(cuda):
    script = """
import torch, sailfin.torch
x = torch.randn(2, 8, 16, 16, device="cuda")
expected, held = torch.nn.functional.max_pool2d(x, 2).cpu(), []
for size in (1 << 30, 1 << 25, 1 << 21):
    try:
        while True:
            held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        pass
held.clear()
with sailfin.torch.enable(strict=True):
    assert torch.equal(torch.nn.functional.max_pool2d(x, 2).cpu(), expected)
"""
    run_python("-c", script)
