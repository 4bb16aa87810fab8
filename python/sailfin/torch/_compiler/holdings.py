"""When a region holds so much memory past its time that it should end.

It frees none of its inputs until it ends, and has all of its results from the start.
"""

from collections.abc import Collection
from math import prod

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from sailfin.torch._compiler.nodes import example
from sailfin.torch._internals import example_size

# What it may always hold, as a share of the pass's peak. With a peak below the size, anything.
_SHARES = 16
_SMALL_BYTES = 256 << 20


def bytes_of(node: Node) -> int:
    """0 if its size depends on data."""
    value = example(node)
    if not isinstance(value, torch.Tensor) or free_unbacked_symbols(value):
        return 0
    return prod(map(example_size, value.shape)) * value.element_size()


def _footprint(layer: Node) -> int:
    return bytes_of(layer) + bytes_of(layer.all_input_nodes[0])


class Holdings:
    def __init__(self, graph: Graph, *, is_backward: bool) -> None:
        inputs = set(graph.find_nodes(op="placeholder"))
        self._is_backward = is_backward
        self._saved = {each for each in inputs if is_backward and "primals" not in each.name}
        self._gradients = set(graph.output_node().all_input_nodes if is_backward else ())
        # The caller keeps the other inputs.
        kept = inputs - self._saved
        self._readers = {node: len(node.users) for node in graph.nodes if node not in kept}
        layers = graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default)
        largest = max(map(_footprint, layers), default=0)
        self._peak = sum(map(bytes_of, self._saved)) if is_backward else largest
        self._freed = self._held = 0

    def add(self, node: Node, region: Collection[Node]) -> None:
        """Takes every node in order, once the latest region has taken it or not."""
        for each in self._readers.keys() & node.all_input_nodes:
            self._readers[each] -= 1
            if not self._readers[each] and each not in region:
                self._held += bytes_of(each)
                self._freed += bytes_of(each) if each in self._saved else 0
        if node in self._gradients:
            self._held += bytes_of(node)
            self._freed -= bytes_of(node)

    def is_too_much_for(self, layer: Node) -> bool:
        """Backward's peak is at its start, so a region may hold what those before it have freed.

        Forward's is at its largest layers.
        """
        room = self._freed - self._held if self._is_backward else self._peak - _footprint(layer)
        return self._peak > _SMALL_BYTES and self._held > max(self._peak // _SHARES, room)

    def release(self) -> None:
        self._held = 0
