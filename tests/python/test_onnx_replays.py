"""Runs that are replayed as CUDA graphs, on a GPU and on a pretend one."""

import ctypes
import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import sailfin
from onnx_support import assert_close, model_of, node, ort, plugin, randn, stock
from test_onnx_gpu import (
    IS_PRETEND,
    allocated,
    bound,
    device_bytes,
    on_device,
    pretended,
    without_waiting,
)
from test_onnx_sessions import BLOCK, NETWORK, WEIGHTS, X, twins

MIXED = model_of(
    [*BLOCK, node("Atan", "f", "s"), node("Conv", "s v", "t"), node("Conv", "t v")],
    X,
    "y c",
    WEIGHTS,
)

needs_pretence = pytest.mark.skipif(not IS_PRETEND, reason="only a pretend GPU does that at will")


@pytest.fixture(autouse=True)
def _leaves_nothing():
    yield
    if IS_PRETEND:
        if pretended("objects").value:
            gc.collect()  # An error's traceback holds its session.
        assert pretended("objects").value == pretended("pool_bytes").value == 0
        assert ctypes.CDLL(None).pretend_gpu_is_restored()


@contextmanager
def pretending(name, value):
    variable = pretended(name)
    before, variable.value = variable.value, value
    try:
        yield
    finally:
        variable.value = before


def launched():
    """How many plans have run outside a graph, or into one."""
    return sailfin.stats()["runs"] - (pretended("replays").value if IS_PRETEND else 0)


def replaying(model, cuda):
    return plugin.session(model, cuda)


def plain_results(model, cuda, feeds):
    session = plugin.session(model, cuda, cuda_graphs=False)
    return [session.run(None, each) for each in feeds]


def varied(count, shape=X["x"].shape):
    return [{"x": randn(*shape) * (i + 1)} for i in range(count)]


def check_replays(session, feeds, expected):
    """The last two of those runs must be replays."""
    for i, (inputs, results) in enumerate(zip(feeds, expected, strict=True)):
        before = launched()
        assert_close(session.run(None, inputs), results, 0, 0)
        assert i < len(feeds) - 2 or launched() == before


@pytest.mark.parametrize("model", [NETWORK, MIXED], ids=["ours", "mixed"])
def test_a_repeated_shape_is_replayed_with_the_same_bits(cuda, model):
    feeds = varied(12)
    check_replays(replaying(model, cuda), feeds, plain_results(model, cuda, feeds))


def test_like_regions_replay_their_own_weights(cuda):
    def twice(w):
        return lambda x, y: [node("Conv", f"{x} {w}", f"in{y}"), node("Conv", f"in{y} {w}", y)]

    model = twins(twice("u1"), twice("u2"), u1=randn(8, 8, 1, 1), u2=-randn(8, 8, 1, 1))
    feeds = [each for pair in zip(varied(6), varied(6, (1, 8, 4, 5)), strict=True) for each in pair]
    check_replays(replaying(model, cuda), feeds, plain_results(model, cuda, feeds))


def test_shapes_of_one_size_have_their_own_graphs(cuda):
    feeds = [{"x": randn(2, 8, *image)} for image in ((4, 6), (6, 4), (3, 8))] * 6
    check_replays(replaying(NETWORK, cuda), feeds, plain_results(NETWORK, cuda, feeds))


def test_bound_tensors_may_move_between_runs(cuda):
    feeds = varied(3)
    expected, session = plain_results(NETWORK, cuda, feeds), replaying(NETWORK, cuda)
    sources = [on_device(cuda, each["x"]) for each in feeds]
    results = [allocated(cuda, (2, 5)) for _ in range(2)]
    zeros = ort.OrtValue.ortvalue_from_numpy(np.zeros((2, 5), "f"))
    for turn, i, y in itertools.product(range(3), range(3), results):
        ort.copy_tensors([zeros], [y])
        binding, before = bound(session, y, x=sources[i]), launched()
        session.run_with_iobinding(binding, without_waiting())
        assert_close(binding.copy_outputs_to_cpu(), expected[i], 0, 0)
        assert turn < 2 or launched() == before


@pytest.mark.parametrize("model", [NETWORK, MIXED], ids=["ours", "mixed"])
def test_threads_share_a_session(cuda, model):
    feeds = [*varied(4), *varied(4, (1, 8, 5, 7))]
    expected, session = plain_results(model, cuda, feeds), replaying(model, cuda)
    before = launched()
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda inputs: session.run(None, inputs), feeds * 50))
    for ours, theirs in zip(results, expected * 50, strict=True):
        assert_close(ours, theirs, 0, 0)
    assert launched() - before < len(results) * (2 if model is MIXED else 1)


def test_a_dropout_draws_anew_at_each_run(cuda):
    nodes = [*BLOCK, node("Dropout", "f half training", seed=3)]
    model = model_of(nodes, X, "y", WEIGHTS | {"half": np.float32(0.5), "training": np.array(True)})
    expected, session = plain_results(model, cuda, [X] * 200), replaying(model, cuda)
    assert len({results[0].tobytes() for results in expected}) == 200
    for results in expected:
        assert_close(session.run(None, X), results, 0, 0)


def test_a_value_that_is_read_on_the_host_picks_its_graph(cuda):
    feeds = [X | {"low": np.array(low, "f")} for low in (0.5, 1.5)] * 7
    model = model_of([*BLOCK, node("Clip", "f low")], feeds[0], "y", WEIGHTS)
    check_replays(replaying(model, cuda), feeds, plain_results(model, cuda, feeds))


def test_a_bad_index_fails_a_repeated_run(cuda):
    good = {"x": np.float32([[[-5, 7]]]), "i": np.array([[[0, 3]]])}
    nodes = [node("Abs", "x", "a"), node("MaxUnpool", "a i", kernel_shape=[2], strides=[2])]
    session = replaying(model_of(nodes, good), cuda)
    for _ in range(4):
        assert session.run(None, good)[0].ravel().tolist() == [5, 0, 0, 7]
    with pytest.raises(Exception, match="out of range"):
        session.run(None, good | {"i": good["i"] * 2})
    assert session.run(None, good)[0].ravel().tolist() == [5, 0, 0, 7]


@pytest.mark.parametrize("count", [0, 1, 2**16, 2**16 + 1, 2**19, 2**20 + 3])
def test_a_copy_is_done_with_the_hosts_memory_when_it_returns(cuda, count):
    """The counts lie around a piece of pinned memory, and all of them."""
    x = np.arange(count, dtype="f")
    session = replaying(model_of(node("Sub", "x z"), {"x": x, "z": x}), cuda)
    staged = x.nbytes if count <= 2**19 else 0
    before = pretended("pinned_bytes").value if IS_PRETEND else 0
    assert_close(session.run(None, {"x": x, "z": -x}), [2 * x], 0, 0)
    assert not IS_PRETEND or pretended("pinned_bytes").value == before + 3 * staged


def test_memory_that_is_pinned_already_is_copied_straight(cuda):
    session, data = replaying(model_of(node("Neg", "x"), X), cuda), ctypes.c_void_p()
    driver, x = ctypes.CDLL("libcuda.so.1"), X["x"]
    context = ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuMemHostAlloc(ctypes.byref(data), ctypes.c_size_t(x.nbytes), 0) == 0
    pinned = np.frombuffer((ctypes.c_char * x.nbytes).from_address(data.value), "f")
    pinned[:] = x.ravel()
    binding = session.io_binding()
    binding.bind_cpu_input("x", pinned)
    pinned[:] = 0
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), [-x.ravel()], 0, 0)
    assert driver.cuMemFreeHost(data) == driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0


def test_memory_does_not_grow(cuda):
    session, feeds = replaying(NETWORK, cuda), [X, {"x": randn(4, 8, 40, 40)}]

    def used(rounds):
        for inputs in feeds * rounds:
            session.run(None, inputs)
        return device_bytes()

    early = used(10)
    assert used(100 if IS_PRETEND else 2000) <= early


def test_graphs_are_kept_up_to_a_number_of_kernels(cuda):
    nodes = [node("Conv", f"a{i} w", f"a{i + 1}") for i in range(300)]
    x = randn(1, 1, 4)
    session = replaying(model_of(nodes, {"a0": x}, "a300", {"w": -np.ones((1, 1, 1), "f")}), cuda)
    bindings = [session.io_binding() for _ in range(30)]
    for i, binding in enumerate(bindings):
        binding.bind_cpu_input("a0", x * i)
        binding.bind_ortvalue_output("a300", allocated(cuda, x.shape))

    def is_replayed(i):
        before = launched()
        session.run_with_iobinding(bindings[i])
        assert_close(bindings[i].copy_outputs_to_cpu(), [x * i], 0, 0)
        return launched() == before

    for i in range(30):
        assert [is_replayed(i) for _ in range(3)][::2] == [False, True]
    assert (is_replayed(29), is_replayed(0)) == (True, False)


def test_a_tensor_may_outlive_its_session(cuda):
    (expected,) = plain_results(NETWORK, cuda, [X])
    session = replaying(NETWORK, cuda)
    x = on_device(cuda, X["x"])
    del session
    session = plugin.session(NETWORK, cuda, cuda_graphs=False)
    binding = bound(session, allocated(cuda, (2, 5)), x=x)
    session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), expected, 0, 0)


def test_a_tensor_that_the_pool_has_no_room_for_is_an_error(cuda):
    session = replaying(NETWORK, cuda)
    with pytest.raises(Exception, match=f"out of memory for a tensor of {2**59} bytes"):
        session.run_with_ort_values(None, {"x": allocated(cuda, (1, 8, 2**27, 2**27))})
    assert_close(session.run(None, X), stock(NETWORK).run(None, X))


@contextmanager
def program_capturing():
    """In another thread, in the mode that any thread's allocation or wait would spoil."""
    if IS_PRETEND:
        with pretending("program_captures", 1):
            yield
        return
    total, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    turns = threading.Barrier(2, timeout=120)

    def capture():
        with torch.cuda.graph(graph, capture_error_mode="global"):
            total.add_(1)
            turns.wait()
            turns.wait()

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(capture)
        turns.wait()
        yield
        turns.wait()
        done.result()
    graph.replay()
    assert total.item() == 1


def test_the_programs_own_capture_is_not_spoilt(cuda):
    feeds = varied(6)
    expected = plain_results(NETWORK, cuda, feeds)
    with program_capturing():
        check_replays(replaying(NETWORK, cuda), feeds, expected)


@pytest.mark.skipif(IS_PRETEND, reason="PyTorch does not see a pretend GPU")
def test_another_thread_may_wait_for_the_device_meanwhile(cuda):
    feeds = varied(4)
    expected, is_over = plain_results(NETWORK, cuda, feeds), threading.Event()

    def wait():
        while not is_over.is_set():
            torch.cuda.synchronize()

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(wait)
        try:
            for _ in range(10):
                session = replaying(NETWORK, cuda)
                check_replays(session, feeds * 2, expected * 2)
        finally:
            is_over.set()
        waiting.result()


@needs_pretence
@pytest.mark.parametrize("when", [1, 2], ids=["at first", "at the end"])
def test_a_graph_that_fails_is_tried_again_ever_more_rarely(cuda, when):
    feeds = varied(20)
    expected, session = plain_results(NETWORK, cuda, feeds), replaying(NETWORK, cuda)
    before = pretended("graphs_made").value
    with pretending("refuses_graphs", when):
        for inputs, results in zip(feeds[:12], expected, strict=False):
            assert_close(session.run(None, inputs), results, 0, 0)
    assert pretended("graphs_made").value == before + 4
    check_replays(session, feeds[12:], expected[12:])


@needs_pretence
def test_any_stream_may_use_a_new_tensor_at_once(cuda):
    session = replaying(NETWORK, cuda)
    tensor = allocated(cuda, (3,))
    assert (pretended("pool_bytes").value, pretended("busy").value) == (12, 0)
    del session, tensor


@needs_pretence
def test_a_device_without_pools(cuda):
    feeds = varied(12)
    expected = plain_results(NETWORK, cuda, feeds)
    with pretending("has_pools", 0):
        check_replays(replaying(NETWORK, cuda), feeds, expected)


@needs_pretence
def test_a_session_from_before_a_reset_is_refused(cuda):
    session = replaying(NETWORK, cuda)
    for _ in range(3):
        session.run(None, X)
    with pretending("was_reset", 1):
        with pytest.raises(Exception, match="has been reset"):
            session.run(None, X)
        with pytest.raises(Exception, match="sessions or tensors from before still exist"):
            plugin.session(NETWORK, cuda)


@needs_pretence
def test_with_graphs_off_the_plugin_calls_no_driver(cuda):
    before = pretended("driver_calls").value
    session = plugin.session(NETWORK, cuda, cuda_graphs=False)
    for _ in range(3):
        session.run(None, X)
    assert pretended("driver_calls").value == before


def test_the_cpu_ignores_the_option():
    session = plugin.session(NETWORK, "cpu", cuda_graphs=True)
    assert_close(session.run(None, X), stock(NETWORK).run(None, X))
