"""Times unmodified programs with and without `sailfin run`, on a GPU, in alternating processes.

    python bench/dropin.py [pytorch] [jax] [pooling] [host]

Nothing that a timed process runs imports sailfin.
"""

# ruff: noqa: PLC0415
import argparse
import ctypes
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

Times = Iterator[tuple[str, float]]


def microseconds(step: Callable[[], Any], wait: Callable[[], Any], count: int) -> float:
    """The best of five batches, after one that compiles."""
    batches = []
    for _ in range(6):
        start = time.perf_counter()
        for _ in range(count):
            step()
        wait()
        batches.append((time.perf_counter() - start) / count * 1e6)
    return min(batches[1:])


def pytorch() -> Times:
    """bf16 training steps, with cuDNN's search on."""
    import torch

    import networks

    def train(model: Any, inputs: Any, loss: Any) -> None:
        model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss(model(*inputs)).backward()

    torch.backends.cudnn.benchmark = True
    makers: dict[str, Callable[[], networks.Network]] = {
        name: partial(networks.classifier, name, 128) for name in ("resnet50", "mobilenet_v2")
    }
    for name, make in (makers | {"nnunet": networks.nnunet}).items():
        with torch.device("cuda"):
            network = make()
        yield name, microseconds(partial(train, *network), torch.cuda.synchronize, 3)


def jax() -> Times:
    """bf16 gradients of ResNet-18's and MobileNet's convolutions, with batch norm and ReLU."""
    import jax
    import jax.numpy as jnp

    # Filters, window, stride, and whether it is depthwise.
    widths = [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)]
    resnet = [(64, 7, 4, False)] + [(k, 3, s, False) for k, first in widths for s in (first, 1)]
    mobilenet = [(32, 3, 2, False)]
    for filters, stride in [*widths[1:], *[(512, 1)] * 4, (1024, 2), (1024, 1)]:
        mobilenet += [(mobilenet[-1][0], 3, stride, True), (filters, 1, 1, False)]

    def loss(layers: Any, weights: Any, x: Any) -> Any:
        for (filters, _, stride, is_depthwise), w in zip(layers, weights, strict=True):
            y = jax.lax.conv_general_dilated(
                x,
                w,
                (stride, stride),
                "SAME",
                None,
                None,
                ("NHWC", "HWIO", "NHWC"),
                filters if is_depthwise else 1,
            )
            y = jax.nn.standardize(y.astype(jnp.float32), (0, 1, 2)).astype(x.dtype)
            x = jax.nn.relu(y + x if layers is resnet and y.shape == x.shape else y)
        return x.astype(jnp.float32).mean()

    def draw(*shape: int) -> Any:
        return jax.random.normal(jax.random.key(0), shape, jnp.bfloat16)

    for name, layers in {"resnet": resnet, "mobilenet": mobilenet}.items():
        channels = [3] + [layer[0] for layer in layers]
        weights = [
            draw(r, r, 1 if d else c, k) for (k, r, _, d), c in zip(layers, channels, strict=False)
        ]
        step = partial(jax.jit(jax.grad(partial(loss, layers))), weights, draw(128, 224, 224, 3))
        yield name, microseconds(lambda step=step: jax.block_until_ready(step()), lambda: None, 5)  # type: ignore[misc]


def pooling_calls(
    layer: dict[str, Any], is_last: bool
) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """cuDNN's legacy calls for a layer of the suite, in bf16."""
    import torch

    cudnn = ctypes.CDLL("libcudnn.so.9")

    def call(name: str, *arguments: Any) -> None:
        if status := getattr(cudnn, f"cudnn{name}")(*arguments):
            raise RuntimeError(f"cudnn{name} returned {status}")

    def create(kind: str) -> ctypes.c_void_p:
        made = ctypes.c_void_p()
        call(f"Create{kind}", ctypes.byref(made))
        return made

    def ints(values: list[int]) -> Any:
        return (ctypes.c_int * len(values))(*values)

    def tensor(extents: list[int]) -> tuple[ctypes.c_void_p, ctypes.c_void_p]:
        described = create("TensorDescriptor")
        call("SetTensorNdDescriptorEx", described, is_last, 9, len(extents), ints(extents))
        values = torch.randn(extents, dtype=torch.bfloat16, device="cuda")
        pointer: Any = ctypes.c_void_p(values.data_ptr())
        pointer.owner = values
        return described, pointer

    x, dx = tensor(layer["x"]), tensor(layer["x"])
    handle, pool, extents = create(""), create("PoolingDescriptor"), ints(layer["x"])
    lists = [ints(layer[name]) for name in ("window", "pad", "stride")]
    call(
        "SetPoolingNdDescriptor", pool, 0 if layer["mode"] == "max" else 2, 1, len(lists[0]), *lists
    )
    call("GetPoolingNdForwardOutputDim", pool, x[0], len(extents), extents)
    y, dy = tensor(list(extents)), tensor(list(extents))
    one, zero = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0))
    return (
        partial(call, "PoolingForward", handle, pool, one, *x, zero, *y),
        partial(call, "PoolingBackward", handle, pool, one, *y, *dy, *x, zero, *dx),
    )


def pooling() -> Times:
    """The suite's layers that those calls can state."""
    import torch

    for layer in json.loads((Path(__file__).parent / "suites/pooling.json").read_text()):
        if (
            set(layer) != {"name", "mode", "x", "window", "stride", "pad"}
            or layer["mode"] == "lp"
            or len(layer["x"]) < 4
        ):
            continue
        for layout in ("first", "last"):
            for name, call in zip(
                ("forward", "backward"), pooling_calls(layer, layout == "last"), strict=True
            ):
                yield (
                    f"{layer['name']} {layout} {name}",
                    microseconds(call, torch.cuda.synchronize, 5),
                )


def host() -> Times:
    """Layers so small that the GPU keeps up, and batches that fit in its queue."""
    import torch

    x, w = torch.randn(2, 8, 8, 3, 3, dtype=torch.bfloat16, device="cuda")
    x, w = (each.contiguous(memory_format=torch.channels_last) for each in (x, w))
    small = {"mode": "max", "x": [1, 8, 4, 4], "window": [2, 2], "pad": [0, 0], "stride": [2, 2]}
    calls: dict[str, Callable[[], Any]] = {
        "conv2d": partial(torch.conv2d, x, w),
        "cudnnPoolingForward": pooling_calls(small, True)[0],
    }
    for name, call in calls.items():
        yield name, microseconds(call, torch.cuda.synchronize, 200)


PARTS = {part.__name__: part for part in (pytorch, jax, pooling, host)}


def times_in_a_process(part: str, on_sailfin: bool) -> dict[str, float]:
    launcher = [sys.executable, "-m", "sailfin", "run", "--report", "--"] if on_sailfin else []
    command = [*launcher, sys.executable, __file__, "--timed", part]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="part")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--timed", choices=PARTS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.timed:
        print(json.dumps(dict(PARTS[arguments.timed]())))
        return
    for part in arguments.parts:
        runs = [
            [times_in_a_process(part, side) for side in (False, True)]
            for _ in range(arguments.rounds)
        ]
        ratios = []
        for name in runs[0][0]:
            theirs, ours = (min(run[side][name] for run in runs) for side in (0, 1))
            ratios.append(theirs / ours)
            print(f"{part:8} {name:36} cuDNN {theirs:9.1f} us, ours {ours:9.1f}: {ratios[-1]:.2f}x")
        print(
            f"{part:8} mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x",
            flush=True,
        )


if __name__ == "__main__":
    main()
