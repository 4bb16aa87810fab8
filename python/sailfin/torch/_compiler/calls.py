"""Reads the calls of Dynamo's graph, which are still those that the model made."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from sailfin.torch._compiler.nodes import example_layout
from sailfin.torch._layouts import TYPE_NAMES


def name_of(node: Node) -> str:
    return node.target if node.op == "call_method" else getattr(node.target, "__name__", "")  # type: ignore[return-value]


def value_of(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else node


def _is_plain(value: Any) -> bool:
    if not isinstance(value, Tensor):
        return not isinstance(value, torch.SymFloat | torch.SymBool)
    has_sizes = all(isinstance(size, int) or size.node.hint is not None for size in value.shape)
    return (
        type(value) is FakeTensor
        and value.layout is torch.strided
        and value.device.type in ("cpu", "cuda")
        and value.dtype in TYPE_NAMES
        and value.is_floating_point()
        and has_sizes
        and 0 not in example_layout(value).shape
    )


def plain_arguments(node: Node, like: Callable[..., Any]) -> dict[str, Any] | None:
    """All that a function with that signature takes, unless sailfin could not run the call."""
    try:
        bound = inspect.signature(like).bind(*node.args, **node.kwargs)
    except TypeError:
        return None
    bound.apply_defaults()
    values = [value_of(each) for each in (node, *tree_leaves(bound.args))]
    return bound.arguments if values[0] is not None and all(map(_is_plain, values)) else None


def redirect(node: Node, function: Callable[..., Any], *arguments: Any) -> None:
    """The node keeps its name, by which its neighbours know it."""
    function.__name__ = f"sailfin_{name_of(node)}"
    node.op, node.target, node.args, node.kwargs = "call_function", function, arguments, {}
