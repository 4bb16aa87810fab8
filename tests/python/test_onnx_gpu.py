"""The plugin's allocator, transfers and stream, on a GPU and on a pretend one."""

import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import sailfin
from onnx_support import RELEASE, assert_close, model_of, node, ort, plugin, randn, stock
from support import run, run_python

HERE = Path(__file__).parent
X = {"x": randn(2, 4, 6, 6)}
MODEL = model_of([node("Conv", "x w", "a"), node("Relu", "a")], X, "y", {"w": randn(4, 4, 1, 1)})


IS_PRETEND = "SAILFIN_TEST_PRETEND_GPU" in os.environ


def pretended(name):
    return ctypes.c_long.in_dll(ctypes.CDLL(None), f"pretend_gpu_{name}")


def copies():
    return pretended("copies").value if IS_PRETEND else 0


def device_bytes():
    if IS_PRETEND:
        return pretended("bytes").value + pretended("pool_bytes").value
    free, total = torch.cuda.mem_get_info()
    return total - free


def allocated(cuda, shape, dtype=np.float32):
    vendor = plugin.provider_device(cuda).device.vendor_id
    return ort.OrtValue.ortvalue_from_shape_and_type(shape, dtype, "gpu", 0, vendor)


def on_device(cuda, array):
    value = allocated(cuda, array.shape, array.dtype.type)
    ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(array)], [value])
    return value


def bound(session, y, **inputs):
    binding = session.io_binding()
    for name, value in inputs.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_ortvalue_output("y", y)
    return binding


def without_waiting():
    options = ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    return options


def test_bound_tensors_stay_on_the_device(cuda):
    session = plugin.session(MODEL, cuda, fallback=False)
    x, y, z = (on_device(cuda, X["x"]) for _ in range(3))
    on_host = ort.OrtValue.ortvalue_from_numpy(X["x"].copy())

    def run_bound(source, result):
        binding = bound(session, result, x=source)
        session.run_with_iobinding(binding)
        assert binding.get_outputs()[0].data_ptr() == result.data_ptr()

    run_bound(x, y)
    before = copies()
    run_bound(y, z)
    assert copies() == before
    ort.copy_tensors([z], [on_host])
    theirs = stock(MODEL)
    assert_close([on_host.numpy()], theirs.run(None, {"x": theirs.run(None, X)[0]}))


def test_a_tensor_that_got_no_memory_is_an_error(cuda):
    session = plugin.session(MODEL, cuda, fallback=False)
    with pytest.raises(Exception, match=f"out of memory for a tensor of {2**58} bytes"):
        session.run_with_ort_values(None, {"x": allocated(cuda, (1, 4, 2**27, 2**27))})
    assert_close(session.run(None, X), stock(MODEL).run(None, X))


def test_a_binding_waits_for_its_outputs(cuda):
    """On a real GPU, work in the default stream holds the run back."""
    session = plugin.session(MODEL, cuda, fallback=False)
    y = on_device(cuda, np.zeros_like(X["x"]))
    binding = bound(session, y, x=on_device(cuda, X["x"]))
    session.run_with_iobinding(binding)
    if not IS_PRETEND:
        torch.cuda._sleep(10**9)
    session.run_with_iobinding(binding, without_waiting())
    is_busy = (
        (lambda: pretended("busy").value)
        if IS_PRETEND
        else (lambda: not torch.cuda.default_stream().query())
    )
    assert bool(is_busy()) == (RELEASE >= (1, 25))
    binding.synchronize_outputs()
    assert not is_busy()
    assert_close(binding.copy_outputs_to_cpu(), stock(MODEL).run(None, X))


def test_a_binding_waits_for_inputs_that_another_stream_writes(cuda):
    session = plugin.session(MODEL, cuda, fallback=False)
    x, y = (on_device(cuda, np.zeros_like(X["x"])) for _ in range(2))
    binding = bound(session, y, x=x)
    session.run_with_iobinding(binding)
    if IS_PRETEND:
        ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(X["x"])], [x])
        pretended("busy").value |= 1 << 31
    else:
        layout = {
            "shape": X["x"].shape,
            "typestr": "<f4",
            "data": (x.data_ptr(), False),
            "version": 2,
        }
        target = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device=cuda)
        source = torch.from_numpy(X["x"]).to(cuda)
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**9)
            target.copy_(source)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    assert not (IS_PRETEND and pretended("busy").value)
    assert_close(binding.copy_outputs_to_cpu(), stock(MODEL).run(None, X))


def test_a_bad_index_fails_its_own_run_and_no_other(cuda):
    good = {"x": np.float32([[[5, 7]]]), "i": np.array([[[0, 3]]])}
    unpool = node("MaxUnpool", "x i", kernel_shape=[2], strides=[2])
    unpooling, other = (plugin.session(each, cuda) for each in (model_of(unpool, good), MODEL))

    def outcome(turn):
        if turn % 3 == 0:
            return other.run(None, X)[0].shape
        x, i = on_device(cuda, good["x"]), on_device(cuda, good["i"] * (turn % 3))
        binding = bound(unpooling, on_device(cuda, np.zeros((1, 1, 4), "f")), x=x, i=i)
        try:
            unpooling.run_with_iobinding(binding, without_waiting())
        except RuntimeError as error:
            return "refused" if "MaxUnpool" in str(error) else error
        return binding.copy_outputs_to_cpu()[0].ravel().tolist()

    with ThreadPoolExecutor(6) as pool:
        outcomes = list(pool.map(outcome, range(150)))
    assert outcomes == [X["x"].shape, [5, 0, 0, 7], "refused"] * 50


@pytest.fixture(scope="module")
def pretend(tmp_path_factory):
    """The environment of a process with a pretend GPU."""
    (real,) = Path(sailfin.__file__).parent.glob("libsailfin.so*")
    library = tmp_path_factory.mktemp("pretend") / "libcuda.so.1"
    sources = HERE / "pretend_gpu.c", HERE / "pretend_driver.c"
    build = ["cc", "-shared", "-fPIC", f"-I{HERE.parents[1]}/include", *sources]
    build.append("-Wl,-soname,libcuda.so.1")
    subprocess.run([*build, f'-DLIBSAILFIN="{real}"', "-o", library], check=True)
    return {"LD_PRELOAD": str(library), "SAILFIN_TEST_PRETEND_GPU": "1"}


def test_the_tests_of_a_gpu_pass_on_a_pretend_one(pretend):
    parts = "operators", "composites", "sessions", "claims", "random", "shapes", "gpu"
    parts += "weights", "replays"
    files = [HERE / f"test_onnx_{part}.py" for part in parts]
    done = run_python("-m", "pytest", "-q", "-k", "cuda", *files, **pretend)
    assert int(done.stdout.splitlines()[-1].split()[0]) > 450


def test_a_gpu_that_cannot_be_used_is_refused_alone(pretend, tmp_path):
    (path := tmp_path / "relu.onnx").write_bytes(model_of(node("Relu", "x"), X))
    script = f"""if True:
        import ctypes, numpy, sailfin.onnxruntime

        def attempt(device, **pretence):
            for name, value in pretence.items():
                ctypes.c_long.in_dll(ctypes.CDLL(None), "pretend_gpu_" + name).value = value
            try:
                session = sailfin.onnxruntime.session({str(path)!r}, device)
            except Exception as error:
                return print(repr(str(error)))
            print(session.run(None, {{"x": numpy.float32([-1, 2])}})[0])

        attempt("cuda:0", old_cards=1)
        attempt("cpu")
        attempt("cuda:1", no_compiler=1)
        attempt("cuda:1", no_compiler=0)
        attempt("cuda:1", was_reset=1)
        print(ctypes.c_long.in_dll(ctypes.CDLL(None), "pretend_gpu_was_reset").value)"""
    old, cpu, no_compiler, *good, still_reset = run_python(
        "-c", script, **pretend
    ).stdout.splitlines()
    assert "that card is too old" in old
    assert "sailfin cannot use cuda:1: there is no NVRTC" in no_compiler
    assert [cpu, *good, still_reset] == ["[0. 2.]"] * 3 + ["0"]


@pytest.mark.parametrize("cuda_graphs", ["0", "1"])
def test_a_run_may_be_given_another_providers_stream(pretend, cuda_graphs, tmp_path):
    root = Path(os.environ.get("ONNXRUNTIME_ROOT", "/usr"))
    if not (headers := list(root.glob("include/**/onnxruntime_c_api.h"))):
        pytest.skip("ONNXRUNTIME_ROOT has no C library of ONNX Runtime")
    nodes = [node("Relu", "x", "a"), node("Hardmax", "a", "b"), node("Add", "b x")]
    (path := tmp_path / "model.onnx").write_bytes(model_of(nodes, X))
    program = tmp_path / "foreign"
    build = ["cc", HERE / "onnx_foreign_stream.c", pretend["LD_PRELOAD"], f"-I{headers[0].parent}"]
    link = [f"-L{root}/lib", "-lonnxruntime", f"-Wl,-rpath,{root}/lib,--allow-shlib-undefined"]
    subprocess.run([*build, *link, "-o", program], check=True)
    done = run(program, plugin.library_path(), path, cuda_graphs, **pretend)
    assert done.stdout == "-1 3\n" * 3
