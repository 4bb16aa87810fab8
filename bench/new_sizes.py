"""Seconds for a small network over new image sizes, from an empty cache, with and without enable().

Each side runs in a process of its own.
"""

import argparse
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time

import torch
from torch import nn

import sailfin
import sailfin.torch

LAYOUTS = {"first": torch.contiguous_format, "last": torch.channels_last}
TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
FIRST_CALLS = 3


def network(name: str | None) -> nn.Module:
    if name:
        import torchvision  # noqa: PLC0415

        return torchvision.models.get_model(name)

    def block(
        inputs: int, outputs: int, window: int, stride: int = 1, groups: int = 1
    ) -> nn.Module:
        conv = nn.Conv2d(inputs, outputs, window, stride, window // 2, groups=groups, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())

    return nn.Sequential(
        block(3, 64, 7, stride=2),
        nn.MaxPool2d(3, 2, 1),
        block(64, 64, 3),
        block(64, 128, 3, stride=2),
        block(128, 256, 1),
        block(256, 256, 3, groups=256),
        block(256, 128, 1),
        nn.AvgPool2d(2),
        block(128, 256, 3),
        nn.AdaptiveAvgPool2d(1),
    )


def image_sizes(options: argparse.Namespace) -> list[tuple[int, int]]:
    sides = range(options.sides[0], options.sides[1] + 1)
    places = random.Random(options.seed).sample(range(len(sides) ** 2), options.sizes)
    return [(sides[place // len(sides)], sides[place % len(sides)]) for place in places]


def time_calls(options: argparse.Namespace) -> list[float]:
    device, dtype, layout = options.device, TYPES[options.type], LAYOUTS[options.layout]
    model = network(options.network).train(options.train)
    model.to(device, dtype, memory_format=layout)  # type: ignore[call-overload]
    times = []
    for size in image_sizes(options):
        x = torch.randn(options.batch, 3, *size, device=device, dtype=dtype)
        x = x.contiguous(memory_format=layout)
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        with torch.set_grad_enabled(options.train):
            y = model(x)
        if options.train:
            y.sum().backward()
        torch.get_device_module(device).synchronize()
        times.append(time.perf_counter() - start)
    return times


def run_side(options: argparse.Namespace) -> None:
    is_ours = options.side == "sailfin"
    with sailfin.torch.enable(strict=True) if is_ours else contextlib.nullcontext():
        times = time_calls(options)
    if (sailfin.stats()["runs"] > 0) != is_ours:
        raise RuntimeError(f"the {options.side} side has {sailfin.stats()}")
    print(json.dumps({"times": times, "compiles": sailfin.stats()["compiles"]}))


def report_side(side: str) -> float:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        command = [sys.executable, *sys.argv, "--side", side]
        environment = os.environ | {"SAILFIN_CACHE_DIR": cache}
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
        kernels = sum(name.endswith(".kernel") for name in os.listdir(cache))  # noqa: PTH208
    result = json.loads(done.stdout.splitlines()[-1])
    times: list[float] = result["times"]
    first, later = times[:FIRST_CALLS], times[FIRST_CALLS:]
    print(
        f"{side:8} {sum(times):6.2f} s in all;"
        f" first calls {', '.join(f'{each:.2f}' for each in first)};"
        f" worst after them {max(later):.3f} s (call {times.index(max(later)) + 1});"
        f" {sum(each > 0.05 for each in later)} over 0.05 s"
    )
    if side == "sailfin":
        print(
            f"{'':8} {result['compiles']} compiles held up a call; the cache has {kernels} kernels"
        )
    sys.stdout.flush()
    return sum(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", help="one of torchvision's, such as resnet18")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--type", default="bf16", choices=TYPES)
    parser.add_argument("--layout", default="last", choices=LAYOUTS)
    parser.add_argument("--train", action="store_true", help="with the backward pass")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--sizes", type=int, default=100, help="how many")
    parser.add_argument("--sides", type=int, nargs=2, default=[128, 640], metavar=("LEAST", "MOST"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--side", choices=["pytorch", "sailfin"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.sizes <= FIRST_CALLS:
        parser.error(f"--sizes must be over {FIRST_CALLS}")
    if options.side:
        run_side(options)
        return
    theirs, ours = report_side("pytorch"), report_side("sailfin")
    print(f"sailfin takes {ours / theirs:.2f}x PyTorch's time")


if __name__ == "__main__":
    main()
