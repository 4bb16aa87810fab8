"""Times eight exported networks on sailfin's provider, against PyTorch replaying a CUDA graph.

python bench/onnx_networks.py [NAME ...] [--device cuda] [--shrink 1]

They run in f16 at batch 1, and both sides copy the input in and the result out. PyTorch has cuDNN's
benchmark on, and the faster of two layouts. sailfin runs with no fallback, without and with
cuda_graphs. On the CPU the type is f32 and PyTorch is eager. It needs torchvision, timm,
ultralytics, diffusers and monai. The exit status is 1 if a network fails or disagrees.
"""

# ruff: noqa: PLC0415
import argparse
import io
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import networks
import onnx_models
import sailfin.onnxruntime
import timing

Case = tuple[Any, tuple[int, ...]]


class Part(nn.Module):
    """One of a model's results."""

    def __init__(self, model: nn.Module, key: str | int) -> None:
        super().__init__()
        self.model, self.key = model, key

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x)[self.key]


class Fusion(nn.Module):
    """HiFi-GAN's mean of three stacks of dilated residual blocks."""

    def __init__(self, channels: int) -> None:
        super().__init__()

        def layer(taps: int, dilation: int) -> list[nn.Module]:
            pad = taps // 2 * dilation
            return [nn.LeakyReLU(0.1), nn.Conv1d(channels, channels, taps, 1, pad, dilation)]

        self.stacks: Any = nn.ModuleList(
            nn.ModuleList(nn.Sequential(*layer(taps, each), *layer(taps, 1)) for each in (1, 3, 5))
            for taps in (3, 7, 11)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        results = []
        for stack in self.stacks:
            y = x
            for block in stack:
                y = y + block(y)
            results.append(y)
        return (results[0] + results[1] + results[2]) / 3


def hifigan(shrink: int) -> Case:
    """The V1 generator, on three seconds of speech."""
    layers: list[nn.Module] = [nn.Conv1d(80, 512, 7, padding=3)]
    for channels, rate in ((256, 8), (128, 8), (64, 2), (32, 2)):
        grow = nn.ConvTranspose1d(2 * channels, channels, 2 * rate, rate, rate // 2)
        layers += [nn.LeakyReLU(0.1), grow, Fusion(channels)]
    layers += [nn.LeakyReLU(), nn.Conv1d(32, 1, 7, padding=3), nn.Tanh()]
    return nn.Sequential(*layers), (80, 256 // shrink)


def yolo11m(shrink: int) -> Case:
    # Otherwise the import looks for the internet, and prints.
    os.environ.update(YOLO_OFFLINE="true", YOLO_VERBOSE="false")
    from ultralytics.nn.tasks import DetectionModel  # type: ignore[import-not-found]

    model = DetectionModel("yolo11m.yaml", verbose=False).eval().fuse(verbose=False)
    return Part(model, 0), square(3, whole(640, shrink))


def from_timm(name: str, size: int, **options: Any) -> Case:
    import timm

    return timm.create_model(name, **options), (3, size, size)


def square(channels: int, size: int, axes: int = 2) -> tuple[int, ...]:
    return (channels, *[size] * axes)


def whole(size: int, shrink: int) -> int:
    """A size that five halvings divide, and leave more than one pixel of."""
    return max(size // shrink // 32, 2) * 32


CASES: dict[str, Callable[[int], Case]] = {
    "resnet50": lambda n: (onnx_models.network("resnet50", 64), square(3, whole(224, n))),
    "deeplabv3": lambda n: (Part(networks.deeplabv3(1)[0], "out"), square(3, whole(512, n))),
    "yolo11m": yolo11m,
    "convnext": lambda n: from_timm("convnext_tiny", whole(224, n)),
    "nnunet": lambda n: (networks.nnunet(1)[0], square(4, whole(128, n), 3)),
    "vae": lambda n: (networks.vae_decoder()[0], square(4, 64 // n)),
    "vit": lambda n: from_timm("vit_small_patch16_224", whole(224, n), img_size=whole(224, n)),
    "hifigan": hifigan,
}


def exported(model: nn.Module, x: torch.Tensor) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (x,), file, input_names=["x"], opset_version=18, dynamo=False)  # type: ignore[arg-type]
    return file.getvalue()


def milliseconds(work: Callable[[], object], seconds: float) -> float:
    """The median, after the runs in which a graph is made."""
    times: list[float] = []
    while len(times) < 4 or sum(times[3:]) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[3:])


def time_pytorch(model: Any, x: torch.Tensor, layout: Any, seconds: float) -> float:
    model.to(memory_format=layout)
    on_host = x.cpu()
    results: list[torch.Tensor] = []

    def forward() -> None:
        results[:] = [model(x.contiguous(memory_format=layout)).contiguous()]

    replay = timing.captured(forward, warm_ups=3) if x.is_cuda else forward

    def work() -> None:
        x.copy_(on_host)
        replay()
        results[0].cpu()

    return milliseconds(work, seconds)


def time_sailfin(
    model: bytes, x: Any, cuda_graphs: bool, given: argparse.Namespace
) -> tuple[float, float, Any]:
    """Seconds to the first result, milliseconds for a later one, and the last."""
    start = time.perf_counter()
    session = sailfin.onnxruntime.session(model, given.device, False, cuda_graphs=cuda_graphs)
    session.run(None, {"x": x})
    first = time.perf_counter() - start
    later = milliseconds(lambda: session.run(None, {"x": x}), given.seconds)
    return first, later, session.run(None, {"x": x})[0]


@torch.no_grad()
def compare(name: str, given: argparse.Namespace) -> tuple[float, float]:
    """sailfin's speed-ups, without and with CUDA graphs."""
    torch.manual_seed(0)
    model, shape = CASES[name](given.shrink)
    dtype = torch.float32 if given.device == "cpu" else torch.float16
    model = model.eval().to(given.device, dtype, memory_format=torch.contiguous_format)
    x = torch.randn(1, *shape).to(given.device, dtype)
    expected = model(x).float().cpu()
    file = exported(model, x)

    # One session at a time, since cuda_graphs changes the copies of the device's others too.
    first, plain, y = time_sailfin(file, x.cpu().numpy(), False, given)
    _, replayed, same = time_sailfin(file, x.cpu().numpy(), True, given)
    last = {4: [torch.channels_last], 5: [torch.channels_last_3d]}.get(x.dim(), [])
    peer = min(
        time_pytorch(model, x, layout, given.seconds) for layout in (torch.contiguous_format, *last)
    )
    error = float(F.l1_loss(torch.from_numpy(y).float(), expected) / expected.abs().mean())
    print(
        f"{name:10} {peer:10.3f} {plain:10.3f} {peer / plain:6.2f}x {replayed:10.3f} "
        f"{peer / replayed:6.2f}x {first:8.2f} {error:8.0e}",
        flush=True,
    )
    if not np.array_equal(y, same):
        raise RuntimeError("CUDA graphs change the result")
    if not error < (1e-3 if given.device == "cpu" else 1e-1):
        raise RuntimeError("it disagrees with PyTorch")
    return peer / plain, peer / replayed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("names", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divides the inputs' sizes")
    parser.add_argument("--seconds", type=float, default=1, help="for each time")
    given = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    print(f"{'':10} PyTorch ms {'sailfin ms':18} {'graphs ms':>10}{'':8}  first s    error")
    speed_ups = []
    for name in given.names:
        try:
            speed_ups.append(compare(name, given))
        except Exception as error:
            print(f"{name:10} FAILS: {error!r}", flush=True)
    for label, column in zip(("without", "with"), zip(*speed_ups, strict=True), strict=False):
        mean = statistics.geometric_mean(column)
        print(f"{label} cuda_graphs: geometric mean {mean:.2f}x, worst {min(column):.2f}x")
    return int(len(speed_ups) < len(given.names))


if __name__ == "__main__":
    sys.exit(main())
