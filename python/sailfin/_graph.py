"""From the layouts of an operation's inputs to its plan."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Literal, NamedTuple

from sailfin import _core

Dims = tuple[int, ...]
Engine = Literal["automatic", "reference", "cpu", "gpu", "cudnn"]

CACHE_BYTES = 4 << 20
_ENTRY_BYTES = 2048  # The Python objects of a key and its Program.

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


def cached(planner: Callable[..., Program]) -> Callable[..., Program]:
    """Remembers up to CACHE_BYTES of plans, and then starts afresh: planning takes microseconds."""
    held = 0

    @cache
    def find(*key: Any) -> Program:
        nonlocal held
        program = planner(*key)
        size = program.plan.host_bytes + _ENTRY_BYTES
        held += size
        if held > CACHE_BYTES:
            find.cache_clear()
            held = size
        return program

    return find


def output_layouts(define: Definition, inputs: Mapping[str, Layout]) -> list[Layout]:
    """Checks the operations, which needs no device."""
    graph = _core.Graph()
    tensors = {name: graph.input(name, layout) for name, layout in inputs.items()}
    return [Layout(*output.layout) for output in define(graph, **tensors)]


def build(
    handle: _core.Handle,
    define: Definition,
    inputs: Mapping[str, Layout],
    engine: str = "automatic",
    *,
    dry_run: bool = False,
    tf32: bool = False,
) -> Program:
    graph = _core.Graph()
    tensors = {name: graph.input(name, layout) for name, layout in inputs.items()}
    outputs = [graph.output(result) for result in define(graph, **tensors)]
    return Program(
        graph.build(handle, engine, dry_run, tf32),
        [tensor.uid for tensor in tensors.values()],
        {output.uid: Layout(*output.layout) for output in outputs},
    )
