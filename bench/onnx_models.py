"""Real ONNX models, for the tests and benchmarks of the ONNX Runtime plugin."""

import io
import warnings
from pathlib import Path

import numpy as np
import numpy.typing as npt
import torch

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def exported(network: torch.nn.Module, dtype: torch.dtype = torch.float32) -> bytes:
    """An image classifier whose input x has any batch and size."""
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
