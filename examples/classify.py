"""Classifies a photograph with a pretrained ResNet-18 whose pooling runs on sailfin."""

import argparse
import copy
from collections.abc import Callable

import timm
import torch
from PIL import Image
from torch import Tensor, nn

import sailfin
from sailfin.torch import functional

MODEL = "resnet18.a1_in1k"


class Apply(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def with_sailfin_pooling(resnet: nn.Module) -> nn.Module:
    max_pool = Apply(lambda x: functional.max_pool2d(x, kernel_size=3, stride=2, padding=1))
    resnet.set_submodule("maxpool", max_pool)
    resnet.set_submodule("global_pool.pool", Apply(lambda x: functional.adaptive_avg_pool2d(x, 1)))
    return resnet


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", help="default: scikit-image's cat")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--weights", help=f"a safetensors file; default: download timm/{MODEL}")
    options = parser.parse_args()

    stock = timm.create_model(
        MODEL, pretrained=not options.weights, checkpoint_path=options.weights
    )
    stock.eval().to(options.device)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(stock))
    batch = prepare(load_photograph(options.photograph)).unsqueeze(0).to(options.device)

    ours = top_five(with_sailfin_pooling(copy.deepcopy(stock)), batch)
    print(f"{'pooling by sailfin':32}| pooling by PyTorch")
    for left, right in zip(ours, top_five(stock, batch), strict=True):
        print(f"{left:32}|{right}")
    print(sailfin.stats())


if __name__ == "__main__":
    main()
