"""Living inside PyTorch: its streams, graphs, threads and transforms, and our plan cache."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

import sailfin
from sailfin import _core
from sailfin.torch import functional as sf
from sailfin.torch._dispatch import plans
from support import assert_same, channels_last, logged_kernels, run_python, served


def network(functional, x):
    return functional.adaptive_avg_pool2d(functional.max_pool2d(x, 3, 2, 1), 1)


def step(functional, x):
    y = network(functional, x)
    return y.detach(), *torch.autograd.grad(y.square().sum(), x)


def test_work_goes_to_the_current_stream(cuda):
    x = torch.zeros(4, 16, 32, 32, device=cuda, requires_grad=True)
    data = torch.randn_like(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        step(sf, x)  # Compiles, and fills the allocator's cache.
        torch.cuda.synchronize()
        torch.cuda._sleep(200_000_000)
        x.detach().copy_(data)
        with served():
            results = step(sf, x)
    torch.cuda.synchronize()
    torch.testing.assert_close(results, step(F, data.requires_grad_()))


@pytest.mark.parametrize(
    "planned", [True, False], ids=["planned before", "planned while capturing"]
)
def test_graph_capture(cuda, planned):
    x = channels_last(torch.zeros(4, 16, 32, 32, device=cuda)).requires_grad_()
    plans.clear()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step(sf if planned else F, x)
    graph = torch.cuda.CUDAGraph()
    with served(), torch.cuda.graph(graph):
        results = step(sf, x)
    plans.clear()
    for _ in range(2):
        data = torch.randn_like(x)
        x.detach().copy_(data)
        graph.replay()
        torch.testing.assert_close(results, step(F, data.requires_grad_()))


@pytest.mark.parametrize("captures", [False, True])
def test_a_kernel_that_starts_early_waits_for_whatever_came_before(cuda, captures):
    """A copy from the host or the device, a slow kernel, or another stream."""
    host = torch.zeros(64, 64, 56, 56).pin_memory()
    x, other, side = *torch.zeros(2, *host.shape, device=cuda), torch.cuda.Stream()

    def work(functional):
        results = [functional.max_pool2d(x.copy_(host, non_blocking=True), 2)]
        results.append(functional.max_pool2d(other.copy_(x), 2))
        results.append(functional.max_pool2d(torch.cumsum(other, 2, out=x), 2))
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cumsum(x, 3, out=other)
        results[0].neg_()
        torch.cuda.current_stream().wait_stream(side)
        return [*results, functional.max_pool2d(other, 2), functional.max_pool2d(x.zero_(), 2)]

    work(sf)
    if captures:
        with served(), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            results = work(sf)
    for _ in range(3):
        torch.cuda.synchronize()
        host.normal_()
        if captures:
            graph.replay()
        torch.testing.assert_close(results if captures else work(sf), work(F), rtol=0, atol=0)


def test_background_compiles_change_no_bit_and_spoil_no_capture_fork_or_exit(cuda, tmp_path):
    script = """
import os, time, torch, sailfin.torch
torch.manual_seed(0)
sailfin.torch.enable(strict=True)
w = torch.randn(64, 64, 3, 3, device="cuda").half().to(memory_format=torch.channels_last)
for side in (56, 200, 17, 120):
    x = torch.randn(4, 64, side, side, device="cuda").half().to(memory_format=torch.channels_last)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = torch.conv2d(x, w)
    graph.replay()
    print(y.view(torch.int16).sum().item())
    if os.fork() == 0:
        os._exit(0)
    os.wait()
cache, deadline = os.environ["SAILFIN_CACHE_DIR"], time.time() + 60
while os.environ["SAILFIN_BACKGROUND_COMPILES"] != "0" and time.time() < deadline:
    if len(os.listdir(cache)) > sailfin.stats()["compiles"]:
        deadline = min(deadline, time.time() + 0.5)  # For its line in the log.
    time.sleep(0.1)
"""

    def run(count):
        settings = {"SAILFIN_CACHE_DIR": str(tmp_path / count), "SAILFIN_LOG": "1"}
        return run_python("-c", script, SAILFIN_BACKGROUND_COMPILES=count, **settings)

    without, ahead = run("0"), run("4")
    assert without.stdout == ahead.stdout
    assert logged_kernels(without.stderr) == logged_kernels(ahead.stderr)
    assert "in the background" not in without.stderr
    assert "sm_" in next(line for line in ahead.stderr.splitlines() if "in the background" in line)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_work_goes_to_the_inputs_device():
    x = torch.randn(2, 8, 9, 9, device="cuda:1", requires_grad=True)
    with served():
        torch.testing.assert_close(step(sf, x), step(F, x))
    assert torch.cuda.current_device() == 0


def test_max_saves_one_byte_for_each_output(device):
    x, saved = torch.randn(2, 8, 16, 16, device=device, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        y = sf.max_pool2d(x, 3, 2, 1)
        sf.avg_pool2d(x, 2)
    assert [each.nbytes for each in saved] == [y.numel()]


def test_a_hook_may_change_the_layout_of_what_was_saved(device):
    x = channels_last(torch.randn(2, 8, 9, 9, device=device)).requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda t: t), served():
        results = step(sf, x)
    torch.testing.assert_close(results, step(F, x))


def test_inference_mode(device):
    with torch.inference_mode(), served():
        x = torch.randn(2, 8, 9, 9, device=device)
        assert_same(network(sf, x), network(F, x))


def test_odd_layouts_get_the_kernels_of_packed_ones(device):
    script = f"""
import torch
from sailfin.torch import functional as sf
def step(x, dy):
    sf.max_pool2d(x.requires_grad_(), 3, 2, 1).backward(dy)
def zeros(*shape):
    return torch.zeros(shape, device="{device}")
step(zeros(2, 32, 40, 40), zeros(2, 32, 20, 20))
step(zeros(2, 32, 80, 80)[:, :, ::2, ::2], zeros(1).expand(2, 32, 20, 20))
step(zeros(2, 32, 40, 40).mT, zeros(2, 20, 20, 32).movedim(3, 1))
step(zeros(2, 32, 48, 48)[:, :, :40, :40], zeros(2, 64, 20, 20)[:, 32:])
"""
    kernels = logged_kernels(run_python("-c", script, SAILFIN_LOG="1").stderr)
    families = [name.partition("<")[0] for name in kernels]
    assert families == families[:2] * 4
    assert not [name for name in families if "general" in name]


def test_backward_is_planned_only_when_it_runs():
    plans.clear()
    x = torch.randn(2, 3, 8, 8, requires_grad=True)
    results = [sf.max_pool2d(x, 2) for _ in range(3)]
    assert len(plans) == 1
    for y in results:
        y.sum().backward()
    assert len(plans) == 2


@pytest.mark.parametrize("way", ["eager", "compiled"])
def test_the_cache_is_bounded_by_the_memory_that_it_really_takes(way):
    script = """
import ctypes, gc, sys, torch, sailfin.torch
from torch import nn
from sailfin.torch import _dispatch, _overrides
class Usage(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f heap g h".split()]
usage = ctypes.CDLL(None).mallinfo2
usage.restype = Usage
def allocated():
    gc.collect()
    return usage().heap + usage().mapped
plans = type(_dispatch.plans)(4 << 20, [torch.Tensor, nn.Parameter])
_dispatch.plans = _overrides.plans = plans
layers = [(nn.Conv2d(n, n + 1, 3, 1, 1), nn.BatchNorm2d(n + 1), nn.MaxPool2d(1)) for n in (2, 3, 4)]
model = nn.Sequential(*sum(layers, ()))
if sys.argv[1] == "compiled":
    model = torch.compile(model, backend="sailfin")
else:
    sailfin.torch.enable()
for batch in range(2, 200):
    model(torch.ones(batch, 2, 4, 4)).sum().backward()
    assert plans.bytes <= plans.capacity
full = allocated()
plans.clear()
print((full - allocated()) / plans.capacity)
"""
    share = float(run_python("-c", script, way, PYTHONMALLOC="malloc").stdout)
    assert 0.5 < share < 1.25


def test_the_cache_drops_the_least_recently_used():
    class Planned:
        def __init__(self, _):
            pass

    cache = _core.PlanCache(5_000, ())
    first, second = (weakref.ref(cache.find(Planned, key)) for key in (1, 2))
    assert cache.find(Planned, 1) is first()
    cache.find(Planned, 3)
    assert first() is not None
    assert second() is None


def test_the_key_holds_layouts_and_values_but_no_data():
    cache, memory = _core.PlanCache(1 << 20, [torch.Tensor]), torch.zeros(32)
    x = memory[:16].view(4, 4)
    tensors = [x, x.t(), x[:2], x.double(), memory[1:17].view(4, 4)]
    for argument in [*tensors, 1, 1.0, True, None, (1,), (1, 1), ((1,), 1), ((1, 1),)]:
        assert cache.find(id, argument) == id(argument)
    assert cache.find(id, torch.ones(4, 4)) == id(x)


@pytest.mark.parametrize(
    ("owner", "name", "values"),
    [
        (torch.backends.mkldnn, "enabled", (True, False)),
        (torch.backends.cudnn, "enabled", (True, False)),
        (torch.backends.cudnn, "allow_tf32", (True, False)),
        (torch.backends.cudnn.conv, "fp32_precision", ("tf32", "ieee")),
        (torch.backends.cuda.matmul, "allow_tf32", (False, True)),
    ],
)
def test_the_key_holds_the_switches_and_one_that_turns_keeps_no_plan(switch, owner, name, values):
    cache, x = _core.PlanCache(1 << 20, [torch.Tensor]), torch.ones(1)
    switch(owner, name, values[0])

    def turn(_, to):
        setattr(owner, name, to)
        return object()

    first = cache.find(turn, x, values[0])
    assert cache.find(turn, x, values[0]) is first
    cache.find(turn, x, values[1])
    assert len(cache) == 1
    assert cache.find(turn, x, values[0]) is not first


def test_many_threads_share_the_cache(device):
    def work(size):
        x = torch.randn(2, 8, 8 + size % 7, 8, device=device, requires_grad=True)
        if size % 10 == 0:
            plans.clear()
        torch.testing.assert_close(step(sf, x), step(F, x))

    with served(), ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(200)))


def test_pytorchs_threads_do_the_work():
    script = """
import os, torch
from sailfin.torch import functional as sf
def threads(): return len(os.listdir("/proc/self/task"))
torch.set_num_threads(1)
x = torch.randn(8, 64, 112, 112)
alone, expected = threads(), sf.avg_pool2d(x, 3, 2)
assert threads() == alone
torch.set_num_threads(3)
before = threads()
assert (y := sf.avg_pool2d(x, 3, 2)) is not None and threads() == before + 2
# PyTorch finds its team already started.
assert torch.equal(y, expected) and (x + x).shape == x.shape and threads() == before + 2
"""
    run_python("-c", script)


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*worker processes")
def test_dataloader_workers():
    images = torch.randn(4, 64, 112, 112)
    expected = sf.max_pool2d(images, 2)
    loader = torch.utils.data.DataLoader(
        images,
        batch_size=None,
        collate_fn=lambda image: sf.max_pool2d(image, 2),
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    assert torch.equal(torch.stack(list(loader)), expected)


class Subclass(torch.Tensor):
    pass


UNSERVED = {
    "int64": lambda f, x: f.avg_pool2d((x * 9).long(), 2),
    "no output": lambda f, x: f.adaptive_avg_pool2d(x, 0),
    "meta": lambda f, x: torch.tensor(f.max_pool2d(x.to("meta"), 2).shape),
    "subclass": lambda f, x: f.max_pool2d(x.as_subclass(Subclass), 2),
    "lazily negated": lambda f, x: f.max_pool2d(torch.complex(x, x).conj().imag, 2),
    "vmap": lambda f, x: torch.vmap(lambda x: f.max_pool2d(x, 2))(x),
    "grad": lambda f, x: torch.func.grad(lambda x: f.max_pool2d(x, 2).sum())(x),
    "make_fx": lambda f, x: make_fx(lambda x: f.max_pool2d(x, 2))(x)(-x),
}


@pytest.mark.parametrize("case", UNSERVED)
def test_other_calls_go_to_pytorch_and_are_counted(case, monkeypatch, capsys):
    monkeypatch.setenv("SAILFIN_LOG", "1")
    x, before = torch.randn(2, 3, 8, 8), sailfin.stats()
    torch.testing.assert_close(UNSERVED[case](sf, x), UNSERVED[case](F, x))
    assert sailfin.stats() == before | {"fallbacks": before["fallbacks"] + 1}
    assert "pool2d falls back: " in capsys.readouterr().err


def test_torch_compile_traces_pytorchs_operators():
    x = torch.randn(2, 3, 8, 8)
    compiled = torch.compile(lambda x: network(sf, x), backend="eager", fullgraph=True)
    assert_same(compiled(x), network(F, x))


LAYERS = {
    "conv": lambda f, x, w: f.conv2d(x, w, w[:, 0, 0, 0], stride=2, padding=1),
    "conv with uneven pads": lambda f, x, w: f.conv2d(x, w, padding="same"),
    "conv_transpose": lambda f, x, w: f.conv_transpose2d(x, w, w[:, 0, 0, 0], 2, output_padding=1),
    "batch_norm": lambda f, x, w: f.batch_norm(x, None, None, w[:, 0, 0, 0], training=True),
    "frozen batch_norm": lambda f, x, w: f.batch_norm(x, *torch.ones(2, 3).double(), w[:, 0, 0, 0]),
    "max_pool": lambda f, x, w: f.max_pool2d(x * w.sum(), 2),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("case", ["batched", "subclass", "make_fx", "lazy zeros"])
def test_other_backward_passes_go_to_pytorch(layer, case):
    def gradients(module):
        y = LAYERS[layer](module, x, w)
        dy = torch.arange(2.0 * y.numel()).cos().view(2, *y.shape).double()
        if case == "batched":
            return torch.autograd.grad(y, (x, w), dy, is_grads_batched=True)
        if case == "lazy zeros":
            return torch.autograd.grad(y.sgn().sum(), (x, w))
        if case == "subclass":
            found = torch.autograd.grad(y, (x, w), dy[0].as_subclass(Subclass))
            return [each.as_subclass(torch.Tensor) for each in found]
        return make_fx(lambda dy: torch.autograd.grad(y, (x, w), dy))(dy[0])(dy[1])

    x = torch.randn(2, 3, 6, 6, dtype=torch.float64, requires_grad=True)
    w = torch.randn(3, 3, 2, 2, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(gradients(sf), gradients(F))
