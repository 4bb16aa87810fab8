"""Devices, versions and counters."""

import os
import sys
from typing import NamedTuple

from sailfin import _core
from sailfin._errors import Error

_handles: dict[tuple[str, int], _core.Handle] = {}


class Device(NamedTuple):
    kind: str
    ordinal: int
    name: str
    architecture: str


def handle(kind: str, ordinal: int) -> _core.Handle:
    """The same one each time, until the device is reset."""
    found = _handles.get((kind, ordinal))
    if found is None or found.was_reset:
        found = _handles[kind, ordinal] = _core.Handle(kind, ordinal)
    return found


def set_num_threads(count: int) -> None:
    """For the CPU's later calls and plans. With 0, one for each core that the process may use."""
    _handles["cpu", 0] = _core.Handle("cpu", 0, count)


def get_num_threads() -> int:
    return handle("cpu", 0).threads


def devices() -> list[Device]:
    """The CPU, then each GPU that can be used."""
    return [
        Device(*place, handle(*place).device_name, handle(*place).architecture)
        for place in _core.devices()
    ]


def versions() -> dict[str, str | None]:
    """Of sailfin and each library that it can use; None for one that cannot be loaded."""
    found: dict[str, str | None] = {"sailfin": _core.version()}
    for library in ("highway", "cuda_driver", "nvrtc", "cudnn", "hip", "hiprtc"):
        try:
            found[library] = _core.library_version(library)
        except Error:
            found[library] = None
    return found


def stats() -> dict[str, int]:
    """This process's kernel compiles, plan runs, and calls handed back to a framework."""
    compiles, runs, fallbacks = _core.counters()
    return {"compiles": compiles, "runs": runs, "fallbacks": fallbacks}


def record_fallback(operation: str, reason: str) -> None:
    _core.count_fallback()
    if os.environ.get("SAILFIN_LOG", "") not in ("", "0"):
        sys.stderr.write(f"sailfin: {operation} falls back: {reason}\n")
