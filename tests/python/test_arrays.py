"""The package on NumPy and DLPack arrays."""

import ctypes
import gc
import pickle
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sailfin
from sailfin import Status, _graph
from sailfin._library import handle
from sailfin._pointwise import add_pointwise
from support import channels_last, refused, run_python


def image(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-100, 100, shape or (2, 3, 6, 8)).astype(dtype)


def tiles(x):
    n, c, h, w = x.shape
    return x.reshape(n, c, h // 2, 2, w // 2, 2)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8, np.uint8])
def test_numpy_in_numpy_out(dtype):
    x = image(dtype=dtype)
    y = sailfin.max_pool(x, 2)
    assert type(y) is np.ndarray
    assert y.flags.writeable
    np.testing.assert_array_equal(y, tiles(x).max((3, 5)), strict=True)


def test_average_lp_and_global():
    x = image(dtype=np.float64)
    np.testing.assert_allclose(sailfin.avg_pool(x, (2, 2)), tiles(x).mean((3, 5)))
    np.testing.assert_allclose(sailfin.avg_pool(x, 2, divisor=1), tiles(x).sum((3, 5)))
    np.testing.assert_allclose(sailfin.avg_pool(x, adaptive=1), x.mean((2, 3), keepdims=True))
    np.testing.assert_allclose(sailfin.lp_pool(x, 2, p=1), abs(tiles(x)).sum((3, 5)))
    assert sailfin.max_pool(x, 3, stride=2, auto_pad="same_upper").shape == (2, 3, 3, 4)
    assert sailfin.max_pool(x, 3, stride=1, pad=0, pad_after=(1, 2)).shape == (2, 3, 5, 8)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, ::-1, ::2, ::-1],
        lambda x: x.transpose(0, 3, 1, 2),
        lambda x: x[:, :, 1:3, 1:5],
        lambda x: np.broadcast_to(x[:1, :, :1], x.shape),
        lambda x: x[:0],
    ],
    ids=["reversed", "transposed", "offset", "broadcast and read-only", "empty"],
)
def test_any_strides(view):
    x = view(image(2, 4, 8, 8))
    np.testing.assert_array_equal(sailfin.max_pool(x, 2), tiles(x).max((3, 5)), strict=True)


def test_out_is_written_in_place_and_nothing_around_it():
    x, whole = image(), np.full((2, 3, 3, 9), 7777, np.float32)
    out, indices = whole[..., 1::2], np.empty((2, 3, 3, 4), np.int64)
    results = sailfin.max_pool(x, 2, indices="onnx", out=(out, indices))
    assert results[0] is out
    assert results[1] is indices
    np.testing.assert_array_equal(out, tiles(x).max((3, 5)))
    np.testing.assert_array_equal(x.ravel()[indices], out)
    assert (whole[..., ::2] == 7777).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_dlpack(device, dtype):
    x = channels_last(torch.randn(2, 8, 6, 6, dtype=dtype, device=device))
    result = sailfin.max_pool(x, 3, stride=2, pad=1)
    assert isinstance(result, sailfin.Array)
    assert result.shape == (2, 8, 3, 3)
    y = torch.from_dlpack(result)
    assert y.data_ptr() == torch.from_dlpack(result).data_ptr()
    again = sailfin.max_pool(result, adaptive=1)
    del result
    gc.collect()
    assert torch.equal(y, F.max_pool2d(x, 3, 2, 1))
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(torch.from_dlpack(again), x.amax((2, 3), keepdim=True))
    with pytest.raises(BufferError):
        again.__dlpack__(dl_device=(2, 7))


@pytest.mark.parametrize("named", [False, True], ids=["default stream", "named stream"])
def test_dlpack_orders_streams(cuda, named):
    x = torch.zeros(2, 8, 6, 6, device=cuda)
    plan = sailfin.PoolingPlan(x, "max", 2)
    producer, ours, consumer = (torch.cuda.Stream() for _ in range(3))
    torch.cuda.synchronize()
    with torch.cuda.stream(producer):
        torch.cuda._sleep(100_000_000)
        x.fill_(5)
        result = plan.forward(x, stream=ours.cuda_stream if named else None)
    with torch.cuda.stream(consumer):
        assert (torch.from_dlpack(result) == 5).all()


@pytest.mark.parametrize("indices", [None, "compact", "pytorch"])
def test_plan_runs_both_ways(device, indices):
    x = torch.randn(2, 4, 9, 9, device=device)
    plan = sailfin.PoolingPlan(x, "max", 3, stride=2, indices=indices)
    assert plan.output_shape == (2, 4, 4, 4)
    assert f"took {plan.kernels[0]}" in plan.explain()
    saved = {"indices": plan.forward(x)[1]} if indices else {"x": x}
    dy, out = torch.randn(plan.output_shape, device=device), channels_last(torch.empty_like(x))
    dx = torch.from_dlpack(plan.backward(dy, **saved))
    assert plan.backward(dy, out=out, **saved) is out
    F.max_pool2d(x.requires_grad_(), 3, 2).backward(dy)
    torch.testing.assert_close(dx, x.grad)
    torch.testing.assert_close(out, x.grad)


X = image()
UNALIGNED = np.zeros(X.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(X.shape)
BAD_CALLS = {
    "at least 1": lambda out: sailfin.max_pool(X, 0, out=out),
    "stride is": lambda out: sailfin.max_pool(X, 2, stride=-1, out=out),
    "no output": lambda out: sailfin.max_pool(X, 7, out=out),
    "spatial axes": lambda out: sailfin.max_pool(X, (2, 2, 2), out=out),
    "expected an integer": lambda out: sailfin.max_pool(X, 2.5, out=out),
    "expected integers of 64 bits": lambda out: sailfin.max_pool(X, 2**70, out=out),
    "exactly one of": lambda out: sailfin.max_pool(X, out=out),
    "rank 2": lambda out: sailfin.max_pool(X[0, 0], (2,), out=out),
    "x is a list": lambda out: sailfin.max_pool([1.0], 2, out=out),
    "byte order": lambda out: sailfin.max_pool(X.astype(">f4"), 2, out=out),
    "alignment is 1": lambda out: sailfin.max_pool(UNALIGNED, 2, out=out),
    "engine is 'fast'": lambda out: sailfin.max_pool(X, 2, engine="fast", out=out),
    "above 0": lambda out: sailfin.lp_pool(X, 2, p=0, out=out),
    "not a stream": lambda out: sailfin.max_pool(X, 2, stream=5, out=out),
    "writable": lambda out: sailfin.max_pool(X, 2, out=np.broadcast_to(out, out.shape)),
    "the tuple": lambda out: sailfin.max_pool(X, 2, indices="onnx", out=out),
    "expected": lambda out: sailfin.max_pool(X, 3, out=out),
    "overlaps": lambda out: sailfin.max_pool(out, 1, out=out),
    "x is f32": lambda out: sailfin.PoolingPlan(X, "max", 2).forward(X[:1], out=out),
    "out is f32": lambda out: sailfin.PoolingPlan(X, "average", 2).backward(out.copy(), out=out),
    "needs indices or x": lambda out: sailfin.PoolingPlan(X, "max", 2).backward(out),
}


@pytest.mark.parametrize("cause", BAD_CALLS)
def test_bad_input_is_named_and_writes_nothing(cause):
    out = np.full((2, 3, 3, 4), 7777, np.float32)
    with pytest.raises(sailfin.Error, match=cause) as raised:
        BAD_CALLS[cause](out)
    assert raised.value.status is Status.BAD_ARGUMENT
    assert (out == 7777).all()


@pytest.mark.parametrize(
    ("x", "engine"), [(X.astype(np.complex64), "cpu"), (X.astype(np.int32), "cpu"), (X, "gpu")]
)
def test_not_supported(x, engine):
    with pytest.raises(sailfin.Error) as raised:
        sailfin.max_pool(x, 2, engine=engine)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.status, str(copy)) == (Status.NOT_SUPPORTED, str(raised.value))


MAJOR, FLAGS, DEVICE_TYPE = 0, 6, 10
READ_ONLY, IS_COPIED = 1, 2


def words_of(capsule):
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer_in = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    return (ctypes.c_uint32 * 11).from_address(pointer_in(capsule, b"dltensor_versioned"))


class Producer:
    """Exports a NumPy array, and overwrites one word of the capsule."""

    def __init__(self, array, word, value):
        self.array, self.word, self.value = array, word, value

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        words_of(capsule)[self.word] = self.value
        return capsule


def test_a_later_dlpack_is_refused():
    assert sailfin.max_pool(Producer(image(), MAJOR, 1), 2).shape == (2, 3, 3, 4)
    with refused("x came in DLPack 2", Status.NOT_SUPPORTED):
        sailfin.max_pool(Producer(image(), MAJOR, 2), 2)


@pytest.mark.parametrize(("flag", "cause"), [(IS_COPIED, "a copy"), (READ_ONLY, "writable")])
def test_a_copy_or_a_read_only_array_is_read_but_not_taken_for_out(flag, cause):
    assert sailfin.max_pool(Producer(image(), FLAGS, flag), 2).shape == (2, 3, 3, 4)
    with refused(cause):
        sailfin.max_pool(image(), 2, out=Producer(image(2, 3, 3, 4), FLAGS, flag))


def test_a_result_can_be_exported_as_a_copy():
    y = sailfin.max_pool(torch.from_numpy(image()), 2)
    copy = np.from_dlpack(y, copy=True)
    np.testing.assert_array_equal(copy, sailfin.max_pool(image(), 2))
    assert not np.shares_memory(copy, np.from_dlpack(y))


@pytest.mark.parametrize("copy", [None, False, True])
def test_an_export_has_the_version_asked_for_and_says_if_it_is_a_copy(device, copy):
    y = sailfin.max_pool(torch.from_numpy(image()).to(device), 2)
    for version in [(1, 0), (1, 9), (2, 0)]:
        capsule = y.__dlpack__(max_version=version, dl_device=y.__dlpack_device__(), copy=copy)
        words = words_of(capsule)
        assert (words[MAJOR], words[FLAGS]) == (1, IS_COPIED if copy else 0)
    for version in [None, (0, 8)]:
        assert '"dltensor"' in repr(y.__dlpack__(max_version=version, copy=copy))


def test_numpy_takes_a_result_as_its_own():
    y, expected = sailfin.max_pool(torch.from_numpy(image()), 2), sailfin.max_pool(image(), 2)
    np.testing.assert_array_equal(np.asarray(y), expected, strict=True)
    np.testing.assert_array_equal(np.asarray(y, np.float64), expected.astype(float), strict=True)
    assert np.shares_memory(np.asarray(y, copy=False), np.from_dlpack(y))
    assert not np.shares_memory(np.array(y), np.from_dlpack(y))
    with pytest.raises(TypeError, match="NumPy has no bf16"):
        np.asarray(sailfin.max_pool(torch.ones(1, 1, 2, dtype=torch.bfloat16), 2))


def check_copies_to_the_host(y, expected):
    for copy in [None, True]:
        for taken in [np.from_dlpack(y, device="cpu", copy=copy), np.asarray(y, copy=copy)]:
            np.testing.assert_array_equal(taken, expected, strict=True)
    capsule = y.__dlpack__(max_version=(1, 0), dl_device=(1, 0))
    assert (words_of(capsule)[DEVICE_TYPE], words_of(capsule)[FLAGS]) == (1, IS_COPIED)
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(y, device="cpu", copy=False)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(y, copy=False)


def test_a_gpus_result_is_copied_to_the_host_once_it_is_ready(cuda):
    x, stream = channels_last(torch.from_numpy(image()).to(cuda)), torch.cuda.Stream()
    plan = sailfin.PoolingPlan(x, "max", 2)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
    y = plan.forward(x, stream=stream.cuda_stream)
    check_copies_to_the_host(y, sailfin.max_pool(image(), 2))


def test_a_result_that_only_seems_to_be_on_a_gpu_is_copied_to_the_host():
    y = sailfin.max_pool(channels_last(torch.from_numpy(image())), 2)
    y._place = y._place._replace(kind="cuda")
    check_copies_to_the_host(y, sailfin.max_pool(image(), 2))


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="strides"):
        sailfin.max_pool(X, 2, strides=1)


def test_arrays_on_two_devices_are_refused(cuda):
    with pytest.raises(sailfin.Error, match="out is on cpu:0; expected cuda:0"):
        sailfin.max_pool(torch.zeros(1, 1, 2, device=cuda), 2, out=np.zeros((1, 1, 1), np.float32))


def test_the_gil_is_released_while_running():
    x = image(1, 4, 96, 96)
    plan = sailfin.PoolingPlan(x, "max", 9, stride=1, engine="reference")
    out = np.full(plan.output_shape, np.nan, np.float32)
    first_and_last = out.ravel()[:: out.size - 1]
    plan.forward(x, out=out)
    seen_half_written = threading.Event()

    def run():
        for _ in range(100):
            first_and_last[:] = np.nan
            plan.forward(x, out=out)
            if seen_half_written.is_set():
                return

    worker = threading.Thread(target=run)
    worker.start()
    while worker.is_alive():
        if sum(np.isnan(first_and_last.tolist())) == 1:
            seen_half_written.set()
    assert seen_half_written.is_set()


def test_plans_are_remembered_up_to_a_number_of_bytes():
    made = []

    @_graph.cached
    def plan(width):
        made.append(width)
        x = _graph.Layout("f32", (1, 1, width))
        return _graph.build(
            handle("cpu", 0), lambda graph, x: [add_pointwise(graph, "add", x, x)], {"x": x}
        )

    assert plan(1) is plan(1)
    for width in range(2, 2 + _graph.CACHE_BYTES // plan(1).plan.host_bytes):
        plan(width)
    assert plan(width) is plan(width)
    plan(1)
    assert made == [*range(1, width + 1), 1]


def test_devices_versions_and_stats():
    assert sailfin.devices()[0][:2] == ("cpu", 0)
    assert sailfin.versions()["sailfin"] == sailfin.__version__
    before = sailfin.stats()
    sailfin.max_pool(X, 2)
    assert sailfin.stats() == before | {"runs": before["runs"] + 1}


def test_importing_does_not_load_pytorch():
    run_python("-c", "import sailfin, sys; assert 'torch' not in sys.modules")


def test_the_command():
    assert sailfin.__version__ in run_python("-m", "sailfin", "info").stdout
