"""Runs ONNX models on sailfin, through stock ONNX Runtime."""

import ctypes
import os
import re
import threading
from pathlib import Path

import onnxruntime

from sailfin import _library
from sailfin._errors import Error, Status

__all__ = ["PROVIDER", "library_path", "provider_device", "session"]

PROVIDER = "SailfinExecutionProvider"

_MOST_NAMED = 50
_registering = threading.Lock()


def library_path() -> Path:
    """The plugin, for a program that registers it by itself."""
    path = Path(__file__).with_name("libsailfin_onnxruntime.so")
    if not path.exists():
        raise Error(
            Status.NOT_SUPPORTED,
            "sailfin was built without ONNX Runtime's headers; set ONNXRUNTIME_ROOT and reinstall",
        )
    return path


def _devices() -> dict[str, onnxruntime.OrtEpDevice]:
    ours = [each for each in onnxruntime.get_ep_devices() if each.ep_name == PROVIDER]
    return {each.ep_metadata["device"]: each for each in ours}


def provider_device(device: str = "cpu") -> onnxruntime.OrtEpDevice:
    """ONNX Runtime's description of "cpu", "cuda" or "cuda:1". Registers the plugin if needed."""
    with _registering:
        if not _devices():
            onnxruntime.register_execution_provider_library(PROVIDER, str(library_path()))
    known = _devices()
    name = str(device) if ":" in str(device) else f"{device}:0"
    if name not in known:
        if gpu := re.fullmatch(r"(cuda|hip):(\d{1,9})", name):
            _library.handle(gpu[1], int(gpu[2]))  # This says why it cannot be used.
        raise Error(Status.BAD_ARGUMENT, f"device is {device!r}; there is {', '.join(known)}")
    return known[name]


def _refusal_text() -> str:
    """The nodes that fell back in this thread's latest session, each with the reason."""
    latest = ctypes.CDLL(str(library_path())).sailfin_onnxruntime_refusals
    latest.restype = ctypes.c_char_p
    return latest().decode(errors="replace")


def _refusals() -> list[str]:
    lines = _refusal_text().splitlines()
    return (
        lines
        if len(lines) <= _MOST_NAMED
        else [*lines[:_MOST_NAMED], f"and {len(lines) - _MOST_NAMED} more"]
    )


def session(
    model: str | os.PathLike[str] | bytes,
    device: str = "cpu",
    fallback: bool = True,
    *,
    allow_tf32: bool = False,
    cuda_graphs: bool = True,
    options: onnxruntime.SessionOptions | None = None,
) -> onnxruntime.InferenceSession:
    """A session for a model's path or bytes.

    With `fallback` off, a node that sailfin does not run is an error that names it. `options` gains
    the provider, so it serves for one session only.
    """
    chosen = provider_device(device)
    if options is None:
        options = onnxruntime.SessionOptions()
    # ONNX Runtime would keep a pattern for every input shape that it ever sees.
    options.enable_mem_pattern = False
    # ONNX Runtime cannot save a fused node, and does not tell a provider that it will try.
    fuse = not options.optimized_model_filepath
    choices = {"allow_tf32": allow_tf32, "cuda_graphs": cuda_graphs, "fuse": fuse}
    options.add_provider_for_devices([chosen], {key: str(int(on)) for key, on in choices.items()})
    if not fallback:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        # Left on, an error would make it start again without sailfin.
        return onnxruntime.InferenceSession(model, options, enable_fallback=False)
    except Exception as error:
        if "fallback to CPU EP" not in str(error):
            raise
        lines = [f"{error} sailfin does not run:", *_refusals()]
        raise type(error)("\n  ".join(lines)) from None
