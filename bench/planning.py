"""Times the reading and planning of long graphs, which should grow as their length does."""

import argparse
import itertools
from collections.abc import Callable

import timing
from sailfin import Graph, Tensor


def image(graph: Graph) -> Tensor:
    return graph.input("x", shape=(2, 16, 8, 8), strides=(1024, 1, 128, 16))


def residual_blocks(graph: Graph, nodes: int) -> None:
    x = image(graph)
    for _ in range(nodes // 4):
        w = graph.input("w", shape=(16, 16, 3, 3))
        pooled = graph.pool(graph.conv(x, w, pad=1), "max", 3, stride=1, pad=1)
        x = graph.activate(graph.add(pooled, x), "relu")
    graph.output(x)


def training_step(graph: Graph, nodes: int) -> None:
    """Every activation is alive until the backward pass reaches it."""
    weights = [graph.input("w", shape=(16, 16, 1, 1)) for _ in range(nodes // 5)]
    saved = [image(graph)]
    for w in weights:
        saved.append(graph.activate(graph.conv(saved[-1], w), "relu"))
    dy = saved[-1]
    for w, (x, y) in reversed(list(zip(weights, itertools.pairwise(saved), strict=True))):
        dy = graph.activate_backward(dy, y, "relu")
        graph.output(graph.conv_wgrad(dy, x, like=w))
        dy = graph.conv_dgrad(dy, w, like=x)


def pointwise_chain(graph: Graph, nodes: int) -> None:
    x = y = image(graph)
    for _ in range(nodes // 2):
        y = graph.activate(graph.add(y, x), "tanh")
    graph.output(y)


def many_outputs(graph: Graph, nodes: int) -> None:
    x = image(graph)
    for _ in range(nodes):
        graph.output(graph.activate(x, "relu"))


def milliseconds(shape: Callable[[Graph, int], None], nodes: int, device: str) -> list[float]:
    graph = Graph()
    shape(graph, nodes)
    text = graph.to_json()
    works: list[Callable[[], object]] = [
        lambda: shape(Graph(), nodes),
        lambda: Graph.from_json(text),
        lambda: graph.build(device),
    ]
    return [timing.cpu_microseconds(work) / 1e3 for work in works]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    print(f"{'ms for 1,000 and 10,000':24}{'adding':>24}{'reading JSON':>24}{'planning':>24}")
    for shape in (residual_blocks, training_step, pointwise_chain, many_outputs):
        short, long = (milliseconds(shape, nodes, device) for nodes in (1_000, 10_000))
        cells = (f"{a:9.1f}{b:8.1f}{b / a:6.1f}x" for a, b in zip(short, long, strict=True))
        print(f"{shape.__name__:24}", *cells, sep="")


if __name__ == "__main__":
    main()
