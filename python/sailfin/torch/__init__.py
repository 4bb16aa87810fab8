"""sailfin under PyTorch."""

from sailfin.torch import functional, grad
from sailfin.torch._overrides import disable, enable

__all__ = ["disable", "enable", "functional", "grad"]
