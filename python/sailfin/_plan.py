"""A graph made ready for one device."""

import json
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from sailfin import _core
from sailfin._arrays import HOST, Call, Place
from sailfin._core import Tensor
from sailfin._errors import Error, Status
from sailfin._graph import Layout, Program

_NUMPY_FLOATS = {"f16": np.float16, "f32": np.float32, "f64": np.float64}


class Plan:
    """What Graph.build returns. It may run from many threads at once."""

    def __init__(
        self, place: Place, graph: _core.Graph, plan: _core.Plan, declared: Iterable[Tensor]
    ) -> None:
        self._place = place
        self._plan = plan
        self._inputs = graph.inputs()
        self._outputs = graph.outputs()
        # An input that gives only its layout may have an array too.
        self._known = {*self._inputs, *self._outputs, *declared}
        document = json.loads(graph.json())
        self._updated_uids = _updated_uids(document)
        self._packed_uids = {each["uid"] for each in document["tensors"] if "opaque_layout" in each}

    @property
    def kernels(self) -> list[str]:
        """Their names, in the order that they run."""
        return self._plan.kernels

    @property
    def microseconds(self) -> list[float]:
        """Each kernel's modelled time, or 0 if it has no model."""
        return self._plan.microseconds

    @property
    def vendor_microseconds(self) -> list[float]:
        """The same for cuDNN or MIOpen, where they may be faster on a GPU that is not tuned for."""
        return self._plan.vendor_microseconds

    @property
    def workspace_bytes(self) -> int:
        return self._plan.workspace_bytes

    def explain(self) -> str:
        """How the graph is cut into kernels, and why each was chosen."""
        return self._plan.explain()

    def run(self, arrays: Mapping[Tensor, Any], *, stream: int | None = None) -> dict[Tensor, Any]:
        """Takes an array for each input, laid out as described, and returns one for each output.

        An output that `arrays` has is written there.
        """
        self._check_tensors(arrays)
        call = Call(self._place, stream)
        given = [tensor for tensor in self._outputs if tensor in arrays]
        outputs = given + [tensor for tensor in self._outputs if tensor not in arrays]
        program = Program(
            self._plan,
            [tensor.uid for tensor in self._inputs],
            {tensor.uid: Layout(*tensor.layout) for tensor in outputs},
        )
        written = call.run(
            program,
            [
                _view(call, tensor, arrays[tensor], writable=tensor.uid in self._updated_uids)
                for tensor in self._inputs
            ],
            [(arrays[each], _view(call, each, arrays[each], writable=True)) for each in given],
            as_numpy=all(isinstance(array, np.ndarray | numbers.Real) for array in arrays.values()),
        )
        results = dict(zip(outputs, written, strict=True))
        return {tensor: results[tensor] for tensor in self._outputs}

    def _check_tensors(self, arrays: Mapping[Tensor, Any]) -> None:
        for tensor in arrays:
            if tensor not in self._known:
                message = f"{tensor!r} is not one of the graph's input or output tensors"
                raise Error(Status.BAD_ARGUMENT, message)
        for tensor in self._inputs + self._outputs:
            if tensor.uid in self._packed_uids:
                message = f"{tensor} holds packed weights, which only C and C++ can bind"
                raise Error(Status.NOT_SUPPORTED, message)
            if tensor not in arrays and (reason := self._why_given(tensor)):
                raise Error(Status.BAD_ARGUMENT, f"{tensor} {reason}, so it needs an array")

    def _why_given(self, tensor: Tensor) -> str | None:
        """None for an output that a run can allocate."""
        if tensor in self._inputs:
            return "is an input"
        if tensor.uid in self._updated_uids:
            return "is added to"
        if any(stride < 0 for stride in Layout(*tensor.layout).strides):
            return "has a negative stride"
        return None


def _updated_uids(document: dict[str, Any]) -> set[int]:
    """Of the tensors that a run both reads and writes."""
    uids = set()
    for operation in document["operations"]:
        attributes, ports = operation.get("attributes", {}), operation["tensors"]
        if attributes.get("accumulate"):
            uids |= {ports[port] for port in ("dx", "dw", "dbias") if port in ports}
        source = attributes.get("source_kind", "advancing_state")
        if operation["kind"] == "dropout_forward" and source == "advancing_state":
            uids.add(ports["source"])
    return uids


def _view(call: Call, tensor: Tensor, array: Any, *, writable: bool) -> _core.View:
    expected = Layout(*tensor.layout)
    label = f"tensor {tensor.uid} {tensor.name!r}"
    if expected.on_host:
        call = Call(HOST, None)
        if isinstance(array, numbers.Real) and expected.type in _NUMPY_FLOATS:
            array = np.full(expected.shape, array, _NUMPY_FLOATS[expected.type])
    view = call.view(label, array, writable=writable)
    actual = Layout(*view.layout)
    if actual[:2] != expected[:2] or not actual.has_order_of(expected):
        raise Error(Status.BAD_ARGUMENT, f"{label} is {actual}; expected {expected}")
    return view
