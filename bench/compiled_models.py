"""Whole models on a GPU: eager PyTorch, torch.compile's default back end, and sailfin's.

Each measurement has a process and empty caches of its own. All replay a CUDA graph.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

SIDES = ("eager", "inductor", "sailfin")
# sailfin under enable(), and its back end with fold_upsampling.
MORE_SIDES = ("enable", "folded")
TASKS = {"train": 128, "infer128": 128, "infer1": 1}
# The task of each of these, which networks.py makes.
OWN = "own"
OTHERS = ("vae_decoder", "unet", "nnunet", "deeplabv3", "yolo", "convnext", "mobilenetv3")


def work_for(name: str, task: str, side: str) -> tuple[Callable[[], Any], list[float]]:
    """One step, and the list that it adds its losses to until it is captured."""
    import torch  # noqa: PLC0415

    import sailfin.torch  # noqa: PLC0415
    from networks import NETWORKS, classifier  # noqa: PLC0415

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    with torch.device("cuda"):
        model, inputs, loss_of = NETWORKS[name]() if task == OWN else classifier(name, TASKS[task])
    trains = loss_of is not None if task == OWN else task == "train"
    model.train(trains)
    if side == "enable":
        sailfin.torch.enable()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    if side == "folded":
        run = torch.compile(model, backend="sailfin", options={"fold_upsampling": True})
    else:
        run = model if side in ("eager", "enable") else torch.compile(model, backend=side)
    losses: list[float] = []

    def infer() -> Any:
        with torch.no_grad(), torch.autocast("cuda", torch.bfloat16, enabled=task != OWN):
            return run(*inputs)

    def train() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of(run(*inputs))
        loss.backward()
        optimizer.step()
        if not torch.cuda.is_current_stream_capturing():
            losses.append(loss.item())

    return train if trains else infer, losses


def serve(name: str, task: str, side: str) -> None:
    """Warms up, says so, waits for its turn, and prints its figures."""
    import torch  # noqa: PLC0415

    import sailfin  # noqa: PLC0415
    from timing import captured, gpu_microseconds  # noqa: PLC0415

    work, losses = work_for(name, task, side)
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    warm_up = time.perf_counter() - start
    if (sailfin.stats()["runs"] > 0) != (side in ("sailfin", *MORE_SIDES)):
        raise RuntimeError(f"the {side} side has {sailfin.stats()}")
    torch.cuda.empty_cache()
    print("ready", flush=True)
    input()
    torch.cuda.reset_peak_memory_stats()
    for _ in range(20):
        work()
    peak = torch.cuda.max_memory_allocated() / 1e6
    uncaptured = gpu_microseconds(work) / 1e3
    time_each = gpu_microseconds(captured(work, warm_ups=2), rounds=21) / 1e3
    print(
        json.dumps(
            {
                "ms": time_each,
                "uncaptured_ms": uncaptured,
                "warm_up_s": warm_up,
                "peak_mb": peak,
                "losses": losses[:21:5],
            }
        )
    )


def measure(jobs: Sequence[Sequence[str]]) -> None:
    """They warm up together, and are timed one at a time."""
    with tempfile.TemporaryDirectory() as folder:
        workers = []
        for i, job in enumerate(jobs):
            caches = {
                name: f"{folder}/{i}/{name}"
                for name in ("SAILFIN_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
            }
            command = [sys.executable, __file__, "--serve", *job]
            workers.append(
                subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    env=os.environ | caches,
                )
            )
        for worker in workers:
            if worker.stdout:
                worker.stdout.readline()
        for job, worker in zip(jobs, workers, strict=True):
            print(*job, worker.communicate("\n")[0].strip() or "failed", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual, choices = ["resnet50", "mobilenet_v2", "googlenet"], f"torchvision's, or any of {OTHERS}"
    parser.add_argument("models", nargs="*", default=usual, help=choices)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--sides", nargs="+", choices=SIDES + MORE_SIDES, default=SIDES)
    parser.add_argument("--jobs", type=int, default=1, help="how many warm up at once")
    parser.add_argument("--serve", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(*options.serve)
        return
    every = itertools.product([*options.tasks, OWN], options.models, options.sides)
    jobs = [(task, name, side) for task, name, side in every if (task == OWN) == (name in OTHERS)]
    for first in range(0, len(jobs), options.jobs):
        measure([(name, task, side) for task, name, side in jobs[first : first + options.jobs]])


if __name__ == "__main__":
    main()
