"""Host microseconds for one pooling call from PyTorch, on a tensor too small to matter."""

import argparse
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import sailfin.torch

CALLS = {
    "max_pool2d": (3, 2, 1),
    "avg_pool2d": (2,),
    "adaptive_avg_pool2d": (1,),
}


def microseconds(call: Callable[[], object], device: str) -> float:
    """The best of many runs, each too short to fill a GPU's launch queue."""
    best, repeats = float("inf"), 100
    for _ in range(100):
        if device == "cuda":
            torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        best = min(best, time.perf_counter() - start)
    return best / repeats * 1e6


def measure(pool: Callable[..., Tensor], arguments: tuple[int, ...], device: str) -> list[float]:
    x = torch.randn(1, 1, 4, 4, device=device)
    leaf, dy = x.clone().requires_grad_(), torch.ones_like(pool(x, *arguments))
    calls = (
        partial(pool, x, *arguments),
        partial(pool, leaf, *arguments),
        lambda: torch.autograd.grad(pool(leaf, *arguments), leaf, dy),
    )
    return [microseconds(call, device) for call in calls]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    torch.set_num_threads(1)
    print(f"PyTorch {torch.__version__} on {device}; microseconds, sailfin / PyTorch")
    print(f"{'':20}{'no gradient':>16}{'with autograd':>16}{'and backward':>16}")
    for name, arguments in CALLS.items():
        ours, theirs = (
            measure(getattr(module, name), arguments, device)
            for module in (sailfin.torch.functional, torch.nn.functional)
        )
        cells = (f"{a:.1f} / {b:.1f}".rjust(16) for a, b in zip(ours, theirs, strict=True))
        print(f"{name:20}{''.join(cells)}")


if __name__ == "__main__":
    main()
