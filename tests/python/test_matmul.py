"""Matrix products in a graph, against PyTorch."""

import random

import pytest
import torch
import torch.nn.functional as F

from sailfin import Graph
from support import evaluate, refused


@pytest.mark.parametrize("engine", ["automatic", "reference"])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5, 7), (7, 3)),
        ((2, 3, 5, 7), (7, 3)),
        ((5, 7), (2, 7, 3)),
        ((2, 1, 3, 5, 7), (4, 3, 7, 2)),
        ((2, 5, 0), (0, 3)),
        ((0, 5, 7), (7, 3)),
    ],
)
def test_a_product_broadcasts(engine, a, b):
    a, b, bias = torch.randn(a), torch.randn(b), torch.randn(b[-1])
    [y] = evaluate("cpu", lambda graph, *all: [graph.matmul(*all)], a, b, bias, engine=engine)
    torch.testing.assert_close(y, a @ b + bias)


def test_attention(device):
    def define(graph, x, w):
        heads = graph.reshape(graph.matmul(x, w), (2, 9, 3, 8))
        rows, columns = graph.permute(heads, (0, 2, 1, 3)), graph.permute(heads, (0, 2, 3, 1))
        scores = graph.multiply(graph.matmul(rows, columns), 8**-0.5)
        return [graph.matmul(graph.softmax(scores), rows)]

    x, w = torch.randn(2, 9, 16, device=device), torch.randn(16, 24, device=device) / 4
    heads = (x.double() @ w.double()).view(2, 9, 3, 8).transpose(1, 2)
    expected = F.scaled_dot_product_attention(heads, heads, heads)
    torch.testing.assert_close(evaluate(device, define, x, w)[0], expected.float())


def test_a_convolution_writes_tokens_channels_last():
    graph = Graph()
    image = graph.conv(graph.input("x", shape=(1, 3, 4, 5)), graph.input("w", shape=(8, 3, 1, 1)))
    tokens = graph.permute(graph.reshape(image, (1, 8, 20)), (0, 2, 1))
    graph.output(graph.matmul(tokens, graph.input("b", shape=(8, 2))))
    assert "y=f32[1, 8, 4, 5]/[160, 1, 40, 8]" in graph.build(choose_layouts=True).explain()


@pytest.mark.parametrize("seed", range(60))
def test_functions_of_any_operands_after_views_of_a_product(seed):
    """Those that can run in the product's kernel do, through the views."""
    draw, graph = random.Random(seed), Graph()
    feeds = {}

    def given(*shape):
        array = torch.randn(shape)
        tensor = graph.input(f"input{len(feeds)}", array)
        feeds[tensor] = array
        return tensor, array

    (a, left), (b, right) = given(2, 4, 3), given(*draw.choice([(3, 4), (2, 3, 4), (2, 1, 3, 4)]))
    y, expected = graph.matmul(a, b), left @ right
    for _ in range(8):
        if (step := draw.randrange(4)) == 0:
            axes = draw.sample(range(expected.dim()), expected.dim())
            y, expected = graph.permute(y, axes), expected.permute(axes)
        elif step == 1:
            expected = expected.reshape(draw.choice([(-1, 4), (4, -1), (2, -1, 4), (4, 2, 1, -1)]))
            y = graph.reshape(y, expected.shape)
        else:
            shape = [draw.choice([1, each]) for each in expected.shape]
            other, values = given(*draw.choice([shape, shape[1:], expected.shape]))
            y, expected = graph.subtract(other, y), values - expected
    result = graph.output(y)
    torch.testing.assert_close(torch.from_dlpack(graph.build().run(feeds)[result]), expected)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (([7], [7, 3]), "each needs at least 2"),
        (([5, 7], [6, 3]), "a has 7 columns, but b has 6 rows"),
        (([2, 5, 7], [3, 7, 3]), "do not broadcast"),
        (([5, 7], [7, 3], [5]), "bias has extents"),
        (([5, 7], [2**12, 7, 2**13]), "the limit is 2"),
    ],
)
def test_a_malformed_product_is_refused(shapes, message):
    graph = Graph()
    with refused(message):
        graph.matmul(*(graph.input(f"input{i}", shape=each) for i, each in enumerate(shapes)))
