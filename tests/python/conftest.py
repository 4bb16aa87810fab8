import os
from contextlib import ExitStack, contextmanager

import pytest
import torch
import torch.nn.functional as F

import sailfin.torch
from sailfin.torch import functional as sf

# Tests meet each layer at a size or two.
os.environ.setdefault("SAILFIN_BACKGROUND_COMPILES", "0")

has_gpu = torch.cuda.is_available() or "SAILFIN_TEST_PRETEND_GPU" in os.environ
needs_gpu = pytest.mark.skipif(not has_gpu, reason="PyTorch sees no CUDA GPU")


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


@pytest.fixture
def switch():
    """Sets one of PyTorch's for a test. They are not attributes that monkeypatch could put back."""
    with ExitStack() as undo:

        def turn(owner, name, value):
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        yield turn


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def left_to_inductor(monkeypatch):
    """The names of the operators in each graph that reaches Inductor."""
    from sailfin.torch._compiler import inductor  # noqa: PLC0415

    graphs = []
    compile_graph = inductor.compile_fx_inner

    def record(module, *arguments, **settings):
        graphs.append(
            [str(node.target) for node in module.graph.nodes if node.op == "call_function"]
        )
        return compile_graph(module, *arguments, **settings)

    monkeypatch.setattr(inductor, "compile_fx_inner", record)
    return graphs


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
