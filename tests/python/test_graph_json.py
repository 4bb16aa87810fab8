"""Graphs as JSON and as drawings, and the checks that only a loaded graph can fail."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import sailfin
from sailfin import Activation, Graph, NormParameters, Status
from sailfin._operations import OPERATIONS
from support import refused, run_python

ROOT = Path(__file__).parents[2]
VERSION_1 = (ROOT / "tests/data/graph_v1.json").read_text(encoding="utf-8")


def document(tensors, operations):
    return {"format": "sailfin graph", "version": 1, "tensors": tensors, "operations": operations}


def load(tensors, operations):
    return Graph.from_json(json.dumps(document(tensors, operations)))


def tensor(uid, *extents, **others):
    return {"uid": uid, "type": "f32", "extents": extents or [4], **others}


def relu(x, y):
    attributes = {"function": "relu"}
    return {"kind": "pointwise_forward", "attributes": attributes, "tensors": {"x": x, "y": y}}


# ---- Round trips ----


def test_version_1_round_trips_byte_for_byte():
    assert Graph.from_json(VERSION_1).to_json() == VERSION_1


def test_every_kind_of_operation_round_trips():
    graph = Graph.from_json(VERSION_1)
    x = graph.permute(graph.input("more", shape=[2, 5]), (1, 0))
    x = graph.pointwise("where", graph.slice(x, 4, 2, 0, step=-2), graph.scalar("scalar"), -np.inf)
    graph.output(graph.reduce(graph.reduce(x, "max", (), keep_axes=True), "mean"))
    image = graph.input("image", shape=[1, 4, 5])
    graph.output(graph.matmul(image, graph.permute(image, (0, 2, 1))))
    y, mean, inverse_std, *_ = graph.norm(image, groups=2)
    y = graph.softmax(graph.pad(graph.resize(y, scales=1.7), [0, 0, 1], border="reflect"), log=True)
    dy = graph.pad_backward(graph.softmax_backward(y, y, log=True), [0, 0, 1], border="reflect")
    saved = NormParameters(mean=mean, inverse_std=inverse_std)
    dy = graph.resize_backward(dy, like=image, scales=1.7)
    graph.output(graph.norm_backward(dy, image, saved, groups=2).dx)
    text = graph.to_json()
    assert {each["kind"] for each in json.loads(text)["operations"]} == set(OPERATIONS)
    assert Graph.from_json(text).to_json() == text


def test_choices_may_be_in_any_letter_case():
    shouted = relu(1, 2) | {"kind": "Pointwise_Forward", "attributes": {"function": "ReLU"}}
    plain = load([tensor(1), {"uid": 2}], [relu(1, 2)])
    assert load([tensor(1, type="F32"), {"uid": 2}], [shouted]).to_json() == plain.to_json()


@pytest.mark.parametrize("bound", [0.1, 1 / 3, -0.0, 5e-324, 1.7976931348623157e308, -np.inf])
def test_reals_keep_every_bit(bound):
    graph = Graph()
    graph.output(graph.activate(graph.input("x", shape=[2]), Activation("clip", bound)))
    (operation,) = json.loads(Graph.from_json(graph.to_json()).to_json())["operations"]
    assert float(operation["attributes"]["low"]).hex() == bound.hex()


def test_names_and_uids_keep_every_bit():
    name, uid = 'a "b"\\\n\0 é 🐟', 2**62 + 1
    graph = Graph.from_json(
        load([tensor(-uid, name=name), tensor(uid)], [relu(-uid, uid)]).to_json()
    )
    assert [(each.uid, each.name) for each in graph.inputs() + graph.outputs()] == [
        (-uid, name),
        (uid, ""),
    ]


def reversed_keys(text):
    return json.dumps(json.loads(text, object_pairs_hook=lambda pairs: dict(pairs[::-1])), indent=2)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n\t " + text.rstrip(),
        lambda text: json.dumps(json.loads(text, parse_int=float)),
        reversed_keys,
    ],
    ids=["byte-order mark", "CRLF", "white space", "integers as reals", "reordered keys"],
)
def test_an_edited_file_loads(edit):
    assert Graph.from_json(edit(VERSION_1)).to_json() == VERSION_1


def test_operations_may_come_in_any_order():
    tensors = [tensor(3), tensor(2, virtual=True), tensor(1)]
    graph = load(tensors, [relu(2, 3), relu(1, 2)])
    assert graph.to_json() == load(tensors, [relu(1, 2), relu(2, 3)]).to_json()


def test_a_result_needs_only_its_uid():
    graph = load(
        [tensor(1, 2, 3, strides=[1, 2]), {"uid": 2}, {"uid": 3}], [relu(1, 2), relu(2, 3)]
    )
    assert [each.layout[:3] for each in graph.outputs()] == [("f32", (2, 3), (1, 2))] * 2


def test_a_loaded_graph_grows_and_runs():
    graph = load([tensor(5), tensor(9)], [relu(5, 9)])
    (x,), (y,) = graph.inputs(), graph.outputs()
    total = graph.output(graph.add(x, y))
    results = graph.build().run({x: np.array([-1, 0, 1, 2], "f")})
    assert results[total].tolist() == [-1, 0, 2, 4]


# ---- What only a loaded graph has ----


def accumulating_wgrad(**dw):
    return load(
        [tensor(1, 1, 1, 4), tensor(2, 1, 1, 4), tensor(3, 1, 1, 1, **dw)],
        [
            {
                "kind": "convolution_wgrad",
                "attributes": {"accumulate": True},
                "tensors": {"x": 1, "dy": 2, "dw": 3},
            }
        ],
    )


def test_a_gradient_that_accumulates_needs_its_array():
    graph = accumulating_wgrad()
    inputs, (dw,) = dict.fromkeys(graph.inputs(), np.ones((1, 1, 4), "f")), graph.outputs()
    with refused("is added to, so it needs an array"):
        graph.build().run(inputs)
    assert graph.build().run({**inputs, dw: np.full((1, 1, 1), 10, "f")})[dw].item() == 14
    with refused("tensor 3 .* is virtual, so it holds nothing to accumulate into"):
        accumulating_wgrad(virtual=True)


def test_a_state_on_the_host_advances_unless_it_is_read_only(device):
    graph = load(
        [tensor(1, 64), tensor(2, 32, type="u8", on_host=True, alignment=8), {"uid": 3}],
        [
            {
                "kind": "dropout_forward",
                "attributes": {"p": 0.5},
                "tensors": {"x": 1, "source": 2, "y": 3},
            }
        ],
    )
    (x, source), (y,), plan = graph.inputs(), graph.outputs(), graph.build(device)
    ones, state = torch.ones(64, device=device), np.frombuffer(sailfin.DropoutState(3).save(), "B")
    with refused("tensor 2 .* must be a writable"):
        plan.run({x: ones, source: state})
    state = state.copy()
    for offset in range(2):
        expected = sailfin.dropout(ones, 0.5, seed=3, offset=offset)
        actual = plan.run({x: ones, source: state})[y]
        assert torch.equal(torch.from_dlpack(actual), torch.from_dlpack(expected))


PACKING = {"kind": "weight_packing", "tensors": {"w": 1, "packed": 2}}


def test_packed_weights_are_no_array():
    graph = load([tensor(1, 20, 2, 3), {"uid": 2}], [PACKING])
    with refused("holds packed weights", Status.NOT_SUPPORTED):
        graph.build().run({graph.inputs()[0]: np.ones((20, 2, 3), "f")})


# ---- Refusals ----


@pytest.mark.parametrize(
    ("count", "joins", "message"),
    [
        (0, [], "it has no operations"),
        (1, [(1, 1)], "cycle: tensor 1 .* is computed from itself"),
        (5, [(3, 4), (1, 2), (2, 3), (3, 1), (4, 5)], "cycle: tensor [123] "),
        (3, [(1, 3), (2, 3)], "tensor 3 .* is written twice"),
        (2, [(1, 2), (2, 7)], r"operations\[1\].tensors.y is 7; expected the uid of one of"),
        (3, [(1, 2)], r"tensors\[2\].uid is 3; expected one that an operation uses"),
    ],
)
def test_a_graph_that_is_joined_wrongly(count, joins, message):
    with refused(message):
        load([tensor(uid + 1) for uid in range(count)], [relu(*each) for each in joins])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"sailfin graph"', '"onnx"', 'format is "onnx"; expected "sailfin graph"'),
        ('"version":1,', '"version":2,"new":0,', "version is 2; expected 1"),
        ('"version":1,', "", "version is missing"),
        ('"version":1,', '"version":1,"nodes":[],', "nodes is unknown; expected one of format,"),
        ('{"uid":2,', '{"uid":2 ', "line 4, column 15: syntax error"),
        ('{"uid":2,', '{"uid":1,', "tensors[1].uid is 1; expected one that no earlier tensor has"),
        ('{"uid":2,', '{"uid":"2",', 'tensors[1].uid is "2"; expected an integer'),
        ('{"uid":2,', '{"uid":9223372036854775808,', "808; expected an integer of 64 bits"),
        ('{"uid":2,', '{"uid":2,"type":"f16",', "tensors[1].type is given twice"),
        ('{"uid":2,', '{"uid":2,"virtual":true,', "uid 2 is virtual, but no operation writes it"),
        ('{"uid":2,', '{"uid":2,"virtual":1,', "tensors[1].virtual is 1; expected true or false"),
        ('"f32"', '"float"', 'tensors[0].type is "float"; expected one of f16, bf16'),
        ('"extents"', '"shape"', "tensors[0].shape is unknown; expected one of uid,"),
        ("[2,4,8,8]", "[2,4,8.5,8]", "tensors[0].extents[2] is 8.5; expected an integer"),
        ("[2,4,8,8]", "[2,4,1e999,8]", "tensors[0].extents[2]: number overflow"),
        ("[2,4,8,8]", "[2,-4,8,8]", "tensors[0]: extents [2, -4, 8, 8] must not be negative"),
        ("[2,4,8,8]", str([1] * 9), "tensors[0].extents is an array; expected at most 8"),
        ("[2,4,8,8]", "[" * 99 + "]" * 99, "[0][0] nests more than 16 deep"),
        ("[256,1,32,4]", "[1]", "tensors[0]: 1 strides were given for 4 extents"),
        ("[4,432]", "[4,400]", "operations[0].tensors.packed is 3; expected a tensor with only"),
        ('"total",', '"total","opaque_layout":[2,8],', "operations[20]: y cannot have the opaque"),
        ('"weight_packing"', '"pack"', 'operations[0].kind is "pack"; expected one of pooling_'),
        ('"epsilon"', '"eps"', "operations[2].attributes.eps is unknown; expected one of name,"),
        ("0.001", '"0.001"', 'operations[2].attributes.epsilon is "0.001"; expected a number'),
        ("0.001", '0.001,"epsilon":1', "operations[2].attributes.epsilon is given twice"),
        ('"x":7,', "", "operations[3]: clip takes x, which is not set"),
        ('"x":7,', '"input":7,', "operations[3].tensors.input is unknown; expected one of x,"),
        ('"x":7,', '"x":1,', "operations[3]: y has extents [2, 6, 8, 8]; expected [2, 4, 8, 8]"),
        ('"part1"', '"part2"', "operations[17]: part2 is set, but part1 is not"),
        ('"training":true,', "", "operations[2]: only training writes saved_mean"),
    ],
)
def test_a_wrong_file_gets_the_place_and_the_cause(old, new, message):
    with refused(re.escape(message)):
        Graph.from_json(VERSION_1.replace(old, new, 1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1"),
        ("[]", r"the text is \[\]; expected an object"),
        (VERSION_1[:200], "line 4, column"),
        (VERSION_1 * 2, "line 76, column 1: .*expected end of input"),
        (VERSION_1.encode("utf-16"), "the text is UTF-16; expected UTF-8"),
        (VERSION_1.encode("latin-1"), "line 51, column .*UTF-8"),
    ],
    ids=["empty", "array", "cut short", "two graphs", "UTF-16", "Latin-1"],
)
def test_text_that_is_no_graph(text, message):
    with refused(message):
        Graph.from_json(text)


def test_an_input_needs_more_than_its_uid():
    with refused(r"operations\[0\]: x is an input, so it needs a type and extents"):
        load([{"uid": 1}, {"uid": 2}], [relu(1, 2)])


# ---- Drawings and the log ----


def test_a_drawing_has_a_node_for_each_operation_and_bound_tensor():
    tensors = [tensor(1, name='a "b"\\'), tensor(2, virtual=True), tensor(3)]
    assert load(tensors, [relu(1, 2), relu(2, 3)]).graphviz().splitlines() == [
        "digraph sailfin {",
        r'  tensor0 [label="tensor 1 \"a \\\"b\\\"\\\\\" (f32 [4])"];',
        '  tensor2 [label="tensor 3 (f32 [4])"];',
        '  operation0 [shape=box, label="pointwise_forward function=relu"];',
        '  tensor0 -> operation0 [label="x"];',
        '  operation1 [shape=box, label="pointwise_forward function=relu"];',
        '  operation0 -> operation1 [label="x: f32 [4]"];',
        '  operation1 -> tensor2 [label="y"];',
        "}",
    ]


def test_every_arrow_of_a_drawing_joins_two_nodes():
    drawing = Graph.from_json(VERSION_1).graphviz()
    nodes = re.findall(r"^  (\w+) \[", drawing, re.MULTILINE)
    arrows = re.findall(r"^  (\w*) -> (\w*) \[", drawing, re.MULTILINE)
    assert {end for arrow in arrows for end in arrow} == set(nodes)


@pytest.mark.parametrize(("setting", "graphs"), [("graphs", 1), ("1", 0), ("0", 0)])
def test_the_log_has_a_graph_on_one_line_if_asked(setting, graphs):
    script = "import sys, sailfin; sailfin.Graph.from_json(sys.argv[1]).build()"
    lines = run_python("-c", script, VERSION_1, SAILFIN_LOG=setting).stderr.splitlines()
    logged = [Graph.from_json(line).to_json() for line in lines if line.startswith("{")]
    assert logged == [VERSION_1] * graphs
    assert any(" -> " in line for line in lines) == (setting != "0")
