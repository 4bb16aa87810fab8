"""Trains segmentation networks twice with deterministic algorithms, and compares the weights' bits.

Each run has a process of its own. They run side by side. The exit status is 1 if a pair differs.
"""

import argparse
import hashlib
import itertools
import math
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import torch
from torch.nn import functional as F

import sailfin.torch
from networks import deeplabv3, nnunet

NETWORKS = {"nnunet": nnunet, "deeplabv3": deeplabv3}
SIDES = ("enable", "sailfin")


class Outcome(NamedTuple):
    digest: str
    losses: list[float]
    runs: int
    fallbacks: int


def cross_entropy(y: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """On a GPU, PyTorch refuses the reduction that is built in, which adds atomically."""
    return F.cross_entropy(y, labels, reduction="none").mean()


def train(name: str, side: str, options: Any) -> Outcome:
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    sizes = [options.size] if options.size else []
    with torch.device(options.device):
        model, inputs, loss_of = NETWORKS[name](*sizes, loss=cross_entropy)  # type: ignore[misc]
    if side == "enable":
        sailfin.torch.enable()
    run = model if side == "enable" else torch.compile(model, backend=side)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9), []
    for _ in range(options.steps):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=options.device == "cuda"):
            loss = loss_of(run(*inputs))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    digest, stats = hashlib.sha256(), sailfin.stats()
    for each in model.state_dict().values():
        digest.update(each.cpu().numpy().tobytes())
    return Outcome(digest.hexdigest()[:16], losses, stats["runs"], stats["fallbacks"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="+", choices=NETWORKS)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--size", type=int, help="of each spatial axis; nnU-Net's is 64, 96, ...")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    jobs = list(itertools.product(options.networks, options.sides))
    all_repeat = True
    with ProcessPoolExecutor(2 * len(jobs), multiprocessing.get_context("spawn")) as pool:
        pairs = [[pool.submit(train, *job, options) for _ in range(2)] for job in jobs]
        for job, pair in zip(jobs, pairs, strict=True):
            first, second = (each.result() for each in pair)
            # Weights that have all become NaN would be the same too.
            repeats = first == second and first.runs > 0 and all(map(math.isfinite, first.losses))
            print(*job, *["repeats", first] if repeats else ["FAILS", first, second], flush=True)
            all_repeat &= repeats
    sys.exit(not all_repeat)


if __name__ == "__main__":
    main()
