"""Published models, against stock ONNX Runtime."""

import numpy as np
import pytest

import onnx_models
import sailfin
from onnx_support import assert_close, ort, plugin, randn


def downloaded(get):
    try:
        return get()
    except (ImportError, OSError) as error:
        pytest.skip(f"the model cannot be downloaded ({error})")


def test_resnet50_needs_no_fallback(device):
    timm = pytest.importorskip("timm", reason="timm is not installed")
    network = downloaded(lambda: timm.create_model("resnet50.a1_in1k", pretrained=True))
    model = onnx_models.exported(network)
    ours, theirs = plugin.session(model, device, fallback=False), ort.InferenceSession(model)
    for shape in [(1, 3, 224, 224), (3, 3, 97, 130)]:
        inputs = {"x": randn(*shape)}
        assert_close(ours.run(None, inputs), theirs.run(None, inputs), 1e-4, 1e-4)


def test_a_speech_model_with_changing_lengths(device):
    model = downloaded(onnx_models.speech_model)
    ours, theirs = plugin.session(model, device), ort.InferenceSession(model)
    for length in (7, 40, 23):
        inputs = onnx_models.utterance(length)
        runs = sailfin.stats()["runs"]
        sound = ours.run(None, inputs)
        assert sailfin.stats()["runs"] > runs + 50
        assert np.abs(sound[0]).max() > 0.02
        assert_close(sound, theirs.run(None, inputs), 0, 2e-4)
