"""Convolution and batch norm on NumPy and DLPack arrays, and the CPU's thread count."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sailfin
from support import channels_last, refused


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
