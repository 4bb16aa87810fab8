"""QDQ models on the CPU, against ONNX Runtime running each node as it is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from onnx_support import model_of, node, plugin, randn, stock, unoptimized
from test_int8 import TYPES, assert_same, draw
from test_onnx_claims import GROUPS, assigned


def ours(model):
    return plugin.session(model, "cpu", fallback=False, options=unoptimized())


def assert_agrees(model, inputs):
    for a, b in zip(ours(model).run(None, inputs), stock(model).run(None, inputs), strict=True):
        assert_same(a, b)


@pytest.mark.parametrize("axis", [None, 0, -2, 2])
@pytest.mark.parametrize("dtype", TYPES)
def test_quantize_and_dequantize(dtype, axis):
    inputs = {"x": np.round(randn(3, 4, 21) * 200) / 4}
    count = () if axis is None else (inputs["x"].shape[axis],)
    constants = {"s": np.resize(np.float32([0.5, 0.1, 3]), count), "z": draw(dtype, *count)}
    along = {} if axis is None else {"axis": axis}
    nodes = [
        node("QuantizeLinear", "x s z", "q", **along),
        node("DequantizeLinear", "q s z", "y", **along),
        node("QuantizeLinear", "y s z", "again", **along),
        node("Transpose", "x", "t"),
        node("QuantizeLinear", "t half", "unsigned"),
    ]
    constants["half"] = np.float32(0.5)
    assert_agrees(model_of(nodes, inputs, "q y again unsigned", constants), inputs)


@pytest.mark.parametrize("outputs", ["pooled again", "again pooled"])
def test_the_same_bytes_may_be_two_outputs(outputs):
    inputs = {"x": draw(np.uint8, 1, 8, 5, 5)}
    nodes = [
        node("MaxPool", "x", "pooled", kernel_shape=[2, 2]),
        node("DequantizeLinear", "pooled s", "real"),
        node("QuantizeLinear", "real s", "again"),
    ]
    assert_agrees(model_of(nodes, inputs, outputs, {"s": np.float32(0.5)}), inputs)


class Network:
    """Scales are powers of two, so that ONNX Runtime's sums in f32 are exact too."""

    def __init__(self, dtype):
        self.dtype, self.nodes, self.constants = dtype, [], {}

    def constant(self, array):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(array)
        return name

    def add(self, op, *inputs, **attributes):
        self.nodes.append(node(op, " ".join(inputs), name := f"v{len(self.nodes)}", **attributes))
        return name

    def rounded(self, x, scale=2**-4, zero=0):
        zero = self.dtype(zero + np.iinfo(self.dtype).min)
        coding = self.constant(np.float32(scale)), self.constant(zero)
        return self.add("DequantizeLinear", self.add("QuantizeLinear", x, *coding), *coding)

    def weights(self, *shape, axis=0, zero=0, dtype=np.int8):
        scale = np.resize(np.float32([2**-9, 2**-10]), shape[axis])
        parts = draw(dtype, *shape), scale, np.full(shape[axis], zero, dtype)
        return self.add("DequantizeLinear", *map(self.constant, parts), axis=axis)

    def bias(self, count):
        parts = draw(np.int8, count).astype(np.int32) * 9, np.float32(2**-11)
        return self.add("DequantizeLinear", *map(self.constant, parts))

    def conv(self, x, *shape, zero=0, **attributes):
        pads = [extent // 2 for extent in shape[2:]] * 2
        y = self.add("Conv", x, self.weights(*shape), self.bias(shape[0]), pads=pads, **attributes)
        return self.rounded(y, zero=zero)

    def model(self, y, inputs):
        return model_of(self.nodes, inputs, y, self.constants, 21, True)


def kernels_of(model, inputs):
    """Those that a run takes on images, without the setup's."""
    script = (
        "import sys, numpy, sailfin.onnxruntime as s;"
        "s.session(sys.stdin.buffer.read(), 'cpu', fallback=False)"
        f".run(None, dict(x=numpy.ones({inputs['x'].shape}, 'f')))"
    )
    environment = {**os.environ, "SAILFIN_LOG": "1"}
    log = subprocess.run(
        [sys.executable, "-c", script],
        input=model,
        env=environment,
        capture_output=True,
        check=True,
    ).stderr.decode()
    return re.findall(r"^sailfin: (.*\[2, \d+, \d+, \d+\].*) -> (\w+)", log, re.MULTILINE)


def branching(dtype):
    net = Network(dtype)
    x = net.conv(net.rounded("x", zero=120), 16, 3, 3, 3)
    x = net.rounded(net.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
    main = net.conv(net.conv(x, 16, 1, 3, 3, group=16), 32, 16, 3, 3, zero=131)
    x = net.rounded(net.add("Add", main, net.conv(x, 32, 16, 1, 1, zero=99)), 2**-3)
    parts = x, net.conv(x, 8, 16, 1, 1, group=2)
    return net, net.conv(net.rounded(net.add("Concat", *parts, axis=1), 2**-3), 9, 40, 1, 1)


IMAGES = {"x": randn(2, 3, 15, 16) * 3}


@pytest.mark.parametrize("dtype", TYPES)
def test_a_network_gives_the_same_bytes(dtype):
    net, x = branching(dtype)
    flat = net.rounded(net.add("Flatten", x))
    scores = net.add("Gemm", flat, net.weights(5, 576), net.bias(5), transB=1)
    tokens = net.add("MatMul", x, net.weights(8, 7, axis=1))
    model = net.model(f"{x} {scores} {tokens}", IMAGES)
    assert len(np.unique(ours(model).run(None, IMAGES)[0])) > 20
    assert_agrees(model, IMAGES)


def test_tensors_stay_in_eight_bits():
    net, x = branching(np.uint8)
    kernels = kernels_of(net.model(x, IMAGES), IMAGES)
    names = [name.removesuffix("_matrix") for _, name in kernels]
    assert (names.count("conv"), names.count("chain"), len(names)) == (6, 1, 8), kernels
    for operation, name in kernels:
        assert name == "chain" or " x=u8[" in operation


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 3), (np.uint8, 128)])
def test_other_weights_are_dequantized(dtype, zero):
    net = Network(np.uint8)
    w = net.weights(4, 3, 1, 1, zero=zero, dtype=dtype)
    y = net.rounded(net.add("Conv", net.rounded("x", zero=120), w), zero=100)
    assert_agrees(net.model(y, IMAGES), IMAGES)


@pytest.mark.parametrize("group", [name for name in GROUPS if "Microsoft" not in name])
def test_without_fallback_every_group_is_ours(group):
    nodes, constants = GROUPS[group]
    inputs = {"x": randn(2, 4) if "Gemm" in group else randn(2, 4, 3, 3)}
    model = model_of(nodes, inputs, "y", constants, 19, True)
    (y,), (expected,) = ours(model).run(None, inputs), stock(model).run(None, inputs)
    # These scales make ties, which either may miss by a rounding.
    np.testing.assert_allclose(y, expected, atol=1 if y.dtype == np.uint8 else 1e-6)
    assert np.mean(np.isclose(y, expected)) > 0.8


ONE = np.float32(1)
LEFT = {
    "is not a constant": (node("QuantizeLinear", "x x"), {}),
    "a scale for each block": (node("QuantizeLinear", "x s", axis=0, block_size=2), {"s": [ONE]}),
    "does not have the type": (node("QuantizeLinear", "x s z"), {"s": ONE, "z": np.int16(0)}),
}


@pytest.mark.parametrize("reason", LEFT)
def test_what_is_left(reason):
    made, constants = LEFT[reason]
    constants = {name: np.asarray(value) for name, value in constants.items()}
    with pytest.raises(Exception, match=reason):
        ours(model_of(made, {"x": np.float32([1])}, "y", constants))


def is_measured_cpu(has_concat):
    text = Path("/proc/cpuinfo").read_text()
    if "amx_int8" in text:
        return not has_concat
    return "AuthenticAMD" in text and "cpu family\t: 25\n" in text and "avx512f" not in text


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("flaw", [None, "Concat", "short", "depthwise", "no ReLU", "unknown node"])
def test_by_default_only_a_network_that_is_faster_is_ours(flaw, dtype):
    net = Network(dtype)
    x = net.conv(net.rounded("x", zero=120), 8, 3, 3, 3, zero=128 if flaw == "no ReLU" else 0)
    for _ in range(3 if flaw == "short" else 16):
        x = net.conv(x, 8, 1, 3, 3, group=8) if flaw == "depthwise" else net.conv(x, 8, 8, 1, 1)
    x = net.rounded(net.add("Concat", x, x, axis=1)) if flaw == "Concat" else x
    y = net.add("Atan", x) if flaw == "unknown node" else x
    parts = assigned(net.model(y, IMAGES), "cpu")[1]
    is_ours = flaw in (None, "Concat") and is_measured_cpu(flaw == "Concat")
    assert [part.count("Conv") for part in parts] == ([17] if is_ours else [])


def test_a_classifier_from_onnx_runtimes_own_tool(tmp_path):
    quantization = pytest.importorskip("onnxruntime.quantization")
    nodes = [
        node("Conv", "x u b", "a", pads=[1] * 4, strides=[2, 2]),
        node("Relu", "a", "r"),
        node("Conv", "r v", "c", pads=[1] * 4),
        node("Add", "c r", "s"),
        node("Relu", "s", "t"),
        node("GlobalAveragePool", "t", "p"),
        node("Flatten", "p", "f"),
        node("Gemm", "f w", transB=1),
    ]
    constants = {"u": randn(16, 3, 3, 3), "b": randn(16), "v": randn(16, 16, 3, 3) / 9}
    constants["w"] = randn(10, 16)
    (tmp_path / "f32.onnx").write_bytes(model_of(nodes, IMAGES, "y", constants, 17, True))

    class Reader(quantization.CalibrationDataReader):
        batches = iter([IMAGES])

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(tmp_path / "f32.onnx", path := tmp_path / "qdq.onnx", Reader())
    (y,) = plugin.session(path, "cpu", fallback=False).run(None, IMAGES)
    (expected,) = stock(path).run(None, IMAGES)
    step = np.ptp(expected) / 255
    np.testing.assert_allclose(y, expected, atol=1.5 * step)
