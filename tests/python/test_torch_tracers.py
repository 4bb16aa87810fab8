"""Every operation gives way to every tracer, transform and mode, on a cached plan too."""

import io
import itertools
import sys
import warnings
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo import compiled_autograd
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._script import script
from torch.jit._trace import trace
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import sailfin
import sailfin.torch
from sailfin.torch import functional as sf
from support import assert_same, run_python, served

pytestmark = pytest.mark.filterwarnings("ignore")


def network(f, family):
    """Calls `f`, which is torch.nn.functional or ours, in ways that TorchScript can read."""

    class Convolutions(nn.Module):
        def __init__(self):
            super().__init__()
            self.w = nn.Parameter(torch.randn(3, 3, 3, 3) / 4)
            self.bias = nn.Parameter(torch.randn(3))

        def forward(self, x):
            # With no bias, nothing else ties a result to its input.
            x = f.conv2d(f.conv2d(x.transpose(2, 3), self.w, padding=1), self.w, self.bias, 2, 1)
            x = f.conv_transpose2d(x, self.w, None, 2, 1, 1)
            x = f.conv3d(x.unsqueeze(2), self.w.unsqueeze(2))
            return f.conv1d(x.flatten(2), self.w.flatten(2), padding=4)

    class Norms(Convolutions):
        def __init__(self):
            super().__init__()
            self.register_buffer("variance", torch.rand(3) + 1)

        def forward(self, x):
            x = f.batch_norm(x, -self.variance, self.variance, self.w[0, 0, 0], self.bias)
            return f.batch_norm(x.sin(), None, None, self.w[0, 0, 1], self.bias, True)

    class Poolings(nn.Module):
        def forward(self, x):
            rows, volume = x.flatten(2), x.unsqueeze(1)
            results = [
                f.max_pool1d(rows, 2),
                f.max_pool2d(x.transpose(2, 3), 3, 2, 1),
                f.max_pool3d(volume, 2),
                f.avg_pool1d(rows, 3),
                f.avg_pool2d(x, 2),
                f.avg_pool3d(volume, 2),
                f.lp_pool2d(x, 2.0, 2),
                f.adaptive_avg_pool1d(rows, 4),
                f.adaptive_avg_pool2d(x, 1),
                f.adaptive_avg_pool2d(x, 2),
            ]
            return torch.cat([each.flatten(1) for each in results], 1)

    class Others(nn.Module):
        """Those that ONNX lacks. Nor can jit.trace take PyTorch's unpooling."""

        def __init__(self):
            super().__init__()
            self.register_buffer("samples", torch.rand(2, 3, 2))

        def forward(self, x):
            y, indices = f.max_pool2d(x, 2, return_indices=True)
            results = [
                f.max_unpool2d(y, indices, 2),
                f.fractional_max_pool2d(x, 2, 3, _random_samples=self.samples),
                f.adaptive_avg_pool3d(x.unsqueeze(1), 2),
                f.adaptive_max_pool1d(x.flatten(2), 4),
                f.adaptive_max_pool2d(x, 2),
                f.rms_norm(x, [8]),
                f.adaptive_max_pool3d(x.unsqueeze(1), 2),
            ]
            return torch.cat([each.flatten(1) for each in results], 1)

    class Rows(Convolutions):
        def forward(self, x):
            results = [
                f.group_norm(x, 1, self.w[0, 0, 0], self.bias),
                f.instance_norm(x, weight=self.w[0, 0, 1], bias=self.bias),
                f.layer_norm(x, [8]),
                f.softmax(x, 1),
                f.interpolate(x, [4, 12]),
                f.pad(x, [1, 0, 0, 0], "circular"),
                f.pad(x, [0, 0, 2, 0], "reflect"),
            ]
            return torch.cat([each.flatten(1) for each in results], 1)

    torch.manual_seed(1)
    families = Convolutions, Norms, Poolings, Others, Rows
    return {each.__name__: each for each in families}[family]()


def with_gradient(model):
    def step(x):
        if not torch.is_grad_enabled():
            return model(x)
        x = x.detach().requires_grad_()
        y = model(x)
        return y, *torch.autograd.grad(y.sin().sum(), x)

    return step


def operators_in(module):
    return [str(node.target) for node in module.graph.nodes if node.op == "call_function"]


# Each of these works on x, and returns what it makes of another input and what it saw.


def jit(convert):
    def run(model, x, other):
        converted = convert(model, x)
        kinds = [node.kind() for node in converted.inlined_graph.nodes()]
        return converted(other), [kind for kind in kinds if kind != "prim::Constant"]

    return run


def onnx_export(*, dynamo):
    def run(model, x, other):
        pytest.importorskip("onnx")
        runtime = pytest.importorskip("onnxruntime")
        if dynamo:
            pytest.importorskip("onnxscript")
            exported = torch.onnx.export(model, (x,), input_names=["x"], verbose=False)
            saved = exported.model_proto.SerializeToString()
        else:
            file = io.BytesIO()
            torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False)
            saved = file.getvalue()
        session = runtime.InferenceSession(saved, providers=["CPUExecutionProvider"])
        return session.run(None, {"x": other.cpu().numpy()}), None

    return run


def export(*, strict, decomposed=False):
    def run(model, x, other):
        program = torch.export.export(model, (x,), strict=strict)
        program = program.run_decompositions() if decomposed else program
        return program.module()(other), operators_in(program)

    return run


def traced_by_make_fx(**settings):
    def run(model, x, other):
        function = model if settings.get("pre_dispatch") else with_gradient(model)
        traced = make_fx(function, _allow_non_fake_inputs=True, **settings)(x)
        return traced(other), operators_in(traced)

    return run


def symbolic_trace(model, x, other):
    traced = torch.fx.symbolic_trace(model)
    return traced(other), len(traced.graph.nodes)


def fake_tensors(model, x, other):
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        results = model(mode.from_tensor(x)), model(x)
    return None, [(type(y), y.shape, y.stride()) for y in results]


def flop_counter(model, x, other):
    with FlopCounterMode(display=False) as counter:
        y = model(other)
        if y.requires_grad:
            torch.autograd.grad(y.sum(), list(model.parameters()), allow_unused=True)
    return y, counter.get_total_flops()


class DispatchLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append(str(function))
        return function(*args, **kwargs or {})


class FunctionLog(TorchFunctionMode):
    def __init__(self):
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ != "__get__":
            self.seen.append(function.__name__)
        return function(*args, **kwargs or {})


def logged_by(log):
    def run(model, x, other):
        with log() as mode:
            results = with_gradient(model)(other)
        return results, mode.seen

    return run


def transformed(transform):
    return lambda model, x, other: (transform(model, x, other), None)


def dual(model, x, other):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(model(forward_ad.make_dual(other, x))))


class Marked(torch.Tensor):
    pass


def subclass(model, x, other):
    y = model(other.as_subclass(Marked))
    return y.as_subclass(torch.Tensor), type(y)


def wrapper_subclass(model, x, other):
    y = model(TwoTensor(x.clone(), other.clone()))
    return (y.a, y.b), None


def compiled_by_aot_eager(model, x, other):
    torch.compiler.reset()
    return with_gradient(torch.compile(model, backend="aot_eager", fullgraph=True))(other), None


TRACERS = {
    "jit.trace": jit(trace),
    "jit.script": jit(lambda model, x: script(model)),
    "onnx": onnx_export(dynamo=False),
    "onnx by dynamo": onnx_export(dynamo=True),
    "export": export(strict=False),
    "strict export": export(strict=True),
    "decomposed export": export(strict=False, decomposed=True),
    "make_fx": traced_by_make_fx(),
    "fake make_fx": traced_by_make_fx(tracing_mode="fake"),
    "symbolic make_fx": traced_by_make_fx(tracing_mode="symbolic"),
    "pre-dispatch make_fx": traced_by_make_fx(pre_dispatch=True),
    "fx": symbolic_trace,
    "fake tensors": fake_tensors,
    "flop counter": flop_counter,
    "dispatch mode": logged_by(DispatchLog),
    "function mode": logged_by(FunctionLog),
    "vmap": transformed(lambda model, x, other: torch.vmap(model)(torch.stack([x, other]))),
    "grad": transformed(lambda model, x, other: torch.func.grad(lambda x: model(x).sum())(other)),
    "jvp": transformed(lambda model, x, other: torch.func.jvp(model, (other,), (x,))),
    "functionalize": transformed(lambda model, x, other: torch.func.functionalize(model)(other)),
    "forward AD": transformed(dual),
    "subclass": subclass,
    "wrapper subclass": wrapper_subclass,
    "compile": compiled_by_aot_eager,
}
FAMILIES = ["Convolutions", "Norms", "Poolings", "Others", "Rows"]
MODES = [torch.enable_grad, torch.no_grad, torch.inference_mode]
# These take seconds over the norms' decompositions, so there each gets one mode.
SLOW = {
    "onnx by dynamo": torch.no_grad,
    "strict export": torch.no_grad,
    "decomposed export": torch.enable_grad,
    "fake make_fx": torch.enable_grad,
    "symbolic make_fx": torch.inference_mode,
    "compile": torch.enable_grad,
}


@pytest.mark.parametrize(
    ("tracer", "family", "mode"),
    [
        (tracer, family, mode)
        for tracer, family, mode in itertools.product(TRACERS, FAMILIES, MODES)
        if family != "Rows" or SLOW.get(tracer, mode) is mode
    ],
)
def test_what_is_seen_and_computed_is_pytorchs(device, tracer, family, mode, switch):
    if family == "Others" and tracer.startswith(("jit.trace", "onnx")):
        pytest.skip("PyTorch cannot do this by itself")
    switch(torch.backends.cudnn, "allow_tf32", False)
    x, other = torch.randn(2, 2, 3, 8, 8, device=device)
    stock, ours = (network(f, family).to(device) for f in (F, sf))
    with mode():
        expected, seen = TRACERS[tracer](stock, x, other)
    for model, scope in ((stock, sailfin.torch.enable), (ours, nullcontext)):
        with mode(), scope():
            with served():
                with_gradient(model)(x)
            actual, shown = TRACERS[tracer](model, x, other)
        assert shown == seen
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("onlooker", ["profiler", "default device"])
def test_what_needs_no_operators_leaves_the_work_with_sailfin(ours, family, onlooker):
    x = torch.randn(2, 3, 8, 8)
    expected = with_gradient(network(F, family))(x)
    context = torch.device("cpu") if onlooker == "default device" else torch.profiler.profile()
    with ours() as module, context, served():
        actual = with_gradient(network(module, family))(x)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_compiled_autograd_takes_over_an_eager_forward_pass(ours):
    def loss_of(f):
        y = f.batch_norm(f.conv2d(x, w), None, None, training=True)
        y = f.pad(f.interpolate(f.instance_norm(y), 10), [1, 1, 0, 0], "circular")
        return f.avg_pool2d(f.max_pool2d(y, 2), 2).sin().sum()

    x, w = torch.randn(2, 3, 9, 9, requires_grad=True), torch.randn(3, 3, 2, 2)
    (expected,) = torch.autograd.grad(loss_of(F), x)
    torch.compiler.reset()
    with ours() as module:
        loss = loss_of(module)
        with compiled_autograd._enable(torch.compile(backend="eager")):
            loss.backward()
    torch.testing.assert_close(x.grad, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("tracer", ["jit.script", "export", "fake make_fx", "pre-dispatch make_fx"])
def test_traced_dropout_is_pytorchs(tracer):
    def traced(f):
        class Dropout(nn.Module):
            def forward(self, x):
                return f.dropout(x) + f.dropout2d(x) + f.dropout(x + 1, inplace=True)

        x = torch.ones(4, 8, 2, 2)
        Dropout()(x)
        torch.manual_seed(0)
        return TRACERS[tracer](Dropout(), x, -x)

    (actual, shown), (expected, seen) = traced(sf), traced(F)
    assert shown == seen
    assert_same(actual, expected, rtol=0, atol=0)


def compare_before_and_after_enable(device):
    def outcomes():
        torch.manual_seed(0)
        x, other = torch.randn(2, 2, 3, 8, 8, device=device)
        for family in FAMILIES:
            model = network(F, family).to(device)
            yield with_gradient(model)(x), None
            with torch.inference_mode():
                yield TRACERS["dispatch mode"](model, x, other)
            for name in ("jit.script", "decomposed export", "fake make_fx", "vmap", "compile"):
                if family != "Rows" or name not in SLOW:
                    yield TRACERS[name](model, x, other)

    # A GPU's backward passes add in any order.
    tolerance = 0 if device == "cpu" else 1e-4
    pristine = list(outcomes())
    with sailfin.torch.enable(), served():
        with_gradient(network(F, "Poolings"))(torch.randn(2, 3, 8, 8, device=device))
    counts = sailfin.stats()
    for (actual, shown), (expected, seen) in zip(outcomes(), pristine, strict=True):
        assert shown == seen
        assert_same(actual, expected, rtol=tolerance, atol=tolerance)
    assert sailfin.stats() == counts


def test_afterwards_pytorch_is_as_it_was(device):
    """In a process that has never enabled sailfin."""
    run_python(__file__, device)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.backends.cudnn.allow_tf32 = False
    compare_before_and_after_enable(sys.argv[1])
