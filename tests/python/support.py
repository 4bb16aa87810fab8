import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F

import sailfin
from sailfin.torch import functional as sf


@contextmanager
def served():
    """The block runs on sailfin, and hands nothing back to PyTorch."""
    before = sailfin.stats()
    yield
    after = sailfin.stats()
    assert after["runs"] > before["runs"]
    assert after["fallbacks"] == before["fallbacks"]


@contextmanager
def refused(pattern, status=sailfin.Status.BAD_ARGUMENT):
    with pytest.raises(sailfin.Error, match=pattern) as refusal:
        yield refusal
    assert refusal.value.status == status


@contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_same(ours, theirs, **tolerance):
    for a, b in zip(as_tuple(ours), as_tuple(theirs), strict=True):
        torch.testing.assert_close(a, b, equal_nan=True, **tolerance)
        assert storage_of(a) == storage_of(b), f"{storage_of(a)} is not {storage_of(b)}"


def storage_of(x):
    """Its device, and the strides that matter."""
    axes = zip(x.shape, x.stride(), strict=True)
    return x.device, [stride for extent, stride in axes if extent > 1 and x.numel()]


def check_against_pytorch(name, x, *args, make_dy=torch.randn_like, **kwargs):
    """Formats are those of x's device, and values the CPU's, whose kernels agree across layouts."""
    for needs_grad in (False, True):
        x, on_cpu = (each.detach().requires_grad_(needs_grad) for each in (x, x.cpu()))
        with served():
            results = as_tuple(getattr(sf, name)(x, *args, **kwargs))
        stock = as_tuple(getattr(F, name)(x, *args, **kwargs))
        expected = as_tuple(getattr(F, name)(on_cpu, *args, **kwargs))
        assert list(map(storage_of, results)) == list(map(storage_of, stock))
        torch.testing.assert_close(results, expected, equal_nan=True, check_device=False)

    dy = make_dy(stock[0])
    with served():
        dx = torch.autograd.grad(results[0], x, dy)
    expected_dx = torch.autograd.grad(expected[0], on_cpu, dy.cpu())
    torch.testing.assert_close(dx, expected_dx, equal_nan=True, check_device=False)


def evaluate(device, define, *arrays, **options):
    """The results of define(graph, *inputs), as PyTorch's tensors."""
    graph = sailfin.Graph()
    inputs = {graph.input(f"input{i}", each): each.detach() for i, each in enumerate(arrays)}
    outputs = [graph.output(result) for result in define(graph, *inputs)]
    results = graph.build(device, **options).run(inputs)
    return [torch.from_dlpack(results[output]) for output in outputs]


def run(*command, **environment):
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def output_of(*command, **environment):
    return run(*command, **environment).stdout


def run_python(*arguments, **environment):
    return run(sys.executable, *arguments, **environment)


def logged_kernels(log):
    """From the lines that SAILFIN_LOG prints for each plan."""
    return [line.rpartition(" -> ")[2] for line in log.splitlines() if " -> " in line]
