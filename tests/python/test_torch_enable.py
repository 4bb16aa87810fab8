"""Unedited models under sailfin.torch.enable()."""

import copy
import importlib
import re
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.data import DataLoader

import sailfin
import sailfin.torch
from sailfin.torch._dispatch import plans
from sailfin.torch._scopes import scopes
from support import assert_same, channels_last, run_python, served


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
    assert runs_during(F.lp_pool2d, x, 2, 2) == 0
    assert "MaxPool2D" in type(F.max_pool2d(x.requires_grad_(), 2).grad_fn).__name__


def is_strict():
    try:
        F.max_pool2d(torch.ones(1, 2, 2, dtype=torch.int64), 2)
    except sailfin.Error:
        return True
    return False


@pytest.mark.parametrize("strict", [(True, False), (False, True)], ids=str)
def test_scopes_may_overlap(strict):
    x = torch.randn(1, 2, 6, 6)
    first, second = (sailfin.torch.enable(strict=each) for each in strict)
    assert is_strict() == strict[1]
    first.__exit__()
    assert (runs_during(F.max_pool2d, x, 2), is_strict()) == (1, strict[1])
    second.__exit__()
    assert (runs_during(F.max_pool2d, x, 2), is_strict()) == (0, False)


def test_a_thread_keeps_its_own_strictness():
    with ThreadPoolExecutor(1) as other, sailfin.torch.enable(strict=True):
        assert other.submit(is_strict).result()
        with other.submit(sailfin.torch.enable).result():
            assert is_strict()
            assert not other.submit(is_strict).result()


def test_enabling_again_and_again_keeps_nothing():
    for _ in range(100):
        sailfin.torch.enable()
    assert len(scopes) <= 2


def test_threads_run_while_scopes_open_and_close():
    """In a new process, so that the first enable() comes beside them too."""
    script = """
import threading, torch, sailfin, sailfin.torch
from concurrent.futures import ThreadPoolExecutor
from torch import nn
torch.set_num_threads(1)
model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.AvgPool2d(2))
model.double().eval()
x, done = torch.randn(2, 4, 10, 10).double().requires_grad_(), threading.Event()
def step(model):
    return torch.autograd.grad(model(x).square().sum(), x)[0]
expected, started = step(model), threading.Barrier(4)
def bystander(model):
    started.wait()
    while not done.is_set():
        assert torch.allclose(step(model), expected)
def request(_):
    with sailfin.torch.enable():
        assert torch.allclose(step(model), expected)
with ThreadPoolExecutor(6) as pool:
    scripted = torch.jit._script.script(model)
    others = [pool.submit(bystander, each) for each in (model, model, scripted)]
    started.wait()
    try:
        list(pool.map(request, range(600)))
    finally:
        done.set()
    for each in others:
        each.result()
before = sailfin.stats()
step(model)
assert sailfin.stats() == before and before["runs"] >= 600 * 8
"""
    run_python("-c", script)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_googlenet_gives_pytorchs_outputs_and_gradients(device, memory_format):
    models = pytest.importorskip("torchvision.models")
    model = models.googlenet(aux_logits=False, init_weights=False, dropout=0)
    model.to(device, torch.float64, memory_format=memory_format)
    x = torch.randn(3, 3, 64, 64).to(device, torch.float64, memory_format=memory_format)
    with sailfin.torch.enable(strict=True):
        before = sailfin.stats()["runs"]
        actual = step(copy.deepcopy(model), x)
        # Max poolings, batch norms and convolutions. The global average is PyTorch's mean.
        assert sailfin.stats()["runs"] - before == 2 * (13 + 57 + 57)
    torch.testing.assert_close(actual, step(model, x))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_modes_and_autocast(device, mode):
    model = nn.Sequential(small_network(), nn.Unflatten(1, (1, 2, 2, 2)), nn.AvgPool3d(2))
    model.to(device)
    x = torch.randn(2, 3, 20, 20, device=device)
    with mode(), torch.autocast(device, torch.bfloat16):
        expected = model(x)
        with sailfin.torch.enable(strict=True):
            assert runs_during(model, x) == (5 if mode is torch.enable_grad else 6)
            actual = model(x)
    torch.testing.assert_close(actual, expected, atol=0.02, rtol=0.02)
    assert actual.requires_grad == expected.requires_grad


LAYERS = {
    "convolution": lambda: nn.Conv2d(4, 6, 3),
    "depthwise": lambda: nn.Conv2d(4, 4, 3, groups=4, bias=False),
    "transposed": lambda: nn.ConvTranspose2d(4, 6, 2, 2),
    "batch norm": lambda: nn.BatchNorm2d(4),
    "frozen batch norm": lambda: nn.BatchNorm2d(4).eval(),
    "max": lambda: nn.MaxPool2d(3, 2, 1),
    "average": lambda: nn.AvgPool2d(2),
    "adaptive average": lambda: nn.AdaptiveAvgPool2d(4),
    "adaptive max": lambda: nn.AdaptiveMaxPool2d(4),
}


def our_python_in(function):
    """On this thread, which then runs backward passes too."""
    files = []
    sys.setprofile(lambda frame, *_: files.append(frame.f_code.co_filename))
    try:
        with torch.autograd.set_multithreading_enabled(False):
            function()
    finally:
        sys.setprofile(None)
    return {each for each in files if each.startswith(str(Path(sailfin.__file__).parent))}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_a_call_that_has_its_plan_runs_no_python(device, name, memory_format, mode):
    layer = LAYERS[name]().to(device, torch.float64)
    x = torch.randn(2, 4, 6, 6).to(device, torch.float64, memory_format=memory_format)
    leaves, found = [x.requires_grad_(), *layer.parameters()], []

    def call():
        with mode():
            y = layer(x)
            found[:] = y, *(torch.autograd.grad(y.sin().sum(), leaves) if y.requires_grad else ())

    call()
    expected = found.copy()
    if name == "frozen batch norm" and expected[1:]:
        # On a GPU, PyTorch's dx is contiguous whatever x is. Ours is laid out like x.
        expected[1] = torch.empty_like(x).copy_(expected[1])
    plans.clear()
    with sailfin.torch.enable(strict=True):
        assert our_python_in(call)
        with served():
            assert not our_python_in(call)
    assert_same(tuple(found), tuple(expected))
    assert not our_python_in(call)


def test_a_cached_call_keeps_none_of_its_tensors():
    with sailfin.torch.enable(strict=True):
        for _ in range(2):
            x, w = torch.ones(2, 1, 2, 3, 3).unbind()
            tensors = [weakref.ref(each) for each in (x, w, F.conv2d(x, w))]
            del x, w
            assert [each() for each in tensors] == [None] * 3


@pytest.mark.parametrize("warm", [False, True])
def test_a_result_that_is_too_large_is_pytorchs_error(warm):
    x = torch.ones(1, 1, 1, 1)
    with sailfin.torch.enable():
        for _ in range(1 + warm):
            with pytest.raises(RuntimeError, match="allocate"):
                F.adaptive_avg_pool2d(x.expand(1, 1024, 1, 1), 2**20)


def test_a_large_input_saves_less_than_in_pytorch(device):
    x = torch.randn(1, 16, 1024, 1024 if device == "cuda" else 4, device=device).requires_grad_()
    with sailfin.torch.enable(strict=True), served():
        y, means = F.max_pool2d(x, 2), F.adaptive_avg_pool2d(x, 1)
        assert [each.nbytes for each in y.grad_fn.saved_tensors] == [y.numel()]
        assert not means.grad_fn.saved_tensors
        actual = torch.autograd.grad((y * means).sum(), x)
    expected = torch.autograd.grad((F.max_pool2d(x, 2) * F.adaptive_avg_pool2d(x, 1)).sum(), x)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("layout", ["contiguous", "channels last", "unbatched", "sliced"])
@pytest.mark.parametrize(
    "family", ["max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"]
)
def test_poolings_gradients_are_laid_out_as_pytorchs(device, family, layout, axes):
    x = torch.randn(2, 4, *[6] * axes, dtype=torch.float64, device=device)
    x = x if layout == "contiguous" else channels_last(x)
    x = {"unbatched": x[0], "sliced": x[:, 1:, 1:]}.get(layout, x).requires_grad_()

    def outcome():
        y = getattr(F, f"{family}{axes}d")(x, 2)
        return y, *torch.autograd.grad(y.sin().sum(), x)

    with sailfin.torch.enable(strict=True), served():
        actual = outcome()
    assert_same(actual, outcome())


def test_a_newer_pytorch_gets_only_pythons_kernels():
    script = """
import torch, sailfin, sailfin.torch
from sailfin.torch import _dispatcher
_dispatcher._HAS_FRONTS = False
x = torch.randn(2, 2, 6, 6, requires_grad=True)
def gradient():
    return torch.autograd.grad(torch.max_pool2d(torch.conv2d(x, x, padding=1), 2).sum(), x)
expected = gradient()
with sailfin.torch.enable(strict=True):
    torch.testing.assert_close(gradient(), expected)
torch.testing.assert_close(gradient(), expected)
assert sailfin.stats()["runs"] == 4
"""
    run_python("-c", script)


def test_a_parameter_in_an_opaque_layout_goes_to_pytorch():
    x = torch.randn(2, 2, 6, 6)
    w = nn.Parameter(x.to_mkldnn(), requires_grad=False)
    with sailfin.torch.enable():
        actual = F.conv2d(x.to_mkldnn(), w).to_dense()
    torch.testing.assert_close(actual, F.conv2d(x, x))


def test_symbolic_sizes_stay_symbolic():
    def halve(x):
        return F.adaptive_avg_pool2d(x, (x.shape[2] // 2, x.shape[3] // 2))

    with sailfin.torch.enable():
        traced = make_fx(halve, tracing_mode="symbolic")(torch.ones(2, 3, 8, 10))
    assert traced(torch.ones(2, 3, 12, 14)).shape == (2, 3, 6, 7)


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
        sailfin.torch.functional.dropout(x, inplace=True)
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


def test_torch_compile_of_inference(device):
    torch.compiler.reset()
    x = torch.ones(2, 4, 8, 8, device=device)
    with sailfin.torch.enable(strict=True), torch.inference_mode():
        assert runs_during(torch.compile(lambda x: F.avg_pool2d(x, 2)), x) == 1


def test_what_a_compiler_runs_for_real_is_no_constant_later():
    first, second = torch.randn(2, 1, 2, 7, 5)

    def folding(module, inputs):
        F.avg_pool2d(first, 2)
        return module

    torch.compiler.reset()
    with sailfin.torch.enable():
        torch.compile(lambda x: F.max_pool2d(x, 2), backend=folding)(first)
        actual = F.avg_pool2d(second, 2)
    torch.testing.assert_close(actual, F.avg_pool2d(second, 2))


def test_dynamo_leaves_our_kernels_alone():
    graphs = []

    @torch.compiler.disable(recursive=False)
    def eagerly(x):
        return torch.max_pool2d(torch.conv2d(x, x), 1)

    def backend(module, inputs):
        graphs.append(module)
        return module

    torch.compiler.reset()
    compiled = torch.compile(lambda x: eagerly(x)[0], backend=backend)
    with sailfin.torch.enable(strict=True):
        assert runs_during(compiled, torch.ones(1, 1, 2, 2)) == 2
    assert len(graphs) == 1


def test_cached_graphs_are_found_only_by_their_own_kind(tmp_path):
    script = """
import sys, torch
from concurrent.futures import ThreadPoolExecutor
from torch._dynamo.utils import counters
def run(backend):
    torch.compiler.reset()
    counters.clear()
    x = torch.rand(1, 1, 40, 40)
    y = torch.compile(lambda x: torch.nn.functional.avg_pool2d(x, 8), backend=backend)(x)
    torch.testing.assert_close(y, x.view(1, 1, 5, 8, 5, 8).mean((3, 5)))
    return counters["aot_autograd"]["autograd_cache_hit"]
worker = ThreadPoolExecutor(1)
for kind in sys.argv[1:]:
    if kind != "stock":
        import sailfin.torch
        before = sailfin.stats()["runs"]
        sailfin.torch.enable() if kind == "enabled" else sailfin.torch.disable()
    hits = worker.submit(run, kind if kind == "sailfin" else "inductor").result()
    print(hits, 0 if kind == "stock" else sailfin.stats()["runs"] - before)
"""

    def hits_and_runs(*kinds):
        # The variable overrides PyTorch's switch for this cache.
        cache = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "TORCHINDUCTOR_AUTOGRAD_CACHE": "1"}
        return run_python("-c", script, *kinds, **cache).stdout.splitlines()

    assert hits_and_runs("enabled", "sailfin") == ["0 1", "0 1"]
    later = hits_and_runs("stock", "stock", "sailfin", "enabled", "disabled")
    assert later == ["0 0", "1 0", "0 1", "1 1", "0 0"]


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


class Traced(nn.Sequential):
    """Under DistributedDataParallel, Dynamo would skip a model that is all PyTorch's own code."""

    def forward(self, x):
        return super().forward(x)


def train_as_rank(rank, store, device):
    # Imported later, as DDP would, it holds the group in default arguments. Gloo's threads then
    # outlive Python, and abort the process if they still have a tensor to free.
    importlib.import_module("torch.distributed.nn")
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    model = small_network().to(device, torch.float64)
    x = torch.randn(2, 3, 3, 20, 20).to(device, torch.float64)
    _, expected = step(model, x.flatten(0, 1))
    with sailfin.torch.enable(strict=True), served():
        parallel = nn.parallel.DistributedDataParallel(model)
        (2 * parallel(x[rank]).square().sum()).backward()
    torch.testing.assert_close([each.grad for each in model.parameters()], list(expected))

    layers = nn.Conv2d(3, 8, 9, 8), nn.GroupNorm(2, 8), nn.Upsample(9), nn.Conv2d(8, 256, 9)
    model = Traced(*layers).to(x)
    _, expected = step(model, x.flatten(0, 1))
    # The last weight fills a bucket, so Dynamo hands the back end two graphs.
    parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    before = sailfin.stats()["runs"]
    (2 * torch.compile(parallel, backend="sailfin")(x[rank]).square().sum()).backward()
    assert sailfin.stats()["runs"] == before + 4
    torch.testing.assert_close([each.grad for each in model.parameters()], list(expected))
    torch.distributed.barrier()
    del parallel
    torch.distributed.destroy_process_group()
    if device == "cpu":
        assert not any(
            "gloo" in each.read_text() for each in Path("/proc/self/task").glob("*/comm")
        )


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
