"""Shape arithmetic, which a region works out on the host."""

import numpy as np
import pytest

from onnx_support import assert_close, model_of, node, onnx, plugin, randn, run, stock, unoptimized
from test_onnx_claims import X, assigned, parsed
from test_onnx_operators import FLOATS, Types, as_array, loadable, onnx_cases, ours
from test_onnx_sessions import counted

EVALUATED = """Abs Add And Cast Ceil Clip Concat ConstantOfShape CumSum Div Equal Expand Flatten
    Floor Gather GatherElements GatherND Greater GreaterOrEqual Identity Less LessOrEqual Max Min
    Mod Mul Neg Not Or Pow Range Reciprocal ReduceProd ReduceSum Reshape Round ScatterElements
    ScatterND Shape Size Slice Split Sqrt Squeeze Sub Tile Transpose Trilu Unsqueeze Where
    Xor""".split()  # noqa: SIM905
TYPES = {*FLOATS, Types.BOOL, Types.INT8, Types.UINT8, Types.INT32, Types.INT64}


def is_evaluated(case):
    graph = case.model.graph
    only = graph.node[0]
    return (
        only.op_type in EVALUATED
        and {each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)} <= TYPES
        and all(as_array(each).size <= 1024 for each in case.data_sets[0][0])
        and "reduction" not in {each.name for each in only.attribute}
    )


CASES = list(filter(is_evaluated, onnx_cases()))


def test_onnx_has_cases_for_the_operators():
    assert {case.model.graph.node[0].op_type for case in CASES} == set(EVALUATED)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_onnxs_own_case_launches_nothing(case):
    """Its first input is taken from a shape's arithmetic, and the others are constants."""
    model, (inputs, outputs) = loadable(case), case.data_sets[0]
    graph = model.graph
    first, kind = graph.input[0].name, graph.input[0].type.tensor_type.elem_type
    for name, value in zip(["held", *(each.name for each in graph.input[1:])], inputs, strict=True):
        graph.initializer.append(onnx.numpy_helper.from_array(as_array(value), name))
    del graph.input[:]
    graph.input.append(onnx.helper.make_tensor_value_info("measured", Types.FLOAT, None))
    before = [node("Size", "measured", "count"), node("Cast", "count", "yes", to=Types.BOOL)]
    before += [node("Where", "yes held held", "chosen"), node("Cast", "chosen", first, to=kind)]
    for each in reversed(before):
        graph.node.insert(0, each)
    model.opset_import[0].version = max(model.opset_import[0].version, 16)
    if graph.node[-1].op_type == "Range" and kind in (Types.FLOAT16, Types.BFLOAT16):
        pytest.skip("ONNX Runtime does not know Range in 16 bits")
    session, results = ours(model.SerializeToString(), "cpu"), []
    runs = counted("runs", lambda: results.extend(run(session, {"measured": randn(2)})))
    assert_close(results, list(map(as_array, outputs)), case.rtol, case.atol)
    repeats = graph.node[-1].op_type in ("ConstantOfShape", "Expand", "Tile")
    assert runs == 0 or (repeats and results[0].dtype.kind != "i")


def constant(name, *values):
    return f"{name} = Constant <value = int64[{len(values)}] {{{str(values).strip('(,)')}}}> ()"


NUMBERS = " ".join(constant(name, i) for i, name in enumerate(["zero", "one", "two", "three"]))
LENGTH = f"{NUMBERS} a = Conv(x, u) s = Shape(a) l = Slice(s, two, three)"
DYNAMIC = {
    "reshape": """t = Concat <axis = 0> (one, l, two) r = Reshape(a, t)
        g = Transpose <perm = [0, 2, 1]> (r)""",
    "resize": """f = Cast <to = 1> (l) k = Constant <value = float {1.7}> () p = Mul(f, k)
        q = Floor(p) i = Cast <to = 7> (q) t = Concat <axis = 0> (one, two, i)
        g = Resize(a, "", "", t)""",
    "scale": "f = Cast <to = 1> (l) q = Sqrt(f) g = Div(a, q)",
    "mask": """z = Squeeze(zero) e = Squeeze(l) o = Squeeze(one) r = Range(z, e, o) m = Mod(r, two)
        k = Equal(m, zero) b = Neg(a) g = Where(k, a, b)""",
    "expand": "p = GlobalAveragePool(a) e = Expand(p, s) g = Concat <axis = 2> (e, a)",
    "fill": "f = ConstantOfShape <value = float[1] {3}> (s) g = Concat <axis = 2> (a, f)",
}


@pytest.mark.parametrize("kind", DYNAMIC)
def test_it_cuts_no_region(device, kind):
    model = parsed(f"{LENGTH} {DYNAMIC[kind]} y = Conv(g, v)").SerializeToString()
    session, theirs = plugin.session(model, device, fallback=device != "cpu"), stock(model)
    for length in (4, 7, 4):
        feeds = {"x": randn(1, 2, length), "c": np.array(True)}
        assert_close(session.run(None, feeds), theirs.run(None, feeds))
        assert counted("runs", lambda: session.run(None, feeds)) == 1  # noqa: B023


def test_weights_are_prepared_once_though_a_constant_is_cut_to_each_length(device):
    nodes = [node("Conv", "x w", "a"), node("Shape", "a", "n", start=2)]
    nodes += [node("Slice", "places zero n two", "p"), node("Add", "a p")]
    constants = {"w": randn(2, 2, 3), "places": randn(1, 2, 600)}
    model = model_of(nodes, X, "y", constants | {"zero": np.array([0]), "two": np.array([2])})
    session, longer = ours(model, device), {"x": randn(1, 2, 9)}
    run(session, X)
    assert counted("runs", lambda: run(session, longer)) == 1
    assert_close(run(session, longer), run(stock(model), longer))


def test_a_shape_reaches_later_regions_and_nodes_that_fall_back(cuda):
    model = parsed(f"""{LENGTH} w = Atan(a) t = Concat <axis = 0> (l, two, one) r = Reshape(w, t)
        k = Mod(l, three) h, i = TopK <axis = 0> (r, k)
        y = Conv(h, v)""").SerializeToString()
    session, parts = assigned(model, cuda)
    assert any({"Conv", "Shape"} <= set(part) for part in parts)
    assert not any("Mod" in part for part in parts)
    for length in (4, 8):
        feeds = {"x": randn(1, 2, length), "c": np.array(True)}
        assert_close(session.run(None, feeds), stock(model).run(None, feeds))


def test_no_tensor_goes_to_a_gpu_for_its_shape(cuda):
    model = parsed("w = Atan(x) s = Shape(w) a = Conv(x, u) y = Reshape(a, s)").SerializeToString()
    assert assigned(model, cuda)[1] == [["Conv", "Reshape"]]


@pytest.mark.parametrize("kind", DYNAMIC)
def test_it_runs_unfused_too(device, kind, tmp_path):
    model = parsed(f"{LENGTH} {DYNAMIC[kind]} y = Conv(g, v)").SerializeToString()
    options, feeds = unoptimized(), X | {"c": np.array(True)}
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    session = plugin.session(model, device, False, options=options)
    assert_close(session.run(None, feeds), stock(model).run(None, feeds))


def test_integers_keep_all_their_bits(device):
    nodes = [node("Shape", "x", "s"), node("Sub", "big s", "d"), node("Div", "d three")]
    model = model_of(nodes, X, "d y", {"big": np.array(2**63 - 1), "three": np.array(-3)})
    difference, third = run(ours(model, device), X)
    assert difference.tolist() == [2**63 - 1 - each for each in (1, 2, 4)]
    assert third.tolist() == [-(each // 3) for each in difference.tolist()]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (node("Div", "s zero"), "divides an integer by 0"),
        (node("Gather", "s nine"), "an index is 9, but its axis has extent 3"),
        (node("Range", "zero nine zero"), "in steps of 0"),
    ],
)
def test_a_malformed_node_is_explained(last, message):
    constants = {"zero": np.array(0), "nine": np.array(9)}
    with pytest.raises(Exception, match=message):
        run(ours(model_of([node("Shape", "x", "s"), last], X, "y", constants), "cpu"), X)
