"""Times PyTorch's calls the way `sailfin bench` times its own."""

import statistics
import time
from collections.abc import Callable

import torch

ROTATED_BYTES = 400e6


def sets_for(bytes_each: float) -> int:
    """Enough sets of buffers that no cache still holds one when its turn comes again."""
    return max(2, min(48, int(ROTATED_BYTES / bytes_each) + 1))


def captured(work: Callable[[], object], warm_ups: int = 1) -> Callable[[], None]:
    """Records the work in a CUDA graph, and returns its replay."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(warm_ups):
            work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay


def gpu_microseconds(work: Callable[[], object], rounds: int = 7) -> float:
    """The median. A round is queued behind the one before, so the GPU never waits to start."""
    work()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(rounds + 1)]
    for event in events[:-1]:
        event.record()
        work()
    events[-1].record()
    events[-1].synchronize()
    return 1e3 * statistics.median(map(torch.cuda.Event.elapsed_time, events, events[1:]))


def cpu_microseconds(work: Callable[[], object], budget_seconds: float = 0.5) -> float:
    """The median of three to seven rounds, after one to warm up."""
    work()
    times: list[float] = []
    while len(times) < (7 if sum(times) < budget_seconds else 3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)
