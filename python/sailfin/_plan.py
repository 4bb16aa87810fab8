"""A graph made ready for one device."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sailfin import _core
from sailfin._arrays import Call, Place
from sailfin._errors import Error, Status
from sailfin._graph import Layout, Program


class Plan:
    """What Graph.build returns. It may run from many threads at once."""

    def __init__(self, place: Place, graph: _core.Graph, plan: _core.Plan) -> None:
        self._place = place
        self._inputs = graph.inputs()
        self._outputs = graph.outputs()
        self._plan = plan

    @property
    def kernels(self) -> list[str]:
        """Their names, in the order that they run."""
        return self._plan.kernels

    @property
    def workspace_bytes(self) -> int:
        return self._plan.workspace_bytes

    def explain(self) -> str:
        """How the graph is cut into kernels, and why each was chosen."""
        return self._plan.explain()

    def run(self, arrays: Mapping[_core.Tensor, Any], *, stream: int | None = None) -> list[Any]:
        """Takes an array for each input, laid out as described, and returns one for each output.

        Outputs are in the order of Graph.outputs(). Those that `arrays` has are written in place.
        """
        given = {tensor.uid: array for tensor, array in arrays.items()}
        if unknown := given.keys() - {tensor.uid for tensor in self._inputs + self._outputs}:
            raise Error(Status.BAD_ARGUMENT, f"tensor {min(unknown)} is not an input or an output")
        call = Call(self._place, stream)
        views = [_view(call, tensor, given, writable=False) for tensor in self._inputs]
        outputs = sorted(self._outputs, key=lambda tensor: tensor.uid not in given)
        targets = [
            (given[tensor.uid], _view(call, tensor, given, writable=True))
            for tensor in outputs
            if tensor.uid in given
        ]
        layouts = {tensor.uid: Layout(*tensor.layout) for tensor in outputs}
        program = Program(self._plan, [tensor.uid for tensor in self._inputs], layouts)
        as_numpy = all(isinstance(array, np.ndarray) for array in given.values())
        results = dict(
            zip(layouts, call.run(program, views, targets, as_numpy=as_numpy), strict=True)
        )
        return [results[tensor.uid] for tensor in self._outputs]


def _view(
    call: Call, tensor: _core.Tensor, given: Mapping[int, Any], *, writable: bool
) -> _core.View:
    label = f"tensor {tensor.uid} {tensor.name!r}"
    if tensor.uid not in given:
        raise Error(Status.BAD_ARGUMENT, f"{label} is an input, but it has no array")
    view = call.view(label, given[tensor.uid], writable=writable)
    actual, expected = Layout(*view.layout), Layout(*tensor.layout)
    if actual[:2] != expected[:2] or not actual.has_order_of(expected):
        raise Error(Status.BAD_ARGUMENT, f"{label} is {actual}; expected {expected}")
    return view
