"""Whole networks train through torch.compile(backend="sailfin") as they do eagerly."""

import copy

import pytest
import torch
import torchvision
from torch.nn import functional as F

import sailfin

NETWORKS = {
    "resnet50": {},
    "mobilenet_v2": {"dropout": 0.0},
    "googlenet": {"dropout": 0.0, "aux_logits": False, "init_weights": False},
}


def train(model, images, labels):
    """The losses, then all weights and running statistics."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    losses = []
    for _ in range(4):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, list(model.state_dict().values())


@pytest.mark.parametrize("name", NETWORKS)
def test_training_follows_eager_and_repeats(device, name):
    """In f64, since training amplifies the rounding of a narrower type."""
    torch.compiler.reset()
    torch.manual_seed(0)
    model = torchvision.models.get_model(name, num_classes=10, **NETWORKS[name])
    model.to(device, torch.float64, memory_format=torch.channels_last)
    images = torch.randn(4, 3, 64, 64).to(device, torch.float64, memory_format=torch.channels_last)
    labels = torch.arange(4, device=device)

    before = sailfin.stats()["runs"]
    first, second = (
        train(torch.compile(copy.deepcopy(model), backend="sailfin"), images, labels)
        for _ in range(2)
    )
    assert sailfin.stats()["runs"] >= before + 16
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, train(model, images, labels), rtol=1e-6, atol=1e-6)
