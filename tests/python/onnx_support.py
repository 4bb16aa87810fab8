"""Small ONNX models, and runs of them. Importing this skips a module that cannot have them."""

import ctypes

import numpy as np
import pytest

import sailfin

onnx = pytest.importorskip("onnx", reason="onnx is not installed")
ort = pytest.importorskip("onnxruntime", reason="onnxruntime is not installed")
plugin = pytest.importorskip("sailfin.onnxruntime")
try:
    plugin.library_path()
except sailfin.Error as error:
    pytest.skip(str(error), allow_module_level=True)

helper = onnx.helper
RELEASE = tuple(map(int, ort.__version__.split(".")[:3]))


def node(op, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and _ is one that is left out."""
    inputs, outputs = ([each.strip("_") for each in names.split()] for names in (inputs, outputs))
    return helper.make_node(op, inputs, outputs, **attributes)


def model_of(nodes, inputs, outputs="y", constants=None, opset=22, static=False):
    """Inputs have the types of those arrays, and unless `static` any shape."""
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape if static else None
        )
        for name, array in inputs.items()
    ]
    graph = helper.make_graph(
        nodes if isinstance(nodes, list) else [nodes],
        "test",
        declared,
        [onnx.ValueInfoProto(name=name) for name in outputs.split()],
        [onnx.numpy_helper.from_array(array, name) for name, array in (constants or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    return model.SerializeToString()


def run(session, inputs):
    """Like session.run, which knows no bf16."""
    feeds = {}
    for name, given in inputs.items():
        array = np.array(given, order="C")
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        feeds[name] = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, kind)
        feeds[name].array = array
    results = []
    for value in session.run_with_ort_values(None, feeds):
        result = np.empty(value.shape(), helper.tensor_dtype_to_np_dtype(value.element_type()))
        ctypes.memmove(result.ctypes.data, value.data_ptr(), result.nbytes)
        results.append(result)
    return results


def stock(model):
    options = unoptimized()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def unoptimized():
    """Options with which every node reaches the provider as it was written."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False
    return options


def assert_close(ours, theirs, rtol=1e-4, atol=1e-5):
    for a, b in zip(ours, theirs, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        np.testing.assert_allclose(a.astype(np.float64), b.astype(np.float64), rtol, atol)


def randn(*shape, dtype=np.float32):
    return np.random.default_rng([*shape, 1]).standard_normal(shape).astype(dtype)
