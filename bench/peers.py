"""Adds PyTorch as a peer to the results of `sailfin bench -o FILE`, on the same device."""

import argparse
import json
import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from summary import summarise
from timing import captured, cpu_microseconds, gpu_microseconds, sets_for

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}

Layer = dict[str, Any]
Function = Callable[[Tensor], Tensor]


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


OPERATIONS = {"pooling": pooling, "dropout": dropout}


def measure(result: dict[str, Any], function: Function, device: torch.device) -> float:
    shape, dtype = result["layer"]["x"], DTYPES[result["type"]]
    trains = result["pass"] != "forward"
    first = torch.randn(shape, dtype=dtype, device=device)
    if result["layout"] == "last":
        first = first.movedim(1, -1).contiguous().movedim(-1, 1)
    y = function(first)
    count = sets_for(first.nbytes + y.nbytes)
    inputs = [first.clone().requires_grad_(trains) for _ in range(count)]
    gradients = [y.clone() for _ in range(count if trains else 0)]

    def work() -> object:
        outputs = [function(x) for x in inputs]
        return torch.autograd.grad(outputs, inputs, gradients) if trains else outputs

    if device.type == "cuda":
        return gpu_microseconds(captured(work)) / count
    return cpu_microseconds(work) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="read, then rewritten with the new peer")
    parser.add_argument("--compile", action="store_true", help="add torch.compile, not eager")
    options = parser.parse_args()
    document = json.loads(options.results.read_text())
    device = torch.device(document["hardware"]["device"])
    if device.type == "cpu":
        torch.set_num_threads(document["hardware"]["threads"])
    name = "torch.compile" if options.compile else "PyTorch"

    for number, result in enumerate(document["results"], 1):
        function = OPERATIONS[result["operation"]](result["layer"])
        if options.compile:
            torch.compiler.reset()
            function = torch.compile(function, dynamic=False)
        try:
            peer = {"outcome": "unchecked", "us": measure(result, function, device)}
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
