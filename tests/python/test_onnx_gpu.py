"""The plugin's allocator, transfers and stream, on a GPU and on a pretend one."""

import ctypes
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import sailfin
from onnx_support import assert_close, model_of, node, ort, plugin, randn, stock
from support import run_python

HERE = Path(__file__).parent
X = {"x": randn(2, 4, 6, 6)}
MODEL = model_of([node("Conv", "x w", "a"), node("Relu", "a")], X, "y", {"w": randn(4, 4, 1, 1)})


def copies():
    if "SAILFIN_TEST_PRETEND_GPU" not in os.environ:
        return 0
    return ctypes.c_long.in_dll(ctypes.CDLL(None), "pretend_gpu_copies").value


def test_bound_tensors_stay_on_the_device(cuda):
    session = plugin.session(MODEL, cuda, fallback=False)
    memory = plugin.provider_device(cuda).memory_info(ort.OrtDeviceMemoryType.DEFAULT)
    x, y, z = (
        ort.OrtValue.ortvalue_from_shape_and_type(X["x"].shape, np.float32, memory_info=memory)
        for _ in range(3)
    )
    on_host = ort.OrtValue.ortvalue_from_numpy(X["x"].copy())
    ort.copy_tensors([on_host], [x])

    def run_bound(source, result):
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", source)
        binding.bind_ortvalue_output("y", result)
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
    memory = plugin.provider_device(cuda).memory_info(ort.OrtDeviceMemoryType.DEFAULT)

    def run_on_huge_input():
        shape = 1, 4, 2**27, 2**27
        x = ort.OrtValue.ortvalue_from_shape_and_type(shape, np.float32, memory_info=memory)
        session.run_with_ort_values(None, {"x": x})

    with pytest.raises(Exception, match=f"out of memory for a tensor of {2**58} bytes"):
        run_on_huge_input()
    assert_close(session.run(None, X), stock(MODEL).run(None, X))


def test_the_tests_of_a_gpu_pass_on_a_pretend_one(tmp_path):
    (real,) = Path(sailfin.__file__).parent.glob("libsailfin.so*")
    pretend = tmp_path / "libpretend_gpu.so"
    build = ["cc", "-shared", "-fPIC", f"-I{HERE.parents[1]}/include", HERE / "pretend_gpu.c"]
    subprocess.run([*build, f'-DLIBSAILFIN="{real}"', "-o", pretend], check=True)

    files = [HERE / f"test_onnx_{part}.py" for part in ("operators", "sessions", "gpu")]
    arguments = ["-m", "pytest", "-q", "-k", "cuda", *files]
    done = run_python(*arguments, LD_PRELOAD=str(pretend), SAILFIN_TEST_PRETEND_GPU="1")
    assert int(done.stdout.splitlines()[-1].split()[0]) > 250
