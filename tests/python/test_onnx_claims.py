"""Which nodes the provider takes: in subgraphs, in very many regions and in quantized models."""

import re
from collections import Counter

import numpy as np
import pytest

from onnx_support import (
    assert_close,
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
from test_onnx_operators import blank_ports, examples

X = {"x": randn(1, 2, 4)}


def assigned(model, device, options=None):
    """A session, and the operators in each part of the model that the provider has taken."""
    options = options or ort.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = plugin.session(model, device, options=options)
    parts = session.get_provider_graph_assignment_info()
    ours = [part for part in parts if part.ep_name == plugin.PROVIDER]
    return session, [[each.op_type for each in part.get_nodes()] for part in ours]


def parsed(body, functions=""):
    return onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17, "local": 1]>
        g (float[1, 2, N] x, bool c) => (float[] y)
          <float[2, 2, 1] u = {{1, -2, 3, 0.5}}, float[2, 2, 1] v = {{-1, 0.25, 2, 1}},
           int64 n = {{3}}>
        {{ {body} }} {functions}""".replace("float[]", "float[A, B, C]")
    )


# Each with the number of its convolutions. Graphs use the same names, as exporters' do.
NESTED = {
    "if": (
        """b = Conv(x, u)
        y = If(c) <then_branch = t() => (float[] r) { a = Conv(b, u) r = Relu(a) },
                   else_branch = e() => (float[] r) <float[2, 2, 1] w = {4, 3, 2, 1}> {
                     a = Conv <strides = [2]> (x, w) r = Tanh(a) }>""",
        3,
    ),
    "loop": (
        """b = Conv(x, u)
        l = Loop(n, "", b) <body = l(int64 i, bool on, float[] s) => (bool still, float[] r) {
          still = Identity(on) a = Conv <pads = [1, 0]> (s, v) t = Tanh(a)
          r = Concat <axis = 2> (t, x) }>
        y = Conv(l, u)""",
        3,
    ),
    "scan": (
        """b = Conv(x, u) rows = Constant <value = float[2, 1] {1, -2}> ()
        y = Scan(b, rows) <num_scan_inputs = 1, body = s(float[] s, float[1] row) => (float[] r) {
          a = Conv(s, v) r = Mul(a, row) }>""",
        2,
    ),
    "if in a loop": (
        """y = Loop(n, "", x) <body = l(int64 i, bool on, float[] s) => (bool still, float[] r) {
          still = Identity(on) b = Conv(s, u)
          r = If(c) <then_branch = t() => (float[] q) { a = Conv(b, v) q = Tanh(a) },
                     else_branch = e() => (float[] q) { a = Conv(x, u) q = Add(a, s) }> }>""",
        3,
    ),
    "functions": (
        """b = Conv(x, u) d = local.Block(b, v)
        y = If(c) <then_branch = t() => (float[] r) { r = local.Block(d, u) },
                   else_branch = e() => (float[] r) { r = local.Block(x, v) }>""",
        4,
    ),
    "a function of ONNX's": ("b = Conv(x, u) d = CastLike(b, x) y = Conv(d, v)", 2),
}
BLOCK = (
    '<domain: "local", opset_import: ["": 17]> Block (i, w) => (o) { h = Conv(i, w) o = Relu(h) }'
)


@pytest.mark.parametrize("optimizes", [False, True])
@pytest.mark.parametrize("kind", NESTED)
def test_nodes_in_several_graphs(device, kind, optimizes, tmp_path):
    body, convolutions = NESTED[kind]
    onnx.save(parsed(body, BLOCK if "local." in body else ""), path := tmp_path / "model.onnx")
    session, parts = assigned(path, device, None if optimizes else unoptimized())
    assert sum(part.count("Conv") for part in parts) == convolutions
    for choice, length in [(True, 4), (False, 4), (True, 7)]:
        feeds = {"x": randn(1, 2, length), "c": np.array(choice)}
        assert_close(session.run(None, feeds), stock(path).run(None, feeds))


def test_without_fallback_the_error_names_the_nodes_of_every_graph(device):
    body = """b = Conv(x, u) wave = Atan(b) count = NonZero(x) twice = Add(count, count)
        d = local.Block(wave, v)
        y = If(c) <then_branch = t() => (float[] r) { r = Tan(d) },
                   else_branch = e() => (float[] r) { f = Cast <to = 1> (twice) m = ReduceSum(f)
                     r = Mul(d, m) }>"""
    with pytest.raises(Exception, match="sailfin does not run:") as error:
        plugin.session(parsed(body, BLOCK).SerializeToString(), device, fallback=False)
    assert {line.strip() for line in str(error.value).splitlines()[1:]} == {
        'Atan node "wave": sailfin has no such operator',
        'NonZero node "count": sailfin has no such operator',
        'Add node "twice": sailfin runs it on floating-point types only',
        'If node "y": sailfin has no such operator',
        'Tan node "r": sailfin has no such operator',
        'Cast node "f": sailfin runs it on floating-point types only',
    }


def test_without_fallback_a_function_of_our_operators_runs(device):
    model = parsed("b = local.Block(x, u) y = CastLike(b, x)", BLOCK).SerializeToString()
    feeds = X | {"c": np.array(True)}
    ours = plugin.session(model, device, fallback=False)
    assert_close(ours.run(None, feeds), stock(model).run(None, feeds))


@pytest.mark.parametrize("attributes", [{}, {"strides": [1] * 4}])
def test_a_convolution_that_may_have_four_spatial_axes_falls_back(device, attributes):
    inputs = {"x": randn(1, 2, 3, 3, 3, 3), "w": randn(2, 2, 2, 2, 2, 2)}
    model = model_of(node("Conv", "x w", **attributes), inputs)
    assert_close(run(plugin.session(model, device), inputs), run(stock(model), inputs))


def crowd(count, length):
    """Regions of that many nodes, from x to crowd."""
    nodes, last = [], "x"
    for i in range(count * (length + 1)):
        is_ours = i % (length + 1) < length
        attributes = {"kernel_shape": [1, 1]} if is_ours else {}
        nodes.append(node("MaxPool" if is_ours else "Atan", last, f"c{i}", **attributes))
        last = f"c{i}"
    return [*nodes, node("Atan", last, "crowd")]


def test_only_the_largest_regions_are_fused_and_all_are_ours(device):
    inputs = {"x": randn(1, 2, 3, 3)}
    first = [node("Conv", "x w", "a"), node("Relu", "a", "b"), node("Tanh", "b", "y")]
    model = model_of(crowd(200, 2) + first, inputs, "crowd y", {"w": randn(2, 2, 1, 1)})
    session, parts = assigned(model, device, unoptimized())
    assert Counter(map(len, parts)) == {3: 1, 2: 127, 1: 2 * 73}
    assert_close(run(session, inputs), run(stock(model), inputs))


@pytest.mark.parametrize("opset", [9, 21])
def test_each_operator_runs_unfused_too(device, opset, tmp_path):
    inputs = {"x": randn(2, 4, 5, 6)}
    cases = [*examples(opset), *((blank, held) for blank, _, held in blank_ports(opset))]
    norm = node("BatchNormalization", "x a a a a", "y _ m" + " _ _" * (opset < 14))
    norm.attribute.extend([onnx.helper.make_attribute("training_mode", 1)] * (opset >= 14))
    for nodes, constants in [*cases, (norm, {"a": randn(4) ** 2})]:
        model, saving = model_of(nodes, inputs, "y", constants, opset), unoptimized()
        saving.optimized_model_filepath = str(tmp_path / "saved.onnx")  # No fused node can be.
        sessions = (
            plugin.session(model, device, False, options=each) for each in (saving, unoptimized())
        )
        assert_close(*(run(session, inputs) for session in sessions))


@pytest.mark.parametrize("dtype", ["f", "e"])
def test_the_cpu_leaves_each_light_operator_beside_a_node_that_falls_back(dtype):
    inputs = {"x": randn(2, 4, 5, 6, dtype=dtype)}
    for only, held in examples(21, is_f32=dtype == "f"):
        if re.search("Conv|Pool|BatchNorm|GroupNorm|Dropout|Gemm|Cast", str(only)):
            continue
        nodes = only if isinstance(only, list) else [only]
        constants = {k: v.astype(dtype) if v.dtype == np.float32 else v for k, v in held.items()}
        model = model_of([*nodes, node("Atan", "y", "last")], inputs, "last", constants, 21)
        session, parts = assigned(model, "cpu", unoptimized())
        assert parts == []
        assert_close(run(session, inputs), run(stock(model), inputs))


@pytest.mark.parametrize(
    ("body", "ours"),
    [
        ("h = Div(a, k) e = Sin(h) g = Mul(a, e)", "Conv | Mul Conv"),
        ("h = Relu(a) g = Sin(h)", "Conv Relu | Conv"),
        ("h = Div(a, k) e = Erf(h) g = Mul(a, e)", "Conv Div Erf Mul Conv"),
        (
            "t = Transpose <perm = [0, 2, 1]> (a) s = MatMul(a, t) g = MatMul(s, a)",
            "Conv Transpose MatMul MatMul Conv",
        ),
        ("p, q = Split <axis = 1> (a) g = Concat <axis = 1> (q, p)", "Conv Split Concat Conv"),
        ("s = Shape(a) h = Relu(a) g = Reshape(h, s)", "Conv Shape Relu Reshape Conv"),
        (
            "h = Atan(a) i = Erf(h) j = Atan(i) g = Erf(j)",
            "Conv | Erf Conv",
        ),
        ("h = Atan(a) i = Conv(h, u) j = Atan(i) g = Erf(j)", "Conv | Conv | Conv"),
        ("m = ReduceMean <axes = [1]> (a) g = Sub(a, m)", "Conv | Sub Conv"),
        ("m = ReduceMean <axes = [2]> (a) g = Sub(a, m)", "Conv ReduceMean Sub Conv"),
        ("m = ReduceSum(a) g = Div(a, m)", "Conv | Div Conv"),
    ],
)
def test_the_cpu_leaves_what_would_be_slower(body, ours):
    model = parsed(f"k = Constant <value = float {{2}}> () a = Conv(x, u) {body} y = Conv(g, v)")
    session, parts = assigned(model.SerializeToString(), "cpu", unoptimized())
    assert sorted(map(sorted, parts)) == sorted(sorted(part.split()) for part in ours.split("|"))
    feeds = X | {"c": np.array(True)}
    assert_close(session.run(None, feeds), stock(model.SerializeToString()).run(None, feeds))


@pytest.mark.parametrize(("axes", "count", "claimed"), [(2, 2, 2), (2, 3, 0), (1, 3, 3)])
def test_the_cpu_leaves_a_network_of_images_that_is_cut_often(axes, count, claimed):
    inputs, nodes = {"x0": randn(1, 2, *[3] * axes)}, []
    for i in range(count):
        nodes += [node("Conv", f"x{i} w", f"a{i}"), node("Atan", f"a{i}", f"x{i + 1}")]
    model = model_of(nodes, inputs, f"x{count}", {"w": randn(2, 2, *[1] * axes)})
    assert assigned(model, "cpu")[1] == [["Conv"]] * claimed


@pytest.mark.parametrize(("perm", "regions"), [([0, 2, 1, 3, 4], 2), ([0, 1, 2, 4, 3], 1)])
def test_the_cpu_leaves_a_channel_shuffle(perm, regions):
    inputs = {"x": randn(1, 2, 2, 3, 3)}
    nodes = [node("Conv", "x w", "a"), node("Transpose", "a", "b", perm=perm), node("Conv", "b w")]
    model = model_of(nodes, inputs, "y", {"w": randn(2, 2, 1, 1, 1)})
    assert len(assigned(model, "cpu")[1]) == regions


def test_the_cpu_leaves_a_softmax_that_is_the_whole_model():
    assert assigned(model_of(node("Softmax", "x"), X), "cpu")[1] == []


def quantized(nodes, constants=None, domain=""):
    """d is x after quantization, and z is quantized into y. Constants are dequantized too."""
    held = {"s": np.float32(0.05), "u": np.uint8(128), "i": np.int8(0)}
    around = [
        node("QuantizeLinear", "x s u", "q", domain=domain),
        node("DequantizeLinear", "q s u", "d", domain=domain),
    ]
    for name, array in (constants or {}).items():
        is_weight = array.dtype == np.float32 and array.ndim > 0
        held[f"{name}8" if is_weight else name] = (array * 20).astype("b") if is_weight else array
        around += [node("DequantizeLinear", f"{name}8 s i", name, domain=domain)] * is_weight
    if nodes[-1].output[0] == "z":
        nodes = [*nodes, node("QuantizeLinear", "z s u", domain=domain)]
    return around + nodes, held


W = {"w": randn(4, 4, 1, 1)}
GROUPS = {
    "Conv": quantized([node("Conv", "d w", "z")], W),
    "Conv, in Microsoft's domain": quantized([node("Conv", "d w", "z")], W, "com.microsoft"),
    "Conv and Relu": quantized([node("Conv", "d w", "a"), node("Relu", "a", "z")], W),
    "Conv and Clip": quantized([node("Conv", "d w", "a"), node("Clip", "a s", "z")], W),
    "Gemm": quantized([node("Gemm", "d w", "z")], {"w": randn(4, 3)}),
    "Gemm to f32": quantized([node("Gemm", "d w", "y")], {"w": randn(4, 3)}),
    "Concat": quantized([node("Concat", "d d", "z", axis=1)]),
    "Reshape": quantized([node("Reshape", "d to", "z")], {"to": np.array([-1])}),
    "Resize": quantized([node("Resize", "d _ _ to", "z")], {"to": np.array([2, 4, 5, 5])}),
    "MaxPool of integers": quantized([node("MaxPool", "q", kernel_shape=[2, 2])]),
    **{op: quantized([node(op, "d d", "z")]) for op in ("Add", "Mul")},
    **{
        op: quantized([node(op, "d", "z", kernel_shape=[2, 2])])
        for op in ("MaxPool", "AveragePool")
    },
    **{
        op: quantized([node(op, "d", "z")])
        for op in ("Flatten", "GlobalAveragePool", "LeakyRelu", "Relu", "Sigmoid", "Softmax")
    },
}


@pytest.mark.parametrize("group", GROUPS)
def test_a_quantized_group_stays_with_onnx_runtime(device, group):
    nodes, constants = GROUPS[group]
    inputs = {"x": randn(2, 4) if "Gemm" in group else randn(2, 4, 3, 3), "f": randn(1, 1, 4)}
    beside = node("AveragePool", "f", "g", kernel_shape=[2])
    model = onnx.load_from_string(model_of([*nodes, beside], inputs, "y g", constants, 19, True))
    model.opset_import.add(domain="com.microsoft", version=1)
    session, parts = assigned(model.SerializeToString(), device)
    assert parts == [["AveragePool"]]
    theirs = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    assert_close(session.run(None, inputs), theirs.run(None, inputs), 0, 1e-6)


def test_a_convolution_with_only_its_weights_quantized_is_ours(device):
    inputs = {"x": randn(2, 4, 3, 3)}
    nodes, constants = quantized([node("Conv", "x w", "a"), node("Relu", "a")], W)
    model = model_of(nodes[2:], inputs, "y", constants, 19, True)
    session, parts = assigned(model, device)
    assert list(map(sorted, parts)) == [["Conv", "Relu"]]
    assert_close(session.run(None, inputs), stock(model).run(None, inputs))


ODD = {"x": np.float32([[[1, np.nan, -np.inf, -2, 0]]])}
LEFT = {
    "alpha is nan": node("Elu", "a", alpha=np.nan),
    "gamma is inf": node("Selu", "a", gamma=np.inf),
    "beta is 1000000000": node("HardSigmoid", "a", beta=1e9),
    "floating-point types only": node("Pow", "a n"),
}


@pytest.mark.parametrize("reason", LEFT)
def test_a_node_that_would_differ_stays_with_onnx_runtime(device, reason, capfd):
    constants = {"w": np.ones((1, 1, 1), "f"), "n": np.array(3)}
    model = model_of([node("Conv", "x w", "a"), LEFT[reason]], ODD, "y", constants)
    options = unoptimized()
    options.log_severity_level = 1
    session, parts = assigned(model, device, options)
    assert parts == [["Conv"]]
    assert reason in capfd.readouterr().err
    assert_close(run(session, ODD), run(stock(model), ODD))


def test_one_warning_names_what_sends_tensors_to_the_host_and_back(device, capfd):
    body = """p = Acosh(x) a = Conv(p, u) b = Atan(a) d = Tan(b) e = Conv(d, v) f = Atan(e)
        g = Conv(f, u) y = Asinh(g)"""
    plugin.session(parsed(body).SerializeToString(), device)
    warnings = re.findall(r"to the host and back.*: (.*)\. ", capfd.readouterr().err)
    assert warnings == (["Atan, Tan"] if device == "cuda" else [])
    plugin.session(parsed("a = Conv(x, u) y = Atan(a)").SerializeToString(), device)
    assert "to the host" not in capfd.readouterr().err


def test_a_gather_by_an_input_stays_with_onnx_runtime(device):
    inputs = X | {"i": np.array([1, 0])}
    nodes = [node("Conv", "x w", "a"), node("Gather", "a i", axis=2)]
    model = model_of(nodes, inputs, "y", {"w": randn(2, 2, 1)}, static=True)
    assert assigned(model, device)[1] == [["Conv"]]


def test_a_region_that_only_feeds_another_joins_it(device):
    model = parsed("a = Conv(x, u) b = Atan(a) s = Conv(x, v) d = Add(b, s) y = Conv(d, v)")
    session, parts = assigned(model.SerializeToString(), device, unoptimized())
    assert sorted(map(sorted, parts)) == [["Add", "Conv", "Conv"], ["Conv"]]
    feeds = X | {"c": np.array(True)}
    assert_close(session.run(None, feeds), stock(model.SerializeToString()).run(None, feeds))


ISLANDS = {
    "e = Exp(b) g = Atan(e)": [],
    "e = Exp(b) f = Atan(e) h = Add(e, f) g = Atan(h)": [],
    "e = Conv(b, u) g = Atan(e)": ["Conv"],
    "k = Constant <value = int64[3] {1, 16384, 1}> () e = Tile(b, k) f = Atan(e) "
    "m = ReduceMean <axes = [1]> (f) g = Add(m, a)": ["Tile"],
    "p = Neg(a) q = Abs(a) e = Sum(b, p, q) g = Atan(e)": ["Sum"],
}


@pytest.mark.parametrize("body", ISLANDS)
def test_light_work_between_nodes_that_fall_back_makes_no_journey_to_a_gpu(cuda, body, capfd):
    model = parsed(f"a = Conv(x, u) b = Atan(a) {body} y = Conv(g, v)")
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_value = 4
    session, parts = assigned(model.SerializeToString(), cuda, unoptimized())
    assert len(parts) == 2 + bool(ISLANDS[body])
    assert not ISLANDS[body] or ISLANDS[body] in parts
    assert "to ONNX Runtime: Atan. " in capfd.readouterr().err
    feeds = X | {"c": np.array(True)}
    assert_close(session.run(None, feeds), stock(model.SerializeToString()).run(None, feeds))
