"""The way into Inductor. Its calls are private ones, checked against PyTorch 2.11 and 2.13."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch._functorch import config as functorch_config
from torch._guards import detect_fake_mode
from torch._inductor import config as inductor_config
from torch._inductor import list_mode_options
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.pattern_matcher import fwd_only
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from sailfin.torch._compiler.cutting import swap_regions
from sailfin.torch._compiler.joint import rewrite
from sailfin.torch._compiler.nodes import example, is_item
from sailfin.torch._compiler.region import uses_tf32
from sailfin.torch._compiler.rules import RULES

# Inductor would take these apart before they reached us.
_KEPT_WHOLE = RULES.keys() & select_decomp_table().keys() - {
    torch.ops.aten.add.Tensor,
    torch.ops.aten.cat.default,
}


class _JointPass(CustomGraphPass):
    """Runs after the user's own, which may be none, one or several."""

    def __init__(self, theirs: Any) -> None:
        self._theirs = [theirs] if callable(theirs) else list(theirs or ())

    def __call__(self, graph: Graph) -> None:
        for each in (*self._theirs, rewrite):
            each(graph)

    def uuid(self) -> str:
        """Inductor's cache sees the graph only after this has run."""
        return "sailfin"


def _decompose(node: Node) -> None:
    """What no region took gets the form that Inductor expects."""
    inputs = node.all_input_nodes

    def call(*values: Any) -> Any:
        given: Any = map_arg(
            (node.args, node.kwargs), dict(zip(inputs, values, strict=True)).__getitem__
        )
        return node.target(*given[0], **given[1])  # type: ignore[operator]

    traced = fwd_only(call, list(map(example, inputs)), run_functional_passes=False).graph
    traced.eliminate_dead_code()
    with node.graph.inserting_before(node):
        result: Any = node.graph.graph_copy(
            traced, dict(zip(traced.find_nodes(op="placeholder"), inputs, strict=True))
        )
    if isinstance(result, Node):
        node.replace_all_uses_with(result)
    for user in [user for user in node.users if is_item(user)]:
        if user.users:
            user.replace_all_uses_with(result[user.args[1]])
        node.graph.erase_node(user)
    node.graph.erase_node(node)


def _compile(module: GraphModule, inputs: Sequence[Any], **settings: Any) -> Any:
    """Gets the forward graph, and later the backward one."""
    regions = swap_regions(module.graph, training=not settings.get("is_inference"))
    with ThreadPoolExecutor() as pool:
        # All kernels compile side by side, and beside Inductor's.
        planning = [
            pool.submit(region.plan, device, uses_tf32(device), layouts)
            for region, device, layouts in regions
        ]
        with detect_fake_mode([example(node) for node in module.graph.nodes]):  # type: ignore[union-attr]
            for each in module.modules():
                if not isinstance(each, GraphModule):
                    continue
                for node in [node for node in each.graph.nodes if node.target in _KEPT_WHOLE]:
                    _decompose(node)
                each.recompile()
        compiled = compile_fx_inner(module, inputs, **settings)
        for plan in planning:
            plan.result()
    return compiled


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """torch.compile(model, backend="sailfin"). The mode and the options are Inductor's."""
    patches = {**(list_mode_options(mode) if mode else {}), **(options or {})}
    patches["joint_custom_post_pass"] = _JointPass(
        patches.get("joint_custom_post_pass", inductor_config.joint_custom_post_pass)
    )
    table = {
        target: rule for target, rule in select_decomp_table().items() if target not in _KEPT_WHOLE
    }
    # That cache cannot tell which compiler made an entry.
    with functorch_config.patch(enable_autograd_cache=False):
        return compile_fx(
            module, inputs, inner_compile=_compile, config_patches=patches, decompositions=table
        )
