"""Decides which of Dynamo's graphs may hold sailfin's operators, and keeps their cache keys apart.

AOTAutograd's disk cache is keyed on a graph as Dynamo leaves it, before any operator of ours is in
it. A process without sailfin must not find such an entry.
"""

from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.utils import get_current_node
from torch._guards import TracingContext
from torch._inductor.codegen.common import custom_backend_passes, init_backend_registration
from torch._inductor.custom_graph_pass import CustomGraphModulePass
from torch.compiler import is_exporting
from torch.fx import GraphModule

from sailfin import _core
from sailfin.torch._internals import claimed_graphs


class _CacheKey(CustomGraphModulePass):
    """The pass of a device that no tensor is on. It never runs, but every key holds its uuid."""

    def __call__(self, module: GraphModule) -> None:
        pass

    def uuid(self) -> str | None:
        return _core.version() if TracingContext.try_get() in claimed_graphs else None


def claim() -> None:
    # Its place among the others is in the key too.
    init_backend_registration()
    custom_backend_passes.setdefault("sailfin", _CacheKey())
    claimed_graphs.add(TracingContext.get())


def claim_for_overrides() -> None:
    """Only while Dynamo itself tries an operator is the key still to be worked out."""
    if get_current_node() is None:
        return
    frame = InstructionTranslator.current_tx()
    # An exported or precompiled program is loaded without that key.
    if not (is_exporting() or frame.export or frame.package):
        claim()
