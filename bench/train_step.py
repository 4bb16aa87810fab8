"""Milliseconds for training steps of torchvision models on a GPU, with and without enable()."""

import argparse
import itertools
import time
from collections.abc import Callable

import torch
import torchvision
from torch.nn import functional as F

import sailfin
import sailfin.torch
from timing import captured, gpu_microseconds

LAYOUTS = {"first": torch.contiguous_format, "last": torch.channels_last}


def training_step(name: str, batch: int, layout: str) -> Callable[[], None]:
    """Under bfloat16 autocast, with SGD."""
    options = {"aux_logits": False, "init_weights": False} if name == "googlenet" else {}
    with torch.device("cuda"):
        model = torchvision.models.get_model(name, **options).to(memory_format=LAYOUTS[layout])
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    images = torch.randn(batch, 3, 224, 224, device="cuda").to(memory_format=LAYOUTS[layout])
    labels = torch.randint(1000, (batch,), device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()

    return step


def measure(step: Callable[[], None]) -> tuple[float, float]:
    for _ in range(3):
        step()
    uncaptured = gpu_microseconds(step, rounds=11)
    return gpu_microseconds(captured(step, warm_ups=3), rounds=5) / 1e3, uncaptured / 1e3


def first_step_seconds(step: Callable[[], None]) -> float:
    start = time.perf_counter()
    step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50"])
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=["last"])
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for name, layout in itertools.product(options.models, options.layouts):
        # PyTorch goes first, so that loading its own kernels does not count as ours.
        theirs = measure(training_step(name, options.batch, layout))
        with sailfin.torch.enable(strict=True):
            step, before = training_step(name, options.batch, layout), sailfin.stats()["compiles"]
            first = first_step_seconds(step)
            compiles = sailfin.stats()["compiles"] - before
            ours = measure(step)
        print(f"{name}, channels-{layout}: first step {first:.2f} s, with {compiles} compiles")
        for label, a, b in zip(("captured", "uncaptured"), theirs, ours, strict=True):
            print(f"  {label:11} PyTorch {a:.2f} ms, sailfin {b:.2f} ms: {a / b:.2f}x", flush=True)


if __name__ == "__main__":
    main()
