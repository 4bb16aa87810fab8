"""What the tests of torch.compile share."""

import copy

import torch
from torch import nn

import sailfin

LAYOUTS = {"first": torch.contiguous_format, "last": torch.channels_last}


def unit(channels, filters, activation, *, window=3, **settings):
    conv = nn.Conv2d(channels, filters, window, padding=window // 2, bias=False, **settings)
    return nn.Sequential(conv, nn.BatchNorm2d(filters), activation)


def step(model, x):
    """The output, then every gradient and every buffer."""
    model.zero_grad()
    y = model(x)
    y.square().sum().backward()
    return [y, *(each.grad for each in model.parameters()), *model.buffers()]


def pair(model, **settings):
    return model, torch.compile(copy.deepcopy(model), backend="sailfin", fullgraph=True, **settings)


def names_in(graph):
    """Of the operators that do any work."""
    names = [name.split(".")[1] for name in graph if "." in name]
    return [name for name in names if name not in ("sym_size", "view")]


def leaves(device, *shapes):
    return [
        torch.randn(each, device=device, dtype=torch.float64, requires_grad=True) for each in shapes
    ]


def expect_as_eager(function, tensors, **settings):
    """For a function that returns a tuple, whose first result gets the gradient."""

    def results(run):
        outputs = run(*tensors)
        return outputs, torch.autograd.grad(outputs[0].square().sum(), tensors)

    compiled = torch.compile(function, backend="sailfin", fullgraph=True, **settings)
    before = sailfin.stats()["runs"]
    torch.testing.assert_close(results(compiled), results(function))
    assert sailfin.stats()["runs"] >= before + 2
