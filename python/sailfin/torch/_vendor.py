"""Says which layers PyTorch's own library would clearly run faster, by the kernels' models."""

import torch

from sailfin import _core
from sailfin.torch._dispatch import UnservedError
from sailfin.torch._internals import uses_vendor_library
from sailfin.torch._launch import handle_for

# Neither model is exact.
_FACTOR = 1.5
# The least gain in microseconds that is worth a call to PyTorch, and a cut through a region.
CALL_MICROSECONDS = 10
CUT_MICROSECONDS = 50


def _gpu_of(device: torch.device) -> _core.Handle | None:
    return handle_for(device) if device.type == "cuda" else None


def refuse_if_slower(graph: _core.Graph, *, device: torch.device, tf32: bool, least: float) -> None:
    """Compiles nothing."""
    if (gpu := _gpu_of(device)) is None or not uses_vendor_library():
        return
    plan = graph.build(gpu, dry_run=True, tf32=tf32)
    times = zip(plan.microseconds, plan.vendor_microseconds, strict=True)
    rivalled = [pair for pair in times if pair[1] > 0]
    ours, theirs = (sum(pair[side] for pair in rivalled) for side in (0, 1))
    if ours > max(_FACTOR * theirs, theirs + least):
        raise UnservedError(
            f"on {gpu.architecture}, PyTorch's library is modelled at {theirs:.0f} us,"
            f" and sailfin at {ours:.0f} us"
        )
