"""From the layouts of an operation's inputs to its plan."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

from sailfin import _core

Dims = tuple[int, ...]
Engine = Literal["automatic", "reference", "cpu", "gpu", "cudnn"]

CACHE_BYTES = 4 << 20

# Adds operations to a graph, given its inputs by name, and returns the outputs.
Definition = Callable[..., list[_core.Tensor]]


class Layout(NamedTuple):
    """A tensor without its data. Strides count elements; none means packed row-major."""

    type: str
    shape: Dims
    strides: Dims = ()
    alignment: int = 16
    on_host: bool = False

    def __str__(self) -> str:
        return f"{self.type} {self.shape} with strides {self.strides}"

    def has_order_of(self, other: "Layout") -> bool:
        """Whether two layouts of one shape put every element at the same offset."""
        steps = zip(self.shape, self.strides, other.strides, strict=True)
        return 0 in self.shape or all(extent == 1 or i == j for extent, i, j in steps)


class Program(NamedTuple):
    plan: _core.Plan
    input_uids: list[int]
    outputs: dict[int, Layout]


def cached(planner: Callable[..., Program]) -> Callable[..., Any]:
    """Remembers up to CACHE_BYTES of plans."""
    return partial(_core.PlanCache(CACHE_BYTES, ()).find, planner)


def build(
    handle: _core.Handle,
    define: Definition,
    inputs: Mapping[str, Layout],
    engine: str = "automatic",
    *,
    tf32: bool = False,
) -> Program:
    graph = _core.Graph()
    tensors = {name: graph.input(name, layout) for name, layout in inputs.items()}
    outputs = [graph.output(result) for result in define(graph, **tensors)]
    return Program(
        graph.build(handle, engine, tf32=tf32),
        [tensor.uid for tensor in tensors.values()],
        {output.uid: Layout(*output.layout) for output in outputs},
    )
