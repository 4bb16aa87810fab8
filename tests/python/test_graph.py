"""sailfin.Graph and its plans, on NumPy and DLPack arrays."""

import re
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sailfin
from sailfin import Activation, Graph, NormParameters
from sailfin._operations import FUNCTIONS
from support import channels_last, refused

rng = np.random.default_rng(0)


def evaluate(device, define, *arrays, **options):
    """The results of define(graph, *inputs), as PyTorch's tensors."""
    graph = Graph()
    inputs = {graph.input(f"input{i}", each): each.detach() for i, each in enumerate(arrays)}
    outputs = [graph.output(result) for result in define(graph, *inputs)]
    results = graph.build(device, **options).run(inputs)
    return [torch.from_dlpack(results[output]) for output in outputs]


def check_layer(device, define, layer, *shapes):
    """define(graph, *inputs, dy) gives y and each input's gradient, as PyTorch's layer does."""
    inputs = [torch.randn(shape, dtype=torch.float64, device=device) * 3 for shape in shapes]
    leaves = [each.clone().requires_grad_() for each in inputs]
    y = layer(*leaves)
    dy = torch.randn_like(y)
    expected = [y, *torch.autograd.grad(y, leaves, dy)]
    torch.testing.assert_close(evaluate(device, define, *inputs, dy), expected)


# ---- Operations ----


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


@pytest.mark.parametrize("spelling", [">f4", complex, "uint16", "float128", 3])
def test_other_types_are_refused(spelling):
    with refused("dtype is .*expected one of: f16 bf16"):
        Graph().input("x", shape=[2], dtype=spelling)


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
@pytest.mark.parametrize("shape", [(2, 60), (6, 20), (2, 3, 20), (5, 4, 3, 2), (120,)])
def test_reshape_counts_in_row_major_order(device, layout, shape):
    def define(graph, x):
        inner = graph.reshape(graph.activate(x, "relu"), shape)
        return graph.reshape(x, shape), graph.add(inner, inner)

    x = layout(torch.randn(2, 3, 4, 5, device=device))
    expected = [x.reshape(shape), 2 * x.relu().reshape(shape)]
    torch.testing.assert_close(evaluate(device, define, x), expected, rtol=0, atol=0)


def test_a_graph_builds_for_a_listed_device():
    graph = Graph()
    graph.output(graph.activate(graph.input("x", shape=[4]), "relu"))
    assert graph.build(sailfin.devices()[0]).explain() == graph.build("cpu").explain()


def test_reshape_keeps_the_count_of_elements():
    graph = Graph()
    with refused("6.*7|7.*6"):
        graph.reshape(graph.input("x", shape=(2, 3)), (7,))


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


def test_convolution_names_an_unknown_argument():
    graph = Graph()
    x, w = graph.input("x", shape=(1, 1, 4)), graph.input("w", shape=(1, 1, 3))
    with pytest.raises(TypeError, match=r"^unexpected keyword argument 'padding'"):
        graph.conv(x, w, padding=1)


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


# ---- Inference of types and layouts ----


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


# ---- Running ----


def test_numpy_in_numpy_out():
    x = rng.standard_normal((4, 6), np.float32)[::-1, ::2]
    x.flags.writeable = False
    graph = Graph()
    tensor = graph.input("x", x)
    squared = graph.multiply(tensor, tensor)
    half, brain = (graph.output(graph.cast(squared, dtype)) for dtype in ("f16", "bf16"))
    results = graph.build().run({tensor: x})
    assert list(results) == graph.outputs() == [half, brain]
    assert isinstance(results[half], np.ndarray)
    np.testing.assert_array_equal(results[half], (x * x).astype(np.float16), strict=True)
    # NumPy has no such type.
    assert isinstance(results[brain], sailfin.Array)
    assert torch.equal(torch.from_dlpack(results[brain]), torch.from_numpy(x * x).bfloat16())


def test_tensors_compare_by_value_and_describe_themselves():
    graph = Graph()
    x, other = graph.input("x", shape=(2, 3)), graph.input("x", shape=(2, 3))
    graph.output(graph.add(x, other))
    assert Graph.from_json(graph.to_json()).inputs() == [x, other]
    assert x not in (other, Graph().input("x", shape=(3, 2)), Graph().input("w", shape=(2, 3)), 1)
    assert repr(x) == "<sailfin.Tensor 1 'x' f32 (2, 3)>"


def test_an_input_that_gives_only_its_layout_may_have_an_array():
    graph = Graph()
    x, dy = graph.input("x", shape=(1, 1, 4)), graph.input("dy", shape=(1, 1, 2))
    dx = graph.output(graph.pool_backward(dy, x, "average", 2))
    assert graph.inputs() == [dy]
    for unread in ({}, {x: np.zeros(x.shape, "f")}):
        results = graph.build().run({dy: np.array([[[2, 4]]], "f"), **unread})
        assert results[dx].tolist() == [[[1, 1, 2, 2]]]


def test_an_output_with_a_negative_stride_needs_an_array():
    graph = Graph()
    x = graph.input("x", shape=[4])
    y = graph.output(graph.cast(x, strides=[-1]))
    values, memory = np.arange(4, dtype="f"), np.zeros(5, "f")
    with refused("has a negative stride, so it needs an array"):
        graph.build().run({x: values})
    graph.build().run({x: values, y: memory[4:0:-1]})
    assert memory.tolist() == [0, 3, 2, 1, 0]


def test_an_empty_batch_leaves_the_running_statistics():
    def define(graph, x, mean, variance):
        results = graph.batch_norm(x, NormParameters(mean=mean, variance=variance), training=True)
        return results.y, results.next_mean, results.next_variance

    arrays = [torch.zeros(0, 3, 4), torch.randn(3), torch.rand(3)]
    torch.testing.assert_close(evaluate("cpu", define, *arrays), arrays, rtol=0, atol=0)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("overwritten", [0, 1])
def test_a_result_may_overwrite_an_input(device, fuse, overwritten):
    arrays = [torch.randn(5, 300, device=device) for _ in range(2)]
    expected = arrays[0].relu() + arrays[1]
    graph = Graph()
    a, b = (graph.input("", each) for each in arrays)
    y = graph.output(graph.add(graph.activate(a, "relu"), b))
    plan = graph.build(device, fuse=fuse)
    assert plan.run({a: arrays[0], b: arrays[1], y: arrays[overwritten]})[y] is arrays[overwritten]
    assert torch.equal(arrays[overwritten], expected)


def test_batch_norm_runs_in_place(device):
    arrays = [torch.rand(shape, device=device) for shape in [(4, 3, 50), 3, 3]]
    expected = [each.clone() for each in arrays]
    expected[0] = F.batch_norm(*expected, training=True, momentum=0.25)
    graph = Graph()
    x, mean, variance = inputs = [graph.input("", each) for each in arrays]
    running = NormParameters(mean=mean, variance=variance)
    y, _, _, *following = graph.batch_norm(x, running, training=True, momentum=0.25)
    outputs = map(graph.output, [y, *following])
    bindings = dict(zip([*inputs, *outputs], arrays * 2, strict=True))
    graph.build(device).run(bindings)
    torch.testing.assert_close(arrays, expected)


def read_again_later(graph, x):
    y = graph.activate(x, "relu")
    graph.output(graph.add(graph.pool(y, "max", 3, stride=1, pad=1), x))
    return y


def read_by_neighbours(graph, x):
    return graph.pool(graph.activate(x, "relu"), "max", 3, stride=1, pad=1)


def read_through_a_broadcast(graph, x):
    return graph.add(x, graph.slice(x, 0, 1))


def transposed(graph, x):
    return graph.cast(x, strides=(64, 1, 8))


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(
    "define", [read_again_later, read_by_neighbours, read_through_a_broadcast, transposed]
)
def test_overwriting_an_input_that_is_still_needed_is_refused_or_right(device, define, fuse):
    """Which of the two depends on how the graph is cut."""
    array = torch.randn(2, 8, 8, device=device)
    graph = Graph()
    x = graph.input("x", array)
    y = graph.output(define(graph, x))
    plan, before = graph.build(device, fuse=fuse), array.clone()
    expected = plan.run({x: array})
    try:
        results = plan.run({x: array, y: array.as_strided(y.shape, y.layout[2])})
    except sailfin.Error as error:
        assert re.search(r'"y".* is written, but its memory overlaps .*"x"', str(error))  # noqa: PT017
        assert torch.equal(array, before)
    else:
        for output, result in results.items():
            assert torch.equal(torch.from_dlpack(result), torch.from_dlpack(expected[output]))


def test_dropout_cannot_shift_its_input_in_place():
    graph = Graph()
    x, head = graph.input("x", shape=[64]), graph.input("head", shape=[8])
    seed = graph.input("seed", dtype="i64", shape=[2])
    dropped = graph.dropout(graph.slice(x, 0, 56, axis=0), 0.5, seed)
    y = graph.output(graph.concatenate([head, dropped], 0))
    both = np.arange(64, dtype="f")
    with refused("is written, but its memory overlaps"):
        graph.build().run({x: both, head: np.ones(8, "f"), seed: np.array([7, 0]), y: both})


def test_two_outputs_cannot_share_an_array():
    graph = Graph()
    x = graph.input("x", shape=[8])
    first, second = (graph.output(graph.activate(x, each)) for each in ("relu", "tanh"))
    shared = np.zeros(8, "f")
    with refused("is written, but its memory overlaps"):
        graph.build().run({x: np.ones(8, "f"), first: shared, second: shared})
    assert not shared.any()


@pytest.mark.parametrize(("skips", "alive"), [(False, 2), (True, 3)])
def test_virtual_tensors_share_the_workspace_by_lifetime(device, skips, alive):
    array = torch.randn(2, 4, 128, device=device)
    graph = Graph()
    x = graph.input("x", array)
    steps, expected = [graph.activate(x, "tanh")], array.tanh()
    for _ in range(8):
        steps.append(graph.pool(steps[-1], "max", 3, stride=1, pad=1))
        expected = F.max_pool1d(expected, 3, 1, 1)
    if skips:
        steps.append(graph.add(steps[-1], steps[0]))
        expected += array.tanh()
    y = graph.output(steps[-1])
    plan = graph.build(device, fuse=False)
    torch.testing.assert_close(torch.from_dlpack(plan.run({x: array})[y]), expected)

    for step in steps:
        graph.output(step)
    kernels_own = graph.build(device, fuse=False).workspace_bytes
    assert 0 < plan.workspace_bytes - kernels_own <= alive * array.nbytes


def test_explain_shows_the_cut():
    graph = Graph()
    x = graph.input("x", shape=(2, 3))
    graph.output(graph.activate(graph.add(x, x), "relu"))
    fused, unfused = graph.build(), graph.build(fuse=False)
    entry = re.fullmatch(
        r".*function=(\w+).*\n  with .*function=(\w+).*\n  took .*\n", fused.explain()
    )
    assert set(entry.groups()) == {"add", "relu"}
    assert re.findall("took (.*)", unfused.explain()) == unfused.kernels
    assert (len(fused.kernels), len(unfused.kernels)) == (1, 2)


# ---- Refusals ----


def tensor(graph, *shape, dtype="f32"):
    return graph.input("other", dtype=dtype, shape=shape)


def norm(graph, x, *names, shape=(3,), dtype="f32", **settings):
    given = {name: tensor(graph, *shape, dtype=dtype) for name in names}
    return graph.batch_norm(x, NormParameters(**given), **settings)


def norm_backward(graph, dy, x, *names):
    given = {name: tensor(graph, 3) for name in names}
    return graph.batch_norm_backward(dy, x, NormParameters(**given))


# What each message says, and what causes it for an f32 x of shape (2, 3, 4).
BAD_OPERATIONS = {
    "x has extents [2, 3, 4] and other has [3], which do not broadcast": lambda g, x: g.add(
        x, tensor(g, 3)
    ),
    "other has type i32; expected f16, bf16, f32 or f64": lambda g, x: g.multiply(
        x, tensor(g, 4, dtype="i32")
    ),
    "y has type u8; expected f16": lambda g, x: g.cast(x, "u8"),
    "strides [4, 4, 1] make elements of [2, 3, 4] overlap": lambda g, x: g.cast(x, None, (4, 4, 1)),
    "1 strides were given for 3 extents": lambda g, x: g.cast(x, strides=[1]),
    "function is 'swish'; expected one of": lambda g, x: g.activate(x, "swish"),
    "add takes x, other; it was given 1": lambda g, x: g.activate(x, "add"),
    "low does not apply to relu": lambda g, x: g.activate(x, Activation("relu", low=0)),
    "slope does not apply to clip": lambda g, x: g.activate(x, Activation("clip", slope=0)),
    "low is 2 and high is 1": lambda g, x: g.activate(x, Activation("clip", 2, 1)),
    "none of its operands is a tensor": lambda g, x: g.add(1, 2),
    "other is nan": lambda g, x: g.add(x, np.nan),
    "other is '1'; expected a number": lambda g, x: g.add(x, "1"),
    "where takes x, other, third; it was given 2": lambda g, x: g.pointwise("where", x, x),
    "exp is not an activation": lambda g, x: g.activate_backward(x, x, "exp"),
    "step is 0": lambda g, x: g.slice(x, 0, 1, step=0),
    "count is 2 in steps of -1": lambda g, x: g.slice(x, 0, 2, step=-1),
    "expected distinct axes": lambda g, x: g.reduce(x, "sum", (0, 0)),
    "axes must name each": lambda g, x: g.permute(x, [0]),
    "x cannot be on the host": lambda g, x: g.reshape(g.scalar("s"), [1]),
    "low is nan": lambda g, x: g.activate(x, Activation("clip", np.nan)),
    "slope is inf": lambda g, x: g.activate(x, Activation("leaky_relu", slope=np.inf)),
    "multiply is not an activation": lambda g, x: g.activate_backward(x, x, "multiply"),
    "y has extents [2], which do not broadcast to x's": lambda g, x: g.sum_to(x, [2]),
    "y has extents [1, 2, 3, 4], which do not": lambda g, x: g.sum_to(x, [1, 2, 3, 4]),
    "shape is 4; expected a sequence of integers": lambda g, x: g.sum_to(x, 4),
    "concatenation: part0 is not set": lambda g, x: g.concatenate([]),
    "axis is 3, but part0 has 3 axes": lambda g, x: g.concatenate([x, x], 3),
    "axis is -4, but x has 3 axes": lambda g, x: g.slice(x, 0, 1, -4),
    "part1 has extents [2, 5, 5]; expected [2, 5, 4]": lambda g, x: g.concatenate(
        [x, tensor(g, 2, 5, 5)]
    ),
    "part1 has extents [2]; expected [2, 3, 4]": lambda g, x: g.concatenate([x, tensor(g, 2)]),
    "part1 has type f16; expected f32": lambda g, x: g.concatenate(
        [x, tensor(g, 2, 3, 4, dtype="f16")]
    ),
    "start is 2 and count is 2, but axis 1 has extent 3": lambda g, x: g.slice(x, 2, 2),
    "start is -1 and count is 1": lambda g, x: g.slice(x, -1, 1),
    "it needs mean, and either variance or inverse_std": norm,
    "forward: it needs mean, and": lambda g, x: norm(g, x, "mean", "variance", "inverse_std"),
    "backward: it needs mean, and": lambda g, x: norm_backward(g, x, x, "variance"),
    "training takes all or none of mean": lambda g, x: norm(g, x, "mean", training=True),
    "training computes inverse_std": lambda g, x: norm(g, x, "inverse_std", training=True),
    "scale has extents [4]; expected [3]": lambda g, x: norm(
        g, x, "scale", shape=[4], training=True
    ),
    "bias has type f16; expected f32": lambda g, x: norm(g, x, "bias", dtype="f16", training=True),
    "epsilon is -1; expected 0 or more": lambda g, x: norm(g, x, training=True, epsilon=-1),
    "momentum is 2; expected 0 to 1": lambda g, x: norm(
        g, x, "mean", "variance", training=True, momentum=2
    ),
    "x has extents [3]; expected [N, C, ...]": lambda g, x: norm(g, tensor(g, 3), training=True),
    "dy has extents [2, 3]; expected [2, 3, 4]": lambda g, x: norm_backward(
        g, tensor(g, 2, 3), x, "mean", "variance"
    ),
    "'w' takes either an array, or a shape": lambda g, x: g.input("w"),
    "'b' takes either an array, or a shape": lambda g, x: g.input("b", np.ones(2), dtype="f16"),
    "extents [2, -1] must not be negative": lambda g, x: tensor(g, 2, -1),
}


@pytest.mark.parametrize("message", BAD_OPERATIONS)
def test_a_bad_operation_is_explained_and_leaves_the_graph_as_it_was(message):
    graph = Graph()
    x = graph.input("x", shape=(2, 3, 4))
    graph.output(graph.activate(x, "relu"))
    before = graph.to_json()
    with refused(re.escape(message)):
        BAD_OPERATIONS[message](graph, x)
    assert graph.to_json() == before


def test_a_graph_needs_outputs_that_it_writes():
    graph = Graph()
    x = graph.input("x", shape=[2])
    graph.activate(x, "relu")
    with refused("the graph has no outputs"):
        graph.build()
    with refused("tensor 1 cannot be an output, since no operation writes it"):
        graph.output(x)
    other = Graph()
    graph.output(other.activate(other.input("x", shape=[3]), "relu"))
    with refused("is marked as an output, but nothing in this graph writes it"):
        graph.build()


def test_a_tensor_of_another_graph_is_refused():
    graph = Graph()
    graph.output(graph.add(graph.input("x", shape=[2]), Graph().input("stranger", shape=[2])))
    with refused('two different tensors have one uid: .*"stranger"'):
        graph.build()


def test_a_bad_run_is_explained():
    graph = Graph()
    x = graph.input("x", shape=(2, 2))
    hidden = graph.activate(x, "relu")
    y = graph.output(graph.activate(hidden, "tanh"))
    good = np.ones((2, 2), "f")
    for arrays, message in [
        ({}, "'x'.* is an input, so it needs an array"),
        ({"x": good}, "'x' is not one of the graph's input or output tensors"),
        ({x: good, hidden: good}, "Tensor 2 .* is not one of the graph's input or output"),
        ({x: good.tolist()}, "'x' is a list; expected a NumPy or DLPack array"),
        ({x: good.astype("d")}, "'x' is f64 .*; expected f32"),
        ({x: good[0]}, r"'x' is f32 \(2,\) .*; expected f32 \(2, 2\)"),
        ({x: good.T}, r"strides \(1, 2\); expected .* strides \(2, 1\)"),
        ({x: np.ones(5, "f")[1:].reshape(2, 2)}, '"x".* is misaligned'),
        ({x: good, y: np.broadcast_to(good, (2, 2))}, "'y' must be a writable"),
    ]:
        with refused(message):
            graph.build().run(arrays)


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:first"])
def test_an_unknown_device_is_refused(name):
    graph = Graph()
    graph.output(graph.activate(graph.input("x", shape=[2]), "relu"))
    with refused(f"'{name}'; expected .*cpu.* cuda"):
        graph.build(name)
