"""MIOpen's calls on the drop-in, with a CPU handle, against PyTorch's formulas."""

import ctypes
from ctypes import byref, c_bool, c_float, c_int, c_size_t, c_ulonglong, c_void_p
from random import Random

import pytest
import torch
import torch.nn.functional as F

import sailfin
from dropin_support import (
    Draw,
    assert_close,
    draw_convolution,
    draw_pooling,
    dropin,
    exact,
    factor,
    pooled,
)

BAD_PARM, NOT_IMPLEMENTED = 3, 6


class Performance(ctypes.Structure):
    _fields_ = ("algorithm", c_int), ("time", c_float), ("memory", c_size_t)


@pytest.fixture
def miopen():
    return dropin("libMIOpen.so.1")


@pytest.mark.parametrize("transposes", [False, True])
def test_convolution(miopen, transposes):
    for seed in range(30):
        random = Random(seed)
        draw = Draw(random, "cpu")
        x, w, settings = draw_convolution(random, draw)
        axes, conv = x.dim() - 2, miopen.create("Convolution")
        lists = (settings[name] for name in ("padding", "stride", "dilation"))
        miopen.InitConvolutionNdDescriptor(conv, axes, *lists, int(transposes))
        miopen.SetConvolutionGroupCount(conv, settings["groups"])
        if transposes:
            x = draw(len(x), len(w), *x.shape[2:])
            settings["output_padding"] = [each - 1 for each in settings["stride"]]
            miopen.SetTransposeConvNdOutputPadding(conv, axes, settings["output_padding"])
        leaves = exact(x).requires_grad_(), exact(w).requires_grad_()
        y = getattr(F, f"conv{'_transpose' * transposes}{axes}d")(*leaves, **settings)
        extents = (c_int * x.dim())()
        miopen.GetConvolutionNdForwardOutputDim(
            conv, miopen.tensor(x), miopen.tensor(w), byref(c_int()), extents
        )
        assert tuple(extents) == y.shape

        dy = draw(*y.shape)
        dx, dw = torch.autograd.grad(y, leaves, exact(dy))
        alpha, beta = draw.factors(x)
        for name, a, b, wanted in [
            ("Forward", x, w, y),
            ("BackwardData", dy, w, dx),
            ("BackwardWeights", dy, x, dw),
        ]:
            out, expected = draw.result(wanted)
            asked = map(miopen.tensor, (b, a) if name == "Forward" else (a, b))
            size = miopen.answer(
                c_size_t,
                f"Convolution{name}GetWorkSpaceSize",
                miopen.handle,
                *asked,
                conv,
                miopen.tensor(out),
            )
            room, best, count = miopen.memory(size), Performance(), c_int()
            operands = *miopen.pair(a), *miopen.pair(b), conv
            search = getattr(miopen, f"FindConvolution{name}Algorithm")
            search(
                miopen.handle,
                *operands,
                *miopen.pair(out),
                1,
                byref(count),
                byref(best),
                *room,
                c_bool(False),
            )
            assert (count.value, best.memory) == (1, size)
            getattr(miopen, f"Convolution{name}")(
                miopen.handle, alpha, *operands, best.algorithm, beta, *miopen.pair(out), *room
            )
            assert_close(out, expected)


def test_bias(miopen):
    y, bias = torch.randn(2, 3, 4, 5), torch.randn(1, 3, 1, 1)
    expected, one, zero = y + bias, factor(1, y), factor(0, y)
    miopen.ConvolutionForwardBias(miopen.handle, one, *miopen.pair(bias), zero, *miopen.pair(y))
    assert_close(y, expected)
    miopen.ConvolutionBackwardBias(miopen.handle, one, *miopen.pair(y), zero, *miopen.pair(bias))
    assert_close(bias, y.sum((0, 2, 3), keepdim=True))


def check_pooling(miopen, draw, x, lists, mode, index_type):
    layer, leaf = miopen.create("Pooling"), exact(x).requires_grad_()
    miopen.SetNdPoolingDescriptor(layer, mode, x.dim() - 2, *lists)
    miopen.SetPoolingIndexType(layer, index_type)
    wanted = pooled(leaf, ["max", "exclusive", "inclusive"][mode], *lists)
    extents = (c_int * x.dim())()
    miopen.GetPoolingNdForwardOutputDim(layer, miopen.tensor(x), x.dim(), extents)
    assert tuple(extents) == wanted.shape
    (y, expected), (alpha, beta) = draw.result(wanted), draw.factors(x)
    room = miopen.memory(
        miopen.answer(c_size_t, "PoolingGetWorkSpaceSizeV2", layer, miopen.tensor(y))
    )
    miopen.PoolingForward(
        miopen.handle, layer, alpha, *miopen.pair(x), beta, *miopen.pair(y), c_bool(True), *room
    )
    assert_close(y, expected)
    dy = draw(*y.shape)
    dx, expected = draw.result(*torch.autograd.grad(wanted, leaf, exact(dy)))
    operands = *miopen.pair(y), *miopen.pair(dy), *miopen.pair(x)
    miopen.PoolingBackward(miopen.handle, layer, alpha, *operands, beta, *miopen.pair(dx), room[0])
    assert_close(dx, expected)


def test_pooling(miopen):
    for seed in range(40):
        random = Random(seed)
        draw = Draw(random, "cpu")
        x, *lists = draw_pooling(random, draw)
        check_pooling(miopen, draw, x, lists, random.randrange(3), random.randrange(4))


@pytest.mark.parametrize("index_type", range(4))
def test_max_pooling_by_more_taps_than_a_byte_counts(miopen, index_type):
    draw = Draw(Random(0), "cpu", [torch.float32])
    check_pooling(miopen, draw, draw(2, 3, 20, 40), ([17, 17], [0, 0], [3, 9]), 0, index_type)


def dropout_of(miopen, setter, states, uses_mask=False):
    layer = miopen.create("Dropout")
    setter(
        layer,
        miopen.handle,
        c_float(0.25),
        *states,
        c_ulonglong(7),
        c_bool(uses_mask),
        c_bool(True),
        0,
    )
    return layer


@pytest.mark.parametrize("has_reserve", [False, True])
def test_dropout_repeats_its_mask(miopen, has_reserve):
    """As hanzo-rocm calls it."""
    x = torch.randn(2, 3, 5, 7)
    image = miopen.tensor(x)
    states = miopen.memory(miopen.answer(c_size_t, "DropoutGetStatesSize", miopen.handle))
    reserve = miopen.memory(miopen.answer(c_size_t, "DropoutGetReserveSpaceSize", image))
    expected = torch.from_numpy(sailfin.dropout(x.numpy(), 0.25, seed=7))
    for setter in (miopen.SetDropoutDescriptor, miopen.RestoreDropoutDescriptor):
        layer = dropout_of(miopen, setter, states)
        read = c_float(), c_void_p(), c_ulonglong(), c_bool(), c_bool(), c_int(-1)
        miopen.GetDropoutDescriptor(layer, miopen.handle, *map(byref, read))
        assert [each.value for each in read] == [0.25, states[0].data_ptr(), 7, False, True, 0]
        for run in (miopen.DropoutForward, miopen.DropoutBackward):
            y = torch.empty_like(x)
            run(
                miopen.handle,
                layer,
                image,
                image,
                x,
                image,
                y,
                *(reserve if has_reserve else (None, c_size_t(0))),
            )
            assert torch.equal(y, expected)
        miopen.DestroyDropoutDescriptor(layer)
    if has_reserve:
        assert torch.equal(reserve[0].bool(), expected.flatten() != 0)


def test_dropout_by_the_programs_own_mask(miopen):
    x, mask = torch.randn(2, 3, 5, 7), torch.rand(2, 3, 1, 1) > 0.5
    y, noise = torch.empty_like(x), miopen.tensor(mask.float())
    layer = dropout_of(miopen, miopen.RestoreDropoutDescriptor, (None, c_size_t(0)), uses_mask=True)
    operands = miopen.handle, layer, noise, *miopen.pair(x), *miopen.pair(y), mask
    miopen.DropoutForward(*operands, c_size_t(6))
    assert_close(y, x * mask / 0.75)
    assert miopen.status("DropoutForward", *operands, c_size_t(5)) == BAD_PARM


def test_descriptors_and_refusals(miopen):
    tensor = miopen.create("Tensor")
    miopen.Set4dTensorDescriptor(tensor, 0, 2, 3, 4, 5)
    read = [c_int(-1) for _ in range(9)]
    miopen.Get4dTensorDescriptor(tensor, *map(byref, read))
    assert [each.value for each in read] == [0, 2, 3, 4, 5, 60, 20, 5, 1]
    assert miopen.answer(c_size_t, "GetTensorNumBytes", tensor) == 240
    assert miopen.status("Set4dTensorDescriptor", tensor, 0, 2, 0, 4, 5) == BAD_PARM
    miopen.DestroyTensorDescriptor(tensor)
    for gone in (tensor, None):
        assert miopen.status("GetTensorDescriptorSize", gone, byref(c_int())) == BAD_PARM
    assert miopen.status("CreateRNNDescriptor", byref(c_void_p())) == NOT_IMPLEMENTED
