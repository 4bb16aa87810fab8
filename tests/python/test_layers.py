"""Layers on NumPy and DLPack arrays, and the CPU's thread count."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sailfin
from support import as_tuple, channels_last, refused


def random(*shape, device="cpu"):
    return torch.randn(shape, dtype=torch.float64, device=device)


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
def test_convolution_and_its_transpose(device, layout):
    x, w = layout(random(2, 4, 9, 8, device=device)), random(6, 2, 3, 2, device=device)
    bias = random(6, device=device)
    y = torch.from_dlpack(sailfin.conv(x, w, bias, stride=2, pad=(1, 0), groups=2))
    torch.testing.assert_close(y, F.conv2d(x, w, bias, 2, (1, 0), groups=2))
    assert y.is_contiguous() == x.is_contiguous()

    expected = F.conv_transpose2d(y, w, bias[:4], 2, 1, (0, 1), 2)
    out = torch.empty_like(expected)
    options = {"stride": 2, "pad": 1, "output_padding": (0, 1), "groups": 2, "out": out}
    assert sailfin.conv_transpose(y, w, bias[:4], **options) is out
    torch.testing.assert_close(out, expected)


def test_numpy_arrays_give_numpy_arrays():
    y = sailfin.conv(np.float32([[[1, 2, 3]]]), np.float32([[[1, 10]]]), auto_pad="SAME_UPPER")
    assert isinstance(y, np.ndarray)
    assert y.tolist() == [[[21, 32, 3]]]


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_and_its_running_statistics(device, training):
    x = random(4, 3, 5, device=device) + 2
    ours = [random(3, device=device).exp() for _ in range(4)]
    theirs = [each.clone() for each in ours]
    y = sailfin.batch_norm(x, *ours, training=training, momentum=0.3)
    expected = F.batch_norm(x, *theirs, training, 0.3)
    torch.testing.assert_close([torch.from_dlpack(y), *ours], [expected, *theirs])


def test_batch_norm_names_its_own_arguments():
    x, row = np.ones((4, 3), np.float32), np.ones(3, np.float32)
    with pytest.raises(sailfin.Error, match="needs mean and variance, unless"):
        sailfin.batch_norm(x, row)
    with pytest.raises(Exception, match=r"updated variance .*(writ|read-only)"):
        sailfin.batch_norm(x, row, np.broadcast_to(row.copy(), 3), training=True)


def test_batch_norm_in_place_without_statistics():
    x = random(4, 3, 5)
    expected = F.batch_norm(x, None, None, training=True)
    assert sailfin.batch_norm(x, training=True, out=x) is x
    torch.testing.assert_close(x, expected)


def check_both_ways(theirs, forward, backward, x, *parameters):
    """backward(dy, y) returns the gradients."""
    leaves = [each.detach().requires_grad_() for each in (x, *parameters)]
    expected = theirs(*leaves)
    y = torch.from_dlpack(forward(x, *parameters))
    torch.testing.assert_close(y, expected)
    dy = torch.randn_like(y)
    gradients = list(map(torch.from_dlpack, as_tuple(backward(dy, y))))
    torch.testing.assert_close(gradients[: len(leaves)], torch.autograd.grad(expected, leaves, dy))
    assert y.is_contiguous() == gradients[0].is_contiguous() == x.is_contiguous()


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
@pytest.mark.parametrize(
    ("options", "shape", "theirs"),
    [
        ({}, [6], lambda x, w, b: F.layer_norm(x, [6], w, b)),
        ({"groups": 2}, [4, 1, 1], lambda x, w, b: F.group_norm(x, 2, w.flatten(), b.flatten())),
        (
            {"axes": np.array([-2, 3]), "rms": True, "epsilon": 0.5},
            [5, 6],
            lambda x, w, b: F.rms_norm(x, [5, 6], w, 0.5) + b,
        ),
    ],
)
def test_norms(device, layout, options, shape, theirs):
    x, (w, b) = layout(random(2, 4, 5, 6, device=device)), random(2, *shape, device=device)
    forward = partial(sailfin.norm, **options)
    check_both_ways(
        theirs, forward, lambda dy, _: sailfin.norm_backward(dy, x, w, **options), x, w, b
    )


@pytest.mark.parametrize("log", [False, True])
def test_softmax(device, log):
    ours = [partial(f, axis=-2, log=log) for f in (sailfin.softmax, sailfin.softmax_backward)]
    theirs = partial(F.log_softmax if log else F.softmax, dim=1)
    check_both_ways(theirs, *ours, random(2, 4, 5, device=device))


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
def test_resize_and_pad(device, layout):
    x = layout(random(2, 4, 5, 6, device=device))
    options = {"scales": 1.7, "mode": "linear", "convention": "pytorch"}
    check_both_ways(
        partial(F.interpolate, scale_factor=1.7, mode="bilinear"),
        partial(sailfin.resize, **options),
        lambda dy, _: sailfin.resize_backward(dy, x.shape, **options),
        x,
    )
    amounts = {"before": [0, 0, 1, 2], "after": [0, 0, 3, 0], "border": "reflect"}
    check_both_ways(
        partial(F.pad, pad=[2, 0, 1, 3], mode="reflect"),
        partial(sailfin.pad, **amounts),
        lambda dy, _: sailfin.pad_backward(dy, **amounts),
        x,
    )


def test_settings_in_an_array_are_read_at_each_call():
    x, amounts = np.float32([1, 2]), np.array([1])
    assert sailfin.pad(x, amounts, value=9).tolist() == [9, 1, 2, 9]
    amounts[0] = 0
    assert sailfin.pad(x, amounts, value=9).tolist() == [1, 2]


def test_norms_and_resampling_name_what_is_wrong():
    x = np.ones((2, 4, 3))
    with refused("groups is 3"):
        sailfin.norm(x, groups=3)
    with refused("scales is .*expected numbers"):
        sailfin.resize(x, scales="twice")
    with refused("shape is .*expected dy's 3 axes"):
        sailfin.resize_backward(x, [2, 4], scales=1)
    with refused("out has shape"):
        sailfin.resize_backward(x, [2, 4, 5], output=3, out=np.ones((2, 4, 6)))
    with refused("dy is a list"):
        sailfin.pad_backward([1], [0])
    with pytest.raises(TypeError, match="eps"):
        sailfin.norm(x, eps=1)


def test_refusals_change_nothing():
    x, mean = np.ones((2, 3, 4)), np.zeros(3)
    with refused("all or none of mean, variance"):
        sailfin.batch_norm(x, mean, training=True)
    with refused("needs mean and variance"):
        sailfin.batch_norm(x)
    with refused("w has type f32, but x has type f64"):
        sailfin.conv(x, np.ones((1, 3, 1), np.float32))
    with refused("w is a list"):
        sailfin.conv(x, [1])
    with pytest.raises(TypeError, match="padding"):
        sailfin.conv(x, x, padding=1)
    assert not mean.any()


def test_the_thread_count_changes_no_result():
    usual = sailfin.get_num_threads()
    x, w = random(4, 8, 30, 30).numpy(), random(16, 8, 3, 3).numpy()
    expected = sailfin.conv(x, w)
    try:
        sailfin.set_num_threads(usual + 3)
        assert sailfin.get_num_threads() == usual + 3
        np.testing.assert_array_equal(sailfin.conv(x, w), expected)
        with refused("threads is -1"):
            sailfin.set_num_threads(-1)
    finally:
        sailfin.set_num_threads(0)
    assert sailfin.get_num_threads() == usual
