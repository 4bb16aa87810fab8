"""The reference engine, which every other is tested against, is itself tested against PyTorch."""

import math

import pytest
import torch
import torch.nn.functional as F

import sailfin

hypothesis = pytest.importorskip("hypothesis", reason="hypothesis is not installed")
st = hypothesis.strategies
seeded = hypothesis.settings(derandomize=True, database=None, deadline=None, max_examples=200)


@st.composite
def inputs(draw, extents, *, special=False):
    shape = draw(st.integers(1, 2)), draw(st.integers(1, 3)), *extents
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**31)))
    # Few values, so that ties are common.
    x = torch.randint(-4, 5, shape, generator=generator).double()
    if special and draw(st.booleans()):
        x[x == 4], x[x <= -2] = math.nan, -math.inf
    return x


@st.composite
def sliding(draw, *, dilated=False, padded=True):
    axes = []
    for _ in range(draw(st.integers(1, 3))):
        window = draw(st.integers(1, 4))
        dilation = draw(st.integers(1, 3 if dilated else 1))
        pad = draw(st.integers(0, window // 2 if padded else 0))
        extent = (window - 1) * dilation + draw(st.integers(1, 7))
        axes.append((extent, window, draw(st.integers(1, 4)), pad, dilation))
    return tuple(zip(*axes, strict=True))


def compare(x, pytorch, mode, window=None, **options):
    plan = sailfin.PoolingPlan(x, mode, window, engine="reference", **options)
    leaf = x.clone().requires_grad_()
    expected, y = pytorch(leaf), plan.forward(x)
    saved = [{"x": x, "y": y}]
    if mode == "max":
        (expected, expected_indices), (y, indices) = expected, y
        assert torch.equal(torch.from_dlpack(indices), expected_indices)
        saved = [{"indices": indices}, {"x": x}]
    torch.testing.assert_close(torch.from_dlpack(y), expected.detach(), equal_nan=True)

    dy = torch.randn_like(expected)
    expected.backward(dy)
    for each in saved:
        torch.testing.assert_close(torch.from_dlpack(plan.backward(dy, **each)), leaf.grad)


@seeded
@hypothesis.given(st.data(), sliding(dilated=True), st.booleans())
def test_max(data, geometry, ceil_mode):
    extents, window, stride, pad, dilation = geometry
    pytorch = getattr(F, f"max_pool{len(extents)}d")
    compare(
        data.draw(inputs(extents, special=True)),
        lambda x: pytorch(x, window, stride, pad, dilation, ceil_mode, return_indices=True),
        "max",
        window,
        stride=stride,
        pad=pad,
        dilation=dilation,
        ceil_mode=ceil_mode,
        indices="pytorch",
    )


@seeded
@hypothesis.given(
    st.data(), sliding(), st.booleans(), st.booleans(), st.sampled_from([None, 3, -2])
)
def test_average(data, geometry, ceil_mode, count_pads, divisor):
    extents, window, stride, pad, _ = geometry
    pytorch = getattr(F, f"avg_pool{len(extents)}d")
    override = [divisor] if divisor and len(extents) > 1 else []
    compare(
        data.draw(inputs(extents)),
        lambda x: pytorch(x, window, stride, pad, ceil_mode, count_pads, *override),
        "average",
        window,
        stride=stride,
        pad=pad,
        ceil_mode=ceil_mode,
        count_pads=count_pads,
        divisor=divisor if override else None,
    )


@seeded
@hypothesis.given(st.data(), sliding(padded=False), st.sampled_from([0.5, 1, 2, 3, 4.5]))
def test_lp(data, geometry, p):
    extents, window, stride, _, _ = geometry
    pytorch = getattr(F, f"lp_pool{len(extents)}d")
    size = window if len(extents) > 1 else window[0]
    # PyTorch takes no magnitudes, and for p below 1 has no gradient at zero.
    x = data.draw(inputs(extents)) + 0.5
    compare(x, lambda x: pytorch(x.abs(), p, size, stride), "lp", window, stride=stride, p=p)


@seeded
@hypothesis.given(
    st.data(), st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=3)
)
def test_adaptive(data, axes):
    extents, output = zip(*axes, strict=True)
    x = data.draw(inputs(extents))
    average, maximum = (getattr(F, f"adaptive_{mode}_pool{len(axes)}d") for mode in ("avg", "max"))
    compare(x, lambda x: average(x, output), "average", adaptive=output)
    compare(x, lambda x: maximum(x, output, True), "max", adaptive=output, indices="pytorch")
