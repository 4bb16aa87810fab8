"""A real network, and the example that runs it."""

import copy
import os
from pathlib import Path

import pytest
import torch

import sailfin.torch
from support import logged_kernels, run_python, served

timm = pytest.importorskip("timm", reason="timm is not installed")

EXAMPLES = Path(__file__).parents[2] / "examples"
MODEL = "resnet18.a1_in1k"
WEIGHTS = os.environ.get("SAILFIN_TEST_RESNET18")


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_resnet18_gives_pytorchs_outputs_and_gradients(device, memory_format):
    # In float64, so that rounding neither moves a window's winner nor hides a fault.
    theirs = timm.create_model(MODEL, checkpoint_path=WEIGHTS, zero_init_last=False)
    theirs.to(device, torch.float64, memory_format=memory_format)
    ours = copy.deepcopy(theirs)
    images = torch.randn(2, 3, 96, 96).to(device, torch.float64, memory_format=memory_format)

    def step(model):
        logits = model(images)
        torch.nn.functional.cross_entropy(logits, torch.tensor([3, 5], device=device)).backward()
        return logits, {name: each.grad for name, each in model.named_parameters()}

    with sailfin.torch.enable(strict=True), served():
        results = step(ours)
    assert results[1]["conv1.weight"].abs().max() > 1e-3
    torch.testing.assert_close(results, step(theirs))


def test_the_example_classifies_a_photograph_on_tuned_kernels(device):
    pytest.importorskip(
        "skimage", reason="scikit-image, which has the photograph, is not installed"
    )
    hub = pytest.importorskip("huggingface_hub")
    try:
        weights = WEIGHTS or hub.hf_hub_download(f"timm/{MODEL}", "model.safetensors")
    except OSError as error:
        pytest.skip(f"no pretrained weights; SAILFIN_TEST_RESNET18 can name them ({error})")
    script = EXAMPLES / "classify.py"
    done = run_python(script, "--device", device, "--weights", weights, SAILFIN_LOG="1")

    rows = [line.split("|") for line in done.stdout.splitlines()[1:6]]
    assert len(rows) == 5
    assert all(ours.split()[1:] == theirs.split()[1:] for ours, theirs in rows)
    assert "cat" in rows[0][0] or "tabby" in rows[0][0]
    # Twenty convolutions, each with its batch norm, and two poolings.
    assert "'runs': 42, 'fallbacks': 0" in done.stdout
    kernels = logged_kernels(done.stderr)
    assert len([name for name in kernels if "conv" in name]) >= 11
    assert not [name for name in kernels if "general" in name]
