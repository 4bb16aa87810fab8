"""Single nodes through ONNX Runtime, with fallback off."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

from onnx_support import (
    RELEASE,
    assert_close,
    helper,
    model_of,
    node,
    onnx,
    ort,
    plugin,
    randn,
    run,
    stock,
    unoptimized,
)

OPERATORS = """Add AveragePool BatchNormalization Cast Clip Concat Conv ConvTranspose Dropout
    Flatten Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool HardSwish Identity LeakyRelu
    LpPool MaxPool MaxUnpool Mul ReduceMean Relu Reshape Sigmoid Sum Swish Tanh""".split()  # noqa: SIM905
Types = onnx.TensorProto
FLOATS = {Types.FLOAT16, Types.BFLOAT16, Types.FLOAT, Types.DOUBLE}
EDGES = json.loads((Path(__file__).parents[1] / "data/onnx_edges.json").read_text())


def ours(model, device):
    return plugin.session(model, device, fallback=False, options=unoptimized())


def onnx_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = pytest.importorskip("onnx.backend.test.case.node").collect_testcases()
    return [
        case
        for case in cases
        if len(nodes := case.model.graph.node) == 1
        and nodes[0].op_type in OPERATORS
        and "_expanded" not in case.name
    ]


def has_our_types(case):
    graph = case.model.graph
    types = {each.type.tensor_type.elem_type for each in (graph.input[0], graph.output[0])}
    return types <= FLOATS or graph.node[0].op_type == "MaxPool"


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, Types) else np.asarray(value)


def is_loaded(opset):
    try:
        return bool(stock(model_of(node("Identity", "x"), {"x": randn(1)}, opset=opset)))
    except ort.capi.onnxruntime_pybind11_state.Fail:
        return False


CASES = [case for case in onnx_cases() if has_our_types(case)]
# ONNX Runtime's releases trail ONNX's.
NEWEST_OPSET = next(filter(is_loaded, range(onnx.defs.onnx_opset_version(), 0, -1)))
# Where onnx's values contradict ONNX Runtime's and its own other cases.
DISPUTED = (
    "dilations_large_count_include_pad_is_1_ceil_mode_is_True",  # 1.24 counts what ceil mode adds.
    "maxunpool_export_with_output_shape",  # 1.23 reads the indices in the default shape.
)


def test_onnx_has_cases_for_the_operators():
    assert set(OPERATORS) - {case.model.graph.node[0].op_type for case in CASES} <= {"GlobalLpPool"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_onnxs_own_case(device, case):
    graph = case.model.graph
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    model.ir_version = 10
    model.opset_import[0].version = min(model.opset_import[0].version, NEWEST_OPSET)
    if graph.node[0].op_type == "Gemm" and len(graph.input[0].type.tensor_type.shape.dim) != 2:
        pytest.skip("Gemm takes an A of any rank only from opset 29")
    session = ours(model.SerializeToString(), device)
    for inputs, outputs in case.data_sets:
        feeds = {each.name: as_array(x) for each, x in zip(graph.input, inputs, strict=True)}
        results = run(session, feeds)
        if case.name.startswith("test_training_dropout") and feeds["r"] > 0:
            # The expected values are those of NumPy's generator.
            is_kept = results[1] if len(results) > 1 else results[0] != 0
            assert_close(results[:1], [feeds["x"] * is_kept / (1 - feeds["r"])])
            assert abs(1 - is_kept.mean() - feeds["r"]) < 0.25
        elif case.name.endswith(DISPUTED):
            assert_close(results, run(stock(model.SerializeToString()), feeds))
        else:
            assert_close(results, list(map(as_array, outputs)), case.rtol, case.atol)


def array_of(entry):
    if "fill" in entry:
        return np.full(entry["shape"], float(entry["fill"]), entry["dtype"])
    values = [float(each) if isinstance(each, str) else each for each in entry["data"]]
    return np.array(values, entry["dtype"]).reshape(entry["shape"])


@pytest.mark.parametrize("case", EDGES, ids=lambda case: case["name"])
def test_an_edge(device, case):
    inputs = {entry["name"]: array_of(entry) for entry in case["inputs"]}
    outputs = " ".join(entry["name"] for entry in case.get("outputs", [])) or "Y"
    only = node(case["op"], " ".join(inputs), outputs, **case["attributes"])
    model = model_of(only, inputs, outputs, static="error" in case)
    if "error" in case:
        with pytest.raises(Exception, match=case["error"]):
            run(ours(model, device), inputs)
    else:
        results = run(ours(model, device), inputs)
        assert_close(results, list(map(array_of, case["outputs"])), case["rtol"], case["atol"])


def examples(opset):
    """A use of each operator that the opset has, with its constants."""
    row = randn(4)
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
    counts_pads = int(opset < 19 or RELEASE >= (1, 25))  # 1.24 misses those at the end.
    bounds = {"low": np.float32(-0.5), "high": np.float32(0.25)}
    yield from [
        (node("Add", "x b"), {"b": randn(4, 1, 1)}),
        (node("Mul", "x b"), {"b": randn(6)}),
        (node("Sum", "x x x"), {}),
        (node("AveragePool", "x", count_include_pad=counts_pads, **window), {}),
        (node("LpPool", "x", p=3, **window), {}),
        (node("MaxPool", "x", "y i" if opset >= 8 else "y", **window), {}),
        (node("BatchNormalization", "x a a a v", epsilon=0.1), {"a": row, "v": row * row}),
        (node("Cast", "x", to=Types.DOUBLE), {}),
        (node("Clip", "x low high"), bounds)
        if opset >= 11
        else (node("Clip", "x", min=-0.5, max=0.25), {}),
        (node("Concat", "x x", axis=2), {}),
        (node("Conv", "x w b", group=2, **window), {"w": randn(4, 2, 3, 2), "b": row}),
        (node("ConvTranspose", "x w b", **window), {"w": randn(4, 4, 3, 2), "b": row}),
        (node("Dropout", "x"), {}),
        (node("Flatten", "x", axis=2), {}),
        (node("LeakyRelu", "x", alpha=0.3), {}),
        (node("Reshape", "x s"), {"s": np.array([0, -1, 3])}),
        (node("ReduceMean", "x a"), {"a": np.array([2, 3])})
        if opset >= 18
        else (node("ReduceMean", "x", axes=[2, 3], keepdims=0), {}),
        (
            [node("Flatten", "x", "f"), node("Gemm", "f w c", alpha=0.5, transB=1)],
            {"w": randn(4, 120), "c": row},
        ),
    ]
    since = {"HardSwish": 14, "Gelu": 20}
    plain = ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", "Identity", "Relu", "Sigmoid"]
    yield from ((node(op, "x"), {}) for op in [*plain, "Tanh", *since] if opset >= since.get(op, 0))


@pytest.mark.parametrize("opset", range(7, 25))
def test_each_opset_agrees_with_onnx_runtime(device, opset):
    inputs = {"x": randn(2, 4, 5, 6)}
    for nodes, constants in examples(opset):
        last = nodes[-1] if isinstance(nodes, list) else nodes
        arguments = nodes, inputs, " ".join(last.output), constants
        # It has no kernel for GlobalLpPool's newest version, which only added a type.
        theirs = model_of(*arguments, min(opset, 21) if last.op_type == "GlobalLpPool" else opset)
        results = run(ours(model_of(*arguments, opset), device), inputs)
        assert_close(results, run(stock(theirs), inputs))


@pytest.mark.parametrize(
    ("kind", "tolerance"), [(Types.FLOAT16, 4e-3), (Types.BFLOAT16, 3e-2), (Types.DOUBLE, 1e-5)]
)
def test_each_type_agrees_with_f32(device, kind, tolerance):
    dtype = helper.tensor_dtype_to_np_dtype(kind)

    def converted(arrays, to):
        return {
            name: array.astype(dtype).astype(to) if array.dtype == np.float32 else array
            for name, array in arrays.items()
        }

    for nodes, constants in examples(21 if kind == Types.DOUBLE else 22):
        results = []
        for to, make, opset in [(dtype, lambda m: ours(m, device), 22), (np.float32, stock, 21)]:
            inputs = converted({"x": randn(2, 4, 5, 6)}, to)
            model = model_of(nodes, inputs, "y", converted(constants, to), opset)
            results.append(run(make(model), inputs)[0].astype(np.float64))
        assert_close(results[:1], results[1:], tolerance, tolerance)


def test_dropout_follows_its_seed_and_moves_on(device):
    inputs = {"x": np.ones((64, 256), np.float32)}
    constants = {"ratio": np.float32(0.25), "training": np.array(True)}

    def two_runs(seed):
        only = node("Dropout", "x ratio training", "y mask", seed=seed)
        session = ours(model_of(only, inputs, "y mask", constants), device)
        return [run(session, inputs) for _ in range(2)]

    (y, mask), (_, second) = two_runs(7)
    assert_close([y], [mask / np.float32(0.75)])
    assert abs(mask.mean() - 0.75) < 0.02
    assert (mask != second).mean() > 0.3
    assert all((a[1] == b).all() for a, b in zip(two_runs(7), (mask, second), strict=True))
    assert (mask != two_runs(8)[0][1]).mean() > 0.3


def ran(device, nodes, inputs, outputs="y", opset=21, **constants):
    return run(ours(model_of(nodes, inputs, outputs, constants, opset), device), inputs)


def blank_ports(opset):
    """Pairs of a node with blank optional ports and the same without them, and their constants."""
    row, window = randn(4), {"kernel_shape": [2, 2]}
    norm = {"a": row, "v": row * row}
    blank_statistics = "y _ _ _ _" if opset < 14 else "y"  # Later, inference refuses them.
    ports = [
        (7, "BatchNormalization", "x a a a v", blank_statistics, {}, norm),
        (7, "Conv", "x w _", "y", {}, {"w": randn(3, 4, 2, 2)}),
        (7, "ConvTranspose", "x w _", "y", {}, {"w": randn(4, 3, 2, 2)}),
        (7, "Dropout", "x _ _" if opset >= 12 else "x", "y _", {}, {}),
        (8, "MaxPool", "x", "y _", window, {}),
        (9, "MaxUnpool", "x i _", "y", window, {"i": np.arange(240).reshape(2, 4, 5, 6)}),
        (11, "Clip", "x _ _", "y", {}, {}),
        (11, "Gemm", "m m _", "y", {}, {"m": randn(3, 3)}),
        (18, "ReduceMean", "x _", "y", {}, {}),
    ]
    for since, op, inputs, outputs, attributes, constants in ports:
        if opset >= since:
            plain = node(op, inputs.rstrip(" _"), **attributes)
            yield node(op, inputs, outputs, **attributes), plain, constants


@pytest.mark.parametrize("opset", range(7, 25))
def test_a_blank_port_is_one_that_is_left_out(device, opset):
    inputs = {"x": randn(2, 4, 5, 6)}
    for blank, plain, constants in blank_ports(opset):
        expected = run(stock(model_of(plain, inputs, "y", constants, opset)), inputs)
        assert_close(ran(device, blank, inputs, opset=opset, **constants), expected)


@pytest.mark.parametrize(
    ("opset", "outputs", "attributes", "expected"),
    [
        (9, "y _ _ _ _", {}, {"y": [1, 3]}),
        (9, "y _ _ mean _", {}, {"y": [-1, 1], "mean": [5]}),
        (9, "y _ _ _ inverse_std", {}, {"y": [-1, 1], "inverse_std": [0.5]}),
        (15, "y _ _", {"training_mode": 1}, {"y": [-1, 1]}),
        (15, "y next _", {"training_mode": 1}, {"y": [-1, 1], "next": [1.4]}),
    ],
)
def test_batch_norm_with_some_statistics_blank(device, opset, outputs, attributes, expected):
    one = np.ones(1, np.float32)
    norm = node("BatchNormalization", "x m b m v", outputs, epsilon=1e-9, **attributes)
    inputs = {"x": np.float32([[3], [7]])}
    results = ran(device, norm, inputs, " ".join(expected), opset, m=one, b=one * 0, v=one * 4)
    assert_close([each.ravel() for each in results], list(map(np.float32, expected.values())))


LIKE_STOCK = {
    "no filters": (node("Conv", "x w"), {"x": randn(2, 3, 6), "w": randn(0, 3, 3)}),
    "no channels": (
        node("Conv", "x w b"),
        {"x": randn(2, 0, 6), "w": randn(2, 0, 1), "b": randn(2)},
    ),
    "no channels to norm": (
        node("BatchNormalization", "x a a a a"),
        {"x": randn(2, 0, 3), "a": randn(0)},
    ),
    "pads with auto_pad": (
        node("MaxPool", "x", kernel_shape=[3], pads=[1, 0], auto_pad="SAME_UPPER"),
        {"x": randn(1, 2, 5)},
    ),
    "a window below the stride": (
        node("ConvTranspose", "x w", strides=[2, 3], auto_pad="SAME_UPPER"),
        {"x": randn(1, 2, 4, 5), "w": randn(2, 3, 1, 1)},
    ),
    "a window that overhangs": (
        node("AveragePool", "x", kernel_shape=[3, 3], strides=[2, 2], count_include_pad=1),
        {"x": randn(1, 2, 2, 6)},
    ),
    "no room for a window": (node("MaxPool", "x", kernel_shape=[3]), {"x": randn(1, 2, 2)}),
    "the mean of nothing": (node("ReduceMean", "x"), {"x": randn(2, 0)}),
    "no bounds": (node("Clip", "x"), {"x": np.float32([-np.inf, 1, np.inf])}),
    "ten axes": (node("Mul", "x z"), {"x": randn(*[2, 1] * 5), "z": randn(*[1, 2] * 5)}),
    "a thousand parts": (node("Concat", "x " * 1000, axis=0), {"x": randn(2, 3)}),
    "long names": (
        node("Relu", "x" + "é" * 3000, "y", name="é" * 3000),
        {"x" + "é" * 3000: randn(3)},
    ),
}


@pytest.mark.parametrize("case", LIKE_STOCK)
def test_an_odd_node_runs_as_in_onnx_runtime(device, case):
    if case == "no channels" and RELEASE < (1, 32):
        pytest.skip("ONNX Runtime's own Conv may crash on it before 1.32")
    only, inputs = LIKE_STOCK[case]
    assert_close(ran(device, only, inputs), run(stock(model_of(only, inputs, opset=21)), inputs))


def test_a_free_extent_beside_an_empty_batch(device):
    inputs = {"x": randn(0, 3, 4), "s": np.array([0, -1])}
    assert ran(device, node("Reshape", "x s", allowzero=1), inputs)[0].shape == (0, 12)


@pytest.mark.parametrize("index", [-1, 4, 2**40])
def test_an_index_outside_the_output_is_an_error(device, index):
    good = {"x": np.float32([[[5, 7]]]), "i": np.array([[[0, 3]]])}
    unpool = node("MaxUnpool", "x i", kernel_shape=[2], strides=[2], name="culprit")
    session = ours(model_of(unpool, good), device)
    with pytest.raises(Exception, match=r'INVALID_ARGUMENT.*MaxUnpool node "culprit".*ind[ei]'):
        run(session, good | {"i": np.array([[[0, index]]])})
    assert run(session, good)[0].tolist() == [[[5, 0, 0, 7]]]
