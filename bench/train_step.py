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


def report_first_step(step: Callable[[], None]) -> None:
    """What it takes beyond a later one is planning, and compiling or loading kernels."""
    step()  # PyTorch loads its own kernels.
    times = []
    with sailfin.torch.enable(strict=True):
        for _ in range(2):
            torch.cuda.synchronize()
            start = time.perf_counter()
            step()
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
    print(f"  first step {times[0]:.2f} s, second {times[1]:.2f} s; {sailfin.stats()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50"])
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=["last"])
    parser.add_argument("--first-step", action="store_true", help="time the first step instead")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = not options.first_step
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    cases = list(itertools.product(options.models, options.layouts))
    # All before the first enable(), after which PyTorch's own calls take a little longer.
    stock = {
        (name, layout): measure(training_step(name, options.batch, layout))
        for name, layout in cases
        if not options.first_step
    }
    for name, layout in cases:
        print(f"{name}, channels-{layout}")
        step = training_step(name, options.batch, layout)
        if options.first_step:
            report_first_step(step)
            continue
        with sailfin.torch.enable(strict=True):
            ours = measure(step)
        for label, a, b in zip(("captured", "uncaptured"), stock[name, layout], ours, strict=True):
            print(f"  {label:11} PyTorch {a:.2f} ms, sailfin {b:.2f} ms: {a / b:.2f}x", flush=True)


if __name__ == "__main__":
    main()
