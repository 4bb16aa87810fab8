"""Works symbolic sizes out from a graph's inputs, so that none waits for a region's result."""

import torch
from torch.fx import Graph, Proxy
from torch.fx.node import map_arg
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from sailfin.torch._compiler.nodes import example


def take_sizes_from_inputs(graph: Graph) -> None:
    tracer = GraphAppendingTracer(graph)
    symbols = {
        example(node).node.expr: Proxy(node, tracer)
        for node in graph.find_nodes(op="placeholder")
        if isinstance(example(node), torch.SymInt)
    }
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sym_size.int):
        size = example(node)
        if isinstance(size, torch.SymInt) and set() < size.node.expr.free_symbols <= symbols.keys():
            step = node.prev
            with graph.inserting_before(node):
                result = sympy_interp(PythonReferenceAnalysis, symbols, size.node.expr).node
            while (step := step.next) is not node:
                step.meta["val"] = step.target(*map_arg(step.args, example))
            node.replace_all_uses_with(result)
            graph.erase_node(node)
