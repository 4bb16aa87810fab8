import os
import subprocess
import sys
from contextlib import contextmanager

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


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_same(ours, theirs, **tolerance):
    """In values, type, device and the strides that matter."""
    for a, b in zip(as_tuple(ours), as_tuple(theirs), strict=True):
        torch.testing.assert_close(a, b, equal_nan=True, **tolerance)
        if a.numel():
            assert significant_strides(a) == significant_strides(b)


def significant_strides(x):
    return [stride for extent, stride in zip(x.shape, x.stride(), strict=True) if extent > 1]


def check_against_pytorch(name, x, *args, make_dy=torch.randn_like, **kwargs):
    with served():
        result = getattr(sf, name)(x, *args, **kwargs)
    assert_same(result, getattr(F, name)(x, *args, **kwargs))

    x = x.detach().requires_grad_()
    expected = getattr(F, name)(x, *args, **kwargs)
    dy = make_dy(as_tuple(expected)[0])
    with served():
        result = getattr(sf, name)(x, *args, **kwargs)
        (dx,) = torch.autograd.grad(as_tuple(result)[0], x, dy)
    assert_same(result, expected)
    (expected_dx,) = torch.autograd.grad(as_tuple(expected)[0], x, dy)
    torch.testing.assert_close(dx, expected_dx, equal_nan=True)


def run_python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def logged_kernels(log):
    """From the lines that SAILFIN_LOG prints for each plan."""
    return [line.rpartition(" -> ")[2] for line in log.splitlines() if " -> " in line]
