"""Running the plans of sailfin.Graph, on NumPy and DLPack arrays."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sailfin
from sailfin import Graph, NormParameters
from support import evaluate, refused

rng = np.random.default_rng(0)


def test_numpy_in_numpy_out():
    x = rng.standard_normal((4, 6), np.float32)[::-1, ::2]
    x.flags.writeable = False
    graph = Graph()
    tensor = graph.input("x", x)
    squared = graph.multiply(tensor, tensor)
    half, brain = (graph.output(graph.cast(squared, dtype)) for dtype in ("f16", "bf16"))
    results = graph.build().run({tensor: x})
    assert list(results) == graph.outputs() == [half, brain]
    assert isinstance(results[half], np.ndarray)
    np.testing.assert_array_equal(results[half], (x * x).astype(np.float16), strict=True)
    # NumPy has no such type.
    assert isinstance(results[brain], sailfin.Array)
    assert torch.equal(torch.from_dlpack(results[brain]), torch.from_numpy(x * x).bfloat16())


def test_tensors_compare_by_value_and_describe_themselves():
    graph = Graph()
    x, other = graph.input("x", shape=(2, 3)), graph.input("x", shape=(2, 3))
    graph.output(graph.add(x, other))
    assert Graph.from_json(graph.to_json()).inputs() == [x, other]
    assert x not in (other, Graph().input("x", shape=(3, 2)), Graph().input("w", shape=(2, 3)), 1)
    assert repr(x) == "<sailfin.Tensor 1 'x' f32 (2, 3)>"


def test_an_input_that_gives_only_its_layout_may_have_an_array():
    graph = Graph()
    x, dy = graph.input("x", shape=(1, 1, 4)), graph.input("dy", shape=(1, 1, 2))
    dx = graph.output(graph.pool_backward(dy, x, "average", 2))
    assert graph.inputs() == [dy]
    for unread in ({}, {x: np.zeros(x.shape, "f")}):
        results = graph.build().run({dy: np.array([[[2, 4]]], "f"), **unread})
        assert results[dx].tolist() == [[[1, 1, 2, 2]]]


def test_an_output_with_a_negative_stride_needs_an_array():
    graph = Graph()
    x = graph.input("x", shape=[4])
    y = graph.output(graph.cast(x, strides=[-1]))
    values, memory = np.arange(4, dtype="f"), np.zeros(5, "f")
    with refused("has a negative stride, so it needs an array"):
        graph.build().run({x: values})
    graph.build().run({x: values, y: memory[4:0:-1]})
    assert memory.tolist() == [0, 3, 2, 1, 0]


def test_an_empty_batch_leaves_the_running_statistics():
    def define(graph, x, mean, variance):
        results = graph.batch_norm(x, NormParameters(mean=mean, variance=variance), training=True)
        return results.y, results.next_mean, results.next_variance

    arrays = [torch.zeros(0, 3, 4), torch.randn(3), torch.rand(3)]
    torch.testing.assert_close(evaluate("cpu", define, *arrays), arrays, rtol=0, atol=0)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("overwritten", [0, 1])
def test_a_result_may_overwrite_an_input(device, fuse, overwritten):
    arrays = [torch.randn(5, 300, device=device) for _ in range(2)]
    expected = arrays[0].relu() + arrays[1]
    graph = Graph()
    a, b = (graph.input("", each) for each in arrays)
    y = graph.output(graph.add(graph.activate(a, "relu"), b))
    plan = graph.build(device, fuse=fuse)
    assert plan.run({a: arrays[0], b: arrays[1], y: arrays[overwritten]})[y] is arrays[overwritten]
    assert torch.equal(arrays[overwritten], expected)


def test_batch_norm_runs_in_place(device):
    arrays = [torch.rand(shape, device=device) for shape in [(4, 3, 50), 3, 3]]
    expected = [each.clone() for each in arrays]
    expected[0] = F.batch_norm(*expected, training=True, momentum=0.25)
    graph = Graph()
    x, mean, variance = inputs = [graph.input("", each) for each in arrays]
    running = NormParameters(mean=mean, variance=variance)
    y, _, _, *following = graph.batch_norm(x, running, training=True, momentum=0.25)
    outputs = map(graph.output, [y, *following])
    bindings = dict(zip([*inputs, *outputs], arrays * 2, strict=True))
    graph.build(device).run(bindings)
    torch.testing.assert_close(arrays, expected)


def read_again_later(graph, x):
    y = graph.activate(x, "relu")
    graph.output(graph.add(graph.pool(y, "max", 3, stride=1, pad=1), x))
    return y


def read_by_neighbours(graph, x):
    return graph.pool(graph.activate(x, "relu"), "max", 3, stride=1, pad=1)


def read_through_a_broadcast(graph, x):
    return graph.add(x, graph.slice(x, 0, 1))


def transposed(graph, x):
    return graph.cast(x, strides=(64, 1, 8))


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(
    "define", [read_again_later, read_by_neighbours, read_through_a_broadcast, transposed]
)
def test_overwriting_an_input_that_is_still_needed_is_refused_or_right(device, define, fuse):
    """Which of the two depends on how the graph is cut."""
    array = torch.randn(2, 8, 8, device=device)
    graph = Graph()
    x = graph.input("x", array)
    y = graph.output(define(graph, x))
    plan, before = graph.build(device, fuse=fuse), array.clone()
    expected = plan.run({x: array})
    try:
        results = plan.run({x: array, y: array.as_strided(y.shape, y.layout[2])})
    except sailfin.Error as error:
        assert re.search(r'"y".* is written, but its memory overlaps .*"x"', str(error))  # noqa: PT017
        assert torch.equal(array, before)
    else:
        for output, result in results.items():
            assert torch.equal(torch.from_dlpack(result), torch.from_dlpack(expected[output]))


def test_dropout_cannot_shift_its_input_in_place():
    graph = Graph()
    x, head = graph.input("x", shape=[64]), graph.input("head", shape=[8])
    seed = graph.input("seed", dtype="i64", shape=[2])
    dropped = graph.dropout(graph.slice(x, 0, 56, axis=0), 0.5, seed)
    y = graph.output(graph.concatenate([head, dropped], 0))
    both = np.arange(64, dtype="f")
    with refused("is written, but its memory overlaps"):
        graph.build().run({x: both, head: np.ones(8, "f"), seed: np.array([7, 0]), y: both})


def test_two_outputs_cannot_share_an_array():
    graph = Graph()
    x = graph.input("x", shape=[8])
    first, second = (graph.output(graph.activate(x, each)) for each in ("relu", "tanh"))
    shared = np.zeros(8, "f")
    with refused("is written, but its memory overlaps"):
        graph.build().run({x: np.ones(8, "f"), first: shared, second: shared})
    assert not shared.any()


@pytest.mark.parametrize(("skips", "alive"), [(False, 2), (True, 3)])
def test_virtual_tensors_share_the_workspace_by_lifetime(device, skips, alive):
    array = torch.randn(2, 4, 128, device=device)
    graph = Graph()
    x = graph.input("x", array)
    steps, expected = [graph.activate(x, "tanh")], array.tanh()
    for _ in range(8):
        steps.append(graph.pool(steps[-1], "max", 3, stride=1, pad=1))
        expected = F.max_pool1d(expected, 3, 1, 1)
    if skips:
        steps.append(graph.add(steps[-1], steps[0]))
        expected += array.tanh()
    y = graph.output(steps[-1])
    plan = graph.build(device, fuse=False)
    torch.testing.assert_close(torch.from_dlpack(plan.run({x: array})[y]), expected)

    for step in steps:
        graph.output(step)
    kernels_own = graph.build(device, fuse=False).workspace_bytes
    assert 0 < plan.workspace_bytes - kernels_own <= alive * array.nbytes


def test_explain_shows_the_cut():
    graph = Graph()
    x = graph.input("x", shape=(2, 3))
    graph.output(graph.activate(graph.add(x, x), "relu"))
    fused, unfused = graph.build(), graph.build(fuse=False)
    entry = re.fullmatch(
        r".*function=(\w+).*\n  with .*function=(\w+).*\n  took .*\n", fused.explain()
    )
    assert set(entry.groups()) == {"add", "relu"}
    assert re.findall("took (.*)", unfused.explain()) == unfused.kernels
    assert (len(fused.kernels), len(unfused.kernels)) == (1, 2)


def test_a_graph_builds_for_a_listed_device():
    graph = Graph()
    graph.output(graph.activate(graph.input("x", shape=[4]), "relu"))
    assert graph.build(sailfin.devices()[0]).explain() == graph.build("cpu").explain()
