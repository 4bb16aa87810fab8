"""Random layers in the suites' format, with every size drawn log-uniformly."""

import math
import random
from collections.abc import Callable
from typing import Any

Layer = dict[str, Any]

# What moving an element costs, in multiply-adds.
ELEMENT_WORK = 32
LONGEST_AXIS = {1: 1 << 19, 2: 1024, 3: 128}


def size(rng: random.Random, most: int, ones: float = 0) -> int:
    """From 1 to `most`. A share of them is 1 whatever the range, as it is in real layers."""
    return 1 if rng.random() < ones else min(most, int((most + 1) ** rng.random()))


def windows(rng: random.Random, *, dilates: bool, pads_span: bool) -> dict[str, list[int]]:
    """For one to three axes, which are alike in half of all layers."""
    axes = rng.choice([1, 1, 2, 2, 2, 3])

    def axis() -> tuple[int, ...]:
        extent = size(rng, LONGEST_AXIS[axes])
        window = size(rng, rng.choice([min(extent, 7), extent]))
        dilation = size(rng, max(1, extent // window), ones=0.75) if dilates and window > 1 else 1
        span = (window - 1) * dilation + 1
        half = (span if pads_span else window) // 2
        pad = rng.choice([0, half, size(rng, half + 1) - 1])
        stride = size(rng, min(512, rng.choice([span, extent])), ones=0.4)
        out = (extent + 2 * pad - span) // stride + 1
        return extent, window, stride, pad, dilation, out

    drawn = [axis()] * axes if rng.random() < 0.5 else [axis() for _ in range(axes)]
    keys = "x", "window", "stride", "pad", "dilation", "out"
    return {key: [each[i] for each in drawn] for i, key in enumerate(keys)}


def convolution(rng: random.Random) -> tuple[Layer, int]:
    axes = windows(rng, dilates=True, pads_span=True)
    batch, groups = size(rng, 256), size(rng, 1024, ones=0.55)
    depth, filters = (size(rng, 1024, ones=0.1 if groups == 1 else 0.5) for _ in range(2))
    x, w = [batch, groups * depth, *axes["x"]], [groups * filters, depth, *axes["window"]]
    results = batch * w[0] * math.prod(axes["out"])
    work = results * math.prod(w[1:]) + ELEMENT_WORK * (math.prod(x) + math.prod(w) + results)
    settings = {key: axes[key] for key in ("stride", "pad", "dilation")}
    return {"x": x, "w": w, **settings, "groups": groups}, work


def pooling(rng: random.Random) -> tuple[Layer, int]:
    mode = rng.choice(["max", "max", "avg", "avg", "adaptive_max", "adaptive_avg"])
    axes = windows(rng, dilates=mode == "max", pads_span=False)
    x = [size(rng, 256), size(rng, 2048), *axes["x"]]
    if mode.startswith("adaptive"):
        out = [size(rng, extent) for extent in axes["x"]]
        return {"mode": mode, "x": x, "out": out}, 2 * ELEMENT_WORK * math.prod(x)
    results = x[0] * x[1] * math.prod(axes["out"])
    # PyTorch takes a window's elements one at a time.
    work = ELEMENT_WORK * (math.prod(x) + results * math.prod(axes["window"]) // 2)
    keys = ["window", "stride", "pad"] + ["dilation"] * (mode == "max")
    return {"mode": mode, "x": x, **{key: axes[key] for key in keys}}, work


def dropout(rng: random.Random) -> tuple[Layer, int]:
    x = [size(rng, 256), size(rng, 2048), *windows(rng, dilates=False, pads_span=False)["x"]]
    noise = rng.choice([x, x[:2] + [1] * (len(x) - 2)])
    layer = {"x": x, "p": rng.choice([0.1, 0.5, 0.9]), "noise_shape": noise}
    return layer, 2 * ELEMENT_WORK * math.prod(x)


DRAWS: dict[str, Callable[[random.Random], tuple[Layer, int]]] = {
    "conv": convolution,
    "pooling": pooling,
    "dropout": dropout,
}


def draw(operation: str, rng: random.Random, most_work: float) -> Layer:
    """With at least a hundredth of that work, so that kernels are timed and not the calls."""
    while True:
        layer, work = DRAWS[operation](rng)
        if most_work / 100 <= work <= most_work:
            return layer
