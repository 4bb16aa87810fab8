"""Layers that are left to PyTorch for speed. The CPU runs them, and a target's models decide."""

import copy
import re

import pytest
import torch
from torch import nn

import sailfin
import sailfin.torch
from sailfin import _core
from sailfin.torch import _vendor
from sailfin.torch import functional as sf
from sailfin.torch._dispatch import plans
from support import channels_last, served
from test_torch_enable import our_python_in

# Its matrix instructions are eight times as fast as its others, for float16 alone.
TURING = "sm_75"


@pytest.fixture
def judge_as(monkeypatch):
    """On a card of one multiprocessor, a small layer takes as long as a large one would."""

    def start(architecture):
        plans.clear()
        torch.compiler.reset()
        handle = _core.Handle.for_target(architecture, 1)
        monkeypatch.setattr(_vendor, "_gpu_of", lambda _: handle)

    yield start
    plans.clear()


def dense(dtype=torch.float16):
    return nn.Conv2d(64, 64, 3, padding=1, bias=False).to(dtype, memory_format=torch.channels_last)


def image(dtype=torch.float16, side=6):
    return channels_last(torch.randn(2, 64, side, side, dtype=dtype))


def step(model, x):
    x = x.detach().requires_grad_()
    y = model(x)
    return y, *torch.autograd.grad(y, (x, *model.parameters()), y.detach().cos())


def counts(function, *arguments):
    """Runs and fallbacks, and the result."""
    before = sailfin.stats()
    result = function(*arguments)
    after = sailfin.stats()
    assert after["compiles"] == before["compiles"]
    return (after["runs"] - before["runs"], after["fallbacks"] - before["fallbacks"]), result


def test_a_dense_layer_is_pytorchs_in_both_passes(judge_as, monkeypatch, capsys):
    judge_as(TURING)
    monkeypatch.setenv("SAILFIN_LOG", "1")
    layer, x = dense(), image()
    expected = step(layer, x)
    with sailfin.torch.enable():
        for _ in range(2):
            counted, actual = counts(step, layer, x)
            assert counted == (0, 2)
            torch.testing.assert_close(actual, expected, rtol=0, atol=0)
        assert not our_python_in(lambda: step(layer, x))
    reason = r"(\w+) falls back: on sm_75, PyTorch's library is modelled at \d+ us"
    assert re.findall(reason, capsys.readouterr().err) == ["convolution", "convolution_backward"]


@pytest.mark.parametrize(
    ("architecture", "dtype", "falls_back"),
    [
        ("sm_90a", torch.float16, False),
        ("gfx1030", torch.float16, False),
        (TURING, torch.bfloat16, False),
        (TURING, torch.float32, False),
        ("sm_100", torch.bfloat16, True),
        ("gfx942", torch.bfloat16, True),
        ("gfx942", torch.float64, False),
    ],
    ids=str,
)
def test_the_card_and_the_type_decide(judge_as, architecture, dtype, falls_back):
    judge_as(architecture)
    with sailfin.torch.enable():
        assert counts(dense(dtype), image(dtype, side=12))[0] == (1 - falls_back, falls_back)


def test_strict_and_functional_run_ours_whatever_came_before(judge_as):
    judge_as(TURING)
    layer, x = dense(), image()
    for strict in (True, False, True, False):
        with sailfin.torch.enable(strict=strict):
            assert counts(step, layer, x)[0] == ((2, 0) if strict else (0, 2))
            with served():
                sf.conv2d(x, layer.weight, padding=1).sum().backward()


def test_a_library_that_is_switched_off_gets_nothing(judge_as, switch):
    judge_as(TURING)
    layer, x = dense(), image()
    with sailfin.torch.enable():
        assert counts(layer, x)[0] == (0, 1)
        switch(torch.backends.cudnn, "enabled", False)
        assert counts(layer, x)[0] == (1, 0)


def test_the_compiler_cuts_only_at_layers_that_gain(judge_as):
    judge_as(TURING)
    depthwise = nn.Conv2d(64, 64, 3, groups=64)
    model = nn.Sequential(depthwise, nn.Tanh(), copy.deepcopy(depthwise), dense(), depthwise)
    model, x = model.to(torch.float16, memory_format=torch.channels_last), image(side=12)
    expected = step(model, x)
    compiled = torch.compile(model, backend="sailfin", fullgraph=True)
    # A region on each side of the dense layer, in each pass.
    for fallbacks in (2, 0):
        counted, actual = counts(step, compiled, x)
        assert counted == (4, fallbacks)
    for ours, theirs in zip(actual, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0.01 * theirs.abs().max().item())

    torch.compiler.reset()
    with torch.no_grad(), sailfin.torch.enable(strict=True):
        assert counts(compiled, x)[0] == (1, 0)


def test_a_gpu_is_judged_as_itself(cuda):
    layer = nn.Conv2d(256, 256, 3).to(cuda, torch.float16, memory_format=torch.channels_last)
    x = channels_last(torch.randn(64, 256, 28, 28, dtype=torch.float16, device=cuda))
    graph = sailfin.Graph()
    graph.output(graph.conv(graph.input("x", x), graph.input("w", layer.weight.detach())))
    plan = graph.build("hip" if torch.version.hip else "cuda")
    (ours,), (theirs,) = plan.microseconds, plan.vendor_microseconds
    assert ours > 0
    with sailfin.torch.enable():
        before = sailfin.stats()["fallbacks"]
        layer(x)
    if theirs == 0 or ours > 3 * theirs:
        assert sailfin.stats()["fallbacks"] - before == (theirs > 0)
