"""sailfin under PyTorch."""

from sailfin.torch import functional

__all__ = ["functional"]
