"""Single nodes through ONNX Runtime, with fallback off."""

import json
import re
import warnings
from functools import cache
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

OPERATORS = """Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast Ceil Celu Clip Col2Im
    Concat ConstantOfShape Conv ConvTranspose Cos CumSum DepthToSpace Div Dropout Einsum Elu Equal
    Erf Exp Expand Flatten Floor Gather GatherElements GatherND Gelu Gemm GlobalAveragePool
    GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GroupNormalization HardSigmoid HardSwish
    Identity InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log
    LogSoftmax LpPool MatMul Max MaxPool MaxUnpool Mean Min Mish Mul Neg Not Or Pad Pow PRelu
    Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceSum ReduceSumSquare Relu Reshape Resize RMSNormalization Round ScatterElements ScatterND
    Selu Sigmoid Sign Sin Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum
    Swish Tanh Tile Transpose Trilu Unsqueeze Upsample Where Xor""".split()  # noqa: SIM905
Types = onnx.TensorProto
FLOATS = {Types.FLOAT16, Types.BFLOAT16, Types.FLOAT, Types.DOUBLE}
EDGES = json.loads((Path(__file__).parents[1] / "data/onnx_edges.json").read_text())


def ours(model, device):
    return plugin.session(model, device, fallback=False, options=unoptimized())


@cache
def onnx_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = pytest.importorskip("onnx.backend.test.case.node").collect_testcases()
    return [
        case for case in cases if len(case.model.graph.node) == 1 and "_expanded" not in case.name
    ]


def has_our_types(case):
    graph = case.model.graph
    op = graph.node[0].op_type
    operands = graph.input[: {"Pow": 2, "ConstantOfShape": 0}.get(op, 1)]
    results = [] if op.startswith("Arg") else graph.output[:1]
    types = {each.type.tensor_type.elem_type for each in (*operands, *results)}
    reduces = any(
        each.name == "reduction" and each.s != b"none" for each in graph.node[0].attribute
    )
    if op not in OPERATORS or reduces or re.search("select_last_index|diagonal|trace", case.name):
        return False
    return types <= (FLOATS if "Reduce" in op else {*FLOATS, Types.BOOL}) or op == "MaxPool"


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
    "downsample_scales_linear_align_corners",  # 1.23 aligns to an extent that is not whole.
    "downsample_scales_cubic_align_corners",
)
# The logarithm of 1 + 1e-17, which ONNX Runtime rounds to 0 too.
BEYOND_BOTH = "logsoftmax_small_log_probability"


def test_onnx_has_cases_for_the_operators():
    lacking = set(OPERATORS) - {case.model.graph.node[0].op_type for case in CASES}
    assert lacking <= {"Equal", "GlobalLpPool", "Trilu"}


def loadable(case):
    if case.name.endswith("gathernd_selected_kv_int32_indices") and NEWEST_OPSET < 29:
        pytest.skip("GatherND takes i32 only from opset 29")
    if re.search("einsum.*bfloat16", case.name) and NEWEST_OPSET < 28:
        pytest.skip("Einsum takes bf16 only from opset 28")
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    model.ir_version = 10
    model.opset_import[0].version = min(model.opset_import[0].version, NEWEST_OPSET)
    return model


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_onnxs_own_case(device, case):
    graph, model = case.model.graph, loadable(case)
    if graph.node[0].op_type == "Gemm" and len(graph.input[0].type.tensor_type.shape.dim) != 2:
        pytest.skip("Gemm takes an A of any rank only from opset 29")
    if case.name.endswith(("_celu_float16", "_celu_bfloat16")) and NEWEST_OPSET < 28:
        pytest.skip("Celu takes other types than f32 only from opset 28")
    if case.name.startswith("test_spacetodepth") and "mode" in case.name and NEWEST_OPSET < 28:
        pytest.skip("SpaceToDepth has a mode only from opset 28")
    session = ours(model.SerializeToString(), device)
    for inputs, outputs in case.data_sets:
        feeds = {each.name: as_array(x) for each, x in zip(graph.input, inputs, strict=True)}
        results = run(session, feeds)
        if case.name.startswith("test_training_dropout") and feeds["r"] > 0:
            # The expected values are those of NumPy's generator.
            is_kept = results[1] if len(results) > 1 else results[0] != 0
            assert_close(results[:1], [feeds["x"] * is_kept / (1 - feeds["r"])])
            assert abs(1 - is_kept.mean() - feeds["r"]) < 0.25
        elif case.name.endswith(DISPUTED) or BEYOND_BOTH in case.name:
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


def norms_and_moves(opset):
    rows = {"a": randn(4), "b": randn(4) ** 2}
    pads, scales = [0, 1, 2, 0, 0, 0, -1, 3], np.float32([1, 1, 2, 1.5])
    yield node("InstanceNormalization", "x a b", epsilon=0.1), rows
    yield from ((node(op, "x", axis=2), {}) for op in ("Softmax", "LogSoftmax"))
    yield node("DepthToSpace", "x", blocksize=2), {}
    yield node("SpaceToDepth", "x", blocksize=1), {}
    if opset >= 11:
        yield node("Pad", "x p v"), {"p": np.array(pads), "v": np.float32(1.5)}
        sizes = {"e": np.float32([]), "s": np.array([2, 4, 7, 4])}
        yield node("Resize", "x e e s" if opset < 13 else "x _ _ s", mode="linear"), sizes
    else:
        yield node("Pad", "x", pads=pads, value=1.5), {}
        if opset >= 9:
            yield node("Resize" if opset == 10 else "Upsample", "x s"), {"s": scales}
        else:
            yield node("Upsample", "x", scales=scales.tolist(), mode="linear"), {}
    if opset >= 17:
        yield node("LayerNormalization", "x a b", axis=2), {"a": randn(5, 6), "b": randn(5, 6) ** 2}
    if opset >= 21:
        yield node("GroupNormalization", "x a b", num_groups=2), rows
    if opset >= 23:
        yield node("RMSNormalization", "x a", epsilon=0.1), {"a": randn(6)}


def with_lists(op, opset, since, outputs="y", **lists):
    """They were attributes before they became inputs."""
    if opset < since:
        return node(op, "x", outputs, **lists), {}
    return node(op, f"x {' '.join(lists)}", outputs), {k: np.array(v) for k, v in lists.items()}


def views_and_products(opset):
    yield node("Transpose", "x", perm=[0, 2, 3, 1]), {}
    yield with_lists("Slice", opset, 10, starts=[1, -4], ends=[9, -1], axes=[1, 3])
    yield with_lists("Split", opset, 13, "y z", split=[1, 1])
    yield with_lists("Unsqueeze", opset, 13, axes=[4, 1])
    yield [node("GlobalMaxPool", "x", "p"), node("Squeeze", "p")], {}
    yield node("Tile", "x r"), {"r": np.array([1, 2, 1, 3])}
    yield node("Gather", "x i", axis=2), {"i": np.array([[0, 2, 4], [3, 3, 1]])}
    yield node("MatMul", "x w"), {"w": randn(4, 6, 3)}
    for op in ("ReduceL1", "ReduceL2", "ReduceLogSumExp", "ReduceMin", "ReduceSumSquare"):
        yield with_lists(op, opset, 18, axes=[1, 3])
    if opset >= 9:
        yield node("Expand", "x s"), {"s": np.array([3, 1, 1, 1, 6])}
        choice = [node("Less", "x b", "c"), node("Not", "c", "n"), node("Where", "n x b")]
        yield choice, {"b": randn(6)}
    if opset >= 12:
        rows, each = {"i": np.array([[1, 3], [0, -2]])}, {"i": np.array([[[[1, 0, 1]]]])}
        yield node("GatherND", "x i"), rows
        yield node("ScatterND", "x i u"), rows | {"u": randn(2, 5, 6)}
        yield node("GatherElements", "x i"), each
        yield node("ScatterElements", "x i u"), each | {"u": randn(1, 1, 1, 3)}
        yield node("CumSum", "x a"), {"a": np.array(2)}


def examples(opset, is_f32=True):
    """A use of each operator that the opset has, with its constants."""
    row = randn(4)
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
    counts_pads = int(opset < 19 or RELEASE >= (1, 25))  # 1.24 misses those at the end.
    bounds = {"low": np.float32(-0.5), "high": np.float32(0.25)}
    yield from [
        (node("Add", "x b"), {"b": randn(4, 1, 1)}),
        (node("Mul", "x b"), {"b": randn(6)}),
        (node("Sub", "b x"), {"b": np.float32(3)}),
        (node("Div", "x b"), {"b": np.float32([3])}),
        (node("Pow", "b x"), {"b": row.reshape(4, 1, 1) ** 2}),
        (node("PRelu", "x b"), {"b": randn(4, 1, 1)}),
        *((node(op, "x b x"), {"b": randn(2, 4, 5, 6)}) for op in ("Sum", "Mean", "Min", "Max")),
        *((node(op, "x", alpha=0.3), {}) for op in ("LeakyRelu", "Elu")),
        *[(node("Celu", "x", alpha=0.3), {})] * (opset >= 12 and is_f32),
        (node("Selu", "x", alpha=0.3, gamma=2.0), {}),
        (node("HardSigmoid", "x", alpha=0.3, beta=0.6), {}),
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
        (node("Reshape", "x s"), {"s": np.array([0, -1, 3])}),
        (
            [node("Flatten", "x", "f"), node("Gemm", "f w c", alpha=0.5, transB=1)],
            {"w": randn(4, 120), "c": row},
        ),
    ]
    yield from norms_and_moves(opset)
    yield from views_and_products(opset)
    reductions = [("ReduceMean", 18, [2, 3]), ("ReduceSum", 13, [0, 2]), ("ReduceMax", 18, [1])]
    for op, takes_input_since, axes in reductions:
        if opset >= takes_input_since:
            yield node(op, "x a"), {"a": np.array(axes)}
        else:
            yield node(op, "x", axes=axes, keepdims=0), {}
    since = {"Erf": 9, "Sign": 9, "Trilu": 14, "HardSwish": 14, "Mish": 18, "Gelu": 20, "Round": 11}
    plain = ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", "Identity", "Relu", "Sigmoid"]
    plain += ["Tanh", "Softplus", "Neg", "Abs", "Exp", "Log", "Sqrt", "Reciprocal"]
    plain += ["Sin", "Cos", "Floor", "Ceil", "Softsign"]
    yield from ((node(op, "x"), {}) for op in [*plain, *since] if opset >= since.get(op, 0))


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

    for nodes, constants in examples(21 if kind == Types.DOUBLE else 22, is_f32=False):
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
    "ten axes to reduce": (node("ReduceMax", "x"), {"x": randn(*[2, 1] * 5)}),
    "the sum of nothing": (node("ReduceSum", "x"), {"x": randn(2, 0)}),
    "the greatest of nothing": (node("ReduceMax", "x"), {"x": randn(2, 0)}),
    "an axis of a scalar": (node("ReduceSum", "x a"), {"x": randn(), "a": np.array([0])}),
    "a slope of more axes": (node("PRelu", "x z"), {"x": -np.ones(2, "f"), "z": randn(3, 1)}),
    "a wider exponent": (node("Pow", "x z"), {"x": randn(3) ** 2, "z": randn(3, dtype="d")}),
    "a thousand parts": (node("Concat", "x " * 1000, axis=0), {"x": randn(2, 3)}),
    "ten axes to pad": (
        node("Pad", "x p"),
        {"x": randn(*[2, 1] * 5), "p": np.array([1, 0, 0, 0] * 5)},
    ),
    "ten axes to norm": (
        node("LayerNormalization", "x s", axis=-4),
        {"x": randn(*[2, 1] * 5), "s": randn(2, 1, 2, 1)},
    ),
    "the softmax of a scalar": (node("Softmax", "x"), {"x": randn(dtype="e")}),
    "a border of nothing": (
        node("Pad", "x p", mode="reflect"),
        {"x": randn(0, 2, 3), "p": np.array([0, 1, 0, 0, -2, 0])},
    ),
    "a scale that only f32 makes whole": (
        node("Resize", "x _ s"),
        {"x": randn(1, 2, 10), "s": np.float32([1, 1, 0.7])},
    ),
    "a batch and channels to resize": (
        node("Resize", "x _ s", nearest_mode="ceil"),
        {"x": randn(7, 3, 4), "s": np.float32([1.1, 2, 0.5])},
    ),
    "channels last to resize": (
        node("Resize", "x _ _ s", mode="linear"),
        {"x": randn(2, 4, 5, 3), "s": np.array([2, 7, 3, 3])},
    ),
    "ten axes to transpose": (
        node("Transpose", "x", perm=[3, 9, 0, 1, 8, 2, 7, 4, 6, 5]),
        {"x": randn(2, 3, *[2] * 8)},
    ),
    "ten axes to multiply": (
        node("MatMul", "x z"),
        {"x": randn(*[2, 1] * 4, 2, 3), "z": randn(*[1, 2] * 4, 3, 2)},
    ),
    "ten axes to expand": (
        node("Expand", "x s"),
        {"x": randn(*[2, 1] * 4), "s": np.array([2] * 10)},
    ),
    "a thousand indices": (
        node("Gather", "x i", axis=1),
        {"x": randn(2, 50, 3), "i": np.arange(1000, dtype="i") ** 2 % 100 - 50},
    ),
    "indices into nothing": (node("Gather", "x i", axis=1), {"x": randn(0, 3), "i": [2, 2, 0]}),
    "the first of equals": (node("ArgMax", "x", axis=1), {"x": np.full((2, 3, 4), -np.inf, "f")}),
    "a slice backwards without end": (
        node("Slice", "x s e a t"),
        {"x": randn(5), "s": [3], "e": [2**63 - 1], "a": [0], "t": [-2]},
    ),
    "the greatest step back": (
        node("Slice", "x s e a t"),
        {"x": randn(5), "s": [2**63 - 1], "e": [-(2**63)], "a": [0], "t": [-(2**63) + 1]},
    ),
    "an roi far outside": (
        node("Resize", "x r _ s", coordinate_transformation_mode="tf_crop_and_resize"),
        {"x": randn(1, 2, 4), "r": np.float32([0, 0, -3e3, 1, 1, 3e3]), "s": [1, 2, 3]},
    ),
    "long names": (
        node("Relu", "x" + "é" * 3000, "y", name="é" * 3000),
        {"x" + "é" * 3000: randn(3)},
    ),
}


@pytest.mark.parametrize("case", LIKE_STOCK)
def test_an_odd_node_runs_as_in_onnx_runtime(device, case):
    if case == "no channels" and RELEASE < (1, 32):
        pytest.skip("ONNX Runtime's own Conv may crash on it before 1.32")
    only, given = LIKE_STOCK[case]
    inputs = {name: np.asarray(each) for name, each in given.items()}
    assert_close(ran(device, only, inputs), run(stock(model_of(only, inputs, opset=21)), inputs))


def test_group_norm_scales_groups_before_opset_21(device):
    inputs, scale, bias = {"x": randn(2, 6, 5)}, randn(2), randn(2) ** 2
    norm = node("GroupNormalization", "x s b", num_groups=2)
    each_channel = {"s": scale.repeat(3), "b": bias.repeat(3)}
    expected = run(stock(model_of(norm, inputs, "y", each_channel, 21)), inputs)
    assert_close(ran(device, norm, inputs, opset=18, s=scale, b=bias), expected)


@pytest.mark.parametrize(
    ("only", "given", "message"),
    [
        (node("Resize", "x _ a"), np.float32([1, 1, 2]), "scales is .* expected 4 values above 0"),
        (node("Resize", "x _ a"), np.float32([1, 1, 2, np.nan]), "would be nan"),
        (node("Resize", "x _ _ a"), np.array([1, 4, 2, -1]), "cannot become -1"),
        (node("Resize", "x _ a", mode="area"), np.ones(4, "f"), "one of nearest, linear, cubic"),
        (node("Pad", "x a"), np.array([0, 0, -4, 0] * 2), "cannot have pads"),
        (node("Pad", "x a"), np.array([2**63 - 1] * 8), "cannot have pads"),
        (node("InstanceNormalization", "x a a"), randn(3), r"expected \[4\]"),
        (node("GroupNormalization", "x a a", num_groups=3), randn(4), "a divisor"),
        (node("LayerNormalization", "x a"), randn(5), "does not broadcast"),
        (node("DepthToSpace", "x", blocksize=3), randn(1), "does not divide"),
        (node("Transpose", "x", perm=[0, 1, 1, 2]), randn(1), "perm is"),
        (node("Squeeze", "x a"), np.array([1]), "another extent than 1"),
        (node("Unsqueeze", "x a"), np.array([1, 1]), "has one twice"),
        (node("Slice", "x a a a a"), np.array([0]), "no step of 0"),
        (node("Split", "x a", "y z", axis=1), np.array([2, 3]), "cannot give its 2 outputs"),
        (node("Tile", "x a"), np.array([1, -1, 1, 1]), "at least 0"),
        (node("Expand", "x a"), np.array([4]), "do not broadcast"),
        (node("MatMul", "x a"), randn(5, 2), "6 columns, but b has 5 rows"),
    ],
)
def test_a_malformed_norm_or_move_is_explained(device, only, given, message):
    with pytest.raises(Exception, match=f'{only.op_type} node "y".*{message}'):
        ran(device, only, {"x": randn(1, 4, 5, 6), "a": given})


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


ODD = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, 3, 30, -30, 200, -200, 3e38, -3e38])
FACTORS = [{}, {"alpha": 0.0}, {"alpha": -2.0}, {"alpha": 0.5}]
UNARY = {
    **{op: [{}] for op in ("Abs", "Erf", "Exp", "Log", "Mish", "Neg", "Reciprocal", "Sqrt")},
    **{op: [{}] for op in ("Ceil", "Floor", "IsNaN", "Round", "Sign", "Softplus")},
    "IsInf": [{}, {"detect_negative": 0}, {"detect_positive": 0}],
    "Elu": FACTORS,
    "Celu": FACTORS,
    "Selu": [*FACTORS, {"gamma": 0.0}, {"gamma": -2.0}],
    "HardSigmoid": [*FACTORS, {"beta": -3.0}, {"alpha": -1.0, "beta": 2.0**23}],
}


@pytest.mark.parametrize("op", UNARY)
def test_a_function_at_nan_infinity_and_odd_attributes(device, op):
    inputs = {"x": ODD[1:] if op == "Erf" and RELEASE < (1, 30) else ODD}  # 1.24 makes 1 of NaN.
    for attributes in UNARY[op]:
        model = model_of(node(op, "x", **attributes), inputs)
        assert_close(run(ours(model, device), inputs), run(stock(model), inputs))


@pytest.mark.parametrize(
    "op", ["Add", "Sub", "Mul", "Div", "Pow", "PRelu", "Min", "Max", "Mean", "Equal", "LessOrEqual"]
)
def test_each_pair_of_odd_operands_as_tensors_and_as_numbers(device, op):
    if op == "PRelu" and RELEASE < (1, 30):
        pytest.skip("ONNX Runtime 1.24 lets an infinite slope spoil a positive x")
    numbers = {f"n{i}": each for i, each in enumerate(ODD)}
    reads = ["x z", *(f"x {each}" for each in numbers), *(f"{each} x" for each in numbers)]
    nodes = [node(op, each, f"y{i}") for i, each in enumerate([*reads, "n7 n8"])]
    inputs = {"x": ODD, "z": ODD[:, None]}
    model = model_of(nodes, inputs, " ".join(each.output[0] for each in nodes), numbers)
    assert_close(run(ours(model, device), inputs), run(stock(model), inputs))


@pytest.mark.parametrize("kind", sorted(FLOATS))
def test_a_number_of_each_type_with_more_axes_than_its_tensor(device, kind):
    dtype = helper.tensor_dtype_to_np_dtype(kind)
    results = ran(
        device, node("Sub", "n x"), {"x": np.array([1, 6], dtype)}, n=np.array([[-2.5]], dtype)
    )
    assert_close(results, [np.array([[-3.5, -8.5]], dtype)], 0, 0)


def test_softplus_has_no_threshold(device):
    x = np.float64([19, 21, 30])
    assert_close(ran(device, node("Softplus", "x"), {"x": x}), [np.logaddexp(x, 0)], 1e-14, 0)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(
    ("x", "weight", "scale", "mean", "variance"),
    [
        pytest.param([1499, 1500, 1501, 1502], 1, 1.3, 1500, 1.1, id="large mean"),
        pytest.param([30000, -20000, 12000, 50000], 0.002, 0.0016, 0, 1600, id="tiny scale"),
        pytest.param([1e-4, -2e-4, 3e-4, 0], 100, 1000, 0, 1e-2, id="huge scale"),
    ],
)
def test_an_f16_convolution_and_its_norm_stay_accurate(
    device, op, x, weight, scale, mean, variance
):
    """A weight with the norm's factor in it would be beyond f16, or swamp x - mean."""
    x, w = np.float16(x).reshape(1, 2, 1, 2), np.float16(np.eye(2) * weight).reshape(2, 2, 1, 1)
    rows = np.float32([[scale], [0], [mean], [variance]]).repeat(2, 1)
    nodes = [node(op, "x w", "a"), node("BatchNormalization", "a s b m v")]
    model = model_of(nodes, {"x": x}, "y", {"w": w, **dict(zip("sbmv", rows, strict=True))})
    right = (np.float64(x) * np.float64(w.max()) - mean) / np.sqrt(variance + 1e-5) * scale
    for options in (unoptimized(), None):
        session = plugin.session(model, device, fallback=False, options=options)
        assert_close(run(session, {"x": x}), [np.float16(right)], 4e-3, 0)
