"""The way into Inductor. Its calls are private ones, checked against PyTorch 2.10 to 2.16."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._inductor import config as inductor_config
from torch._inductor import list_mode_options
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.pattern_matcher import fwd_only
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_arg

from sailfin.torch._compiler.channels_last import restore_shown_strides
from sailfin.torch._compiler.claims import claim
from sailfin.torch._compiler.cutting import swap_regions
from sailfin.torch._compiler.joint import rewrite
from sailfin.torch._compiler.layers import take_layers
from sailfin.torch._compiler.nodes import example, is_item
from sailfin.torch._compiler.rules import ARITHMETIC, RULES, TRAINING_NORMS
from sailfin.torch._compiler.saving import Partitioner
from sailfin.torch._compiler.sizes import take_sizes_from_inputs
from sailfin.torch._convolution import uses_tf32

# Inductor would take these apart before they reached us.
_KEPT_WHOLE = RULES.keys() & select_decomp_table().keys() - {
    *ARITHMETIC,
    torch.ops.aten.cat.default,
}


def _joint_pass(theirs: Any, graph: Graph) -> None:
    """Runs after the user's own, which may be none, one or several.

    A pass that is a plain function keeps a graph out of AOTAutograd's cache, whatever its switches
    say. A later process could not run such an entry, since it would lack the regions.
    """
    for each in (
        *([theirs] if callable(theirs) else theirs or ()),
        take_sizes_from_inputs,
        rewrite,
    ):
        each(graph)


def _decompose(node: Node) -> None:
    """What no region took gets the form that Inductor expects."""
    inputs = node.all_input_nodes

    def call(*values: Any) -> Any:
        arguments: Any
        named: Any
        arguments, named = map_arg(
            (node.args, node.kwargs), dict(zip(inputs, values, strict=True)).__getitem__
        )
        target: Any = node.target
        if target not in TRAINING_NORMS:
            return target(*arguments, **named)
        # The joint pass has promised statistics that are not rounded to x's type.
        x, *others = arguments
        results = target(x.to(torch.promote_types(x.dtype, torch.float32)), *others, **named)
        return [each.to(like.dtype) for each, like in zip(results, example(node), strict=True)]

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


def _may_convolve_nothing(graph: Graph) -> bool:
    """If Inductor laid such a layer out anew, PyTorch's strides would not be those it expects."""
    layers = graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default)
    return not all(statically_known_true(example(each).numel() > 0) for each in layers)


def _keep_returned_views(graph: Graph) -> None:
    """Inductor 2.10 would copy a reshaped slice, whose place AOTAutograd then gets wrong."""
    for node in graph.output_node().all_input_nodes:
        if node.target is torch.ops.aten.view.default and not example(node).is_contiguous():
            node.meta["should_fallback"] = True


def _compile(module: GraphModule, inputs: Sequence[Any], **settings: Any) -> Any:
    """Gets the forward graph, and later the backward one."""
    regions = swap_regions(module.graph, is_backward=bool(settings.get("is_backward")))
    restore_shown_strides(module.graph)
    with ThreadPoolExecutor() as pool:
        # All kernels compile side by side, and beside Inductor's. Any error comes again in a run.
        for region, device, layouts in regions:
            pool.submit(region.plan, device, uses_tf32(device), layouts)
        with detect_fake_mode([example(node) for node in module.graph.nodes]):  # type: ignore[union-attr]
            for each in module.modules():
                if not isinstance(each, GraphModule):
                    continue
                for node in [node for node in each.graph.nodes if node.target in _KEPT_WHOLE]:
                    _decompose(node)
                each.recompile()
        _keep_returned_views(module.graph)
        # The joint pass is over, and Inductor's own cache can tell this graph from any other.
        patches: dict[str, Any] = {"joint_custom_post_pass": None}
        if _may_convolve_nothing(module.graph):
            patches["layout_optimization"] = False
        with inductor_config.patch(patches):
            return compile_fx_inner(module, inputs, **settings)


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """torch.compile(model, backend="sailfin"). The mode and all options but one are Inductor's."""
    patches = {**(list_mode_options(mode) if mode else {}), **(options or {})}
    if not isinstance(folds := patches.pop("fold_upsampling", False), bool):
        raise TypeError(f"fold_upsampling is {folds!r}; expected True or False")
    patches["joint_custom_post_pass"] = partial(
        _joint_pass, patches.get("joint_custom_post_pass", inductor_config.joint_custom_post_pass)
    )
    patches["custom_partitioner_fn"] = Partitioner(
        patches.get("custom_partitioner_fn", inductor_config.custom_partitioner_fn)
    )
    with inductor_config.patch(patches):
        claim()
        take_layers(module, with_dropout=not inductor_config.fallback_random, folds=folds)
        table = {
            target: rule
            for target, rule in select_decomp_table().items()
            if target not in _KEPT_WHOLE
        }
    return compile_fx(
        module, inputs, inner_compile=_compile, config_patches=patches, decompositions=table
    )
