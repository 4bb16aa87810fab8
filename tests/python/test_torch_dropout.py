"""Dropout under PyTorch."""

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

from sailfin.torch import functional as sf
from support import channels_last, served, storage_of


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_backward_has_forwards_mask_in_any_layout(device, dtype):
    x = channels_last(torch.ones(4, 16, 10, 10, dtype=dtype, device=device)).requires_grad_()
    with served():
        y = sf.dropout(x, 0.75)
        (dx,) = torch.autograd.grad(y.sum(), x)
    assert storage_of(y) == storage_of(x)
    assert y.unique().tolist() == [0, 4]
    assert (y == 0).float().mean().item() == pytest.approx(0.75, abs=0.03)
    assert torch.equal(dx, y)


def test_it_follows_manual_seed(device):
    x = torch.ones(200, device=device)
    torch.manual_seed(5)
    first, second = sf.dropout(x), sf.dropout(x)
    torch.manual_seed(5)
    assert torch.equal(sf.dropout(x), first)
    assert not torch.equal(first, second)


def test_only_the_seed_is_saved(device):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.nbytes), lambda _: None):
        sf.dropout(torch.ones(999, device=device, requires_grad=True))
    assert saved == [16]


@pytest.mark.parametrize(
    ("name", "shape", "own_axes"),
    [
        ("dropout1d", (40, 5), 1),
        ("dropout1d", (5, 8, 5), 2),
        ("dropout2d", (5, 8, 3, 4), 2),
        ("dropout3d", (40, 2, 3, 4), 1),
        ("dropout3d", (5, 8, 2, 3, 4), 2),
    ],
)
def test_channels_drop_whole(device, name, shape, own_axes):
    with served():
        planes = getattr(sf, name)(torch.ones(shape, device=device)).flatten(own_axes)
    assert torch.equal(planes, planes[..., :1].expand_as(planes))
    assert 8 < planes[..., 0].count_nonzero() < 32


def test_in_place(device):
    leaf = torch.ones(100, device=device, requires_grad=True)
    for x in (leaf * 1, (leaf * 1)[:]):
        with served():
            assert sf.dropout(x, inplace=True) is x
        assert x.unique().tolist() == [0, 2]
        assert torch.equal(torch.autograd.grad(x.sum(), leaf)[0], x)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        sf.dropout(leaf, inplace=True)
    assert leaf.unique().tolist() == [1]


def test_in_place_is_noticed_by_what_saved_the_tensor():
    y = torch.ones(9, requires_grad=True).exp()
    with torch.no_grad():
        sf.dropout(y, inplace=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_edges_of_p(device):
    x = torch.tensor([1, float("inf")], device=device)
    assert sf.dropout(x, 0) is x
    assert sf.dropout(x, training=False) is x
    torch.testing.assert_close(sf.dropout(x, 1), x * 0, equal_nan=True)
    with pytest.raises(ValueError, match="between 0 and 1"):
        sf.dropout(x, 1.1)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_draws_the_same_mask_again(device, reentrant):
    x = torch.ones(300, device=device, requires_grad=True)
    with served():
        y = checkpoint(lambda x: sf.dropout(x).square(), x, use_reentrant=reentrant)
        y.sum().backward()
    assert torch.equal(x.grad, 2 * y)


def test_gradcheck(device):
    def seeded(x):
        torch.manual_seed(1)
        return sf.dropout(x, 0.4).sin()

    x = torch.randn(3, 7, dtype=torch.float64, device=device, requires_grad=True)
    assert gradcheck(seeded, x)
    assert gradgradcheck(seeded, x)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_tangent_has_the_same_mask(device):
    x = torch.ones(100, device=device)
    with forward_ad.dual_level(), served():
        y, tangent = forward_ad.unpack_dual(sf.dropout(forward_ad.make_dual(x, 3 * x)))
    assert y.unique().tolist() == [0, 2]
    assert torch.equal(tangent, 3 * y)


def test_a_replayed_graph_draws_a_fresh_mask(cuda):
    x = torch.ones(300, device=cuda, requires_grad=True)

    def step():
        y = sf.dropout(x)
        return y.detach(), torch.autograd.grad(y.sum(), x)[0]

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        y, dx = step()
    masks = set()
    for _ in range(3):
        graph.replay()
        assert torch.equal(y, dx)
        masks.add(tuple(y.tolist()))
    assert len(masks) == 3
