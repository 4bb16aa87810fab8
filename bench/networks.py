"""Whole networks from their makers' packages, with random weights, on the default device.

Each comes with its inputs, and with its loss if it is timed in training.
"""

# ruff: noqa: PLC0415
import os
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F

Network = tuple[Any, tuple[Any, ...], Any]


def _channels_last(value: Any) -> Any:
    return value.to(memory_format=torch.channels_last)


def _classifying(model: Any, batch: int) -> Network:
    images, labels = torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))
    return _channels_last(model), (_channels_last(images),), lambda y: F.cross_entropy(y, labels)


def classifier(name: str, batch: int) -> Network:
    import torchvision

    options = {"aux_logits": False, "init_weights": False} if name == "googlenet" else {}
    return _classifying(torchvision.models.get_model(name, **options), batch)


def convnext() -> Network:
    import timm

    return _classifying(timm.create_model("convnext_tiny"), 64)


def mobilenetv3() -> Network:
    import timm

    model, images = timm.create_model("mobilenetv3_large_100"), torch.randn(1, 3, 224, 224)
    return _channels_last(model.bfloat16()), (_channels_last(images.bfloat16()),), None


def yolo() -> Network:
    # Otherwise the import looks for the internet, and prints.
    os.environ.update(YOLO_OFFLINE="true", YOLO_VERBOSE="false")
    from ultralytics.nn.tasks import DetectionModel  # type: ignore[import-not-found]

    model = DetectionModel("yolo11m.yaml", verbose=False).eval().fuse(verbose=False)
    model, images = _channels_last(model.bfloat16()), torch.randn(16, 3, 640, 640)
    inputs = (_channels_last(images.bfloat16()),)
    # The first call stores its anchors, after which a compiler would start again.
    with torch.no_grad():
        model(*inputs)
    return model, inputs, None


def vae_decoder() -> Network:
    from diffusers import AutoencoderKL

    blocks = ("DownEncoderBlock2D",) * 4, ("UpDecoderBlock2D",) * 4
    model = AutoencoderKL(3, 3, *blocks, (128, 256, 512, 512), layers_per_block=2).decoder
    return model.bfloat16(), (torch.randn(1, 4, 128, 128).bfloat16(),), None


def unet() -> Network:
    from diffusers import UNet2DModel

    model = UNet2DModel(
        64,
        down_block_types=("DownBlock2D",) * 3,
        up_block_types=("UpBlock2D",) * 3,
        block_out_channels=(128, 256, 256),
        layers_per_block=1,
        add_attention=False,
    )
    images, noise = torch.randn(2, 32, 3, 64, 64)
    return model, (images, torch.randint(1000, (32,))), lambda y: F.mse_loss(y.sample, noise)


def nnunet(size: int = 128, loss: Any = F.cross_entropy) -> Network:
    from monai.networks.nets import DynUNet

    model = DynUNet(3, 4, 3, [3] * 6, [1] + [2] * 5, [2] * 5)
    labels = torch.randint(3, (2, size, size, size))
    return model, (torch.randn(2, 4, size, size, size),), lambda y: loss(y, labels)


def deeplabv3(size: int = 512, loss: Any = F.cross_entropy) -> Network:
    import torchvision

    model = torchvision.models.segmentation.deeplabv3_resnet50(weights_backbone=None)
    images, labels = torch.randn(8, 3, size, size), torch.randint(21, (8, size, size))
    return _channels_last(model), (_channels_last(images),), lambda y: loss(y["out"], labels)


NETWORKS: dict[str, Callable[[], Network]] = {
    each.__name__: each
    for each in (vae_decoder, unet, nnunet, deeplabv3, yolo, convnext, mobilenetv3)
}
