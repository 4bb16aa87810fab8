"""Fast deep-learning primitives on NumPy and DLPack arrays. For PyTorch, see sailfin.torch."""

# Before _core, which would load the system's C++ library. A conda environment needs its own.
import numpy as _numpy  # noqa: F401

from sailfin import _core
from sailfin._arrays import Array
from sailfin._batch_norm import NormGradients, NormParameters, NormResults, batch_norm
from sailfin._builder import Graph, Tensor
from sailfin._convolution import conv, conv_transpose
from sailfin._dropout import DropoutState, dropout
from sailfin._errors import Error, Status
from sailfin._library import Device, devices, get_num_threads, set_num_threads, stats, versions
from sailfin._norm import norm, norm_backward, softmax, softmax_backward
from sailfin._plan import Plan
from sailfin._pointwise import Activation
from sailfin._pooling import PoolingPlan, avg_pool, lp_pool, max_pool
from sailfin._resampling import pad, pad_backward, resize, resize_backward

__version__ = _core.version()

__all__ = [
    "Activation",
    "Array",
    "Device",
    "DropoutState",
    "Error",
    "Graph",
    "NormGradients",
    "NormParameters",
    "NormResults",
    "Plan",
    "PoolingPlan",
    "Status",
    "Tensor",
    "avg_pool",
    "batch_norm",
    "conv",
    "conv_transpose",
    "devices",
    "dropout",
    "get_num_threads",
    "lp_pool",
    "max_pool",
    "norm",
    "norm_backward",
    "pad",
    "pad_backward",
    "resize",
    "resize_backward",
    "set_num_threads",
    "softmax",
    "softmax_backward",
    "stats",
    "versions",
]
