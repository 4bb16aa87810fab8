"""Models of several nodes: regions, fallback, changing shapes, threads and bad input."""

import itertools
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import sailfin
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
from support import logged_kernels, refused, run_python

X = {"x": randn(2, 8, 9, 9)}
WEIGHTS = {
    "w": randn(16, 8, 3, 3) / 8,
    "v": randn(16, 16, 1, 1) / 4,
    "row": randn(16),
    "variance": randn(16) ** 2,
    "dense": randn(5, 16),
}
BLOCK = [
    node("Conv", "x w", "a", pads=[1, 1, 1, 1], name="first"),
    node("BatchNormalization", "a row row row variance", "b", epsilon=0.5),
    node("Relu", "b", "c"),
    node("Conv", "c v row", "d"),
    node("Add", "d c", "e"),
    node("Relu", "e", "f"),
]
HEAD = [
    node("GlobalAveragePool", "f", "g"),
    node("Flatten", "g", "h"),
    node("Gemm", "h dense", transB=1),
]
NETWORK = model_of(BLOCK + HEAD, X, "y", WEIGHTS)
MIXED = model_of(
    [*BLOCK[:3], node("Atan", "c", "s", name="wave"), node("Conv", "s v", "d"), *BLOCK[4:], *HEAD],
    X,
    "y c",
    WEIGHTS,
)


def counted(name, work):
    before = sailfin.stats()[name]
    work()
    return sailfin.stats()[name] - before


def test_connected_nodes_are_one_plan(device):
    session = plugin.session(NETWORK, device, fallback=False, options=unoptimized())
    assert_close(run(session, X), run(stock(NETWORK), X))
    assert counted("runs", lambda: run(session, X)) == 1


def test_weights_are_prepared_once_for_all_shapes(device):
    session = plugin.session(NETWORK, device, fallback=False, options=unoptimized())
    assert counted("runs", lambda: run(session, X)) == 2
    assert counted("runs", lambda: run(session, {"x": randn(3, 8, 20, 7)})) == 1


def test_a_model_may_be_a_path(device, tmp_path):
    path = tmp_path / "network.onnx"
    path.write_bytes(NETWORK)
    assert_close(run(plugin.session(path, device), X), run(stock(NETWORK), X))


@pytest.mark.parametrize("name", ["saved.onnx", "saved.ort"])
@pytest.mark.parametrize(
    ("model", "fallback"), [(NETWORK, False), (MIXED, True)], ids=["ours", "mixed"]
)
def test_the_optimized_model_may_be_saved(device, model, fallback, name, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = path = str(tmp_path / name)
    saving = plugin.session(model, device, fallback, options=options)
    for session in (saving, plugin.session(path, device, fallback)):
        runs = sailfin.stats()["runs"]
        assert_close(run(session, X), run(stock(model), X))
        assert sailfin.stats()["runs"] > runs


def test_a_constant_number_is_no_tensor_of_the_graph(device, tmp_path):
    model = model_of(node("Div", "x n"), X, "y", {"n": np.float32([0.375])})
    (path := tmp_path / "model.onnx").write_bytes(model)
    script = f"""if True:
        import numpy, sailfin.onnxruntime
        session = sailfin.onnxruntime.session({str(path)!r}, {device!r})
        session.run(None, {{"x": numpy.ones(3, "f")}})"""
    assert '"other":0.375' in run_python("-c", script, SAILFIN_LOG="graphs").stderr


def test_a_group_norm_that_is_spelt_out_is_one_pass_over_channels_last(device, tmp_path):
    inputs = {"x": randn(2, 16, 8, 8)}
    nodes = [
        node("Conv", "x w", "a"),
        node("Reshape", "a groups", "b"),
        node("InstanceNormalization", "b scale shift", "c"),
        node("Reshape", "c image", "d"),
        node("Mul", "d gamma", "e"),
        node("Add", "e beta", "f"),
        node("Conv", "f w"),
    ]
    constants = {"groups": np.array([0, 4, -1]), "image": np.array(inputs["x"].shape)}
    constants |= {"w": randn(16, 16, 1, 1) / 4, "scale": randn(4), "shift": randn(4) ** 2}
    constants |= {"gamma": randn(16, 1, 1), "beta": randn(16, 1, 1) ** 2}
    model = model_of(nodes, inputs, "y", constants, static=True)
    assert_close(run(plugin.session(model, device), inputs), run(stock(model), inputs), 1e-4, 1e-4)
    (path := tmp_path / "model.onnx").write_bytes(model)
    script = f"""if True:
        import numpy, sailfin.onnxruntime
        session = sailfin.onnxruntime.session({str(path)!r}, {device!r})
        session.run(None, {{"x": numpy.ones((2, 16, 8, 8), "f")}})"""
    between = run_python("-c", script, SAILFIN_LOG="1").stderr.split("convolution_fprop")[1]
    assert "x=f32[2, 16, 8, 8]/[1024, 1, 128, 16] scale=" in between
    # The first convolution's own, and on a GPU perhaps one for the statistics.
    assert len(logged_kernels(between)) <= (2 if device == "cpu" else 3)


def logged_run(model, device, folder, shape, log):
    (path := folder / "model.onnx").write_bytes(model)
    script = f"""if True:
        import numpy, onnxruntime, sailfin.onnxruntime
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = sailfin.onnxruntime.session({str(path)!r}, {device!r}, False, options=options)
        session.run(None, {{"x": numpy.ones({shape}, "f")}})"""
    return run_python("-c", script, SAILFIN_LOG=log).stderr


def gate(scaling="Div", by="root"):
    return [node(scaling, f"a {by}", "d"), node("Erf", "d", "e"), node("Add", "one e", "g")]


SPELT = {
    "silu": [node("Sigmoid", "a", "s"), node("Mul", "s a")],
    "gelu, half last": [*gate(), node("Mul", "a g", "p"), node("Mul", "p half")],
    "gelu, x last": [*gate("Mul", "inverse"), node("Mul", "half g", "p"), node("Mul", "a p")],
    "gelu, gate last": [*gate(), node("Mul", "a half", "p"), node("Mul", "p g")],
    "erf, at another scale": [*gate(by="half"), node("Mul", "a g", "p"), node("Mul", "p half")],
    "erf, gating another": [*gate(), node("Mul", "d g", "p"), node("Mul", "p half")],
}


@pytest.mark.parametrize("kind", SPELT)
def test_an_activation_that_is_spelt_out_is_one_function(kind, tmp_path):
    numbers = {"one": 1, "half": 0.5, "root": 2**0.5, "inverse": 2**-0.5}
    constants = {name: np.float32(each) for name, each in numbers.items()} | {"w": WEIGHTS["w"]}
    model = model_of([node("Conv", "x w", "a"), *SPELT[kind]], X, "y", constants)
    session = plugin.session(model, fallback=False, options=unoptimized())
    assert_close(run(session, X), run(stock(model), X))
    log = logged_run(model, "cpu", tmp_path, X["x"].shape, "graphs")
    assert set(re.findall(r'"function":"(gelu|silu)"', log)) == {kind[:4]} - {"erf,"}


def test_a_mask_before_a_reshape_is_added_in_the_kernel_of_softmax(tmp_path):
    inputs = {"x": randn(2, 3, 2, 5, 5)}
    nodes = [node("Add", "x mask", "a"), node("Reshape", "a shape", "b"), node("Softmax", "b")]
    constants = {"mask": randn(3, 1, 5, 5), "shape": np.array([6, 2, 5, 5])}
    model = model_of(nodes, inputs, "y", constants)
    assert_close(run(plugin.session(model, fallback=False), inputs), run(stock(model), inputs))
    log = logged_run(model, "cpu", tmp_path, inputs["x"].shape, "1")
    assert re.search("function=add.*, with softmax_forward", log)


def test_a_convnext_block_moves_no_tensor(tmp_path):
    inputs, shape = {"x": randn(2, 16, 8, 8)}, (2, 16, 8, 8)
    nodes = [
        node("Conv", "x v", "stem"),
        node("Conv", "stem d", "a", group=16, pads=[1] * 4),
        node("Transpose", "a", "b", perm=[0, 2, 3, 1]),
        node("LayerNormalization", "b row row", "c"),
        node("MatMul", "c m", "e"),
        node("Add", "e row", "f"),
        node("Gelu", "f", "g"),
        node("MatMul", "g m", "h"),
        node("Mul", "h row", "i"),
        node("Transpose", "i", "j", perm=[0, 3, 1, 2]),
        node("Add", "j stem", "k"),
        node("Conv", "k v"),
    ]
    model = model_of(
        nodes, inputs, "y", WEIGHTS | {"d": randn(16, 1, 3, 3), "m": randn(16, 16) / 4}
    )
    session = plugin.session(model, fallback=False)
    assert_close(run(session, inputs), run(stock(model), inputs), 1e-4, 1e-4)
    step = (
        "convolution_fprop"
        + logged_run(model, "cpu", tmp_path, shape, "1").split("convolution_fprop", 1)[1]
    )
    kernels = re.findall(r"^(?:sailfin: )?(\w+) ", step.split("weight_packing")[0], re.M)
    assert kernels[:6] == ["convolution_fprop"] * 2 + ["norm_forward"] + ["convolution_fprop"] * 3
    assert "x=f32[2, 16, 8, 8]/[1024, 16, 8, 1]" not in step.split("\n", 1)[1]


def test_the_cpp_example_on_the_oldest_release(tmp_path):
    example = Path(__file__).parents[2] / "build/test/examples/onnx_session"
    if not example.exists():
        pytest.skip("the example is not built: it needs ONNX Runtime's C++ library")
    path = tmp_path / "network.onnx"
    path.write_bytes(NETWORK)
    command = [example, plugin.library_path(), path, "cpu:0", "3", "8", "5", "6"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    (expected,) = run(stock(NETWORK), {"x": np.ones((3, 8, 5, 6), np.float32)})
    assert float(printed.split()[-1]) == pytest.approx(expected.sum(), rel=1e-4)


def test_other_nodes_fall_back_and_the_log_says_why(device, capfd):
    options = unoptimized()
    options.log_severity_level = 1
    session = plugin.session(MIXED, device, options=options)
    assert 'Atan node "wave" falls back: sailfin has no such operator' in capfd.readouterr().err
    assert_close(run(session, X), run(stock(MIXED), X))
    assert counted("runs", lambda: run(session, X)) == 2


def test_without_fallback_another_node_is_an_error(device, capfd):
    with pytest.raises(Exception, match="fallback to CPU EP has been explicitly disabled"):
        plugin.session(MIXED, device, fallback=False)
    assert 'Atan node "wave"' in capfd.readouterr().err


def test_the_cpu_leaves_pointwise_nodes_that_lie_between_other_nodes():
    model = model_of([node("Atan", "x", "a"), node("Tanh", "a", "b"), node("Atan", "b")], X)
    session = plugin.session(model)
    assert counted("runs", lambda: run(session, X)) == 0
    alone = plugin.session(model_of(node("Tanh", "x"), X))
    assert counted("runs", lambda: run(alone, X)) == 1


def test_integer_arithmetic_stays_with_onnx_runtime(device):
    inputs = {"x": np.array([2**60, 3])}
    session = plugin.session(model_of(node("Add", "x x"), inputs), device)
    assert run(session, inputs)[0].tolist() == [2**61, 6]


def test_an_inner_value_may_be_an_output_too(device):
    model = model_of(BLOCK + HEAD, X, "y a c e g", WEIGHTS)
    assert_close(run(plugin.session(model, device, fallback=False), X), run(stock(model), X))


def test_weights_may_change_between_runs(device):
    inputs = X | {"w": WEIGHTS["w"]}
    model = model_of(BLOCK, inputs, "f", {k: v for k, v in WEIGHTS.items() if k != "w"})
    session = plugin.session(model, device, fallback=False)
    for factor in (1, -2):
        feeds = inputs | {"w": inputs["w"] * factor}
        assert_close(run(session, feeds), run(stock(model), feeds))


def test_a_shape_that_the_model_computes(device):
    nodes = [
        *BLOCK[:3],
        node("Shape", "c", "n", end=1),
        node("Concat", "n rest", "shape", axis=0),
        node("Reshape", "c shape", "r"),
        node("Tanh", "r"),
    ]
    model = model_of(nodes, X, "y", WEIGHTS | {"rest": np.array([4, -1])})
    session = plugin.session(model, device)
    for inputs in (X, {"x": randn(3, 8, 4, 5)}):
        assert_close(run(session, inputs), run(stock(model), inputs))


def test_nodes_in_a_branch(device):
    def branch(op):
        return helper.make_graph([node(op, "c", op)], op, [], [onnx.ValueInfoProto(name=op)])

    inputs = X | {"choice": np.array(True)}
    chosen = node("If", "choice", then_branch=branch("Tanh"), else_branch=branch("Sigmoid"))
    model = model_of([*BLOCK[:3], chosen], inputs, "y", WEIGHTS)
    session = plugin.session(model, device)
    for choice in (True, False):
        feeds = inputs | {"choice": np.array(choice)}
        assert_close(run(session, feeds), run(stock(model), feeds))


def test_an_empty_batch(device):
    results = run(plugin.session(NETWORK, device, fallback=False), {"x": randn(0, 8, 9, 9)})
    assert results[0].shape == (0, 5)


def test_an_input_at_any_address(device):
    x = np.append(np.float32(0), X["x"])[1:].reshape(X["x"].shape)
    assert x.ctypes.data % 16 != 0
    session = plugin.session(NETWORK, device, fallback=False)
    assert_close(session.run(None, {"x": x}), run(stock(NETWORK), X))


def test_plans_are_kept_up_to_an_amount_of_memory(tmp_path):
    """A small plan outlives a thousand like it, but not as many large ones."""
    large = [node("Conv", f"a{i} w", f"a{i + 1}") for i in range(60)]
    inputs = {"x": X["x"], "a0": X["x"]}
    model = model_of([node("Relu", "x"), *large], inputs, "y a60", {"w": randn(1, 1, 1)})
    (path := tmp_path / "model.onnx").write_bytes(model)
    script = f"""if True:
        import numpy, sailfin.onnxruntime
        session = sailfin.onnxruntime.session({str(path)!r})
        small_ones = [(n, 1) for n in range(1, 1000)]
        large_ones = [(2, n) for n in range(1, 300)]
        for small, large in [*small_ones, (1, 1), *large_ones, (1, 1)]:
            x, a = numpy.zeros(small, "f"), numpy.zeros((1, 1, large), "f")
            session.run(None, {{"x": x, "a0": a}})"""
    log = run_python("-c", script, SAILFIN_LOG="1").stderr
    assert list(map(int, re.findall(r"^.*?f32\[(\d+)\].* -> ", log, re.M))) == [*range(1, 1000), 1]


def test_no_memory_pattern_is_kept_for_each_shape():
    session = plugin.session(NETWORK, options=ort.SessionOptions())
    assert not session.get_session_options().enable_mem_pattern


def twins(first, second, **constants):
    """Two regions, each made by a function of its input's and its output's names."""
    nodes = [*first("x", "a"), node("Atan", "a", "b"), *second("b", "y")]
    weights = {"w1": randn(8, 8, 3, 3) / 8, "w2": randn(8, 8, 3, 3) / 8}
    return model_of(nodes, X, "y", weights | constants)


def block(weights, after="Relu", operands="{0}", pads=(1, 1, 1, 1), **attributes):
    def nodes(x, y):
        inner = f"before_{y}"
        convolution = node("Conv", f"{x} {weights}", inner, pads=pads, name=f"with {weights}")
        return [convolution, node(after, operands.format(inner, x), y, **attributes)]

    return nodes


TWINS = twins(block("w1"), block("w2"))
UNLIKE = {
    "operator": twins(block("w1"), block("w2", "Tanh")),
    "list": twins(block("w1"), block("w2", pads=(2, 2, 0, 0))),
    "real": twins(block("w1", "LeakyRelu", alpha=0.5), block("w2", "LeakyRelu", alpha=0.25)),
    "wiring": twins(block("w1", "Add", "{0} {1}"), block("w2", "Add", "{0} {0}")),
    "weight shape": twins(block("w1"), block("w2"), w2=randn(4, 8, 3, 3) / 8),
    "number": twins(
        block("w1", "Div", "{0} n1"),
        block("w2", "Div", "{0} n2"),
        n1=np.array(2, "f"),
        n2=np.array(3, "f"),
    ),
    "bound": twins(
        block("w1", "Clip", "{0} low1"),
        block("w2", "Clip", "{0} low2"),
        low1=np.array(-0.5, "f"),
        low2=np.array(0.25, "f"),
    ),
}


def test_regions_that_are_alike_share_a_plan_but_not_their_weights(device, tmp_path):
    session = plugin.session(TWINS, device)
    for inputs in (X, {"x": randn(1, 8, 4, 5)}):
        assert_close(run(session, inputs), run(stock(TWINS), inputs))
    (path := tmp_path / "twins.onnx").write_bytes(TWINS)
    script = f"""if True:
        import numpy, sailfin.onnxruntime
        session = sailfin.onnxruntime.session({str(path)!r}, {device!r})
        for length in (5, 6):
            session.run(None, {{"x": numpy.zeros((1, 8, 4, length), "f")}})"""
    assert run_python("-c", script, SAILFIN_LOG="1").stderr.count("convolution_fprop") == 2


@pytest.mark.parametrize("difference", UNLIKE)
def test_regions_that_differ_in_one_thing_each_run_their_own(device, difference):
    model = UNLIKE[difference]
    assert_close(run(plugin.session(model, device), X), run(stock(model), X))


def test_an_error_names_the_right_one_of_two_like_regions(device):
    model = twins(block("w1", pads=(0, 0, 0, 0)), block("w2", pads=(0, 0, 0, 0)))
    session = plugin.session(model, device)
    with pytest.raises(Exception, match='Conv node "with w2"'):
        run(session, {"x": randn(1, 8, 4, 4)})
    assert_close(run(session, X), run(stock(model), X))


def test_weights_are_packed_once_though_a_shape_drops_an_operation(device):
    nodes = [node("Conv", "x w", "a", pads=[1] * 4), node("ReduceMean", "a axes")]
    model = model_of(nodes, X, "y", {"w": randn(8, 8, 3, 3), "axes": np.array([2])})
    session, theirs = plugin.session(model, device), stock(model)
    run(session, {"x": randn(1, 8, 3, 3)})
    runs, column = sailfin.stats()["runs"], {"x": randn(1, 8, 3, 1)}
    assert_close(run(session, column), run(theirs, column))
    assert sailfin.stats()["runs"] == runs + 1


def test_an_error_in_a_run_names_its_block():
    nodes = [node("Conv", f"x{i} w", f"y{i}", pads=[1] * 4, name=f"number {i}") for i in (1, 2)]
    x1, x2 = randn(1, 8, 4, 4), randn(1, 8, 4, 4)
    model = model_of(nodes, {"x1": x1, "x2": x2}, "y1 y2", {"w": randn(8, 8, 3, 3)})
    session = plugin.session(model)
    binding = session.io_binding()
    binding.bind_cpu_input("x1", x1)
    binding.bind_cpu_input("x2", x2)
    binding.bind_output("y1")
    binding.bind_output("y2", "cpu", 0, np.float32, x2.shape, x2.ctypes.data)
    with pytest.raises(Exception, match=r'Conv node "number 2".*overlaps'):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize("model", [NETWORK, MIXED, TWINS], ids=["ours", "mixed", "twins"])
def test_concurrent_runs(device, model):
    session, theirs = plugin.session(model, device), stock(model)
    shapes = itertools.product((1, 2), (4, 17), range(3, 15))
    feeds = [{"x": randn(n, 8, h, w)} for n, h, w in shapes] * 4
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda inputs: session.run(None, inputs), feeds))
    for inputs, result in zip(feeds, results, strict=True):
        assert_close(result, theirs.run(None, inputs))


def test_the_bits_do_not_depend_on_the_thread_count():
    results = []
    for threads in (1, 2, 5):
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        results += run(plugin.session(NETWORK, options=options), {"x": randn(4, 8, 50, 50)})
    assert_close(results[1:], results[:1] * 2, 0, 0)


@pytest.mark.parametrize(
    ("op", "attributes", "cause"),
    [
        ("MaxPool", {"kernel_shape": [2]}, "kernel_shape is .* takes 2 values"),
        ("MaxPool", {"kernel_shape": [2, 2], "strides": [1, 1, 1]}, "strides is"),
        ("MaxPool", {"kernel_shape": [2, 2], "strides": [0, 1]}, "must be positive"),
        ("MaxPool", {"kernel_shape": [2, 2], "auto_pad": "SAME"}, 'auto_pad is "SAME"'),
        ("AveragePool", {"kernel_shape": [2, 2], "pads": [0, -1, 0, 0]}, "must be non-negative"),
        ("AveragePool", {"kernel_shape": [2, 20]}, "window"),
        ("LpPool", {"kernel_shape": [2, 2], "p": 0}, "p is"),
        ("Conv", {"pads": [1, 1]}, "pads is .* takes 4 values"),
        ("Conv", {"dilations": [9, 9]}, "window"),
        ("Conv", {"dilations": [2**62, 1]}, ""),
        ("Conv", {"group": 0}, "groups"),
        ("Conv", {"group": 3}, "groups"),
        ("Conv", {"kernel_shape": [5, 5]}, "kernel_shape is"),
        ("ConvTranspose", {}, "channels"),
        ("Flatten", {"axis": 7}, "axis is 7"),
        ("Gemm", {}, "expected a matrix"),
        ("Add", {}, "broadcast"),
    ],
)
def test_a_malformed_node_is_named_with_the_cause(device, op, attributes, cause):
    reads = "x w" if op in ("Conv", "ConvTranspose", "Gemm", "Add") else "x"
    inputs = X | {"w": WEIGHTS["w"]}
    model = model_of(node(op, reads, name="culprit", **attributes), inputs)
    with pytest.raises(Exception, match=f'{op} node "culprit": .*{cause}'):
        run(plugin.session(model, device, fallback=False), inputs)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("shape", [(), (3,), (3, 3), (8, 8, 3, 3, 3)])
def test_weights_of_the_wrong_rank_are_refused(device, op, shape):
    inputs = X | {"w": np.ones(shape, np.float32)}
    model = model_of(node(op, "x w", kernel_shape=[3, 3]), inputs)
    with pytest.raises(Exception, match="but its weights have shape"):
        run(plugin.session(model, device, fallback=False), inputs)


def test_an_empty_part_of_another_rank_is_refused(device):
    inputs = X | {"none": randn(0, 3)}
    model = model_of(node("Concat", "x none", axis=1), inputs)
    with pytest.raises(Exception, match="Concat node"):
        run(plugin.session(model, device, fallback=False), inputs)


def test_an_opset_before_7_is_not_claimed(capfd):
    inputs = X | {"b": randn(8)}
    model = model_of(node("Add", "x b", broadcast=1, axis=1), inputs, opset=6)
    with pytest.raises(Exception, match="fallback to CPU EP has been explicitly disabled"):
        plugin.session(model, fallback=False)
    assert "its opset is older than 7" in capfd.readouterr().err


def test_f16_is_not_rounded_between_the_terms_of_one_node(device):
    def full(value, *shape):
        return np.full(shape, value, np.float16)

    cases = [
        (node("Gemm", "a b", alpha=0.125), {"a": full(40, 2, 64), "b": full(40, 64, 3)}, 12800),
        (node("Sum", "a a b"), {"a": full(40000, 2), "b": full(-40000, 2)}, 40000),
    ]
    for each, inputs, expected in cases:
        (y,) = run(plugin.session(model_of(each, inputs), device, fallback=False), inputs)
        assert set(y.flat) == {expected}


@pytest.mark.parametrize("shape", [(8, 9), (2, 8, 9), (2, 7, 9, 9), (1, 8, 2, 2, 2, 2), ()])
def test_a_session_outlives_an_input_of_the_wrong_shape(device, shape):
    session = plugin.session(NETWORK, device, fallback=False, options=unoptimized())
    with pytest.raises(Exception, match='Conv node "first": '):
        run(session, {"x": randn(*shape)})
    assert_close(run(session, X), run(stock(NETWORK), X))


def test_an_unknown_device_is_refused():
    with refused("device is 'tpu'; there is cpu:0"):
        plugin.session(NETWORK, "tpu")
