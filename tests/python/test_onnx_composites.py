"""Operators that are several of the library's operations: indexing, Einsum, noise and more."""

import math

import numpy as np
import pytest

from onnx_support import assert_close, helper, model_of, node, randn, run, stock, unoptimized
from test_onnx_claims import assigned
from test_onnx_operators import ours


def assert_like_stock(device, only, inputs, constants=None, static=False):
    model = model_of(only, inputs, "y", constants, 21, static)
    assert_close(run(ours(model, device), inputs), run(stock(model), inputs))


@pytest.mark.parametrize("seed", range(24))
def test_indices_pick_and_replace(device, seed):
    generator = np.random.default_rng(seed)
    shape = generator.integers(1, 5, 10 if seed == 0 else generator.integers(1, 5))
    x = randn(*shape, dtype="fed"[seed % 3]) if seed % 4 else randn(*shape) > 0
    axis = int(generator.integers(len(shape)))

    own = generator.integers(1, shape + 1)
    i = generator.integers(-shape[axis], shape[axis], own)
    updates = {"x": x, "u": randn(*own, 1)[..., 0].clip(0).astype(x.dtype)}
    assert_like_stock(device, node("GatherElements", "x i", axis=axis), {"x": x}, {"i": i})
    assert_like_stock(device, node("ScatterElements", "x i u", axis=axis), updates, {"i": i})

    batch = int(generator.integers(axis + 1))
    extents = shape[batch : axis + 1]
    i = generator.integers(-extents, extents, [*shape[:batch], 3, len(extents)])
    assert_like_stock(device, node("GatherND", "x i", batch_dims=batch), {"x": x}, {"i": i})
    extents = shape[: axis + 1]
    i = np.unique(generator.integers(0, extents, [5, len(extents)]), axis=0) - extents * (seed % 2)
    updates["u"] = randn(len(i), *shape[axis + 1 :]).clip(0).astype(x.dtype)
    assert_like_stock(device, node("ScatterND", "x i u"), updates, {"i": i})


def test_no_indices(device):
    inputs = {"x": randn(2, 3), "i": np.zeros((0, 1), "i8"), "u": randn(0, 3)}
    assert_like_stock(device, node("GatherND", "x i"), inputs)
    assert_like_stock(device, node("ScatterND", "x i u"), inputs)


@pytest.mark.parametrize(
    ("only", "indices", "message"),
    [
        (node("GatherND", "x i"), [[2]], "an index is 2, but its axis has extent 2"),
        (node("GatherND", "x i"), [[0, 0, 0]], "cannot index"),
        (node("GatherND", "x i", batch_dims=1), [[0]], "cannot index"),
        (node("GatherElements", "x i", axis=1), [[-4]], "an index is -4"),
        (node("GatherElements", "x i"), [[0] * 4], "cannot index"),
        (node("ScatterND", "x i x"), [[0]], r"updates has shape \[2, 3\]; expected \[1, 3\]"),
        (node("CumSum", "x i"), [0, 1], "expected one"),
    ],
)
def test_bad_indices_are_explained(device, only, indices, message):
    inputs = {"x": randn(2, 3), "i": np.array(indices)}
    with pytest.raises(Exception, match=message):
        run(ours(model_of(only, inputs), device), inputs)


@pytest.mark.parametrize("op", ["GatherND", "GatherElements", "ScatterND", "ScatterElements"])
def test_indices_that_are_data_stay_with_onnx_runtime(device, op):
    inputs = {"x": randn(1, 2, 4), "i": np.zeros((1, 1, 3), "i8")}
    nodes = [node("Conv", "x w", "a"), node(op, "a i" + " u" * ("Scatter" in op))]
    constants = {"w": randn(2, 2, 1), "u": randn(1, 1, *[3] * ("Elements" in op))}
    assert assigned(model_of(nodes, inputs, "y", constants, static=True), device)[1] == [["Conv"]]


def test_a_long_table_of_indices_is_cut_to_each_length(device):
    nodes = [node("Shape", "x", "n"), node("Slice", "table zero n", "i"), node("Gather", "x i")]
    constants = {"table": np.arange(2000) ** 2 % 5, "zero": np.array([0])}
    assert_like_stock(device, nodes, {"x": randn(7)}, constants)


@pytest.mark.parametrize("length", [0, 1, 2, 7, 8, 300])
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_cumulative_sums(device, length, exclusive, reverse):
    x = (randn(2, length, 3) * 9).round()
    x[0, 5:6, 1] = np.inf
    only = node("CumSum", "x a", exclusive=exclusive, reverse=reverse)
    assert_like_stock(device, only, {"x": x}, {"a": np.array(-2)})


@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("diagonal", [-(2**40), -2, 0, 1, 2**40])
def test_triangles(device, upper, diagonal):
    x, only = randn(2, 3, 4, 5), node("Trilu", "x k", upper=upper)
    x[0, 0] = np.inf
    for each in (x, x > 0, x[:, :, :0]):
        assert_like_stock(device, only, {"x": each}, {"k": np.array(diagonal)})


def test_a_logarithm_of_summed_powers_does_not_overflow(device):
    x = np.float32([[1e3, 999], [-1e3, -999], [-np.inf, -np.inf], [np.inf, 0], [-np.inf, 2]])
    inputs = {"x": x, "a": np.array([1])}
    session = ours(model_of(node("ReduceLogSumExp", "x a", keepdims=0), inputs), device)
    assert_close(run(session, inputs), [np.logaddexp(*x.T)])


@pytest.mark.parametrize("seed", range(8))
def test_patches_add_up_to_an_image(device, seed):
    """ONNX Runtime's own kernel misplaces them in a volume with uneven pads."""
    block, strides, dilations, more = np.random.default_rng(seed).integers(1, 4, (4, 2 + seed % 2))
    image, before, after = dilations * block + more, more - 1, strides - 1
    patches = (image + before + after - dilations * (block - 1) - 1) // strides + 1
    x, padded = randn(2, 3, *block, *patches), np.zeros((2, 3, *image + before + after), "f")
    x.flat[patches.prod() - 1] = np.inf
    for tap in np.ndindex(*block):
        first = tap * dilations
        padded[..., *map(slice, first, first + (patches - 1) * strides + 1, strides)] += x[
            :, :, *tap
        ]

    only = node("Col2Im", "x i b", strides=strides, dilations=dilations, pads=[*before, *after])
    inputs = {"x": x.reshape(2, -1, patches.prod()), "i": image, "b": block}
    session = ours(model_of(only, inputs), device)
    assert_close(run(session, inputs), [padded[..., *map(slice, before, before + image)]])
    with pytest.raises(Exception, match=f"expected N, a multiple of {block.prod()}, and"):
        run(session, inputs | {"i": image + 9})


EQUATIONS = {
    "byhwc,hkc->byhwk": [(2, 3, 4, 5, 6), (4, 7, 6)],
    "bhdn, bhen -> bhde": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "ij,jk,kl->li": [(2, 3), (3, 4), (4, 5)],
    "ij,ij,ij->i": [(2, 3)] * 3,
    "...ij,...jk->...ik": [(2, 1, 3, 4), (1, 5, 4, 6)],
    "i...j,j": [(2, 3, 4, 5), (5,)],
    "bA,Ac": [(2, 3), (3, 4)],
    "ba": [(2, 3)],
    "abc,de->ea": [(2, 3, 4), (5, 6)],
    "ij,jk->ik": [(2, 1), (3, 4)],
    "i,i->": [(5,), (5,)],
    ",ij->j": [(), (2, 3)],
    "ij,kj->ik": [(2, 0), (3, 0)],
}


@pytest.mark.parametrize("equation", EQUATIONS)
def test_einsum(device, equation):
    inputs = {f"x{i}": randn(*shape) + np.float32(i) for i, shape in enumerate(EQUATIONS[equation])}
    only = node("Einsum", " ".join(inputs), equation=equation)
    model = model_of(only, inputs, static="..." in equation)
    assert_close(run(ours(model, device), inputs), [np.einsum(equation, *inputs.values())])


@pytest.mark.parametrize(
    ("equation", "rank", "reason"),
    [
        ("ii->i", 2, "different letters in each term"),
        ("abcdefghi->a", 9, "over 8 axes"),
        ("...i->...", 2, "how many axes its ellipsis has"),
        ("ij->k", 2, "a label that no input has"),
    ],
)
def test_an_einsum_that_falls_back_says_why(equation, rank, reason):
    with pytest.raises(Exception, match=reason):
        ours(model_of(node("Einsum", "x", equation=equation), {"x": randn(*[2] * rank)}), "cpu")


@pytest.mark.parametrize(("op", "like"), [("ReduceMax", np.max), ("ReduceMin", np.min)])
def test_an_extreme_keeps_a_nan_wherever_it_lies(device, op, like):
    """ONNX Runtime's own answer depends on the address of the row."""
    inputs = {"x": np.where(np.eye(6, 5), np.nan, randn(6, 5)), "a": np.array([1])}
    session = ours(model_of(node(op, "x a", keepdims=0), inputs), device)
    assert_close(run(session, inputs), [like(inputs["x"], 1)])


def test_an_extreme_cuts_no_region_of_a_gpus(cuda):
    nodes = [node("Conv", "x w", "a"), node("ReduceMax", "a", "m"), node("Sub", "a m")]
    model = model_of(nodes, {"x": randn(1, 2, 4)}, "y", {"w": randn(2, 2, 1)}, static=True)
    assert assigned(model, cuda)[1] == [["Conv", "ReduceMax", "Sub"]]


def normal_share(value):
    return (1 + math.erf((value - 3) / 2 / math.sqrt(2))) / 2


NOISES = {
    "RandomNormalLike": ({"mean": 3.0, "scale": 2.0}, normal_share),
    "RandomUniformLike": ({"low": -1.0, "high": 7.0}, lambda value: (value + 1) / 8),
}


@pytest.mark.parametrize("op", NOISES)
@pytest.mark.parametrize("dtype", "efd")
def test_noise_has_its_distribution_and_never_repeats(device, op, dtype):
    """Each bound is over seven standard deviations away."""
    attributes, share_below = NOISES[op]
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [node(op, "x", name, dtype=kind, **attributes) for name in "yz"]
    inputs = {"x": np.zeros((3, 13333), "f")}
    session = ours(model_of(nodes, inputs, "y z", opset=21), device)
    draws = np.array([*run(session, inputs), *run(session, inputs)])
    assert (draws.shape, draws.dtype) == ((4, 3, 13333), dtype)
    for value in np.arange(-1, 7, 0.5):
        assert abs((draws < value).mean() - share_below(value)) < 0.01
    flat = draws.reshape(4, -1).astype("d")
    halves = [*flat[:, :19999], *flat[:, 20000:], flat[0, 1:20000]]
    assert np.abs(np.corrcoef(halves) - np.eye(9)).max() < 0.05
    assert dtype == "e" or len(np.unique(flat)) > 0.98 * flat.size
    assert run(session, {"x": randn(0, 2)})[0].shape == (0, 2)


def test_noise_with_a_seed_stays_with_onnx_runtime(device):
    inputs, noise = {"x": randn(1, 2, 4)}, node("RandomNormalLike", "a", seed=4.0)
    model = model_of([node("Conv", "x w", "a"), noise], inputs, "y", {"w": randn(2, 2, 1)}, 21)
    session, parts = assigned(model, device, unoptimized())
    assert parts == [["Conv"]]
    assert_close(run(session, inputs), run(stock(model), inputs))
