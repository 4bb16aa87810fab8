"""What sailfin.Graph and its plans refuse, and in which words."""

import re

import numpy as np
import pytest

from sailfin import Activation, Graph, NormParameters
from support import refused


def tensor(graph, *shape, dtype="f32"):
    return graph.input("other", dtype=dtype, shape=shape)


def norm(graph, x, *names, shape=(3,), dtype="f32", **settings):
    given = {name: tensor(graph, *shape, dtype=dtype) for name in names}
    return graph.batch_norm(x, NormParameters(**given), **settings)


def norm_backward(graph, dy, x, *names):
    given = {name: tensor(graph, 3) for name in names}
    return graph.batch_norm_backward(dy, x, NormParameters(**given))


# What each message says, and what causes it for an f32 x of shape (2, 3, 4).
BAD_OPERATIONS = {
    "x has extents [2, 3, 4] and other has [3], which do not broadcast": lambda g, x: g.add(
        x, tensor(g, 3)
    ),
    "other has type i64; expected f16, bf16, f32, f64, i8 or u8": lambda g, x: g.multiply(
        x, tensor(g, 4, dtype="i64")
    ),
    "y has type i32; expected f16": lambda g, x: g.cast(x, "i32"),
    "strides [4, 4, 1] make elements of [2, 3, 4] overlap": lambda g, x: g.cast(x, None, (4, 4, 1)),
    "1 strides were given for 3 extents": lambda g, x: g.cast(x, strides=[1]),
    "function is 'swish'; expected one of": lambda g, x: g.activate(x, "swish"),
    "add takes x, other; it was given 1": lambda g, x: g.activate(x, "add"),
    "low does not apply to relu": lambda g, x: g.activate(x, Activation("relu", low=0)),
    "slope does not apply to clip": lambda g, x: g.activate(x, Activation("clip", slope=0)),
    "low is 2 and high is 1": lambda g, x: g.activate(x, Activation("clip", 2, 1)),
    "none of its operands is a tensor": lambda g, x: g.add(1, 2),
    "other is nan": lambda g, x: g.add(x, np.nan),
    "other is '1'; expected a number": lambda g, x: g.add(x, "1"),
    "where takes x, other, third; it was given 2": lambda g, x: g.pointwise("where", x, x),
    "exp is not an activation": lambda g, x: g.activate_backward(x, x, "exp"),
    "step is 0": lambda g, x: g.slice(x, 0, 1, step=0),
    "count is 2 in steps of -1": lambda g, x: g.slice(x, 0, 2, step=-1),
    "expected distinct axes": lambda g, x: g.reduce(x, "sum", (0, 0)),
    "axes must name each": lambda g, x: g.permute(x, [0]),
    "x cannot be on the host": lambda g, x: g.reshape(g.scalar("s"), [1]),
    "low is nan": lambda g, x: g.activate(x, Activation("clip", np.nan)),
    "slope is inf": lambda g, x: g.activate(x, Activation("leaky_relu", slope=np.inf)),
    "multiply is not an activation": lambda g, x: g.activate_backward(x, x, "multiply"),
    "y has extents [2], which do not broadcast to x's": lambda g, x: g.sum_to(x, [2]),
    "y has extents [1, 2, 3, 4], which do not": lambda g, x: g.sum_to(x, [1, 2, 3, 4]),
    "shape is 4; expected a sequence of integers": lambda g, x: g.sum_to(x, 4),
    "concatenation: part0 is not set": lambda g, x: g.concatenate([]),
    "axis is 3, but part0 has 3 axes": lambda g, x: g.concatenate([x, x], 3),
    "axis is -4, but x has 3 axes": lambda g, x: g.slice(x, 0, 1, -4),
    "part1 has extents [2, 5, 5]; expected [2, 5, 4]": lambda g, x: g.concatenate(
        [x, tensor(g, 2, 5, 5)]
    ),
    "part1 has extents [2]; expected [2, 3, 4]": lambda g, x: g.concatenate([x, tensor(g, 2)]),
    "part1 has type f16; expected f32": lambda g, x: g.concatenate(
        [x, tensor(g, 2, 3, 4, dtype="f16")]
    ),
    "start is 2 and count is 2, but axis 1 has extent 3": lambda g, x: g.slice(x, 2, 2),
    "start is -1 and count is 1": lambda g, x: g.slice(x, -1, 1),
    "it needs mean, and either variance or inverse_std": norm,
    "forward: it needs mean, and": lambda g, x: norm(g, x, "mean", "variance", "inverse_std"),
    "backward: it needs mean, and": lambda g, x: norm_backward(g, x, x, "variance"),
    "training takes all or none of mean": lambda g, x: norm(g, x, "mean", training=True),
    "training computes inverse_std": lambda g, x: norm(g, x, "inverse_std", training=True),
    "scale has extents [4]; expected [3]": lambda g, x: norm(
        g, x, "scale", shape=[4], training=True
    ),
    "bias has type f16; expected f32": lambda g, x: norm(g, x, "bias", dtype="f16", training=True),
    "epsilon is -1; expected 0 or more": lambda g, x: norm(g, x, training=True, epsilon=-1),
    "momentum is 2; expected 0 to 1": lambda g, x: norm(
        g, x, "mean", "variance", training=True, momentum=2
    ),
    "x has extents [3]; expected [N, C, ...]": lambda g, x: norm(g, tensor(g, 3), training=True),
    "dy has extents [2, 3]; expected [2, 3, 4]": lambda g, x: norm_backward(
        g, tensor(g, 2, 3), x, "mean", "variance"
    ),
    "'w' takes either an array, or a shape": lambda g, x: g.input("w"),
    "'b' takes either an array, or a shape": lambda g, x: g.input("b", np.ones(2), dtype="f16"),
    "extents [2, -1] must not be negative": lambda g, x: tensor(g, 2, -1),
}


@pytest.mark.parametrize("message", BAD_OPERATIONS)
def test_a_bad_operation_is_explained_and_leaves_the_graph_as_it_was(message):
    graph = Graph()
    x = graph.input("x", shape=(2, 3, 4))
    graph.output(graph.activate(x, "relu"))
    before = graph.to_json()
    with refused(re.escape(message)):
        BAD_OPERATIONS[message](graph, x)
    assert graph.to_json() == before


def test_a_graph_needs_outputs_that_it_writes():
    graph = Graph()
    x = graph.input("x", shape=[2])
    graph.activate(x, "relu")
    with refused("the graph has no outputs"):
        graph.build()
    with refused("tensor 1 cannot be an output, since no operation writes it"):
        graph.output(x)
    other = Graph()
    graph.output(other.activate(other.input("x", shape=[3]), "relu"))
    with refused("is marked as an output, but nothing in this graph writes it"):
        graph.build()


def test_a_tensor_of_another_graph_is_refused():
    graph = Graph()
    graph.output(graph.add(graph.input("x", shape=[2]), Graph().input("stranger", shape=[2])))
    with refused('two different tensors have one uid: .*"stranger"'):
        graph.build()


def test_a_bad_run_is_explained():
    graph = Graph()
    x = graph.input("x", shape=(2, 2))
    hidden = graph.activate(x, "relu")
    y = graph.output(graph.activate(hidden, "tanh"))
    good = np.ones((2, 2), "f")
    for arrays, message in [
        ({}, "'x'.* is an input, so it needs an array"),
        ({"x": good}, "'x' is not one of the graph's input or output tensors"),
        ({x: good, hidden: good}, "Tensor 2 .* is not one of the graph's input or output"),
        ({x: good.tolist()}, "'x' is a list; expected a NumPy or DLPack array"),
        ({x: good.astype("d")}, "'x' is f64 .*; expected f32"),
        ({x: good[0]}, r"'x' is f32 \(2,\) .*; expected f32 \(2, 2\)"),
        ({x: good.T}, r"strides \(1, 2\); expected .* strides \(2, 1\)"),
        ({x: np.ones(5, "f")[1:].reshape(2, 2)}, '"x".* is misaligned'),
        ({x: good, y: np.broadcast_to(good, (2, 2))}, "'y' must be a writable"),
    ]:
        with refused(message):
            graph.build().run(arrays)


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:first"])
def test_an_unknown_device_is_refused(name):
    graph = Graph()
    graph.output(graph.activate(graph.input("x", shape=[2]), "relu"))
    with refused(f"'{name}'; expected .*cpu.* cuda"):
        graph.build(name)


@pytest.mark.parametrize("spelling", [">f4", complex, "uint16", "float128", 3])
def test_other_types_are_refused(spelling):
    with refused("dtype is .*expected one of: f16 bf16"):
        Graph().input("x", shape=[2], dtype=spelling)


def test_reshape_keeps_the_count_of_elements():
    graph = Graph()
    with refused("6.*7|7.*6"):
        graph.reshape(graph.input("x", shape=(2, 3)), (7,))


def test_convolution_names_an_unknown_argument():
    graph = Graph()
    x, w = graph.input("x", shape=(1, 1, 4)), graph.input("w", shape=(1, 1, 3))
    with pytest.raises(TypeError, match=r"^unexpected keyword argument 'padding'"):
        graph.conv(x, w, padding=1)
