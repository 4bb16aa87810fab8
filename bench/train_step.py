"""Milliseconds for a training step of a torchvision model on a GPU, with and without enable()."""

import argparse
from collections.abc import Callable

import torch
import torchvision
from torch.nn import functional as F

import sailfin
import sailfin.torch
from timing import captured, gpu_microseconds


def training_step(name: str, batch: int) -> Callable[[], None]:
    """Channels-last, under bfloat16 autocast, with SGD."""
    options = {"aux_logits": False, "init_weights": False} if name == "googlenet" else {}
    model = torchvision.models.get_model(name, **options)
    model.to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    images = torch.randn(batch, 224, 224, 3, device="cuda").movedim(-1, 1)
    labels = torch.randint(1000, (batch,), device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()

    return step


def measure(name: str, batch: int) -> tuple[float, float]:
    step = training_step(name, batch)
    for _ in range(3):
        step()
    uncaptured = gpu_microseconds(step, rounds=21)
    return gpu_microseconds(captured(step, warm_ups=3), rounds=21) / 1e3, uncaptured / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="googlenet")
    parser.add_argument("--batch", type=int, default=128)
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    theirs = measure(options.model, options.batch)
    with sailfin.torch.enable(strict=True):
        ours = measure(options.model, options.batch)
    print(f"{options.model} on {torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for label, a, b in zip(("captured", "uncaptured"), theirs, ours, strict=True):
        print(f"{label:11} PyTorch {a:.2f} ms, sailfin {b:.2f} ms: {a / b:.2f}x")
    print(sailfin.stats())


if __name__ == "__main__":
    main()
