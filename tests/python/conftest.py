from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F

import sailfin.torch
from sailfin.torch import functional as sf

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no CUDA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture(params=[pytest.param("cuda", marks=needs_gpu)])
def cuda(request):
    return request.param


@pytest.fixture(params=["functional", "enabled"])
def ours(request):
    """A context that gives the module to call."""

    @contextmanager
    def module():
        if request.param == "functional":
            yield sf
        else:
            with sailfin.torch.enable():
                yield F

    return module


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
