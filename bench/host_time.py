"""Host microseconds for a call with and without enable(), on tensors too small to matter.

PyTorch is timed before the first enable(), and then takes short turns with sailfin. Each time is
the lowest decile of its turns. `ratio` compares sailfin with the faster of PyTorch's two. `paired`
is the median ratio of neighbouring turns, which a busy host disturbs less, but PyTorch's side of it
includes the passing on of each call.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import torch
from torch import nn
from torchvision import models

import sailfin.torch

Call = Callable[[], object]

SECONDS = 7
LAYERS = {
    "conv 3x3": partial(nn.Conv2d, 8, 8, 3, padding=1, bias=False),
    "conv 1x1, bias": partial(nn.Conv2d, 8, 8, 1),
    "depthwise 3x3": partial(nn.Conv2d, 8, 8, 3, padding=1, groups=8, bias=False),
    "batch norm": partial(nn.BatchNorm2d, 8),
    "max pool": partial(nn.MaxPool2d, 3, 2, 1),
    "average pool": partial(nn.AvgPool2d, 2),
    "global pool": partial(nn.AdaptiveAvgPool2d, 1),
}
FORMS = {
    "f32 NCHW": (torch.float32, torch.contiguous_format),
    "bf16 NHWC": (torch.bfloat16, torch.channels_last),
}


def microseconds(call: Call, repeats: int, device: str) -> float:
    """A layer is timed to its last launch, and a network to its end."""
    wait = torch.get_device_module(device).synchronize
    call()
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    if repeats == 1:
        wait()
    return (time.perf_counter() - start) / repeats * 1e6


def for_seconds(seconds: float) -> Iterator[None]:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        yield


def step(layer: nn.Module, x: torch.Tensor) -> Call:
    leaves, dy = [x.requires_grad_(), *layer.parameters()], torch.randn_like(layer(x))
    return lambda: torch.autograd.grad(layer(x), leaves, dy)


def calls(device: str) -> Iterator[tuple[str, Call, int]]:
    for form, (dtype, memory_format) in FORMS.items():
        settings = {"device": device, "dtype": dtype, "memory_format": memory_format}
        for name, make in LAYERS.items():
            x = torch.randn(2, 8, 4, 4).to(**settings)  # type: ignore[call-overload]
            frozen, layer = (make().to(**settings) for _ in range(2))  # type: ignore[operator]
            yield f"{name}, {form}", partial(frozen.eval().requires_grad_(False), x), 20
            yield "    with backward", step(layer, x.clone()), 8
        network = models.mobilenet_v3_large().to(**settings).eval().requires_grad_(False)
        image = torch.randn(1, 3, 224, 224).to(**settings)  # type: ignore[call-overload]
        yield f"MobileNetV3 at batch 1, {form}", partial(network, image), 1


def compile_side_by_side(every: list[Call]) -> None:
    """A network would compile its layers' kernels one after another."""
    layers: list[Call] = []

    def note(module: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        if not list(module.children()):
            layers.append(partial(module, *(each.clone() for each in inputs)))

    with nn.modules.module.register_module_forward_pre_hook(note):
        for call in every:
            call()
    with sailfin.torch.enable(strict=True), ThreadPoolExecutor() as pool:
        list(pool.map(lambda call: call(), layers + every))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    device = parser.parse_args().device
    torch.set_num_threads(1)
    cases = list(calls(device))
    for _name, call, _repeats in cases:
        call()
    turns: list[tuple[list[float], ...]] = [([], [], []) for _ in cases]
    for _ in for_seconds(SECONDS):
        for (_name, call, repeats), (stock, *_others) in zip(cases, turns, strict=True):
            stock.append(microseconds(call, repeats, device))
    compile_side_by_side([call for _, call, _ in cases])
    for _ in for_seconds(2 * SECONDS):
        for (_name, call, repeats), (_stock, off, on) in zip(cases, turns, strict=True):
            off.append(microseconds(call, repeats, device))
            with sailfin.torch.enable(strict=True):
                on.append(microseconds(call, repeats, device))

    print(f"PyTorch {torch.__version__} on {device}; microseconds")
    print(f"{'':34}{'PyTorch':>9}{'disabled':>9}{'enabled':>9}{'ratio':>7}{'paired':>7}")
    for (name, *_rest), times in zip(cases, turns, strict=True):
        before, after, ours = (sorted(each)[len(each) // 10] for each in times)
        paired = median(b / a for a, b in zip(*times[1:], strict=True))
        ratios = f"{ours / min(before, after):7.2f}{paired:7.2f}"
        print(f"{name:34}{before:9.1f}{after:9.1f}{ours:9.1f}{ratios}")


if __name__ == "__main__":
    main()
