"""Graphs of 8-bit integers, against NumPy. The kernels' own tests are in C++."""

import numpy as np
import pytest

import sailfin

ENGINES = ["cpu", "reference"]
TYPES = [np.uint8, np.int8]


def draw(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def evaluate(make, *arrays, engine="cpu", fuse=True):
    graph = sailfin.Graph()
    tensors = [graph.input(f"input{i}", array) for i, array in enumerate(arrays)]
    y = graph.output(make(graph, *tensors))
    plan = sailfin.Graph.from_json(graph.to_json()).build(engine=engine, fuse=fuse)
    return plan.run(dict(zip(tensors, arrays, strict=True)))[y]


def assert_same(ours, expected):
    np.testing.assert_array_equal(ours, expected, strict=True)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("source", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("dtype", TYPES)
def test_a_cast_rounds_to_even_and_saturates(dtype, source, engine):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.concatenate([np.arange(-300, 300, 0.25), [6e4, -6e4, np.inf, -np.inf, np.nan]])
    expected = np.nan_to_num(np.rint(x).clip(least, most), nan=least).astype(dtype)
    x = x.astype(source)
    assert_same(evaluate(lambda g, x: g.cast(x, dtype), x, engine=engine), expected)
    # Also where it never reaches memory.
    back = evaluate(lambda g, x: g.activate(g.cast(x, dtype), "relu"), x, engine=engine)
    assert_same(back, np.maximum(expected, 0).astype(np.float32))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_cast_between_integers_saturates(engine):
    x = np.arange(-128, 128).astype(np.int8)
    there = evaluate(lambda g, x: g.cast(x, "u8"), x, engine=engine)
    assert_same(there, x.clip(0).astype(np.uint8))
    back = evaluate(lambda g, x: g.cast(x, "i8"), x.view(np.uint8), engine=engine)
    assert_same(back, x.view(np.uint8).clip(0, 127).astype(np.int8))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", [*TYPES, np.int32])
def test_dequantize_by_channel(dtype, engine):
    q, scale = draw(dtype, 2, 5, 37), np.float32([[1], [0.5], [0.1], [3], [-2]])
    zero = draw(dtype, 5, 1)
    ours = evaluate(lambda g, *given: g.dequantize(*given), q, scale, zero, engine=engine)
    assert_same(ours, (q.astype(np.float32) - zero.astype(np.float32)) * scale)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", TYPES)
def test_views_move_bytes(dtype, engine):
    def moved(graph, a, b):
        whole = graph.concatenate([a, graph.permute(b, [0, 2, 1])], 1)
        return graph.reshape(graph.slice(whole, 18, 9, 2, step=-2), [18, 40])

    a, b = draw(dtype, 2, 7, 19), draw(dtype, 2, 19, 33)
    expected = np.concatenate([a, b.transpose(0, 2, 1)], 1)[..., 18:1:-2].reshape(18, 40)
    assert_same(evaluate(moved, a, b, engine=engine), expected)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "shapes",
    [((5, 70), (70, 19)), ((2, 3, 9, 8), (3, 8, 4)), ((4, 0), (0, 3)), ((0, 4), (4, 3))],
    ids=str,
)
@pytest.mark.parametrize(("dtype", "zero"), [(np.uint8, 3), (np.uint8, 255), (np.int8, -7)])
def test_a_matrix_product(dtype, zero, shapes, engine):
    a, b = draw(dtype, *shapes[0]), draw(np.int8, *shapes[1])
    expected = ((a.astype(int) - zero) @ b.astype(int)).astype(np.float32)
    ours = evaluate(lambda g, a, b: g.matmul_int8(a, zero, b), a, b, engine=engine)
    assert_same(ours, expected)

    def requantized(graph, a, b, bias):
        return graph.quantize(graph.add(graph.matmul_int8(a, zero, b), bias), 512, 9, "i8")

    bias = draw(np.int8, shapes[1][-1]).astype(np.int32) * 99
    expected = (np.rint((expected + bias) / 512) + 9).clip(-128, 127).astype(np.int8)
    assert_same(evaluate(requantized, a, b, bias, engine=engine), expected)


def convolved(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    return np.einsum("nchwij,kcij->nkhw", windows, w.astype(int)).astype(np.float32)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("border", [None, 0, 200])
def test_padding_is_the_zero_point(border, engine):
    def layer(graph, x, w):
        if border is None:
            return graph.conv_int8(x, 200, w, pad=1)
        return graph.conv_int8(graph.pad(x, [0, 0, 1, 1], value=border), 200, w)

    x, w = draw(np.uint8, 2, 3, 5, 6), draw(np.int8, 4, 3, 3, 3)
    value = 200 if border is None else border
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=value)
    assert_same(evaluate(layer, x, w, engine=engine), convolved(padded.astype(int) - 200, w))


def test_fusion_changes_no_byte():
    def block(graph, x, u, v):
        def layer(x, zero, w):
            sums = graph.conv_int8(x, zero, w, pad=w.shape[2] // 2)
            return graph.dequantize(
                graph.quantize(graph.multiply(sums, 3e-4), 0.3, 7, "i8"), 0.3, 7
            )

        return graph.quantize(graph.add(layer(x, 120, u), layer(x, 120, v)), 0.4, 128, "u8")

    x = draw(np.uint8, 1, 9, 9, 16).transpose(0, 3, 1, 2)
    arrays = x, draw(np.int8, 24, 16, 3, 3), draw(np.int8, 24, 16, 1, 1)
    fused = evaluate(block, *arrays)
    assert len(np.unique(fused)) > 100
    assert_same(fused, evaluate(block, *arrays, fuse=False))


def product(x, w, zero=0, channels=4):
    def make(graph):
        image = graph.input("x", dtype=x, shape=[1, channels, 3])
        return graph.conv_int8(image, zero, graph.input("w", dtype=w, shape=[2, channels, 1]))

    return make


def given(graph, dtype, *shape):
    return graph.input("x", dtype=dtype, shape=shape or [2, 2, 2])


REFUSED = {
    "integers must be u8 or i8 by i8": product("f32", "i8"),
    "w has type u8": product("u8", "u8"),
    "x has type u8|zero_point does not apply": product("u8", "f32"),
    "zero_point does not apply to floating": product("f32", "f32"),
    "zero_point is 256; expected an integer from 0 to 255": product("u8", "i8", 256),
    "zero_point is 128; expected an integer from -128 to 127": product("i8", "i8", 128),
    "zero_point is 0.5": product("u8", "i8", 0.5),
    "65537 terms, which could overflow 32 bits": product("u8", "i8", channels=65537),
    "70000 terms": lambda g: g.matmul(given(g, "u8", 1, 70000), given(g, "i8", 70000, 1)),
    "takes no bias": lambda g: g.conv(given(g, "u8"), given(g, "i8"), given(g, "i32", 2)),
    "only fprop takes": lambda g: g.conv_transpose(given(g, "u8"), given(g, "i8")),
    "y has type i32": lambda g: g.cast(given(g, "f32"), "i32"),
    "x has type i64": lambda g: g.cast(given(g, "i64"), "f32"),
    "x has type i32": lambda g: g.reshape(given(g, "i32"), [8]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_refused(message):
    with pytest.raises(sailfin.Error, match=message):
        REFUSED[message](sailfin.Graph())


@pytest.mark.parametrize("layer", ["conv", "softmax", "reduce"])
def test_other_kernels_read_and_write_bytes(layer):
    def make(graph, q, w=None):
        x = graph.dequantize(q, 0.25, 100)
        y = {
            "conv": lambda: graph.add(graph.conv(x, w), x),
            "softmax": lambda: graph.multiply(graph.softmax(graph.multiply(x, 1e3), 1), 60),
            "reduce": lambda: graph.reduce(x, "sum", 2),
        }[layer]()
        return graph.quantize(y, 0.5, -3, "i8")

    q = draw(np.uint8, 2, 5, 7, 19).transpose(0, 3, 1, 2)
    w = (draw(np.int8, 19, 19, 1, 1) // 32).astype(np.float32) / 8
    arrays = (q, w) if layer == "conv" else (q,)
    expected = evaluate(make, *arrays, engine="reference")
    assert len(np.unique(expected)) > 2
    assert_same(evaluate(make, *arrays), expected)
