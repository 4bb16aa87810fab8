"""A pass that is run again gives what it gave before, whatever was switched in between."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import Function, forward_ad
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)
from torch.utils.flop_counter import FlopCounterMode

import sailfin
import sailfin.torch
from sailfin.torch import functional as sf
from support import served


def generator_of(x):
    return torch.cuda.default_generators[x.device.index] if x.is_cuda else torch.default_generator


def replay(function, x, state, dy):
    with torch.random.fork_rng([x.device] if x.is_cuda else []), torch.enable_grad():
        generator_of(x).set_state(state)
        return torch.autograd.grad(function(x), x, dy)[0]


# Each of these runs the first pass, and returns y and a function that leaves x's gradient.


def checkpointed(function, x, **settings):
    y = checkpoint(function, x, **settings)
    return y, y.sum().backward


def selective(function, x, policy):
    contexts = partial(create_selective_checkpoint_contexts, lambda *_, **__: policy)
    return checkpointed(function, x, use_reentrant=False, context_fn=contexts)


class Recomputed(Function):
    """As in reversible networks and DeepSpeed."""

    @staticmethod
    def forward(ctx, function, x):
        ctx.replay = partial(replay, function, x, generator_of(x).get_state())
        return function(x)

    @staticmethod
    def backward(ctx, dy):
        return None, ctx.replay(dy)


def home_made(function, x):
    y = Recomputed.apply(function, x)
    return y, y.sum().backward


def gradient_cache(function, x, *, in_a_hook):
    """As in contrastive training: first with no graph, and again when dy is known."""
    state = generator_of(x).get_state()
    with torch.no_grad():
        y = function(x)

    def second_pass(dy):
        x.grad = replay(function, x, state, dy)

    if not in_a_hook:
        return y, partial(second_pass, torch.ones_like(y))
    y.requires_grad_().register_hook(second_pass)
    return y, y.sum().backward


SCHEMES = {
    "reentrant": partial(checkpointed, use_reentrant=True),
    "non-reentrant": partial(checkpointed, use_reentrant=False),
    "selective": partial(selective, policy=CheckpointPolicy.PREFER_RECOMPUTE),
    "home-made": home_made,
    "gradient cache": partial(gradient_cache, in_a_hook=False),
    "gradient cache in a hook": partial(gradient_cache, in_a_hook=True),
}
STATES = {
    "off": nullcontext,
    "on": partial(sailfin.torch.enable, strict=True),
    "mode": partial(FlopCounterMode, display=False),
    "forward AD": forward_ad.dual_level,
}
SWITCHES = [
    ("on", "on"),
    *(pair for other in STATES if other != "off" for pair in ((other, "off"), ("off", other))),
]


@pytest.mark.parametrize(("first", "second"), SWITCHES)
@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("module", [F, sf], ids=["stock", "functional"])
def test_both_passes_have_one_mask(device, module, scheme, first, second):
    def layer(x):
        return module.dropout(module.dropout1d(module.dropout(x, 0.2), 0.2), 0.2, inplace=True) ** 2

    x = torch.ones(30, 10, dtype=torch.float64, device=device, requires_grad=True)
    with STATES[first]():
        y, backward = SCHEMES[scheme](layer, x)
    with STATES[second]():
        backward()
    assert 0.2 < (y == 0).double().mean() < 0.8
    torch.testing.assert_close(x.grad, 2 * y)


def test_enable_leaves_the_random_stream_alone(device):
    def draws():
        torch.manual_seed(3)
        x = torch.ones(4, 8, 5, 5, device=device)
        return F.dropout(x), F.dropout2d(x), F.fractional_max_pool2d(x.cumsum(2), 2, 3), x.normal_()

    with sailfin.torch.enable(strict=True):
        actual = draws()
    torch.testing.assert_close(actual, draws(), rtol=0, atol=0)


LAYERS = {
    "max_pool1d": lambda f, x: f.max_pool1d(x[0], 2),
    "max_pool2d": lambda f, x: f.max_pool2d(x, 3, 2, 1),
    "max_pool3d": lambda f, x: f.max_pool3d(x, 2),
    "avg_pool1d": lambda f, x: f.avg_pool1d(x[0], 2),
    "avg_pool2d": lambda f, x: f.avg_pool2d(x, 3, 1, 1),
    "avg_pool3d": lambda f, x: f.avg_pool3d(x, 2),
    "lp_pool2d": lambda f, x: f.lp_pool2d(x, 2, 2),
    "adaptive_avg_pool2d": lambda f, x: f.adaptive_avg_pool2d(f.adaptive_avg_pool2d(x, 4) ** 2, 1),
    "adaptive_avg_pool3d": lambda f, x: f.adaptive_avg_pool3d(x, 2),
    "adaptive_max_pool2d": lambda f, x: f.adaptive_max_pool2d(x, 4),
    "fractional_max_pool2d": lambda f, x: f.fractional_max_pool2d(x, 2, 4),
    "max_unpool2d": lambda f, x: f.max_unpool2d(*f.max_pool2d(x, 2, return_indices=True), 2),
    "conv2d": lambda f, x: f.conv2d(x, x[..., :2, :2] / 4, padding="same"),
    "batch_norm": lambda f, x: f.batch_norm(x, None, None, x[0, :, 0, 0], training=True),
}


def checkpointed_gradient(module, layer, x, first, second):
    torch.manual_seed(1)
    with first():
        y = checkpoint(lambda x: LAYERS[layer](module, x.sin()).sin(), x, use_reentrant=False)
    with second():
        return torch.autograd.grad(y.sum(), x)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("first", "second"), SWITCHES[:3])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_pass_can_use_what_the_other_saved(device, layer, first, second):
    x = torch.randn(2, 3, 6, 6, dtype=torch.float64, device=device, requires_grad=True)
    with served():
        actual = checkpointed_gradient(F, layer, x, STATES[first], STATES[second])
    torch.testing.assert_close(actual, checkpointed_gradient(F, layer, x, nullcontext, nullcontext))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("first", "second"), [("mode", "off"), ("off", "mode"), ("off", "off")])
@pytest.mark.parametrize("layer", LAYERS)
def test_so_can_one_that_calls_our_functions(device, layer, first, second):
    x = torch.randn(2, 3, 6, 6, dtype=torch.float64, device=device, requires_grad=True)
    actual = checkpointed_gradient(sf, layer, x, STATES[first], STATES[second])
    torch.testing.assert_close(actual, checkpointed_gradient(F, layer, x, nullcontext, nullcontext))


@pytest.mark.parametrize("layer", ["max_pool2d", "batch_norm"])
def test_a_checkpoint_still_frees_what_our_functions_read(layer):
    storages = []

    def block(x):
        x = x.sin()
        storages.append(StorageWeakRef(x.untyped_storage()))
        return (
            sf.max_pool2d(x, 2)
            if layer == "max_pool2d"
            else sf.batch_norm(x, None, None, training=True)
        )

    y = checkpoint(block, torch.randn(2, 3, 6, 6, requires_grad=True), use_reentrant=False)
    assert storages[0].expired()
    y.sum().backward()


def test_checkpointed_pooling_keeps_its_own_backward_pass(device):
    x = torch.randn(2, 3, 6, 6, device=device, requires_grad=True)
    before = sailfin.stats()["runs"]
    checkpointed_gradient(F, "adaptive_avg_pool3d", x, STATES["on"], STATES["on"])
    assert sailfin.stats()["runs"] == before + 3


@pytest.mark.parametrize("backend", ["inductor", "sailfin"])
def test_a_function_compiled_on_each_side_of_a_scope(device, backend):
    """The first pass has no gradients, so the second is compiled by itself."""
    torch.compiler.reset()
    layer = torch.compile(lambda x: F.dropout(x) * x, backend=backend)
    x = torch.ones(200, device=device, requires_grad=True)
    with sailfin.torch.enable(strict=True):
        y = checkpoint(layer, x, use_reentrant=True)
    y.sum().backward()
    assert torch.equal(x.grad, 2 * y)
