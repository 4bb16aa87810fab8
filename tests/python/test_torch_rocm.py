"""What differs in a ROCm or CUDA build of PyTorch, as far as it can be run without one."""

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
    (rule,) = (each for each in _batch_norm.RULES if each.name == name)
    schema = getattr(aten, name).default._schema
    results = rule.plan(*arguments)(*arguments)
    assert (len(arguments), len(results)) == (len(schema.arguments), len(schema.returns))
    return results


@pytest.mark.parametrize(("library", "reserves"), [("miopen", 0), ("cudnn", 1)])
def test_a_librarys_batch_norm_operators(library, reserves):
    x, dy = torch.randn(2, 4, 3, 5, 5)
    weight, bias, *running = torch.rand(4, 3)
    ours, theirs = ([each.clone() for each in running] for _ in range(2))
    name = f"{library}_batch_norm"
    y, *saved = call_in_place_of(name, x, weight, bias, *ours, True, 0.1, 1e-5)
    saved, reserve = saved[:2], saved[2:]
    expected = aten.native_batch_norm(x, weight, bias, *theirs, True, 0.1, 1e-5)
    torch.testing.assert_close((y, *saved, *ours), (*expected, *theirs))
    assert [(each.dtype, each.shape) for each in reserve] == [(torch.uint8, (0,))] * reserves

    others = weight, *ours, *saved
    gradients = call_in_place_of(f"{name}_backward", x, dy, *others, 1e-5, *reserve)
    expected = aten.native_batch_norm_backward(dy, x, *others, True, 1e-5, [True] * 3)
    torch.testing.assert_close(tuple(gradients), expected)

    arguments = x, weight, bias, *ours, False, 0.1, 1e-5
    actual = call_in_place_of(name, *arguments)
    torch.testing.assert_close(actual[:3], aten.native_batch_norm(*arguments))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_on_a_gpu_inference_returns_its_statistics(dtype):
    x, wide = torch.randn(2, 3, 5).to(dtype), torch.promote_types(dtype, torch.float32)
    weight, bias, mean, variance = torch.rand(4, 3).to(dtype)
    arguments = x, weight, bias, mean, variance, False, 0.1, 1e-3
    actual = _batch_norm._plan_forward("cuda", *arguments)(*arguments)
    y = aten.native_batch_norm(*arguments)[0]
    torch.testing.assert_close(actual, (y, mean.to(wide), (variance.to(wide) + 1e-3).rsqrt()))
