"""Hunts for cliffs: problems on which sailfin is wrong, or much slower than PyTorch."""

import argparse
import itertools
import json
import math
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor
from torch.nn import grad

import sailfin.torch.functional
import sailfin.torch.grad
from random_layers import Layer, draw
from timing import captured, gpu_microseconds

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}
# Shares of the largest right value.
TOLERANCES = {"f16": 1e-2, "bf16": 4e-2, "tf32": 1e-2, "f32": 5e-4, "f64": 1e-10}
PASSES = {
    "conv": ["fprop", "dgrad", "wgrad"],
    "pooling": ["forward", "training"],
    "dropout": ["forward", "training"],
}
LAYOUTS = ["first", "last"]
MOST_WORK = {"cpu": 3e8, "cuda": 1e10}

Call = Callable[[], Tensor]
Library = tuple[ModuleType, ModuleType]
OURS: Library = sailfin.torch.functional, sailfin.torch.grad
THEIRS: Library = torch.nn.functional, grad


@dataclass(frozen=True)
class Problem:
    operation: str
    layer: Layer
    direction: str
    layout: str
    type: str
    us: float | None = None
    pytorch_us: float | None = None
    fault: str | None = None

    @property
    def speed(self) -> float:
        return self.pytorch_us / self.us if self.us and self.pytorch_us else math.nan

    def __str__(self) -> str:
        layer = " ".join(f"{key}={value}".replace(" ", "") for key, value in self.layer.items())
        outcome = self.fault or f"{self.speed:.2f}x {self.us:.0f} us"
        return f"{outcome}: {self.operation} {self.direction} {self.type} {self.layout} {layer}"


def random_problems(options: argparse.Namespace) -> Iterator[Problem]:
    weights = [{"conv": 7, "pooling": 2, "dropout": 1}[each] for each in options.operations]
    for number in range(options.count):
        rng = random.Random(f"{options.seed} {number}")
        (operation,) = rng.choices(options.operations, weights)
        layer = draw(operation, rng, options.work or MOST_WORK[options.device])
        choices = PASSES[operation], LAYOUTS, options.types
        yield Problem(operation, layer, *map(rng.choice, choices))


def suite_problems(options: argparse.Namespace) -> Iterator[Problem]:
    for layer in json.loads(options.suite.read_text()):
        operation = "conv" if "w" in layer else "pooling" if "mode" in layer else "dropout"
        layer["x"][0] = max(1, layer["x"][0] // options.batch_divisor)
        for choices in itertools.product(PASSES[operation], LAYOUTS, options.types):
            yield Problem(operation, layer, *choices)


def layer_function(problem: Problem, functional: ModuleType) -> Callable[..., Tensor]:
    layer, axes = problem.layer, len(problem.layer["x"]) - 2
    if problem.operation == "conv":
        return partial(getattr(functional, f"conv{axes}d"), **convolution_settings(layer))
    if problem.operation == "dropout":
        whole = layer.get("noise_shape", layer["x"]) == layer["x"]
        return partial(getattr(functional, "dropout" if whole else f"dropout{axes}d"), p=layer["p"])
    pool = getattr(functional, f"{layer['mode']}_pool{axes}d")
    if "out" in layer:
        return partial(pool, output_size=layer["out"])
    names = {"window": "kernel_size", "pad": "padding", "ceil": "ceil_mode"}
    names |= {"stride": "stride", "dilation": "dilation", "count_pad": "count_include_pad"}
    return partial(pool, **{name: layer[key] for key, name in names.items() if key in layer})


def convolution_settings(layer: Layer) -> dict[str, object]:
    names = {"stride": "stride", "pad": "padding", "dilation": "dilation", "groups": "groups"}
    return {name: layer[key] for key, name in names.items() if key in layer}


def operands(problem: Problem, device: str) -> list[Tensor]:
    """x, any weights, and dy."""
    shapes = [problem.layer[key] for key in ("x", "w") if key in problem.layer]
    function = layer_function(problem, torch.nn.functional)
    shapes.append(function(*(torch.empty(shape, device="meta") for shape in shapes)).shape)
    dtype = DTYPES.get(problem.type, torch.float32)
    if problem.layout == "first":
        return [torch.randn(shape, dtype=dtype, device=device) for shape in shapes]
    return [
        torch.randn(first, *rest, channels, dtype=dtype, device=device).movedim(-1, 1)
        for first, channels, *rest in shapes
    ]


def call_of(problem: Problem, library: Library, tensors: list[Tensor]) -> Call:
    function = layer_function(problem, library[0])
    *inputs, dy = tensors
    if problem.direction in ("fprop", "forward"):
        return partial(function, *inputs)
    if problem.direction == "training":

        def step() -> Tensor:
            x = inputs[0].detach().requires_grad_()
            return torch.autograd.grad(function(x), x, dy)[0]

        return step
    x, w = inputs
    name, settings = f"conv{x.dim() - 2}d", convolution_settings(problem.layer)
    if problem.direction == "dgrad":
        return partial(getattr(library[1], f"{name}_input"), x.shape, w, dy, **settings)
    return partial(getattr(library[1], f"{name}_weight"), x, w.shape, dy, **settings)


def is_right(problem: Problem, tensors: list[Tensor], ours: Tensor, theirs: Tensor) -> bool:
    def is_near(right: Tensor, tolerance: float = TOLERANCES[problem.type]) -> bool:
        scale = right.nan_to_num(0, 0, 0).abs().max().item()
        return torch.allclose(ours.to(right.dtype), right, rtol=0, atol=tolerance * scale)

    if problem.operation == "dropout":
        kept = tensors[0 if problem.direction == "forward" else 1] / (1 - problem.layer["p"])
        draws = math.prod(problem.layer.get("noise_shape") or problem.layer["x"])
        dropped = (ours == 0).sum().item() / ours.numel()
        is_fair = abs(dropped - problem.layer["p"]) < 3 / math.sqrt(draws) + 1e-3
        return is_fair and is_near(kept * (ours != 0))
    # PyTorch rounds too, so f64 settles a disagreement.
    exact = (each.double().contiguous() for each in tensors)
    return is_near(theirs) or is_near(call_of(problem, THEIRS, list(exact))())


def cpu_timer(call: Call) -> Callable[[], float]:
    # One thread's own time is not stretched by other work on the machine.
    clock = time.process_time if torch.get_num_threads() == 1 else time.perf_counter

    def microseconds() -> float:
        start = clock()
        call()
        return 1e6 * (clock() - start)

    return microseconds


def gpu_timer(call: Call) -> Callable[[], float]:
    repeats = max(1, min(10, int(1e3 / gpu_microseconds(call, rounds=1))))
    replay = captured(lambda: [call().shape for _ in range(repeats)], warm_ups=1)
    return lambda: gpu_microseconds(replay, rounds=1) / repeats


def run_alone(problem: Problem, device: str, is_ours: bool) -> None:
    allow_tf32(problem)
    call = call_of(problem, OURS if is_ours else THEIRS, operands(problem, device))
    for _ in range(1 if is_ours else 3):
        call().sum().item()


def allow_tf32(problem: Problem) -> None:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = problem.type == "tf32"


def measure(problem: Problem, device: str) -> Problem:
    allow_tf32(problem)
    tensors = operands(problem, device)
    ours, theirs = (call_of(problem, library, tensors) for library in (OURS, THEIRS))
    if not is_right(problem, tensors, ours(), theirs()):
        return replace(problem, fault="wrong")
    timers = [(gpu_timer if device == "cuda" else cpu_timer)(call) for call in (ours, theirs)]
    rounds: list[list[float]] = []
    while len(rounds) < (7 if sum(map(sum, rounds)) < 5e4 else 2):
        rounds.append([timer() for timer in timers])
    us, pytorch_us = map(min, zip(*rounds, strict=True))
    return replace(problem, us=us, pytorch_us=pytorch_us)


def prepare(options: argparse.Namespace) -> None:
    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    torch.backends.cudnn.benchmark = True


def workers(count: int, options: argparse.Namespace) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, get_context("spawn"), prepare, (options,))


def compile_all(problems: list[Problem], options: argparse.Namespace) -> None:
    """Fills the disk cache side by side. What fails here fails again when it is measured."""
    with workers(options.compilers, options) as pool:
        for problem in problems:
            pool.submit(run_alone, problem, options.device, is_ours=True)


def measure_all(problems: Iterator[Problem], options: argparse.Namespace) -> Iterator[Problem]:
    """In another process, which is replaced after a fault: some problems crash PyTorch."""
    start = partial(workers, 1, options)
    worker = start()
    for problem in problems:
        try:
            yield worker.submit(measure, problem, options.device).result()
        except Exception as error:
            worker.shutdown()
            with start() as alone:
                is_theirs = alone.submit(run_alone, problem, options.device, False).exception()
            yield replace(problem, fault=f"{'PyTorch ' * bool(is_theirs)}failed ({error!r:.200})")
            worker = start()
    worker.shutdown()


def report(problems: list[Problem], worst: int) -> str:
    timed = sorted((each for each in problems if not each.fault), key=lambda each: each.speed)
    lines = [str(each) for each in timed[:worst] + [each for each in problems if each.fault]]
    if speeds := [each.speed for each in timed]:
        lines.append(
            f"{len(timed)} of {len(problems)} timed: mean {statistics.geometric_mean(speeds):.2f}x,"
            f" worst {speeds[0]:.3f}x, {statistics.mean(s < 0.5 for s in speeds):.1%} below 0.5x"
        )
    return "\n".join(lines)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=list(MOST_WORK), default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--operations", nargs="+", choices=list(PASSES), default=list(PASSES))
    parser.add_argument("--types", nargs="+", choices=list(TOLERANCES), default=["f32"])
    parser.add_argument("--work", type=float, help="the most multiply-adds in a random problem")
    parser.add_argument("--suite", type=Path, help="take its layers, and not random ones")
    parser.add_argument("--batch-divisor", type=int, default=1, help="for a suite's layers")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no problem later")
    parser.add_argument("--threads", type=int, default=1, help="of the CPU, for each side")
    parser.add_argument("--compilers", type=int, default=4, help="processes that compile first")
    parser.add_argument("--worst", type=int, default=20, help="how many to list")
    parser.add_argument("--verbose", action="store_true", help="list each as it is measured")
    parser.add_argument("--output", type=Path, help="write every problem there, as JSON")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    deadline = time.monotonic() + options.seconds
    drawn = list((suite_problems if options.suite else random_problems)(options))
    if options.device == "cuda":
        compile_all(drawn, options)
    problems: list[Problem] = []
    in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, drawn)
    for problem in measure_all(in_time, options):
        problems.append(problem)
        if options.verbose:
            print(problem, file=sys.stderr, flush=True)
    if options.output:
        options.output.write_text(json.dumps(list(map(asdict, problems)), indent=1) + "\n")
    print(report(problems, options.worst))
    sys.exit(any(each.fault and not each.fault.startswith("PyTorch") for each in problems))


if __name__ == "__main__":
    main()
