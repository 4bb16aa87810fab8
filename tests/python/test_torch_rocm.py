"""What differs in a ROCm build of PyTorch, as far as it can be run without one."""

import pytest
import torch

import sailfin
from sailfin.torch import _batch_norm, _launch
from support import refused

aten = torch.ops.aten


def test_its_gpus_go_to_the_hip_back_end(monkeypatch):
    if any(device.kind == "hip" for device in sailfin.devices()):
        pytest.skip("this machine has an AMD GPU")
    monkeypatch.setattr(torch.version, "hip", "6.3")
    with refused("(?i)hip", sailfin.Status.NOT_INITIALIZED):
        _launch.handle_for(torch.device("cuda", 0))


def call_in_place_of(name, *arguments):
    (plan, tensors), *_ = (leaf[1:] for leaf in _batch_norm.LEAVES if leaf[0] == name)
    schema = getattr(aten, name).default._schema
    results = plan(arguments[0], False, *arguments[1:])(*arguments[:tensors])
    assert (len(arguments), len(results)) == (len(schema.arguments), len(schema.returns))
    return results


def test_miopens_batch_norm_operators():
    x, dy = torch.randn(2, 4, 3, 5, 5)
    weight, bias, *running = torch.rand(4, 3)
    ours, theirs = ([each.clone() for each in running] for _ in range(2))
    y, *saved = call_in_place_of("miopen_batch_norm", x, weight, bias, *ours, True, 0.1, 1e-5)
    expected = aten.native_batch_norm(x, weight, bias, *theirs, True, 0.1, 1e-5)
    torch.testing.assert_close((y, *saved, *ours), (*expected, *theirs))

    others = weight, *ours, *saved
    gradients = call_in_place_of("miopen_batch_norm_backward", x, dy, *others, 1e-5)
    expected = aten.native_batch_norm_backward(dy, x, *others, True, 1e-5, [True] * 3)
    torch.testing.assert_close(tuple(gradients), expected)
