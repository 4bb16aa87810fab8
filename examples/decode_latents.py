"""Decodes latents with a stock diffusers VAE: by PyTorch, under enable(), and compiled."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from diffusers import AutoencoderKL
from torch import Tensor

import sailfin.torch


@torch.no_grad()
def timed(decode: Callable[[Tensor], Tensor], latents: Tensor) -> tuple[Tensor, float]:
    """The image, and the median of three runs in milliseconds."""
    image, times = decode(latents).float().cpu(), []
    for _ in range(3):
        start = time.perf_counter()
        decode(latents).sum().item()
        times.append(time.perf_counter() - start)
    return image, 1e3 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--weights", help="a diffusers model's name or folder; default: random ones"
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--side", type=int, default=512, help="of the image, in pixels")
    options = parser.parse_args()

    torch.manual_seed(0)
    if options.weights:
        vae = AutoencoderKL.from_pretrained(options.weights)
    else:
        blocks = ("DownEncoderBlock2D",) * 4, ("UpDecoderBlock2D",) * 4
        vae = AutoencoderKL(3, 3, *blocks, (128, 256, 512, 512), layers_per_block=2)
    dtype = torch.float32 if options.device == "cpu" else torch.bfloat16
    vae.eval().to(options.device).type(dtype)
    shape = 1, vae.config.latent_channels, options.side // 8, options.side // 8
    latents = torch.randn(shape).to(options.device, dtype)

    def decode(latents: Tensor) -> Tensor:
        return vae.decode(latents).sample

    results = {"PyTorch": timed(decode, latents)}
    with sailfin.torch.enable():
        results["enable()"] = timed(decode, latents)
    results["compiled"] = timed(torch.compile(decode, backend="sailfin"), latents)
    theirs = results["PyTorch"][0]
    for name, (image, milliseconds) in results.items():
        difference = (image - theirs).norm() / theirs.norm()
        print(f"{name:9} {milliseconds:8.1f} ms, {difference:.1e} from PyTorch's image")


if __name__ == "__main__":
    main()
