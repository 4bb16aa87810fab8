"""A session holds its weights once, and saves a model whole or not at all."""

import gc

import numpy as np
import pytest

import sailfin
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
from support import run_python
from test_onnx_gpu import device_bytes

X = {"x": randn(1, 8, 5, 5)}
SMALL = model_of([node("Conv", "x w", "a"), node("Relu", "a")], X, "y", {"w": randn(8, 8, 3, 3)})


def heavy():
    """A model, and the bytes of its weights."""
    weights = {f"w{i}": np.full((512, 512, 3, 3), i / 9999, "f") for i in range(4)}
    nodes = [node("Conv", f"a{i} w{i}", f"a{i + 1}", pads=[1] * 4) for i in range(4)]
    model = model_of(nodes, {"a0": X["x"]}, "a4", weights)
    return model, sum(each.nbytes for each in weights.values())


def session_of(model, device, fuse):
    options = unoptimized()
    options.add_provider_for_devices([plugin.provider_device(device)], {"fuse": str(fuse)})
    return ort.InferenceSession(model, options, enable_fallback=False)


@pytest.mark.parametrize("fuse", [1, 0])
def test_the_host_holds_weights_once(fuse, tmp_path):
    model, weights = heavy()
    (path := tmp_path / "heavy.onnx").write_bytes(model)
    script = f"""if True:
        import numpy, onnxruntime, resource, sailfin.onnxruntime
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
        options = onnxruntime.SessionOptions()
        device = sailfin.onnxruntime.provider_device()
        options.add_provider_for_devices([device], {{"fuse": "{fuse}"}})
        before = resident()
        session = onnxruntime.InferenceSession({str(path)!r}, options)
        for size in (1, 2):
            session.run(None, {{"a0": numpy.ones((1, 512, size, size), "f")}})
        print(resident() - before)"""
    assert weights < int(run_python("-c", script).stdout) < 1.6 * weights


@pytest.mark.parametrize("fuse", [1, 0])
def test_a_gpu_holds_weights_once(cuda, fuse):
    model, weights = heavy()

    def used():
        session = session_of(model, cuda, fuse)
        for size in (1, 2):
            session.run(None, {"a0": randn(1, 512, size, size)})
        return device_bytes()

    used()  # Kernels take memory too.
    gc.collect()
    before = device_bytes()
    assert 0.9 * weights < used() - before < 1.6 * weights
    assert device_bytes() - before < 0.1 * weights


@pytest.mark.parametrize(
    ("fuse", "operator", "batch", "attributes"),
    [(1, "MatMul", (), {}), (1, "MatMul", (1,), {}), (0, "Gemm", (), {"transB": 1})],
)
def test_a_gpu_holds_the_weights_of_products_once(cuda, fuse, operator, batch, attributes):
    weights = {f"w{i}": np.full((*batch, 1536, 1536), i / 9999, "f") for i in range(4)}
    nodes = [node(operator, f"a{i} w{i}", f"a{i + 1}", **attributes) for i in range(4)]
    model = model_of(nodes, {"a0": randn(1, 1536)}, "a4", weights)

    def used():
        session = session_of(model, cuda, fuse)
        session.run(None, {"a0": randn(1, 1536)})
        return device_bytes()

    used()
    gc.collect()
    before = device_bytes()
    assert 0.9 < (used() - before) / sum(each.nbytes for each in weights.values()) < 1.6


def test_the_weights_of_products_serve_any_shape(device):
    """Once they are laid out there is no other copy. An empty input needs none of them."""
    nodes = [node("MatMul", "x w", "a"), node("MatMul", "z v", "b"), node("Gemm", "z u", "c")]
    nodes += [node("Add", "b c", "d"), node("ReduceSum", "d", "e"), node("Add", "a e")]
    constants = {"w": randn(8, 4), "v": randn(8, 4)[::-1], "u": -randn(8, 4)}
    model = model_of(nodes, {"x": randn(2, 8), "z": randn(2, 8)}, "y", constants)
    session = plugin.session(model, device, fallback=False, options=unoptimized())
    for x, z in [((2, 8), (0, 8)), ((3, 2, 8), (5, 8)), ((8,), (1, 8)), ((0, 8), (0, 8))]:
        inputs = {"x": randn(*x), "z": randn(*z)}
        assert_close(run(session, inputs), run(stock(model), inputs), 1e-4, 1e-4)


def test_a_shape_that_needs_more_of_the_setup_packs_only_that(device):
    """An empty image skips its convolution."""
    inputs = X | {"z": X["x"]}
    nodes = [
        node("Conv", "x w", "a"),
        node("Conv", "z v", "b", pads=[0, 2, 0, 2]),
        node("Concat", "a b", axis=3),
    ]
    constants = {"w": randn(8, 8, 3, 3), "v": randn(8, 8, 3, 3)[::-1]}
    model = model_of(nodes, inputs, "y", constants)
    session = plugin.session(model, device, fallback=False, options=unoptimized())
    narrow = X | {"z": randn(1, 8, 5, 0)}
    first = run(session, narrow)
    before = sailfin.stats()["runs"]
    assert_close(run(session, inputs), run(stock(model), inputs), 1e-4, 1e-4)
    assert_close(run(session, narrow), first, 0, 0)
    assert sailfin.stats()["runs"] == before + 3


def test_weights_that_another_node_reads_are_kept(device):
    nodes = [node("Conv", "x w", "a"), node("Mul", "a w")]
    model = model_of(nodes, X, "y", {"w": randn(8, 8, 3, 3)})
    session = plugin.session(model, device, fallback=False, options=unoptimized())
    for inputs in (X, {"x": randn(8, 8, 3, 3)}):
        assert_close(run(session, inputs), run(stock(model), inputs), 1e-4, 1e-4)


def test_a_convolution_of_constants_may_write_to_any_address():
    """There its result is not the region's output, and so could be folded."""
    model = model_of(node("Conv", "x w"), {}, "y", X | {"w": randn(8, 8, 3, 3)})
    session = plugin.session(model, fallback=False, options=unoptimized())
    (expected,) = session.run(None, {})
    y = np.zeros(expected.size + 1, "f")[1:].reshape(expected.shape)
    binding = session.io_binding()
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    assert_close([y, expected], stock(model).run(None, {}) * 2, 1e-4, 1e-4)


@pytest.mark.parametrize("external", [False, True])
def test_branches_may_share_weights_with_their_graph(device, external, tmp_path):
    def branch(op):
        nodes = [node("Conv", "a w", f"before{op}"), node(op, f"before{op}", op)]
        return helper.make_graph(nodes, op, [], [onnx.ValueInfoProto(name=op)])

    inputs = X | {"choice": np.array(True)}
    chosen = node("If", "choice", then_branch=branch("Tanh"), else_branch=branch("Relu"))
    model = model_of([node("Conv", "x w", "a"), chosen], inputs, "y", {"w": randn(8, 8, 3, 3) / 8})
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load_from_string(model), path, save_as_external_data=external)
    session = plugin.session(path, device)
    for choice in (True, False):
        feeds = inputs | {"choice": np.array(choice)}
        assert_close(run(session, feeds), run(stock(model), feeds))


@pytest.mark.skipif(RELEASE < (1, 24, 4), reason="nodes in a subgraph are not fused")
def test_a_gpu_holds_once_what_two_branches_read(cuda):
    def branch(op):
        nodes = [node("Add", "x w", f"before{op}"), node(op, f"before{op}", op)]
        return helper.make_graph(nodes, op, [], [onnx.ValueInfoProto(name=op)])

    inputs, w = {"x": np.ones(1, "f"), "choice": np.array(True)}, np.ones(2**23, "f")
    chosen = node("If", "choice", then_branch=branch("Tanh"), else_branch=branch("Relu"))
    model = model_of(chosen, inputs, "y", {"w": w})
    plugin.session(SMALL, cuda)
    before = device_bytes()
    session = plugin.session(model, cuda)
    assert 0.9 * w.nbytes < device_bytes() - before < 1.5 * w.nbytes
    assert set(run(session, inputs | {"choice": np.array(False)})[0][::999]) == {2}


def test_options_may_replace_weights():
    weights, options = -randn(8, 8, 3, 3), ort.SessionOptions()
    value = ort.OrtValue.ortvalue_from_numpy(weights)
    options.add_initializer("w", value)
    expected = run(stock(SMALL), {"x": -X["x"]})
    assert_close(run(plugin.session(SMALL, options=options), X), expected)


def test_weights_in_another_file_are_read_once(device, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(
        onnx.load_from_string(SMALL),
        path,
        save_as_external_data=True,
        size_threshold=0,
        location="weights",
    )
    session = plugin.session(path, device, fallback=False)
    (tmp_path / "weights").write_bytes(b"")
    assert_close(run(session, X), run(stock(SMALL), X))


# ---- Saving ----

NO_CONTEXT = "sailfin writes no EP context model"


def with_provider(device, **choices):
    options = ort.SessionOptions()
    options.add_provider_for_devices([plugin.provider_device(device)], choices)
    return options


@pytest.mark.parametrize("embed", ["0", "1"])
def test_an_ep_context_is_refused(device, embed, tmp_path):
    options = ort.SessionOptions()
    entries = {"enable": "1", "file_path": str(tmp_path / "context.onnx"), "embed_mode": embed}
    for key, value in entries.items():
        options.add_session_config_entry(f"ep.context_{key}", value)
    with pytest.raises(Exception, match=NO_CONTEXT):
        plugin.session(SMALL, device, options=options)
    assert not list(tmp_path.iterdir())


def test_the_compile_api_is_refused_unless_nothing_is_fused(device, tmp_path):
    path = tmp_path / "compiled.onnx"
    with pytest.raises(Exception, match=NO_CONTEXT):
        ort.ModelCompiler(with_provider(device), SMALL).compile_to_file(str(path))
    assert not list(tmp_path.iterdir())
    ort.ModelCompiler(with_provider(device, fuse="0"), SMALL).compile_to_file(str(path))
    assert_close(run(plugin.session(path, device, fallback=False), X), run(stock(SMALL), X))


def test_a_model_with_another_providers_context_is_refused(device):
    context = node("EPContext", "x", domain="com.microsoft", source="Other", ep_cache_context="?")
    model = onnx.load_from_string(model_of(context, X))
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    with pytest.raises(Exception, match="EPContext"):
        plugin.session(model.SerializeToString(), device)


def test_a_session_that_fuses_can_save_only_the_ort_format(device, tmp_path):
    def save(name):
        options = with_provider(device)
        options.optimized_model_filepath = str(tmp_path / name)
        return ort.InferenceSession(SMALL, options, enable_fallback=False)

    with pytest.raises(Exception, match="Unable to serialize model as it contains compiled nodes"):
        save("saved.onnx")
    assert not list(tmp_path.iterdir())
    for session in (save("saved.ort"), plugin.session(tmp_path / "saved.ort", device, False)):
        assert_close(run(session, X), run(stock(SMALL), X))
