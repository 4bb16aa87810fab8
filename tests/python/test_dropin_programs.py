"""Unmodified PyTorch and JAX under `sailfin run`, against themselves without it."""

import json
import sys

import pytest

from dropin_support import COMMAND
from support import run

PYTORCH = """
import json, sys, torch
from torch import nn
dtype, tf32, searches = getattr(torch, sys.argv[1]), sys.argv[2] == "tf32", sys.argv[3] == "search"
torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = tf32, searches
torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 32, 5, 2, 2), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3, groups=4),
    nn.BatchNorm2d(32), nn.SiLU(), nn.ConvTranspose2d(32, 16, 2, 2), nn.Conv2d(16, 10, 1),
    nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(10),
).cuda()
x, labels = torch.randn(16, 3, 32, 32).cuda(), torch.randint(10, (16,)).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.02)
def step(x):
    optimizer.zero_grad(set_to_none=False)
    with torch.autocast("cuda", dtype, dtype != torch.float32, cache_enabled=False):
        loss = nn.functional.cross_entropy(model(x), labels)
    loss.backward()
    optimizer.step()
    return loss.detach()
side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    losses = [step(each).item() for each in (x.to(memory_format=torch.channels_last), x, x)]
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    loss = step(x)
for _ in range(2):
    graph.replay()
    losses.append(loss.item())
fused = torch.cudnn_convolution_relu(x, model[0].weight, model[0].bias, [2, 2], [2, 2], [1, 1], 1)
print(json.dumps([*losses, model.eval()(x).std().item(), fused.mean().item()]))
"""
OTHERS = """
import json, torch
from torch.nn.attention import SDPBackend, sdpa_kernel
torch.manual_seed(0)
y = torch.nn.LSTM(16, 32, 2, dropout=0.5).cuda()(torch.randn(7, 4, 16).cuda())[0]
q = torch.randn(2, 4, 128, 64).cuda().half().requires_grad_()
with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
    z = torch.nn.functional.scaled_dot_product_attention(q, q, q)
(y.sum() + z.sum()).backward()
print(json.dumps([y.std().item(), z.std().item(), q.grad.std().item()]))
"""
JAX = """
import json, jax, optax
from flax import linen as nn
model = nn.Sequential([
    nn.Conv(32, (3, 3), 2), nn.relu, nn.Conv(32, (3, 3), feature_group_count=32), nn.relu,
    nn.Conv(10, (3, 3)), lambda x: x.mean((1, 2)),
])
key = jax.random.key(0)
x, labels = jax.random.normal(key, (16, 32, 32, 8)), jax.random.randint(key, (16,), 0, 10)
loss = lambda p: optax.softmax_cross_entropy_with_integer_labels(model.apply(p, x), labels).mean()
parameters, step, losses = model.init(key, x), jax.jit(jax.value_and_grad(loss)), []
for _ in range(4):
    value, gradients = step(parameters)
    parameters = jax.tree.map(lambda p, g: p - 0.5 * g, parameters, gradients)
    losses.append(float(value))
print(json.dumps(losses))
"""


def outcomes(tolerance, code, *arguments, **environment):
    """Checks the program's numbers, and returns the report's functions for each outcome."""
    program = sys.executable, "-c", code, *arguments
    theirs, ours = (
        run(*start, *program, **environment) for start in ([], [COMMAND, "run", "--report"])
    )
    assert json.loads(ours.stdout) == pytest.approx(json.loads(theirs.stdout), rel=tolerance)
    found = {"served": set(), "forwarded": set(), "refused": set()}
    for words in map(str.split, ours.stderr.splitlines()):
        if len(words) > 2 and words[1] in found:
            found[words[1]].add(" ".join(words[2:]))
    return found


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(
    ("settings", "is_legacy", "tolerance"),
    [
        ("float32 exact heuristic", False, 1e-4),
        ("float32 tf32 search", False, 1e-2),
        ("bfloat16 tf32 search", False, 5e-2),
        ("float32 exact search", True, 1e-4),
        ("float16 tf32 heuristic", True, 1e-2),
    ],
)
def test_pytorch_trains_with_every_call_served(settings, is_legacy, tolerance):
    found = outcomes(
        tolerance, PYTORCH, *settings.split(), TORCH_CUDNN_V8_API_DISABLED=str(int(is_legacy))
    )
    assert ("cudnnConvolutionBackwardFilter" if is_legacy else "cudnnBackendExecute") in found[
        "served"
    ]
    assert not found["refused"]
    # Other cards may leave a layer to cuDNN for speed.
    assert [each for each in found["forwarded"] if "modelled" not in each] == []


@pytest.mark.usefixtures("cuda")
def test_an_lstm_with_dropout_and_attention_still_work():
    forwarded = {each.split()[0] for each in outcomes(1e-3, OTHERS)["forwarded"]}
    assert {"cudnnRNNForward", "cudnnBackendExecute"} <= forwarded


@pytest.mark.usefixtures("cuda")
def test_flax_trains_with_every_convolution_served():
    pytest.importorskip("flax")
    found = outcomes(1e-2, JAX, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    assert "cudnnBackendExecute" in found["served"]
    assert [each for each in found["forwarded"] | found["refused"] if "modelled" not in each] == []
