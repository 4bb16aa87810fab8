"""The operations of sailfin.Graph against PyTorch, and the types and layouts of their results."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sailfin
from sailfin import Activation, Graph, NormParameters
from sailfin._operations import FUNCTIONS
from support import channels_last, evaluate

rng = np.random.default_rng(0)


def check_layer(device, define, layer, *shapes):
    """define(graph, *inputs, dy) gives y and each input's gradient, as PyTorch's layer does."""
    inputs = [torch.randn(shape, dtype=torch.float64, device=device) * 3 for shape in shapes]
    leaves = [each.clone().requires_grad_() for each in inputs]
    y = layer(*leaves)
    dy = torch.randn_like(y)
    expected = [y, *torch.autograd.grad(y, leaves, dy)]
    torch.testing.assert_close(evaluate(device, define, *inputs, dy), expected)


@pytest.mark.parametrize(
    ("activation", "layer", "points"),
    [
        ("relu", F.relu, "xy"),
        (Activation("clip", 0, 6), F.relu6, "xy"),
        (Activation("clip", high=0.5), partial(torch.clamp, max=0.5), "xy"),
        ("leaky_relu", F.leaky_relu, "x"),
        (Activation("leaky_relu", slope=-0.3), partial(F.leaky_relu, negative_slope=-0.3), "x"),
        ("sigmoid", torch.sigmoid, "y"),
        ("tanh", torch.tanh, "y"),
        ("silu", F.silu, "x"),
        ("gelu", F.gelu, "x"),
        ("gelu_tanh", partial(F.gelu, approximate="tanh"), "x"),
        ("hard_swish", F.hardswish, "x"),
        ("hard_sigmoid", F.hardsigmoid, "x"),
        (
            Activation("hard_sigmoid", scale=0.2, shift=0.4),
            lambda x: (x / 5 + 0.4).clamp(0, 1),
            "x",
        ),
        ("elu", F.elu, "x"),
        (Activation("elu", alpha=0.3), partial(F.elu, alpha=0.3), "x"),
        ("softplus", F.softplus, "x"),
        (Activation("softplus", beta=2, threshold=3), nn.Softplus(2, 3), "x"),
        ("MISH", F.mish, "x"),
    ],
)
def test_activations(device, activation, layer, points):
    def define(point, graph, x, dy):
        y = graph.activate(x, activation)
        return y, graph.activate_backward(dy, x if point == "x" else y, activation)

    for point in points:
        check_layer(device, partial(define, point), layer, (3, 70))


UNLIKE_PYTORCH = {
    "equal": torch.eq,
    "multiply_add": lambda x, other, third: x * other + third,
    "prelu": lambda x, other: torch.where(x > 0, x, x * other),
    "where": lambda x, other, third: torch.where(x != 0, other, third),
}


@pytest.mark.parametrize("engine", ["automatic", "reference"])
def test_functions_with_tensors_and_numbers(engine):
    special = torch.tensor([0, 1, -1, 2, torch.inf, -torch.inf, torch.nan])
    values = torch.cat([special, torch.randn(9) * 3]).double()
    for name, row in FUNCTIONS.items():
        if "gradient_at" in row or name == "cast":
            continue
        function = UNLIKE_PYTORCH.get(name) or getattr(torch, name)
        tensors = [values.view(-1, *[1] * i) for i in range(len(row["operands"]))]
        for number in range(-1, len(tensors) if len(tensors) > 1 else 0):

            def define(graph, *inputs, name=name, number=number):
                operands = [2 if i == number else each for i, each in enumerate(inputs)]
                return [graph.pointwise(name, *operands)]

            given = [values[3] if i == number else each for i, each in enumerate(tensors)]
            [actual] = evaluate("cpu", define, *tensors, engine=engine)
            torch.testing.assert_close(actual, function(*given).double(), equal_nan=True, msg=name)


def test_a_scalar_is_given_with_each_run(device):
    graph = Graph()
    values = torch.arange(6, dtype=torch.float16, device=device)
    x, scale = graph.input("x", values), graph.scalar("scale")
    y = graph.output(graph.divide(x, scale))
    plan = graph.build(device)
    for number in (2, np.float64(-0.25)):
        result = torch.from_dlpack(plan.run({x: values, scale: number})[y])
        torch.testing.assert_close(result, values / number, rtol=0, atol=0)


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("axes", [None, 1, (-1, 0), (1, 3), (2, 3)])
def test_reductions(device, axes, keep):
    def define(graph, x):
        return [graph.reduce(x, each, axes, keep_axes=keep) for each in ("sum", "mean", "max")]

    x = channels_last(torch.randn(2, 3, 4, 5, device=device))
    over = (0, 1, 2, 3) if axes is None else axes
    expected = [each(x, over, keep) for each in (torch.sum, torch.mean, torch.amax)]
    torch.testing.assert_close(evaluate(device, define, x), expected)


def test_permutations_and_steps(device):
    def define(graph, x):
        moved = graph.permute(graph.multiply(x, 2), (2, 0, -2))
        every_third = graph.slice(moved, 1, 3, 0, step=3)
        return moved, graph.add(every_third, 1), graph.slice(x, 3, 2, step=-2)

    x = torch.randn(2, 4, 8, device=device)
    moved = (x * 2).permute(2, 0, 1)
    expected = [moved, moved[1::3] + 1, x[:, [3, 1]]]
    torch.testing.assert_close(evaluate(device, define, x), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        (np.float32, "f32"),
        (np.dtype("<f2"), "f16"),
        (float, "f64"),
        ("half", "f16"),
        ("bfloat16", "bf16"),
        ("uint8", "u8"),
        ("F32", "f32"),
        ("f16", "f16"),
        ("i8", "i8"),
    ],
)
def test_types_may_be_spelled_as_in_numpy(spelling, name):
    assert Graph().input("x", shape=[2], dtype=spelling).dtype == name


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
@pytest.mark.parametrize("shape", [(2, 60), (6, 20), (2, 3, 20), (5, 4, 3, 2), (120,)])
def test_reshape_counts_in_row_major_order(device, layout, shape):
    def define(graph, x):
        inner = graph.reshape(graph.activate(x, "relu"), shape)
        return graph.reshape(x, shape), graph.add(inner, inner)

    x = layout(torch.randn(2, 3, 4, 5, device=device))
    expected = [x.reshape(shape), 2 * x.relu().reshape(shape)]
    torch.testing.assert_close(evaluate(device, define, x), expected, rtol=0, atol=0)


def test_broadcasts_and_their_gradients(device):
    def define(graph, x, gain, shift, dy):
        return (
            graph.add(graph.multiply(x, gain), shift),
            graph.sum_to(graph.multiply(dy, gain), x.shape),
            graph.sum_to(graph.multiply(dy, x), gain.shape),
            graph.sum_to(dy, shift.shape),
        )

    check_layer(device, define, lambda x, gain, shift: x * gain + shift, (2, 1, 5), (3, 1), ())


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("parts", [1, 2, 17])
def test_concatenation_and_its_gradient(device, axis, parts):
    def define(graph, *tensors):
        *inputs, dy = tensors
        count = inputs[0].shape[axis]
        slices = [graph.slice(dy, i * count, count, axis) for i in range(parts)]
        return graph.concatenate(inputs, axis), *slices

    check_layer(device, define, lambda *each: torch.cat(each, axis), *[(2, 3, 4)] * parts)


def test_convolution(device):
    geometry = {"stride": 2, "pad": (1, 2), "dilation": (1, 2), "groups": 2}

    def define(graph, x, w, dy):
        return (
            graph.conv(x, w, **geometry),
            graph.conv_dgrad(dy, w, like=x, **geometry),
            graph.conv_wgrad(dy, x, like=w, **geometry),
        )

    def layer(x, w):
        return F.conv2d(x, w, None, *geometry.values())

    check_layer(device, define, layer, (2, 4, 8, 9), (6, 2, 3, 3))


@pytest.mark.parametrize(("auto_pad", "pads"), [("same_upper", (1, 2)), ("same_lower", (2, 1))])
def test_convolution_pads_automatically(device, auto_pad, pads):
    def define(graph, x, w, dy):
        return (
            graph.conv(x, w, auto_pad=auto_pad),
            graph.conv_dgrad(dy, w, like=x, auto_pad=auto_pad),
            graph.conv_wgrad(dy, x, like=w, auto_pad=auto_pad),
        )

    check_layer(device, define, lambda x, w: F.conv1d(F.pad(x, pads), w), (2, 3, 7), (5, 3, 4))


def test_transposed_convolution(device):
    x, w, bias = (torch.randn(each, device=device).double() for each in [(2, 4, 5), (4, 3, 3), 3])
    (y,) = evaluate(
        device,
        lambda graph, *inputs: [graph.conv_transpose(*inputs, stride=2, output_padding=1)],
        *(x, w, bias),
    )
    torch.testing.assert_close(y, F.conv_transpose1d(x, w, bias, 2, output_padding=1))


@pytest.mark.parametrize(
    ("mode", "options", "layer"),
    [
        ("max", {}, F.max_pool2d),
        ("average", {"divisor": 3}, partial(F.avg_pool2d, divisor_override=3)),
        ("lp", {"p": 4}, lambda x, window: F.lp_pool2d(x, 4, window)),
    ],
)
def test_pooling(device, mode, options, layer):
    def define(graph, x, dy):
        y = graph.pool(x, mode, 2, **options)
        return y, graph.pool_backward(dy, x, mode, 2, y=y if mode == "lp" else None, **options)

    check_layer(device, define, lambda x: layer(x, 2), (2, 3, 6, 6))


def test_pooling_through_indices(device):
    def define(graph, x, dy):
        y, indices = graph.pool(x, "max", 2, indices="compact")
        return y, graph.pool_backward(dy, x, "max", 2, indices=indices)

    check_layer(device, define, lambda x: F.max_pool2d(x, 2), (2, 3, 6, 6))


def test_dropout_has_the_mask_of_the_function(device):
    x, seed = torch.randn(4, 50, device=device), torch.tensor([42, 7], device=device)
    (y,) = evaluate(device, lambda graph, x, seed: [graph.dropout(x, 0.3, seed)], x, seed)
    assert torch.equal(y, torch.from_dlpack(sailfin.dropout(x, 0.3, seed=42, offset=7)))


def test_batch_norm(device):
    def define(graph, x, scale, bias, dy):
        forward = graph.batch_norm(x, NormParameters(scale, bias), training=True, epsilon=0.1)
        saved = NormParameters(scale, None, forward.saved_mean, None, forward.saved_inverse_std)
        return forward.y, *graph.batch_norm_backward(dy, x, saved, training=True, epsilon=0.1)

    def layer(x, scale, bias):
        return F.batch_norm(x, None, None, scale, bias, training=True, eps=0.1)

    check_layer(device, define, layer, (4, 3, 5), 3, 3)


def test_saved_statistics_repeat_training_exactly(device):
    def define(graph, x):
        y, mean, inverse_std, *_ = graph.batch_norm(x, NormParameters(), training=True)
        return y, graph.batch_norm(x, NormParameters(mean=mean, inverse_std=inverse_std)).y

    assert torch.equal(*evaluate(device, define, torch.randn(4, 3, 50, device=device) + 9))


@pytest.mark.parametrize("options", [{}, {"fuse": False}, {"engine": "reference"}])
def test_a_residual_block(options):
    def define(graph, x, w):
        y = graph.batch_norm(graph.conv(x, w, pad=1), NormParameters(), training=True).y
        return [graph.activate(graph.add(y, x), "relu")]

    x, w = channels_last(torch.randn(2, 8, 6, 6)), torch.randn(8, 8, 3, 3)
    expected = F.relu(F.batch_norm(F.conv2d(x, w, padding=1), None, None, training=True) + x)
    (y,) = evaluate("cpu", define, x, w, **options)
    torch.testing.assert_close(y, expected, check_stride=True)


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [("f16", "f16", "f16"), ("f16", "bf16", "f32"), ("bf16", "f32", "f32"), ("f64", "f16", "f64")],
)
def test_a_result_has_the_narrowest_type_that_holds_both_inputs(first, second, result):
    graph = Graph()
    a, b = (graph.input("", dtype=dtype, shape=[2]) for dtype in (first, second))
    assert graph.add(a, b).dtype == graph.multiply(b, a).dtype == result


def test_a_result_is_packed_like_its_largest_input():
    def strides(define, *arrays):
        return evaluate("cpu", lambda *given: [define(*given)], *arrays)[0].stride()

    image = channels_last(torch.zeros(2, 8, 4, 5))[:, :3]
    assert strides(Graph.add, torch.zeros(3, 1, 1), image) == (60, 1, 15, 3)
    assert strides(Graph.add, torch.zeros(5).expand(2, 3, 4, 5), image) == (60, 1, 15, 3)
    joined = strides(lambda graph, *parts: graph.concatenate(parts), torch.zeros(2, 1, 4, 5), image)
    assert joined == (80, 1, 20, 4)
    assert strides(lambda graph, x: graph.cast(x, strides=(60, 20, 5, 1)), image) == (60, 20, 5, 1)
