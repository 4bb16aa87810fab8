"""cuDNN's legacy calls on the drop-in: against PyTorch's formulas, and against NVIDIA's library."""

import ctypes
from ctypes import byref, c_float, c_int, c_size_t, c_ulonglong, c_void_p
from random import Random

import pytest
import torch
import torch.nn.functional as F

import sailfin
from dropin_support import (
    FLOATS,
    CallError,
    Draw,
    Library,
    alone,
    assert_close,
    draw_convolution,
    draw_pooling,
    dropin,
    exact,
    factor,
    nvidias_path,
    pooled,
)

BAD_PARAM, NOT_SUPPORTED, FMA_MATH = 2000, 3000, 3
RELU, CLIPPED, IDENTITY = 1, 3, 5
ACTIVATIONS = {
    0: torch.sigmoid,
    RELU: torch.relu,
    2: torch.tanh,
    CLIPPED: lambda x: F.hardtanh(x, 0, 0.75),
    4: lambda x: F.elu(x, 0.75),
    6: lambda x: x * torch.sigmoid(1.5 * x),
}


class Performance(ctypes.Structure):
    _fields_ = (
        *[("algorithm", c_int), ("status", c_int), ("time", c_float), ("memory", c_size_t)],
        *[("deterministic", c_int), ("math", c_int), ("reserved", c_int * 3)],
    )


@pytest.fixture
def cudnn(device):
    return dropin("libcudnn.so.9", device)


def filter_of(cudnn, w):
    descriptor = cudnn.create("Filter")
    cudnn.SetFilterNdDescriptor(
        descriptor, cudnn.type_of(w), int(not w.is_contiguous()), w.dim(), w.shape
    )
    return descriptor


def convolution_of(cudnn, x, settings, flips=False):
    conv, lists = (
        cudnn.create("Convolution"),
        [settings[k] for k in ("padding", "stride", "dilation")],
    )
    cudnn.SetConvolutionNdDescriptor(
        conv, x.dim() - 2, *lists, int(not flips), int(x.dtype == torch.float64)
    )
    cudnn.SetConvolutionGroupCount(conv, settings["groups"])
    cudnn.SetConvolutionMathType(conv, FMA_MATH if x.dtype == torch.float32 else 1)
    return conv


def activation_of(cudnn, mode, propagates=1):
    activation = cudnn.create("Activation")
    cudnn.SetActivationDescriptor(activation, mode, propagates, 0.75)
    cudnn.SetActivationDescriptorSwishBeta(activation, 1.5)
    return activation


def best_algorithm(cudnn, direction, *descriptors):
    results, count = (Performance * 8)(), c_int()
    getattr(cudnn, f"GetConvolution{direction}Algorithm_v7")(
        cudnn.handle, *descriptors, 8, byref(count), results
    )
    # NVIDIA's others are Winograd and FFT, which round differently.
    offered = [r.algorithm for r in results[: count.value] if r.status == 0 and r.algorithm < 2]
    number = offered[0] if offered else 0
    size = f"GetConvolution{direction}WorkspaceSize"
    return number, *cudnn.memory(cudnn.answer(c_size_t, size, cudnn.handle, *descriptors, number))


# Each of these draws a problem, runs it, and yields every result with what it should be.


def convolution(cudnn, random, draw):
    x, w, settings = draw_convolution(random, draw)
    flips = random.random() < 0.3
    conv, filters = convolution_of(cudnn, x, settings, flips), filter_of(cudnn, w)
    leaves = exact(x).requires_grad_(), exact(w).requires_grad_()
    weights = leaves[1].flip(list(range(2, w.dim()))) if flips else leaves[1]
    y = getattr(F, f"conv{x.dim() - 2}d")(leaves[0], weights, **settings)
    extents = (c_int * x.dim())()
    cudnn.GetConvolutionNdForwardOutputDim(conv, cudnn.tensor(x), filters, x.dim(), extents)
    assert tuple(extents) == y.shape

    dy = draw(*y.shape)
    dx, dw = torch.autograd.grad(y, leaves, exact(dy))
    alpha, beta = draw.factors(x)
    for direction, a, b, wanted in [
        ("Forward", cudnn.pair(x), (filters, w), y),
        ("BackwardData", (filters, w), cudnn.pair(dy), dx),
        ("BackwardFilter", cudnn.pair(x), cudnn.pair(dy), dw),
    ]:
        out, expected = draw.result(wanted)
        described = filters if wanted is dw else cudnn.tensor(out)
        choice = best_algorithm(cudnn, direction, a[0], b[0], conv, described)
        getattr(cudnn, f"Convolution{direction}")(
            cudnn.handle, alpha, *a, *b, conv, *choice, beta, described, out
        )
        yield out, expected

    dbias, expected = draw.result(exact(dy).sum([0, *range(2, dy.dim())], keepdim=True))
    cudnn.ConvolutionBackwardBias(cudnn.handle, alpha, *cudnn.pair(dy), beta, *cudnn.pair(dbias))
    yield dbias, expected


def fused_convolution(cudnn, random, draw):
    x, w, settings = draw_convolution(random, draw)
    conv, filters, mode = (
        convolution_of(cudnn, x, settings),
        filter_of(cudnn, w),
        random.choice([RELU, IDENTITY]),
    )
    z, expected = draw.result(getattr(F, f"conv{x.dim() - 2}d")(exact(x), exact(w), **settings))
    y = z if random.random() < 0.5 else draw(*z.shape)
    bias = draw(1, len(w), *[1] * (x.dim() - 2))
    descriptors = cudnn.tensor(x), filters, conv, cudnn.tensor(y)
    room = cudnn.memory(
        cudnn.answer(c_size_t, "GetConvolutionForwardWorkspaceSize", cudnn.handle, *descriptors, 1)
    )
    alpha, beta = draw.factors(x)
    cudnn.ConvolutionBiasActivationForward(
        *(cudnn.handle, alpha, *cudnn.pair(x), filters, w, conv, 1, *room, beta, *cudnn.pair(z)),
        *(*cudnn.pair(bias), activation_of(cudnn, mode), *cudnn.pair(y)),
    )
    yield y, (expected + exact(bias)).clamp(min=0 if mode == RELU else -torch.inf)


def pooling(cudnn, random, draw):
    x, *lists = draw_pooling(random, draw)
    mode, layer = random.randrange(4), cudnn.create("Pooling")
    cudnn.SetPoolingNdDescriptor(layer, mode, random.randrange(2), x.dim() - 2, *lists)
    leaf = exact(x).requires_grad_()
    wanted = pooled(leaf, ["max", "inclusive", "exclusive", "max"][mode], *lists)
    y, expected = draw.result(wanted)
    alpha, beta = draw.factors(x)
    cudnn.PoolingForward(cudnn.handle, layer, alpha, *cudnn.pair(x), beta, *cudnn.pair(y))
    yield y, expected

    dy, y = draw(*y.shape), torch.empty_like(y).copy_(wanted.detach())
    dx, expected = draw.result(*torch.autograd.grad(wanted, leaf, exact(dy)))
    operands = *cudnn.pair(y), *cudnn.pair(dy), *cudnn.pair(x)
    cudnn.PoolingBackward(cudnn.handle, layer, alpha, *operands, beta, *cudnn.pair(dx))
    yield dx, expected


def activation(cudnn, random, draw):
    x, mode = draw(2, random.randint(1, 9), 3, 5), random.choice(list(ACTIVATIONS))
    layer, leaf = activation_of(cudnn, mode, random.randrange(2)), exact(x).requires_grad_()
    wanted = ACTIVATIONS[mode](leaf)
    y, expected = draw.result(wanted)
    alpha, beta = draw.factors(x)
    cudnn.ActivationForward(cudnn.handle, layer, alpha, *cudnn.pair(x), beta, *cudnn.pair(y))
    yield y, expected

    dy, y = draw(*x.shape), torch.empty_like(y).copy_(wanted.detach())
    dx, expected = draw.result(*torch.autograd.grad(wanted, leaf, exact(dy)))
    operands = *cudnn.pair(y), *cudnn.pair(dy), *cudnn.pair(x)
    cudnn.ActivationBackward(cudnn.handle, layer, alpha, *operands, beta, *cudnn.pair(dx))
    yield dx, expected


def addition(cudnn, random, draw):
    shape = [random.randint(2, 6) for _ in range(4)]
    x = draw(*(random.choice([1, extent]) for extent in shape))
    y, expected = draw.result(exact(x).expand(shape))
    alpha, beta = draw.factors(x)
    cudnn.AddTensor(cudnn.handle, alpha, *cudnn.pair(x), beta, *cudnn.pair(y))
    yield y, expected


def batch_norm(cudnn, random, draw):
    x = draw(
        random.randint(4, 6), random.randint(1, 9), *random.choice([(1, 1), (3, 4), (2, 2, 3)])
    )
    mode, wide = random.randrange(3), torch.promote_types(x.dtype, torch.float32)
    shape = (1, *x.shape[1:]) if mode == 0 else (1, x.shape[1], *[1] * (x.dim() - 2))
    scale, bias, mean, variance, *saved = (
        draw(*shape, dtype=wide, layout="first") for _ in range(6)
    )
    variance.abs_().add_(0.5)
    derived = cudnn.create("Tensor")
    cudnn.DeriveBNTensorDescriptor(derived, cudnn.tensor(x), mode)
    leaves = [exact(each).requires_grad_() for each in (x, scale, bias)]
    running = [exact(each).flatten() for each in (mean, variance)]

    def normalized(training):
        values = leaves[0].flatten(1) if mode == 0 else leaves[0]
        parameters = (each.flatten() for each in leaves[1:])
        return F.batch_norm(values, *running, *parameters, training, 0.25, 0.01).reshape(x.shape)

    start, parameters = (cudnn.handle, mode, *draw.factors(x)), (derived, scale, bias)
    y, expected = draw.result(normalized(training=False))
    cudnn.BatchNormalizationForwardInference(
        *start, *cudnn.pair(x), *cudnn.pair(y), *parameters, mean, variance, 0.01
    )
    yield y, expected

    wanted = normalized(training=True)
    y, expected = draw.result(wanted)
    saved = random.choice([saved, [None, None]])
    cudnn.BatchNormalizationForwardTraining(
        *start, *cudnn.pair(x), *cudnn.pair(y), *parameters, 0.25, mean, variance, 0.01, *saved
    )
    yield from [(y, expected), (mean.flatten(), running[0]), (variance.flatten(), running[1])]

    dy = draw(*x.shape)
    gradients = torch.autograd.grad(wanted, leaves, exact(dy))
    dx, dscale, dbias = results = [
        draw.result(gradients[0]),
        *(draw.result(each, dtype=wide, layout="first") for each in gradients[1:]),
    ]
    cudnn.BatchNormalizationBackward(
        *(*start, *draw.factors(x), *cudnn.pair(x), *cudnn.pair(dy), *cudnn.pair(dx[0])),
        *(derived, scale, dscale[0], dbias[0], 0.01, *saved),
    )
    yield from results


PROBLEMS = pytest.mark.parametrize(
    "problem", [convolution, fused_convolution, pooling, activation, addition, batch_norm]
)


@PROBLEMS
def test_results_are_pytorchs(cudnn, problem):
    for seed in range(40):
        random = Random(seed)
        draw = Draw(random, cudnn.device)
        for found, expected in problem(cudnn, random, draw):
            assert_close(found, expected, draw.dtype)


def outcome(cudnn, problem, seed):
    """Each result, and then the kind of any failure. Every third seed spoils one descriptor."""
    random, spoiler = Random(seed), Random(-seed)

    def spoil(name, arguments):
        places = [i for i, each in enumerate(arguments) if isinstance(each, c_void_p)]
        if seed % 3 or not any(isinstance(each, torch.Tensor) for each in arguments):
            return arguments
        place = spoiler.choice(places)
        other = None
        if place == places[-1] and "Filter" not in name and spoiler.random() < 0.5:
            other = cudnn.tensor(torch.empty(7, 11, 1, 2))
        return *arguments[:place], other, *arguments[place + 1 :]

    cudnn.spoil, results = spoil, []
    draw = Draw(random, cudnn.device)
    # Some of NVIDIA's kernels fault on an odd address, and lose the context.
    draw.layout = draw.layout.replace("odd", "first")
    try:
        results += (exact(found) for found, _ in problem(cudnn, random, draw))
    except CallError as error:
        return draw.dtype, results, (error.name, error.status // 1000 * 1000)
    return draw.dtype, results, None


@PROBLEMS
def test_calls_end_as_in_nvidias_library(cuda, problem):
    libraries = dropin("libcudnn.so.9", cuda), Library(nvidias_path(), "cudnn", cuda)
    compared = 0
    for seed in range(1, 61):
        # NVIDIA's batch norm crashes on a null descriptor, and reads past a small one.
        if problem is batch_norm and seed % 3 == 0:
            continue
        (dtype, ours, our_end), (_, theirs, their_end) = (
            outcome(each, problem, seed) for each in libraries
        )
        for found, expected in zip(ours, theirs, strict=False):
            assert_close(found, expected, dtype)
            compared += 1
        # sailfin serves more layouts and types.
        if their_end is None or their_end[1] != NOT_SUPPORTED:
            assert our_end == their_end, seed
    assert compared >= 10


@alone
@PROBLEMS
def test_a_spoilt_descriptor_is_a_bad_parameter(cudnn, problem):
    ends = [outcome(cudnn, problem, seed)[2] for seed in range(3, 90, 3)]
    assert {end and end[1] for end in ends} == {BAD_PARAM}


def test_f16_sums_are_scaled_before_they_are_rounded(cudnn):
    x = torch.full((1, 64, 1, 1), 64, dtype=torch.float16, device=cudnn.device)
    y = torch.empty_like(x[:, :1])
    conv = convolution_of(
        cudnn, x, {"padding": [0, 0], "stride": [1, 1], "dilation": [1, 1], "groups": 1}
    )
    operands = *cudnn.pair(x), filter_of(cudnn, x), x, conv, 0, None, c_size_t(0)
    cudnn.ConvolutionForward(
        cudnn.handle, factor(2**-10, x), *operands, factor(0, x), *cudnn.pair(y)
    )
    assert y.item() == 256


@pytest.mark.parametrize("propagates", [0, 1])
def test_nan_is_propagated_only_if_asked(cudnn, propagates):
    x = torch.tensor([[[[torch.nan, -1, 3, torch.nan]]]], device=cudnn.device)
    one, zero, layer = factor(1, x), factor(0, x), cudnn.create("Pooling")
    cudnn.SetPooling2dDescriptor(layer, 0, propagates, 1, 2, 0, 0, 1, 2)
    y = torch.empty_like(x[..., :2])
    cudnn.PoolingForward(cudnn.handle, layer, one, *cudnn.pair(x), zero, *cudnn.pair(y))
    assert_close(y.flatten(), torch.tensor([torch.nan] * 2 if propagates else [-1, 3]))
    relu = activation_of(cudnn, RELU, propagates)
    cudnn.ActivationForward(cudnn.handle, relu, one, *cudnn.pair(x), zero, *cudnn.pair(x))
    hidden = torch.nan if propagates else 0
    assert_close(x.flatten(), torch.tensor([hidden, 0, 3, hidden]))


def test_pooling_to_ceil_modes_extents(cudnn):
    x, layer = torch.randn(2, 3, 8, 7, device=cudnn.device), cudnn.create("Pooling")
    cudnn.SetPooling2dDescriptor(layer, 0, 1, 3, 2, 0, 0, 2, 2)
    expected = F.max_pool2d(x, (3, 2), 2, ceil_mode=True)
    y = torch.empty_like(expected)
    cudnn.PoolingForward(
        cudnn.handle, layer, factor(1, x), *cudnn.pair(x), factor(0, x), *cudnn.pair(y)
    )
    assert torch.equal(y, expected)


def test_pytorchs_batch_norm_calls(cudnn):
    x, dy = torch.randn(2, 8, 16, 5, 5, device=cudnn.device).unbind()
    scale, bias, mean, variance, *saved = torch.rand(8, 1, 16, 1, 1, device=cudnn.device).unbind()
    y, dx, image, each = (
        torch.empty_like(x),
        torch.empty_like(x),
        cudnn.tensor(x),
        cudnn.tensor(scale),
    )
    start, factors = (cudnn.handle, 2, 0), (factor(1, x), factor(0, x))

    def room(kind, *descriptors):
        return cudnn.memory(
            cudnn.answer(c_size_t, f"GetBatchNormalization{kind}Size", *start, *descriptors)
        )

    reserve = room("TrainingExReserveSpace", None, image)
    cudnn.BatchNormalizationForwardTrainingEx(
        *(*start, *factors, image, x, None, None, image, y, each, scale, bias, 0.1, mean, variance),
        *(
            1e-5,
            *saved[:2],
            None,
            *room("ForwardTrainingExWorkspace", image, image, image, each, None),
            *reserve,
        ),
    )
    cudnn.BatchNormalizationBackwardEx(
        *(*start, *factors, *factors, image, x, None, None, image, dy, None, None, image, dx, each),
        *(scale, None, *saved[2:], 1e-5, *saved[:2], None),
        *(*room("BackwardExWorkspace", image, image, image, None, image, each, None), *reserve),
    )
    leaf = exact(x).requires_grad_()
    expected = F.batch_norm(leaf, None, None, exact(scale).flatten(), exact(bias).flatten(), True)
    assert_close(y, expected)
    assert_close(dx, *torch.autograd.grad(expected, leaf, exact(dy)))
    assert_close(saved[1].flatten(), (exact(x).var((0, 2, 3), correction=0) + 1e-5).rsqrt())


@pytest.mark.parametrize("dtype", FLOATS)
def test_dropout_advances_and_a_restored_state_goes_on(cudnn, dtype):
    x = torch.ones(2, 3, 5, 7, dtype=dtype, device=cudnn.device)
    states = cudnn.memory(cudnn.answer(c_size_t, "DropoutGetStatesSize", cudnn.handle))
    reserve = cudnn.memory(cudnn.answer(c_size_t, "DropoutGetReserveSpaceSize", cudnn.tensor(x)))
    for offset, setter in enumerate([cudnn.SetDropoutDescriptor, cudnn.RestoreDropoutDescriptor]):
        layer, y, dx = cudnn.create("Dropout"), torch.empty_like(x), x.clone()
        setter(layer, cudnn.handle, c_float(0.5), *states, c_ulonglong(42))
        cudnn.DropoutForward(cudnn.handle, layer, *cudnn.pair(x), *cudnn.pair(y), *reserve)
        cudnn.DropoutBackward(cudnn.handle, layer, *cudnn.pair(dx), *cudnn.pair(dx), *reserve)
        expected = torch.from_numpy(sailfin.dropout(exact(x).numpy(), 0.5, seed=42, offset=offset))
        assert torch.equal(exact(y), expected)
        assert torch.equal(dx, y)
    short = reserve[0], c_size_t(3)
    assert (
        cudnn.status("DropoutForward", cudnn.handle, layer, *cudnn.pair(x), *cudnn.pair(y), *short)
        == BAD_PARAM
    )


def test_dropout_of_nothing_needs_no_states(cudnn):
    x, layer = torch.randn(1, 2, 3, 4, device=cudnn.device), cudnn.create("Dropout")
    y = torch.empty_like(x)
    cudnn.SetDropoutDescriptor(layer, cudnn.handle, c_float(0), None, c_size_t(0), c_ulonglong(0))
    cudnn.DropoutForward(cudnn.handle, layer, *cudnn.pair(x), *cudnn.pair(y), *cudnn.memory(4))
    assert torch.equal(y, x)


def test_a_search_also_offers_an_algorithm_that_needs_no_workspace(cudnn):
    shapes = (8, 64, 20, 20), (64, 64, 3, 3)
    x, w = (torch.empty(shape, dtype=torch.float16, device=cudnn.device) for shape in shapes)
    settings = {"padding": [1, 1], "stride": [1, 1], "dilation": [1, 1], "groups": 1}
    image, conv = cudnn.tensor(x), convolution_of(cudnn, x, settings)
    layer, results, count = (
        (cudnn.handle, image, filter_of(cudnn, w), conv, image),
        (Performance * 8)(),
        c_int(),
    )
    cudnn.FindConvolutionForwardAlgorithm(*layer, 8, byref(count), results)
    sizes = [
        cudnn.answer(c_size_t, "GetConvolutionForwardWorkspaceSize", *layer, each)
        for each in (1, 0)
    ]
    assert [(each.algorithm, each.memory) for each in results[: count.value]] == [
        (1, sizes[0]),
        (0, 0),
    ]
    assert sizes[0] > sizes[1] == 0


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_handle_and_descriptors_for_each_pooling_plan(device, dtype):
    """As baracuda does it, and cudarc with new descriptors for each call."""
    for extent in (6, 9):
        cudnn = dropin("libcudnn.so", device)
        x = torch.randn(2, 3, extent, extent, device=device).to(dtype)
        y, dx = torch.empty_like(F.max_pool2d(x, 2)), torch.empty_like(x)
        big, small, layer = cudnn.create("Tensor"), cudnn.create("Tensor"), cudnn.create("Pooling")
        cudnn.SetTensor4dDescriptor(big, 0, cudnn.type_of(x), *x.shape)
        cudnn.SetTensor4dDescriptorEx(small, cudnn.type_of(x), *y.shape, *y.stride())
        cudnn.SetPooling2dDescriptor(layer, 0, 0, 2, 2, 0, 0, 2, 2)
        cudnn.SetStream(cudnn.handle, None)
        one, zero = factor(1, x), factor(0, x)
        cudnn.PoolingForward(cudnn.handle, layer, one, big, x, zero, small, y)
        cudnn.PoolingBackward(cudnn.handle, layer, one, small, y, small, y, big, x, zero, big, dx)
        cudnn.DestroyPoolingDescriptor(layer)
        for each in (big, small):
            cudnn.DestroyTensorDescriptor(each)
        cudnn.Destroy(cudnn.handle)
        expected, winners = F.max_pool2d(exact(x), 2, return_indices=True)
        assert torch.equal(exact(y), expected)
        assert torch.equal(exact(dx), F.max_unpool2d(expected, winners, 2, output_size=x.shape))


def test_a_destroyed_or_mistaken_descriptor_is_refused(cudnn):
    x = torch.ones(1, 1, 2, 2, device=cudnn.device)
    gone, one = cudnn.tensor(x), factor(1, x)
    alive, wrong = cudnn.tensor(x), cudnn.create("Pooling")
    cudnn.DestroyTensorDescriptor(gone)
    for descriptor, why in [(gone, "destroyed"), (wrong, "wrong kind")]:
        assert (
            cudnn.status("AddTensor", cudnn.handle, one, descriptor, x, one, alive, x) == BAD_PARAM
        )
        assert why in cudnn.last_error()
        assert cudnn.status("SetTensor4dDescriptor", descriptor, 0, 0, 1, 1, 1, 1) == BAD_PARAM
        assert cudnn.status("DestroyTensorDescriptor", descriptor) == BAD_PARAM
    assert x.sum() == 4


@alone
def test_what_is_not_served_says_why(cudnn):
    assert cudnn.status("CreateRNNDescriptor", byref(c_void_p())) == NOT_SUPPORTED
    assert cudnn.last_error().startswith("cudnnCreateRNNDescriptor: sailfin does not have this")
    assert cudnn.last_error() == ""
    x, integers = torch.ones(4, device=cudnn.device), cudnn.create("Tensor")
    cudnn.SetTensor4dDescriptor(integers, 0, 3, 1, 1, 2, 2)
    one = factor(1, x)
    assert (
        cudnn.status("AddTensor", cudnn.handle, one, integers, x, one, integers, x) == NOT_SUPPORTED
    )
    assert "type 3 is not one of f16, bf16, f32 and f64, and cuDNN is absent" in cudnn.last_error()
