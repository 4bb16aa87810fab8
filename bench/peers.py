"""Adds PyTorch as a peer to the results of `sailfin bench -o FILE`, on the same device."""

import argparse
import json
import math
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from summary import summarise
from timing import captured, cpu_microseconds, gpu_microseconds, sets_for

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
OVER_LAST_AXIS = "layer", "rms"

Layer = dict[str, Any]
Function = Callable[..., Tensor]


def pooling(layer: Layer) -> Function:
    mode, axes = layer["mode"], len(layer["x"]) - 2
    function = getattr(F, f"{mode}_pool{axes}d")
    if mode.startswith("adaptive"):
        return partial(function, output_size=layer["out"])
    window, ceil_mode = layer["window"], layer.get("ceil", False)
    stride, pad = layer.get("stride", window), layer.get("pad", 0)
    if mode == "max":
        return lambda x: function(x, window, stride, pad, layer.get("dilation", 1), ceil_mode)
    if mode == "avg":
        return lambda x: function(x, window, stride, pad, ceil_mode, layer.get("count_pad", False))
    size = window[0] if axes == 1 else window
    return lambda x: function(x, float(layer.get("p_norm", 2)), size, stride, ceil_mode)


def dropout(layer: Layer) -> Function:
    x = layer["x"]
    noise = list(layer.get("noise_shape") or x)
    if noise == x:
        return partial(F.dropout, p=layer["p"])
    if noise == x[:2] + [1] * (len(x) - 2):
        return partial(torch.feature_dropout, p=layer["p"], train=True)
    return lambda x: x * F.dropout(x.new_ones(noise), layer["p"])


def norm(layer: Layer) -> Function:
    functions: dict[str, Function] = {
        "group": lambda x, w, b: F.group_norm(x, int(layer.get("groups", 1)), w, b),
        "instance": lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
        "layer": lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        "rms": lambda x, w: F.rms_norm(x, w.shape, w, 1e-5),
    }
    return functions[layer["kind"]]


def resize(layer: Layer) -> Function:
    options = {key: value for key, value in layer.items() if key not in ("name", "kind", "x")}
    return partial(F.pad if layer["kind"] == "pad" else F.interpolate, **options)


def convolution(result: dict[str, Any], device: torch.device) -> float:
    """One direction, with cuDNN's search on. Also raises the floor to a matrix product's time."""
    layer, axes = result["layer"], len(result["layer"]["x"]) - 2
    ones, zeros = [1] * axes, [0] * axes
    geometry = layer.get("stride", ones), layer.get("pad", zeros), layer.get("dilation", ones)
    settings = *geometry, False, zeros, int(layer.get("groups", 1))
    x, w = (random_tensor(result, layer[name], device) for name in ("x", "w"))
    y = torch.convolution(x, w, None, *settings)
    y = random_tensor(result, list(y.shape), device)
    flops = 2 * y.numel() * w[0].numel()
    result["floor_us"] = max(result["floor_us"] or 0, flops / matmul_rate(x.dtype, device))
    wanted = [result["pass"] == "dgrad", result["pass"] == "wgrad", False]
    if axes == 1:
        # PyTorch would copy a 1-D input to channels-first.
        x, w, y = (each.mT.unsqueeze(1).movedim(-1, 1) for each in (x, w, y))
        stride, pad, dilation = geometry
        settings = [1, *stride], [0, *pad], [1, *dilation], False, [0, 0], settings[-1]

    def run(x: Tensor, w: Tensor, dy: Tensor) -> object:
        if result["pass"] == "forward":
            return torch.convolution(x, w, None, *settings)
        return torch.ops.aten.convolution_backward(dy, x, w, None, *settings, wanted)

    sets = [(x.clone(), w.clone(), y.clone()) for _ in range(sets_for(x.nbytes + y.nbytes))]
    return microseconds(lambda: [run(*each) for each in sets], device) / len(sets)


@cache
def matmul_rate(dtype: torch.dtype, device: torch.device) -> float:
    """Operations in a microsecond."""
    side = 8192 if device.type == "cuda" else 2048
    square = torch.randn(side, side, dtype=dtype, device=device)
    return 2 * side**3 / microseconds(lambda: square @ square, device)


def microseconds(work: Callable[[], object], device: torch.device) -> float:
    return gpu_microseconds(captured(work)) if device.type == "cuda" else cpu_microseconds(work)


def random_tensor(result: dict[str, Any], shape: list[int], device: torch.device) -> Tensor:
    tensor = torch.randn(shape, dtype=DTYPES[result["type"]], device=device)
    if result["layout"] == "first" or result["layer"].get("kind") in OVER_LAST_AXIS:
        return tensor
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


OPERATIONS = {"pooling": pooling, "dropout": dropout, "norms": norm, "resize": resize}


def measure(result: dict[str, Any], device: torch.device, *, compiled: bool) -> float:
    if result["operation"] == "conv":
        return convolution(result, device)
    function = OPERATIONS[result["operation"]](result["layer"])
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)
    trains = result["pass"] != "forward"
    first = random_tensor(result, result["layer"]["x"], device)
    parameters = []
    if result["operation"] == "norms":
        kind = result["layer"]["kind"]
        row = first.new_ones(first.shape[-1 if kind in OVER_LAST_AXIS else 1])
        parameters = [row.clone().requires_grad_(trains) for _ in range(1 if kind == "rms" else 2)]
    y = function(first, *parameters).detach()
    count = sets_for(first.nbytes + y.nbytes)
    inputs = [first.clone().requires_grad_(trains) for _ in range(count)]
    gradients = [y.clone() for _ in range(count if trains else 0)]

    def work() -> object:
        outputs = [function(x, *parameters) for x in inputs]
        return torch.autograd.grad(outputs, inputs + parameters, gradients) if trains else outputs

    return microseconds(work, device) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="read, then rewritten with the new peer")
    parser.add_argument("--compile", action="store_true", help="add torch.compile, not eager")
    options = parser.parse_args()
    document = json.loads(options.results.read_text())
    device = torch.device(document["hardware"]["device"])
    if device.type == "cpu":
        torch.set_num_threads(document["hardware"]["threads"])
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = document["tf32"]
    name = "torch.compile" if options.compile else "PyTorch"

    for number, result in enumerate(document["results"], 1):
        try:
            peer = {"outcome": "unchecked", "us": measure(result, device, compiled=options.compile)}
        except RuntimeError as error:
            peer = {"outcome": "failed", "us": None, "message": str(error)}
        result["peers"][name] = peer
        label = f"{result['layer']['name']} {result['type']} {result['layout']} {result['pass']}"
        print(f"[{number}] {label}: {peer['us'] or math.nan:.1f} us", file=sys.stderr)

    document["versions"]["PyTorch"] = torch.__version__
    finished = options.results.with_name(options.results.name + ".part")
    finished.write_text(json.dumps(document, indent=1) + "\n")
    finished.replace(options.results)
    print(summarise(document))


if __name__ == "__main__":
    main()
