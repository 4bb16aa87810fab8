"""From the layouts of an operation's inputs to its plan."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Self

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


class Form(NamedTuple):
    """A tensor's type, and its axes from the outermost in memory: a layout for any shape."""

    # A launch's result may leave it empty, to keep the type that its operation gives it.
    dtype: str
    order: Dims

    @classmethod
    def of(cls, layout: Layout) -> Self:
        dtype, shape, strides, *_ = layout
        # An axis of extent 1 lies inside another that has its stride.
        axes = sorted(range(len(shape)), key=lambda axis: (-abs(strides[axis]), shape[axis] == 1))
        return cls(dtype, tuple(axes))

    def layout(self, shape: Sequence[int]) -> Layout:
        """As torch.empty lays that shape out."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(self.order):
            strides[axis] = step
            step *= max(shape[axis], 1)
        return Layout(self.dtype, tuple(shape), tuple(strides))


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
