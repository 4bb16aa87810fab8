"""NumPy and DLPack arrays in and out of a plan, without copies."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sailfin import _core
from sailfin._errors import Error, Status
from sailfin._graph import Dims, Layout, Program, build, cached
from sailfin._library import handle

# DLPack's numbers for devices and streams.
_DEVICE_TYPES = {"cpu": 1, "cuda": 2, "hip": 10}
_KINDS = {1: "cpu", 2: "cuda", 3: "cpu", 10: "hip", 11: "cpu", 13: "cuda"}  # Pinned or managed too.
_DEFAULT_STREAMS = {"cpu": 0, "cuda": 1, "hip": 0}
_NO_STREAM = -1

Settings = tuple[tuple[str, Any], ...]


class Place(NamedTuple):
    kind: str
    ordinal: int

    def __str__(self) -> str:
        return f"{self.kind}:{self.ordinal}"


HOST = Place("cpu", 0)


class Array:
    """A result in sailfin's own memory. Pass it to any library's from_dlpack, or to np.asarray."""

    def __init__(self, place: Place, layout: Layout) -> None:
        self._place = place
        self._layout = layout
        self._device = handle(*place)
        self._buffer = _core.Buffer(self._device, max(_core.size_in_bytes(layout), 1))
        self._busy_stream: int | None = None

    @property
    def shape(self) -> Dims:
        return self._layout.shape

    @property
    def dtype(self) -> str:
        return self._layout.type

    def __repr__(self) -> str:
        return f"<sailfin.Array {self.dtype} {self.shape} on {self._place}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DEVICE_TYPES[self._place.kind], self._place.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if self._device.was_reset:
            raise BufferError(f"{self._place} has been reset, and this array's memory has gone")
        wanted = self.__dlpack_device__() if dl_device is None else tuple(dl_device)
        moves = wanted != self.__dlpack_device__()
        if moves and wanted != (_DEVICE_TYPES["cpu"], 0):
            raise BufferError("a sailfin.Array can only be exported to its own device or the host")
        if moves and copy is False:
            raise BufferError(f"an array on {self._place} cannot reach the host without a copy")
        if moves or copy:
            capsule = self._copied(HOST if moves else self._place).__dlpack__(
                max_version=max_version
            )
            _core.mark_as_copy(capsule)
            return capsule
        busy = self._busy_stream
        consumer = stream or _DEFAULT_STREAMS[self._place.kind]
        if busy is not None and consumer not in (busy, _NO_STREAM):
            self._device.synchronize(busy)
            self._busy_stream = None
        exported = _core.export_buffer(self._buffer, self._layout, *wanted)
        return exported.__dlpack__(max_version=max_version)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self.dtype == "bf16":
            raise TypeError("NumPy has no bf16; pass this array to another library's from_dlpack")
        if self._place == HOST:
            return np.asarray(np.from_dlpack(self), dtype, copy=copy)
        if copy is False:
            raise ValueError(f"an array on {self._place} cannot reach NumPy without a copy")
        return np.asarray(np.from_dlpack(self, device="cpu"), dtype)

    def _copied(self, place: Place) -> "Array":
        stream = self._busy_stream or _DEFAULT_STREAMS[self._place.kind]
        made = Array(place, self._layout)
        self._device.copy(made._buffer, self._buffer, stream)
        self._device.synchronize(stream)
        return made


def place_of(name: str, array: Any) -> Place:
    if not hasattr(array, "__dlpack_device__"):
        message = f"{name} is a {type(array).__name__}; expected a NumPy or DLPack array"
        raise Error(Status.BAD_ARGUMENT, message)
    kind, ordinal = array.__dlpack_device__()
    if kind not in _KINDS:
        message = f"{name} is on DLPack device type {kind}, not CPU, CUDA or ROCm"
        raise Error(Status.NOT_SUPPORTED, message)
    return Place(_KINDS[kind], 0 if _KINDS[kind] == "cpu" else ordinal)


def layout_of(name: str, array: Any) -> Layout:
    offered = _offered(name, array, place_of(name, array), _NO_STREAM)
    return Layout(*_core.View(name, offered, False).layout)


def _offered(name: str, array: Any, place: Place, stream: int) -> Any:
    """On a GPU, the producer makes `stream` wait for the array's pending writes."""
    if isinstance(array, np.ndarray):
        return array
    ordering = {} if place.kind == "cpu" else {"stream": stream}
    try:
        try:
            return array.__dlpack__(**ordering, max_version=(1, 0))
        except TypeError:
            return array.__dlpack__(**ordering)
    except BufferError as error:
        raise Error(Status.BAD_ARGUMENT, f"{name} cannot be exported: {error}") from error


class Call:
    """One run on one device. With no stream it uses the default one, and waits for the results."""

    def __init__(self, place: Place, stream: int | None) -> None:
        if stream is not None and (place.kind == "cpu" or stream < 0):
            raise Error(Status.BAD_ARGUMENT, f"stream {stream} is not a stream of {place}")
        self.device = handle(*place)
        self._place = place
        self._waits = stream is None
        self._stream = stream or _DEFAULT_STREAMS[place.kind]

    def view(self, name: str, array: Any, *, writable: bool = False) -> _core.View:
        if (place := place_of(name, array)) != self._place:
            raise Error(Status.BAD_ARGUMENT, f"{name} is on {place}; expected {self._place}")
        return _core.View(name, _offered(name, array, place, self._stream), writable)

    def run(
        self,
        program: Program,
        inputs: Iterable[_core.View],
        out: Sequence[tuple[Any, _core.View]],
        *,
        as_numpy: bool,
    ) -> list[Any]:
        """Allocates the outputs that `out` does not supply, and returns them all."""
        results = [array for array, _ in out]
        addresses = [view.address for view in inputs] + [view.address for _, view in out]
        for layout in list(program.outputs.values())[len(out) :]:
            array = Array(self._place, layout)
            addresses.append(array._buffer.address)
            # NumPy has no bf16.
            results.append(np.from_dlpack(array) if as_numpy and layout.type != "bf16" else array)
        bindings = list(zip([*program.input_uids, *program.outputs], addresses, strict=True))
        workspace = _core.Buffer(self.device, program.plan.workspace_bytes)
        program.plan.run(bindings, workspace.address, self._stream)
        waits = self._waits or workspace.address
        if waits:
            self.device.synchronize(self._stream)
        for result in results:
            if isinstance(result, Array):
                result._busy_stream = None if waits else self._stream
        return results


def settings_of(options: Mapping[str, Any]) -> Settings:
    """In a form that can key a cache."""
    return tuple(
        (name, value.tolist() if isinstance(value, np.ndarray | np.generic) else value)
        for name, value in options.items()
    )


def call_layer(
    define: Callable[..., list[_core.Tensor]],
    settings: Hashable,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    engine: str,
    stream: int | None,
    *,
    tf32: bool = False,
) -> list[Any]:
    """Runs define(settings, graph, **tensors, **layouts), for the arrays that are not None.

    The given outputs are the first of its results.
    """
    first, x = next(iter(inputs.items()))
    call = Call(place_of(first, x), stream)
    views = {name: call.view(name, each) for name, each in inputs.items() if each is not None}
    targets = {
        name: (each, call.view(name, each, writable=True))
        for name, each in outputs.items()
        if each is not None
    }
    read = tuple((name, Layout(*view.layout)) for name, view in views.items())
    written = tuple((name, Layout(*view.layout)) for name, (_, view) in targets.items())
    program = _plan(call.device, engine, tf32, define, settings, read, written)
    return call.run(
        program, views.values(), [*targets.values()], as_numpy=isinstance(x, np.ndarray)
    )


@cached
def _plan(device: _core.Handle, engine: str, tf32: bool, define: Any, *given: Any) -> Program:
    settings, read, written = given
    return build(device, partial(define, settings, **dict(written)), dict(read), engine, tf32=tf32)
