"""Splits forward from backward, and saves what backward could not work out again."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor.custom_graph_pass import CustomPartitionerFn
from torch.fx import Graph, GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef

from sailfin.torch._compiler.nodes import example, results_of
from sailfin.torch._compiler.rules import TRAINING_NORMS

aten = torch.ops.aten


class Partitioner(CustomPartitionerFn):
    def __init__(self, theirs: Any) -> None:
        self._partition = theirs or min_cut_rematerialization_partition

    def __call__(
        self, gm: GraphModule, joint_inputs: Sequence[object], **settings: Any
    ) -> tuple[GraphModule, GraphModule]:
        modules = self._partition(gm, joint_inputs, **settings)
        forward, backward = (each.graph for each in modules)
        _save_before_overwriting(forward, backward, settings["num_fwd_outputs"])
        _save_what_was_drawn(forward, backward, settings["num_fwd_outputs"])
        for each in modules:
            each.recompile()
        return modules

    def uuid(self) -> str:
        """Inductor's cache sees a graph only after this has run."""
        return "sailfin"


def _is_tensor(node: Any) -> bool:
    return isinstance(node, Node) and isinstance(example(node), torch.Tensor)


def _storage(node: Any) -> StorageWeakRef:
    return StorageWeakRef(example(node).untyped_storage())


def _overwritten(graph: Graph) -> set[StorageWeakRef]:
    copies = graph.find_nodes(op="call_function", target=aten.copy_.default)
    return {_storage(copy.args[0]) for copy in copies}


def _save_before_overwriting(forward: Graph, backward: Graph, first_saved: int) -> None:
    """Inductor drops the model's clone of a buffer, though the buffer changes before backward."""
    changed = _overwritten(forward) - _overwritten(backward)
    inputs = {node.name: node for node in backward.find_nodes(op="placeholder")}
    outputs: list[Any] = list(forward.output_node().args[0])  # type: ignore[arg-type]
    for place, saved in enumerate(outputs[first_saved:], first_saved):
        if not _is_tensor(saved) or _storage(saved) not in changed:
            continue
        # A checkpointed layer is given its running statistics again, to no effect.
        if all(user.target in TRAINING_NORMS for user in inputs[saved.name].users):
            continue
        later = next(node for node in forward.nodes if node > saved and node.op != "placeholder")
        with forward.inserting_before(later), example(saved).fake_mode:
            outputs[place] = forward.call_function(aten.clone.default, (saved,))
            outputs[place].meta["val"] = inputs[saved.name].meta["val"] = example(saved).clone()
    forward.output_node().args = (tuple(outputs),)


def _is_random(node: Any) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    # Attention has that tag with or without its dropout.
    names = [each.name for each in node.target._schema.arguments]
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    return "dropout_p" not in names or given.get("dropout_p", 0) != 0


def _save_what_was_drawn(forward: Graph, backward: Graph, first_saved: int) -> None:
    """With a small memory budget, backward would draw other numbers than forward did."""
    drawn = {node.name: node for node in forward.nodes if _is_random(node)}
    first_input = next(iter(backward.nodes))
    while first_input.op == "placeholder" and not _is_tensor(first_input):
        first_input = first_input.next
    output: Any = forward.output_node()
    for again in [node for node in backward.nodes if node.name in drawn and _is_random(node)]:
        for place, result in results_of(again).items():
            saved = drawn[again.name]
            if result is not again:
                with forward.inserting_before(output):
                    saved = forward.call_function(result.target, (saved, place))  # type: ignore[arg-type]
            with backward.inserting_before(first_input):
                first_input = backward.placeholder(f"{result.name}_saved")
            saved.meta["val"] = first_input.meta["val"] = example(result)
            result.replace_all_uses_with(first_input)
            output.args = ((*output.args[0][:first_saved], saved, *output.args[0][first_saved:]),)
            if descriptions := output.meta.get("desc"):
                output.meta["desc"] = [*descriptions, descriptions[-1]]
        for node in (*again.users, again):
            backward.erase_node(node)
