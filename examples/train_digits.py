"""Trains a plain PyTorch network on scikit-learn's digits, under sailfin.torch.enable().

Every run on one machine ends with the same weights. Without sailfin, PyTorch refuses to train this
network deterministically on a GPU.
"""

import argparse
import hashlib
import os

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

import sailfin
import sailfin.torch


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2, stride=1),
        nn.Conv2d(32, 128, 3, padding=1),
        nn.ReLU(),
        # Pairs of channels are the third axis.
        nn.Unflatten(1, (1, 128)),
        nn.MaxPool3d(2, stride=(2, 1, 1)),
        nn.Flatten(1, 2),
        nn.AdaptiveAvgPool2d(4),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(64 * 4 * 4, 10),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()

    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    sailfin.torch.enable(strict=True)

    digits = load_digits()
    pixels = digits.images[:, None].astype("float32") / 16
    parts = train_test_split(pixels, digits.target, test_size=0.25, random_state=0)
    images, test_images, labels, test_labels = (torch.tensor(x).to(options.device) for x in parts)

    model = network().to(options.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs)
    for _ in range(options.epochs):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()

    with torch.inference_mode():
        correct = model.eval()(test_images).argmax(1) == test_labels
        weights = nn.utils.parameters_to_vector(model.parameters()).cpu().numpy()
    print(f"test accuracy: {correct.float().mean():.1%}")
    print(f"weights: {hashlib.sha256(weights.tobytes()).hexdigest()[:16]}")
    print(sailfin.stats())


if __name__ == "__main__":
    main()
