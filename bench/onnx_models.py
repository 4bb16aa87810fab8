"""Real ONNX models, for the tests and benchmarks of the ONNX Runtime plugin."""

import io
import os
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import numpy.typing as npt
import onnx
import torch

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def network(name: str, size: int = 224) -> torch.nn.Module:
    """One of torchvision's, with one batch's statistics so that values stay in range."""
    import torchvision  # noqa: PLC0415

    torch.manual_seed(0)
    return _with_statistics(torchvision.models.get_model(name), size)


def detector(name: str) -> torch.nn.Module:
    """One of Ultralytics', set up as its own exporter would."""
    # Otherwise the import looks for the internet, and prints.
    os.environ.update(YOLO_OFFLINE="true", YOLO_VERBOSE="false")
    from ultralytics.nn.tasks import (  # type: ignore[import-not-found]  # noqa: PLC0415
        DetectionModel,
    )

    torch.manual_seed(0)
    model: Any = _with_statistics(DetectionModel(f"{name}.yaml", verbose=False), 320)
    model.fuse(verbose=False)
    head = model.model[-1]
    head.export, head.format, head.dynamic = True, "onnx", True
    for module in model.modules():
        if hasattr(module, "forward_split"):
            module.forward = module.forward_split
    return cast("torch.nn.Module", model)


def _with_statistics(model: torch.nn.Module, size: int) -> torch.nn.Module:
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        model(torch.randn(4, 3, size, size))
    return model.eval()


def exported(network: torch.nn.Module, dtype: torch.dtype = torch.float32) -> bytes:
    """A network whose input x has any batch and size."""
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network.eval().to("cpu", dtype),
            (torch.zeros(1, 3, 32, 32, dtype=dtype),),
            file,  # type: ignore[arg-type]
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": {0: "batch", 2: "height", 3: "width"}},
            dynamo=False,
        )
    return file.getvalue()


def quantized(model: bytes, feeds: dict[str, npt.NDArray[np.float32]], signed: bool) -> bytes:
    """In the QDQ format, calibrated on that one input."""
    from onnxruntime.quantization import QuantType, quantize_static  # noqa: PLC0415

    remaining = iter([feeds])
    reader = SimpleNamespace(get_next=lambda: next(remaining, None))
    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "f32.onnx"), Path(folder, "qdq.onnx")
        before.write_bytes(model)
        images = QuantType.QInt8 if signed else QuantType.QUInt8
        quantize_static(before, after, reader, activation_type=images)
        return after.read_bytes()


def many_regions(count: int) -> bytes:
    """A chain of Conv and Relu, each pair followed by a node that falls back."""
    steps = (f"a{i} = Conv(x{i}, w) b{i} = Relu(a{i}) x{i + 1} = Atan(b{i})" for i in range(count))
    model: bytes = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[1, 1, 8] x0) => (float[1, 1, 8] x{count}) <float[1, 1, 1] w = {{2}}>
        {{ {" ".join(steps)} }}""").SerializeToString()
    return model


def speech_model() -> Path:
    """A voice of Piper's, from the Hugging Face Hub."""
    from huggingface_hub import hf_hub_download  # noqa: PLC0415

    return Path(hf_hub_download("rhasspy/piper-voices", VOICE))


def utterance(length: int) -> dict[str, npt.NDArray[np.generic]]:
    """That many phonemes for the speech model, with its noise set to zero."""
    return {
        "input": np.random.default_rng(length).integers(1, 130, (1, length)),
        "input_lengths": np.array([length]),
        "scales": np.array([0, 1, 0], np.float32),
    }
