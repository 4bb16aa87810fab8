"""Batch norm and ReLU, forward and backward, on ResNet-50's shapes: bf16, channels-last, on a GPU.

The floor is two copy kernels that together make eight passes over a tensor.
"""

import statistics
from collections.abc import Callable
from typing import Any

import torch

from sailfin import _core
from sailfin._batch_norm import NormParameters, add_batch_norm, add_batch_norm_backward
from sailfin._graph import Form
from sailfin._pointwise import Activation, add_pointwise, add_pointwise_backward
from sailfin.torch._launch import plan_launch
from timing import captured, gpu_microseconds, sets_for

BATCH = 128
# Channels, and the side of the image.
SHAPES = [
    (64, 112),
    (64, 56),
    (256, 56),
    (128, 56),
    (128, 28),
    (512, 28),
    (256, 28),
    (256, 14),
    (1024, 14),
    (512, 14),
    (512, 7),
    (2048, 7),
]
RELU = Activation("relu")


def forward(graph: _core.Graph, x: Any, scale: Any, bias: Any) -> list[_core.Tensor]:
    y, *saved = add_batch_norm(graph, x, NormParameters(scale, bias), True, 1e-5, 0.1)[:3]
    return [add_pointwise(graph, RELU, y), *filter(None, saved)]


def backward(graph: _core.Graph, dy: Any, x: Any, *rows: Any) -> list[_core.Tensor]:
    parameters = NormParameters(rows[0], rows[1], rows[2], inverse_std=rows[3])
    y = add_batch_norm(graph, x, parameters, False, 1e-5, 0)[0]
    gradient = add_pointwise_backward(graph, dy, y, RELU)
    return [*add_batch_norm_backward(graph, gradient, x, parameters, True, 1e-5)]


def planned(define: Callable[..., list[_core.Tensor]], *tensors: torch.Tensor) -> Any:
    forms = Form("bf16", (0, 2, 3, 1)), Form("f32", (0,)), Form("f32", (0,))
    return plan_launch(lambda site, *given: define(site.graph, *given), forms, *tensors)


def measure(channels: int, side: int) -> tuple[float, float]:
    """Microseconds for the floor and for sailfin."""
    shape = (2, BATCH, side, side, channels)
    sets = sets_for(4 * torch.Size(shape).numel())
    pairs = [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for _ in range(sets)]
    images = [pair.movedim(-1, 2).unbind() for pair in pairs]
    rows = torch.rand(2, channels, device="cuda").unbind()
    ahead = planned(forward, images[0][0], *rows)
    back = planned(backward, *images[0], *rows, *rows)

    def both_ways() -> Any:
        saved = [ahead(x, *rows) for _, x in images]
        return [back(*pair, *rows, *each[1:]) for pair, each in zip(images, saved, strict=True)]

    dy, x = (each.float().requires_grad_() for each in images[0])
    torch.nn.functional.batch_norm(x, None, None, rows[0], rows[1], training=True).relu().backward(
        dy
    )
    close = torch.isclose(both_ways()[0][0].float(), x.grad, rtol=1e-2, atol=1e-2)  # type: ignore[arg-type]
    # A value on the edge of ReLU may fall either way.
    if (~close).float().mean() > 1e-5:
        raise RuntimeError(f"dx is wrong for {channels} channels of {side} x {side}")
    copy = gpu_microseconds(captured(lambda: [pair.view(torch.int32).neg() for pair in pairs]))
    return 2 * copy / sets, gpu_microseconds(captured(both_ways)) / sets


def main() -> None:
    print(torch.cuda.get_device_name())
    shares = []
    for channels, side in SHAPES:
        floor, ours = measure(channels, side)
        shares.append(floor / ours)
        print(f"{channels:5} x {side:3}: {ours:6.1f} us, {shares[-1]:.0%} of the floor")
    print(f"Geometric mean {statistics.geometric_mean(shares):.0%}")


if __name__ == "__main__":
    main()
