"""Single nodes through ONNX Runtime, with fallback off."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

from onnx_support import (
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
    model = model_of(only, inputs, outputs)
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
    bounds = {"low": np.float32(-0.5), "high": np.float32(0.25)}
    yield from [
        (node("Add", "x b"), {"b": randn(4, 1, 1)}),
        (node("Mul", "x b"), {"b": randn(6)}),
        (node("Sum", "x x x"), {}),
        (node("AveragePool", "x", count_include_pad=1, **window), {}),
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
