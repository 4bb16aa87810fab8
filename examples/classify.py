"""Classifies a photograph with a pretrained ResNet-18, on sailfin and on PyTorch alone."""

import argparse
import statistics
import time

import timm
import torch
from PIL import Image
from torch import Tensor, nn

import sailfin
import sailfin.torch

MODEL = "resnet18.a1_in1k"


def load_photograph(path: str | None) -> Image.Image:
    if path:
        return Image.open(path).convert("RGB")
    import skimage.data  # noqa: PLC0415

    return Image.fromarray(skimage.data.chelsea())


@torch.inference_mode()
def top_five(model: nn.Module, batch: Tensor) -> list[str]:
    labels = timm.data.ImageNetInfo()
    best = model(batch)[0].softmax(0).topk(5)
    return [
        f"{probability:6.1%} {labels.index_to_description(index).split(',')[0]}"
        for probability, index in zip(best.values.tolist(), best.indices.tolist(), strict=True)
    ]


@torch.inference_mode()
def milliseconds(model: nn.Module, batch: Tensor) -> float:
    times = []
    for _ in range(15):
        start = time.perf_counter()
        model(batch).cpu()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", help="default: scikit-image's cat")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--weights", help=f"a safetensors file; default: download timm/{MODEL}")
    options = parser.parse_args()

    model = timm.create_model(
        MODEL, pretrained=not options.weights, checkpoint_path=options.weights
    )
    model.eval().to(options.device)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    batch = prepare(load_photograph(options.photograph)).unsqueeze(0).to(options.device)

    theirs, their_time = top_five(model, batch), milliseconds(model, batch)
    with sailfin.torch.enable(strict=True):
        ours, stats = top_five(model, batch), sailfin.stats()
        our_time = milliseconds(model, batch)
    print(f"{f'sailfin: {our_time:.1f} ms':32}| PyTorch: {their_time:.1f} ms")
    for left, right in zip(ours, theirs, strict=True):
        print(f"{left:32}|{right}")
    print(stats)


if __name__ == "__main__":
    main()
