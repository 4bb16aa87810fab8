"""sailfin.dropout, and its state."""

import numpy as np
import pytest
import torch

import sailfin
from support import channels_last, run_python


def test_the_documented_masks():
    x = np.ones(32, np.float32)
    for seed, offset, expected in [(0, 0, "fd630123"), (42, 7, "5873cdf7")]:
        y, mask = sailfin.dropout(x, 0.5, seed=seed, offset=offset, return_mask=True)
        assert mask.tobytes().hex() == expected
        np.testing.assert_array_equal(y, 2.0 * np.unpackbits(mask, bitorder="little"))


def test_every_device_and_layout_gets_the_references_mask(device):
    x = torch.randn(3, 24, 7, 9)
    expected = sailfin.dropout(x.numpy(), 0.3, seed=2**64 - 1, offset=5, engine="reference")
    for each in (x, channels_last(x), x.mT.contiguous().mT):
        y = torch.from_dlpack(sailfin.dropout(each.to(device), 0.3, seed=2**64 - 1, offset=5))
        np.testing.assert_array_equal(y.cpu(), expected)


@pytest.mark.parametrize("kind", ["bits", "bytes"])
def test_a_saved_mask_repeats_the_draw(kind):
    x = np.random.rand(5, 6, 7) + 1
    options = {"noise_shape": (6, 1), "mask_kind": kind}
    y, mask = sailfin.dropout(x, 0.5, seed=3, return_mask=True, **options)
    assert mask.size == (1 if kind == "bits" else 6)
    assert ((y == 0) == (y == 0)[:1, :, :1]).all()
    np.testing.assert_array_equal(sailfin.dropout(x, 0.5, mask=mask, **options), y)


def test_a_mask_of_bools_in_place():
    x = np.arange(4.0)
    keep = np.array([True, False, False, True])
    assert sailfin.dropout(x, 0.75, mask=keep, mask_kind="bytes", out=x) is x
    np.testing.assert_array_equal(x, [0, 0, 0, 12])


def test_a_state_continues_in_another_process():
    x, state = np.ones(64), sailfin.DropoutState(seed=9)
    first = sailfin.dropout(x, 0.5, seed=state)
    script = f"""
import numpy, sailfin
state = sailfin.DropoutState.restore({state.save()!r})
print(sailfin.dropout(numpy.ones(64), 0.5, seed=state).tolist())"""
    second = sailfin.dropout(x, 0.5, seed=state)
    assert state.offset == 2
    assert first.tolist() != second.tolist()
    assert run_python("-c", script).stdout.strip() == str(second.tolist())


@pytest.mark.parametrize(
    ("p", "options", "message"),
    [
        (1.5, {"seed": 0}, "from 0 to 1"),
        (float("nan"), {"seed": 0}, "from 0 to 1"),
        (0.5, {}, "exactly one of seed and mask"),
        (0.5, {"seed": -1}, "seed is -1"),
        (0.5, {"seed": 0, "noise_shape": (3,)}, "does not broadcast"),
        (0.5, {"mask": np.ones(1, np.uint8)}, "at least 2"),
    ],
)
def test_bad_input_writes_nothing(p, options, message):
    out = np.full((4, 4), 7.0)
    with pytest.raises(sailfin.Error, match=message):
        sailfin.dropout(np.ones((4, 4)), p, out=out, **options)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("saved", "message"), [(b"x" * 32, "not a sailfin"), (b"x", "has 1 bytes")]
)
def test_a_foreign_state_is_refused(saved, message):
    with pytest.raises(sailfin.Error, match=message):
        sailfin.DropoutState.restore(saved)
