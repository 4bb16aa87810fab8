"""Published models, against stock ONNX Runtime."""

import importlib.util
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import onnx_models
import sailfin
from onnx_support import assert_close, onnx, ort, plugin, randn
from sailfin import _onnx_bench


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


def many_activations():
    nn = torch.nn
    layers = [nn.Mish(), nn.PReLU(8), nn.PReLU(), nn.ELU(), nn.Softplus(), nn.Hardsigmoid()]
    pairs = (nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), each) for each in layers)
    return nn.Sequential(nn.Conv2d(3, 8, 1), *pairs)


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "efficientnet_b0", "Mish and PReLU"])
def test_an_exported_network_is_one_region(device, name):
    pytest.importorskip("torchvision", reason="torchvision is not installed")
    network = many_activations() if "Mish" in name else onnx_models.network(name, 64)
    model, inputs = onnx_models.exported(network), {"x": randn(2, 3, 64, 64)}
    ours = plugin.session(model, device, fallback=False)
    assert_close(ours.run(None, inputs), ort.InferenceSession(model).run(None, inputs), 1e-3, 1e-3)
    runs = sailfin.stats()["runs"]
    ours.run(None, inputs)
    assert sailfin.stats()["runs"] == runs + 1


@pytest.mark.parametrize("name", ["edgenext_xx_small", "mobilevit_xxs", "shufflenet_v2_x0_5"])
def test_an_architecture_of_the_zoo_is_one_region(device, name, tmp_path, capsys):
    zoo = pytest.importorskip("onnx_zoo", reason="timm or torchvision is not installed")
    paths = list(map(str, zoo.export_both(name, tmp_path)))
    flags = ["-d", device, "--rounds", "1", *["--no-fallback"] * (device == "cpu")]
    assert _onnx_bench.main([*paths, *flags]) == 0
    assert "Of 2 models, 2 agree, and 2 are one region" in capsys.readouterr().out


class Assorted(torch.nn.Module):
    """What vocoders, attention and assignments to slices export."""

    def __init__(self):
        super().__init__()
        self.first, self.last = torch.nn.Conv2d(3, 4, 1), torch.nn.Conv2d(4, 2, 1)

    def forward(self, x):
        x = self.first(x)
        x = x + x.cumsum(3).sin() ** 2 + x.sign() * x.amax(1, keepdim=True)
        x[:, 1:3] = torch.einsum("nchw,ndhw->nchw", x[:, :2], x[:, 2:]).tril()
        x = torch.nn.functional.scaled_dot_product_attention(x, x, x / 9, is_causal=True)
        return self.last(x - x.logsumexp(1, keepdim=True))


def test_assorted_functions_are_one_region(device):
    model, inputs = onnx_models.exported(Assorted()), {"x": randn(2, 3, 5, 7)}
    ours = plugin.session(model, device, fallback=device != "cpu")
    assert_close(ours.run(None, inputs), ort.InferenceSession(model).run(None, inputs), 1e-3, 1e-4)
    runs = sailfin.stats()["runs"]
    ours.run(None, inputs)
    assert sailfin.stats()["runs"] == runs + 1


class UNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(4, 16), nn.SiLU()
        )
        self.down = nn.Sequential(
            nn.ZeroPad2d((0, 1, 0, 1)),
            nn.Conv2d(16, 16, 3, stride=2),
            nn.InstanceNorm2d(16, affine=True),
            nn.LeakyReLU(),
            nn.Upsample(scale_factor=2),
        )
        self.up = nn.Sequential(nn.Conv2d(32, 12, 3, padding=1), nn.PixelShuffle(2))

    def forward(self, x):
        skip = self.stem(x)
        return self.up(torch.cat([self.down(skip), skip], 1))


class SegmentationHead(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.local, self.pooled = torch.nn.Conv2d(3, 8, 3, 4), torch.nn.Conv2d(3, 8, 1)
        self.classes = torch.nn.Conv2d(16, 5, 1)

    def forward(self, x):
        resize = partial(torch.nn.functional.interpolate, mode="bilinear")
        local = self.local(x).relu()
        pooled = resize(self.pooled(x.mean((2, 3), keepdim=True)), local.shape[2:])
        return resize(self.classes(torch.cat([local, pooled], 1)), x.shape[2:]).softmax(1)


@pytest.mark.parametrize("make", [UNet, SegmentationHead])
def test_a_network_with_norms_and_resizes(device, make):
    torch.manual_seed(0)
    network = make()
    for parameter in network.parameters():
        parameter.data += torch.randn_like(parameter) / 8
    model = onnx_models.exported(network)
    ours, theirs = plugin.session(model, device), ort.InferenceSession(model)
    for shape in [(1, 3, 20, 14), (2, 3, 32, 32)]:  # Sizes are worked out at run time.
        inputs = {"x": randn(*shape)}
        assert_close(ours.run(None, inputs), theirs.run(None, inputs), 1e-4, 1e-4)

    fixed = onnx.load_from_string(model)
    for axis, extent in zip(fixed.graph.input[0].type.tensor_type.shape.dim, shape, strict=True):
        axis.dim_value = extent
    ours = plugin.session(fixed.SerializeToString(), device, fallback=False)
    assert_close(ours.run(None, inputs), theirs.run(None, inputs), 1e-4, 1e-4)
    runs = sailfin.stats()["runs"]
    ours.run(None, inputs)
    assert sailfin.stats()["runs"] == runs + 1


def test_a_speech_model_with_changing_lengths(device):
    model = downloaded(onnx_models.speech_model)
    ours, theirs = plugin.session(model, device), ort.InferenceSession(model)
    for length in (7, 40, 23):
        inputs = onnx_models.utterance(length)
        runs = sailfin.stats()["runs"]
        sound = ours.run(None, inputs)
        runs = sailfin.stats()["runs"] - runs
        # A GPU's regions end only where data decides a shape. The first run also prepares weights.
        assert runs > 50 if device == "cpu" else runs == 5 or length == 7
        assert np.abs(sound[0]).max() > 0.02
        assert_close(sound, theirs.run(None, inputs), 0, 2e-4)


def test_voice_detection_over_a_stream(device):
    package = importlib.util.find_spec("silero_vad")  # Importing it would need torchaudio.
    if package is None:
        pytest.skip("silero-vad is not installed")
    model = Path(package.origin).parent / "data/silero_vad.onnx"
    ours, theirs = plugin.session(model, device), ort.InferenceSession(model)
    for rate, length in [(16000, 576), (8000, 288)]:  # Each rate has its own branch.
        time = np.arange(40 * length) / rate
        harmonics = sum(np.sin(2 * np.pi * 140 * n * time) / n for n in range(1, 20))
        sound = 0.2 * harmonics * np.sin(2 * np.pi * 2 * time).clip(0) + randn(len(time)) / 100
        states = [np.zeros((2, 1, 128), np.float32)] * 2
        runs, chances = sailfin.stats()["runs"], []
        for chunk in sound.astype(np.float32).reshape(-1, 1, length):
            results = [
                session.run(None, {"input": chunk, "state": state, "sr": np.array(rate)})
                for session, state in zip((ours, theirs), states, strict=True)
            ]
            assert_close(*results, 1e-3, 1e-4)
            states = [state for _, state in results]
            chances.append(results[0][0].item())
        # A region before the LSTM, and one after it.
        assert sailfin.stats()["runs"] >= runs + 2 * 40
        assert np.ptp(chances) > 0.05
