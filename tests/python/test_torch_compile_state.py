"""The back end with random numbers, buffers and inputs that are overwritten."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import sailfin
from compile_support import leaves, pair, step, unit

pytestmark = pytest.mark.usefixtures("fresh_compiler")


def test_fallback_random_draws_what_eager_does(device):
    def noisy(x, w):
        y = F.conv2d(x, w)
        return F.dropout(y * torch.empty_like(y).exponential_()) + torch.empty_like(y).bernoulli_()

    tensors, results = leaves(device, (2, 3, 5, 5), (4, 3, 1, 1)), []
    for run in (noisy, torch.compile(noisy, backend="sailfin", options={"fallback_random": True})):
        torch.manual_seed(1)
        results.append(run(*tensors))
    torch.testing.assert_close(*results)


def test_a_product_by_one_is_a_copy_of_an_input_that_is_overwritten(device):
    def swap(a, b):
        kept = a * 1
        a.copy_(b)
        b.copy_(kept)

    a, b = torch.zeros(4, device=device), torch.ones(4, device=device)
    torch.compile(swap, backend="sailfin")(a, b)
    assert (a.tolist(), b.tolist()) == ([1] * 4, [0] * 4)


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


def test_checkpointed_layers_are_run_again_in_backward(device):
    model = Checkpointed(unit(2, 4, nn.ReLU()), nn.Softmax(1), unit(4, 5, nn.Identity()))
    eager, compiled = pair(model.to(device, torch.float64))
    x = torch.randn(3, 2, 7, 7, device=device, dtype=torch.float64)
    # Eager PyTorch updates the running statistics again in backward.
    count = 1 + len(list(model.parameters()))
    torch.testing.assert_close(step(compiled, x)[:count], step(eager, x)[:count])


def test_dropout_on_a_cpu_in_each_form():
    layers = nn.Sequential(nn.Dropout(0.2), nn.Dropout2d(0.2), nn.Dropout(0.2, inplace=True))
    x = torch.ones(4, 16, 8, 8, requires_grad=True)
    before = sailfin.stats()["runs"]
    y = torch.compile(layers, backend="sailfin", dynamic=True)(x)
    y.sum().backward()
    assert sailfin.stats()["runs"] == before + 6
    assert y.unique().tolist() == [0, 1.25**3]
    assert torch.equal(x.grad, y)


def attend(x):
    keys = torch.zeros(1, 1, 64, 64, device=x.device)
    return F.scaled_dot_product_attention(keys, keys, x.diag_embed()[None, None], dropout_p=0.5)


RANDOM = {
    "dropout": F.dropout,
    "mask": lambda x: x * (torch.rand_like(x) < 0.5),
    "bernoulli": lambda x: x * torch.bernoulli(torch.full_like(x, 0.5)),
    "attention": lambda x: attend(x).sum((0, 1, 2)),
}


@pytest.mark.parametrize("layer", RANDOM)
def test_backward_draws_nothing_again_with_no_memory_budget(device, layer):
    x = torch.ones(64, device=device, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=0.0):
        y = torch.compile(RANDOM[layer], backend="sailfin")(x)
        y.sum().backward()
    assert y.unique().numel() > 1
    torch.testing.assert_close(x.grad, y)


def test_backward_sees_buffers_as_they_were_copied(device):
    def both(x, mean, variance, gains):
        y = F.batch_norm(x, mean.clone(), variance.clone(), eps=1e-9) * gains.clone()[1:]
        gains.add_(1)
        return y, F.batch_norm(x.detach(), mean, variance, training=True, momentum=0.5)

    (x,) = leaves(device, (6, 3))
    buffers = [x.new_zeros(3), x.new_full((3,), 4), x.new_full((4,), 3)]
    torch.compile(both, backend="sailfin")(x, *buffers)[0].sum().backward()
    torch.testing.assert_close(x.grad, torch.full_like(x, 1.5))
    torch.testing.assert_close(buffers[0], x.detach().mean(0) / 2)
    assert buffers[2].tolist() == [4] * 4


class Observed(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Conv2d(3, 8, 3)
        self.branch = nn.Sequential(nn.ELU(), nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8))

    def forward(self, x):
        y = self.body(x)
        self.branch(y)
        return y


def test_a_branch_that_only_updates_its_statistics(device):
    eager, compiled = pair(Observed().to(device, torch.float64))
    x = torch.randn(2, 3, 8, 8, device=device, dtype=torch.float64)
    torch.testing.assert_close(step(compiled, x), step(eager, x))


def test_one_batch_norm_called_twice(device):
    layer = unit(4, 4, nn.ReLU())
    eager, compiled = pair(nn.Sequential(layer, layer).to(device, torch.float64))
    x = torch.randn(3, 4, 5, 5, device=device, dtype=torch.float64)
    torch.testing.assert_close(step(compiled, x), step(eager, x))
