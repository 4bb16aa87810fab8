"""sailfin.torch.functional gives what torch.nn.functional gives."""

import inspect
import math
import pickle
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sailfin
from sailfin.torch import functional as sf
from support import as_tuple, assert_same, channels_last, check_against_pytorch, served

CALLS = [
    ("max_pool", (2,), {}),
    ("max_pool", (3, 2, 1), {"ceil_mode": True}),
    ("max_pool", (3,), {"stride": 1, "padding": 1, "dilation": 2, "return_indices": True}),
    ("avg_pool", (2,), {}),
    ("avg_pool", (3, 2, 1, True, False), {}),
    ("lp_pool", (2, 3, 2), {}),
    ("adaptive_avg_pool", (1,), {}),
    ("adaptive_avg_pool", (4,), {}),
    ("adaptive_max_pool", (1,), {}),
    ("adaptive_max_pool", (5, True), {}),
]
each_call = pytest.mark.parametrize(("family", "args", "kwargs"), CALLS, ids=str)
each_rank = pytest.mark.parametrize("axes", [1, 2, 3])

LAYOUTS = {
    "contiguous": lambda x: x,
    "channels last": channels_last,
    "unbatched": lambda x: x[0],
    "unbatched channels last": lambda x: channels_last(x)[0],
    "sliced": lambda x: x[:, 1:, 1:],
    "sliced channels last": lambda x: channels_last(x)[:, 1:, 1:],
    "one channel": lambda x: channels_last(x[:, :1]),
    "broadcast": lambda x: x[:1].expand_as(x),
    "misaligned": lambda x: x.new_empty(x.numel() + 1)[1:].view_as(x).copy_(x),
}


def sample(axes, device="cpu", dtype=torch.float32, channels=8):
    return torch.randn(2, channels, *(9, 8, 7)[:axes], device=device).to(dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
@each_rank
@each_call
def test_values_gradients_and_formats(device, family, args, kwargs, axes, layout):
    x = LAYOUTS[layout](sample(axes, device))
    check_against_pytorch(f"{family}{axes}d", x, *args, **kwargs)


@pytest.mark.parametrize("layout", ["contiguous", "channels last"])
@pytest.mark.parametrize(
    "make_dy",
    [
        lambda y: torch.randn_like(y).contiguous(),
        lambda y: channels_last(torch.randn_like(y)),
        lambda y: y.new_full((), 3).expand_as(y),
        lambda y: torch.cat([y.detach(), torch.randn_like(y)], 1)[:, y.shape[1] :],
    ],
    ids=["contiguous", "channels last", "broadcast", "sliced"],
)
@each_call
def test_any_layout_of_dy(device, family, args, kwargs, make_dy, layout):
    x = LAYOUTS[layout](sample(2, device))
    check_against_pytorch(f"{family}2d", x, *args, make_dy=make_dy, **kwargs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
@each_call
def test_types_are_rounded_once(device, family, args, kwargs, dtype):
    x = channels_last(sample(2, device, dtype)).requires_grad_()
    wide = x.detach().cpu().double().requires_grad_()
    expected = as_tuple(getattr(F, f"{family}2d")(wide, *args, **kwargs))[0]
    dy = torch.rand_like(expected).to(dtype)
    with served():
        y = as_tuple(getattr(sf, f"{family}2d")(x, *args, **kwargs))[0]
        y.backward(dy.to(device))
    expected.backward(dy.double())
    assert_same(y.cpu(), expected.to(dtype))
    # Lp's gradient starts from a y that was already rounded.
    torch.testing.assert_close(
        x.grad.cpu(), wide.grad.to(dtype), rtol=4 * torch.finfo(dtype).eps, atol=1e-6
    )


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8], ids=str)
def test_max_of_bytes(device, dtype):
    x = torch.randint(-128, 128, (2, 8, 9, 9)).to(dtype)
    with served():
        y, indices = sf.max_pool2d(x.to(device), 3, 2, 1, return_indices=True)
    assert_same((y.cpu(), indices.cpu()), F.max_pool2d(x, 3, 2, 1, return_indices=True))


def test_ties_infinities_and_nan(device):
    x = torch.randint(0, 4, (2, 8, 9, 9), device=device).float()
    x[0, 0], x[1, 1, 3, 3] = -math.inf, math.nan
    check_against_pytorch("max_pool2d", x, 3, 2, 1, return_indices=True)
    check_against_pytorch("max_pool2d", x, 3, 2, 1)


@each_rank
@each_call
def test_empty_batch(device, family, args, kwargs, axes):
    x = sample(axes, device)[:0].requires_grad_()
    expected = getattr(F, f"{family}{axes}d")(x.detach().cpu(), *args, **kwargs)
    results = as_tuple(getattr(sf, f"{family}{axes}d")(x, *args, **kwargs))
    assert_same(tuple(each.cpu() for each in results), expected)
    results[0].sum().backward()
    assert x.grad.shape == x.shape


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("max_pool2d", ([3, 2], [], [1], (1, 2))),
        ("max_pool2d", (np.int64(2), torch.Size([1, 2]))),
        ("avg_pool2d", ((3, 2), (1, 2), (1, 0), False, True, -7)),
        ("adaptive_avg_pool2d", ((None, 3),)),
        ("adaptive_max_pool2d", ([11, None],)),
    ],
    ids=str,
)
def test_forms_of_arguments(device, name, args):
    check_against_pytorch(name, sample(2, device), *args)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("p", [1, 2, 2.0, 3, 4, 1.5, -2, math.inf, -math.inf])
@each_rank
def test_lp_quirks(device, axes, p, ceil_mode):
    x = sample(axes, device, torch.float64)
    x[0, 0] = 0
    check_against_pytorch(f"lp_pool{axes}d", x, p, 2, ceil_mode=ceil_mode)


@each_call
def test_results_may_be_overwritten(family, args, kwargs):
    x = sample(2).requires_grad_()
    ours, theirs = (
        torch.autograd.grad(as_tuple(pool(x, *args, **kwargs))[0].mul_(2).sum(), x)
        for pool in (getattr(sf, f"{family}2d"), getattr(F, f"{family}2d"))
    )
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@each_rank
@each_call
def test_autocast(device, family, args, kwargs, axes, dtype):
    x = sample(axes, device, dtype)
    with torch.autocast(device, torch.bfloat16):
        expected = getattr(F, f"{family}{axes}d")(x, *args, **kwargs)
        with served():
            result = getattr(sf, f"{family}{axes}d")(x, *args, **kwargs)
    assert_same(result, expected, rtol=0.02, atol=0.02)


@each_rank
@each_call
def test_double_backward(device, family, args, kwargs, axes):
    x = channels_last(sample(axes, dtype=torch.float64))
    weights = torch.randn_like(x)

    def second_derivative(pool, x):
        x = x.detach().requires_grad_()
        y = as_tuple(pool(x, *args, **kwargs))[0]
        (dx,) = torch.autograd.grad(y.pow(3).sum(), x, create_graph=True)
        return torch.autograd.grad((dx.cpu() * weights).sum(), x)

    with served():
        result = second_derivative(getattr(sf, f"{family}{axes}d"), x.to(device))
    expected = second_derivative(getattr(F, f"{family}{axes}d"), x)
    torch.testing.assert_close(result, expected, check_device=False)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@each_call
def test_gradcheck(family, args, kwargs):
    x = torch.randn(1, 5, 6, dtype=torch.float64, requires_grad=True)

    def pool(x):
        return getattr(sf, f"{family}2d")(x, *args, **kwargs)

    assert torch.autograd.gradcheck(pool, x, check_batched_grad=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(pool, x, fast_mode=True)


@pytest.mark.parametrize(
    ("name", "shape", "args"),
    [
        ("max_pool2d", (1, 1, 8, 8), (0,)),
        ("max_pool2d", (1, 1, 8, 8), (2, 0)),
        ("max_pool2d", (1, 1, 8, 8), (2, 2, 2)),
        ("max_pool2d", (1, 1, 8, 8), (2, 2, -1)),
        ("max_pool2d", (1, 1, 8, 8), (3, 1, 2, 2)),
        ("max_pool2d", (1, 1, 8, 8), (2, 2, 0, 0)),
        ("max_pool2d", (1, 1, 8, 8), (9,)),
        ("max_pool2d", (1, 1, 8, 8), ((2, 2, 2),)),
        ("max_pool2d", (1, 1, 8, 8), (2.0,)),
        ("max_pool2d", (1, 1, 8, 8), (2, 2, 0, 1, 1)),
        ("max_pool2d", (1, 1, 8, 8), (2**70,)),
        ("max_pool2d", (8, 8), (2,)),
        ("max_pool2d", (1, 0, 8, 8), (2,)),
        ("max_pool1d", (1, 1, 8, 8), (2,)),
        ("avg_pool2d", (1, 1, 8, 8), (2, 2, 0, False, True, 0)),
        ("avg_pool2d", (1, 1, 0, 8), (2,)),
        ("avg_pool3d", (1, 1, 2, 2, 2), (3, 1, 1)),
        ("lp_pool2d", (1, 1, 8, 8), (0, 2)),
        ("lp_pool2d", (1, 1, 8, 8), (2, (2,))),
        ("adaptive_avg_pool2d", (1, 1, 8, 8), (-1,)),
        ("adaptive_avg_pool2d", (1, 1, 8, 8), ((2,),)),
        ("adaptive_max_pool1d", (1, 1, 8), ((None,),)),
    ],
    ids=str,
)
def test_errors_are_pytorchs(device, name, shape, args):
    x = torch.zeros(shape, device=device)
    with pytest.raises((RuntimeError, TypeError, ValueError, ZeroDivisionError)) as expected:
        getattr(F, name)(x, *args)
    before = sailfin.stats()
    with pytest.raises(expected.type, match=re.escape(str(expected.value).splitlines()[0])):
        getattr(sf, name)(x, *args)
    assert sailfin.stats()["fallbacks"] == before["fallbacks"]


@pytest.mark.parametrize("name", sf.__all__)
def test_signatures(name):
    # Most of PyTorch's have no signature to inspect, but each docstring starts with one.
    theirs = getattr(F, name)
    documented = re.search(rf"{name}\((.*?)\)", theirs.__doc__)
    if documented:
        expected = [each.split("=")[0].strip() for each in documented[1].split(",")]
    else:
        expected = list(inspect.signature(theirs).parameters)
    assert list(inspect.signature(getattr(sf, name)).parameters) == expected
    assert pickle.loads(pickle.dumps(getattr(sf, name))).__name__ == name
