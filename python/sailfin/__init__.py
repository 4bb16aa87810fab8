"""Fast deep-learning primitives on NumPy and DLPack arrays. For PyTorch, see sailfin.torch."""

# Before _core, which would load the system's C++ library. A conda environment needs its own.
import numpy as _numpy  # noqa: F401

from sailfin import _core
from sailfin._arrays import Array
from sailfin._builder import Activation, Graph, NormGradients, NormParameters, NormResults, Tensor
from sailfin._dropout import DropoutState, dropout
from sailfin._errors import Error, Status
from sailfin._library import Device, devices, stats, versions
from sailfin._plan import Plan
from sailfin._pooling import PoolingPlan, avg_pool, lp_pool, max_pool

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
    "devices",
    "dropout",
    "lp_pool",
    "max_pool",
    "stats",
    "versions",
]
