"""Seeded random models of every operator: what stock ONNX Runtime runs, sailfin runs alike.

python tests/python/test_onnx_random.py FIRST_SEED COUNT     tries more of them
"""

import math
import random
import sys

import numpy as np

from onnx_support import RELEASE, assert_close, helper, onnx, ort, plugin, stock, unoptimized

Types = onnx.TensorProto
# Older releases get empty tensors, output_shape and count_include_pad wrong, or crash on them.
IS_OLD = RELEASE < (1, 32)
# Why the provider may leave one of these nodes to ONNX Runtime.
REASONS = "sailfin takes 1 to 3", "output_padding is below neither", "window is larger"
PLAIN = """Abs Erf Exp HardSwish Identity Log Mish Neg Reciprocal Relu Sigmoid Softplus Sqrt
    Tanh Sin Cos Softsign""".split()  # noqa: SIM905
ODD = math.nan, math.inf, -math.inf


class Model:
    """Grows a node at a time, each reading the last one's result."""

    def __init__(self, seed):
        self.random, self.generator = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.random.randint(7, 23)
        self.dtype = self.pick(*[np.float32] * 6, np.float16, np.float64)
        self.declared = self.pick("extents", "rank", "nothing")
        self.nodes, self.outputs, self.feeds, self.constants = [], [], {}, {}
        self.has_right_values, self.right_shape = True, None  # For where stock is wrong.
        self.needs_fallback = False
        self.shape = [self.extent() for _ in range(self.pick(0, 1, 2, 2, *[3, 4] * 5, 5, 6))]
        if self.chance(0.05):
            self.shape = [self.pick(1, 2) for _ in range(self.pick(9, 10))]
        self.x = self.given(self.values(self.shape), can_be_constant=False)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def extent(self):
        return 0 if self.chance(0.04) and not IS_OLD else self.random.randint(1, 6)

    def values(self, shape):
        return np.asarray(self.generator.standard_normal(shape), self.dtype)

    def given(self, array, can_be_constant=True):
        name = f"given{len(self.feeds) + len(self.constants)}"
        (self.constants if can_be_constant and self.chance() else self.feeds)[name] = array
        return name

    def optional(self, array):
        return self.given(array) if self.chance(0.6) else ""

    def broadcast(self, shape):
        kept = shape[self.random.randint(0, len(shape)) if self.chance() else 0 :]
        return [1 if self.chance(0.3) else each for each in kept]

    def add(self, op, inputs=(), more_outputs=(), **attributes):
        """`more_outputs` says of each further output whether it has a name."""
        y = f"y{len(self.nodes)}"
        outputs = [y, *(f"{y}_{i}" if named else "" for i, named in enumerate(more_outputs))]
        inputs = [self.x, *inputs]
        for names in (inputs, outputs):
            while names[-1] == "" and self.chance():
                names.pop()
        node = helper.make_node(op, inputs, outputs)
        node.attribute.extend(
            helper.make_attribute(key, value)
            for key, value in attributes.items()
            if value not in (None, [])
        )
        self.nodes.append(node)
        earlier = [each for each in self.outputs if self.chance(0.3)]
        self.outputs = [y, *filter(None, outputs[1:]), *earlier]
        self.x = y

    def sometimes(self, value, since=7):
        return value if self.opset >= since and self.chance() else None

    def serialized(self):
        def describe(name, array):
            shapes = {"extents": array.shape, "rank": [None] * array.ndim, "nothing": None}
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            return helper.make_tensor_value_info(name, kind, shapes[self.declared])

        graph = helper.make_graph(
            self.nodes,
            "random",
            [describe(*feed) for feed in self.feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in self.outputs],
            [onnx.numpy_helper.from_array(array, name) for name, array in self.constants.items()],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def __str__(self):
        arrays = {
            name: (a.dtype.name, a.shape) for name, a in (self.feeds | self.constants).items()
        }
        lines = [onnx.printer.to_text(node) for node in self.nodes]
        return "\n".join([f"opset {self.opset}, {self.declared} declared, {arrays}", *lines])


def window(m, dilations_since=7):
    def each_axis(most, least=1):
        return [m.random.randint(least, most) for _ in m.shape[2:]]

    kernel = each_axis(3)
    attributes = {
        "kernel_shape": kernel,
        "strides": m.sometimes(each_axis(4)),
        "dilations": m.sometimes(each_axis(2), dilations_since),
        "auto_pad": m.sometimes(m.pick("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")),
    }
    if m.chance(0.6 if attributes["auto_pad"] in (None, "NOTSET") else 0.15):
        attributes["pads"] = [m.random.randrange(each) for each in kernel * 2]
    return attributes


def is_same(attributes):
    return (attributes["auto_pad"] or "").startswith("SAME")


def note_negative_pads(m, attributes):
    """With SAME and a stride above the window, ONNX Runtime shifts its windows."""
    pairs = zip(attributes["strides"] or [], attributes["kernel_shape"], strict=False)
    if is_same(attributes) and any(stride > extent for stride, extent in pairs):
        m.has_right_values = False


def pool(m):
    op = m.pick("MaxPool", "AveragePool", "LpPool")
    attributes = window(m, {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}[op])
    attributes["ceil_mode"] = m.sometimes(1, 18 if op == "LpPool" else 10)
    note_negative_pads(m, attributes)
    dilations = attributes["dilations"] or [1]
    if is_same(attributes) and max(dilations) > 1:  # It pads for the window without its gaps.
        strides = [1, 1, *(attributes["strides"] or [1] * len(dilations))]
        m.right_shape = [math.ceil(n / s) for n, s in zip(m.shape, strides, strict=False)]
    if any(each > extent for each, extent in zip(dilations, m.shape[2:], strict=False)):
        m.has_right_values = False  # A window may miss the input.
    if op == "MaxPool":
        indices = [m.chance(0.7)] if m.opset >= 8 and m.chance() else []
        m.add(op, [], indices, storage_order=m.sometimes(1, 8), **attributes)
    elif op == "LpPool":
        m.add(op, p=m.sometimes(m.pick(1, 3)), **attributes)
    else:
        counts_pads = m.sometimes(1)
        overhangs = attributes["ceil_mode"] or min(m.shape[2:], default=0) < 3
        if counts_pads and (IS_OLD or (overhangs and m.opset < 19)):  # It counts the overhang too.
            m.has_right_values = False
        m.add(op, count_include_pad=counts_pads, **attributes)


def global_pool(m):
    op = m.pick("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")
    m.add(op, p=m.sometimes(3) if op == "GlobalLpPool" else None)


def unpool(m):
    attributes = {key: value for key, value in window(m, 99).items() if key != "auto_pad"}
    shape = [*m.shape[:2], *(4 * each + 3 for each in m.shape[2:])]
    if IS_OLD:
        attributes.pop("pads", None)  # They may leave nothing.
    is_shaped = m.chance()
    count = math.prod(shape) if is_shaped else math.prod(m.shape[:2])
    indices = m.generator.integers(0, max(count, 1), m.shape)
    inputs = [m.given(np.asarray(indices)), m.given(np.int64(shape)) if is_shaped else ""]
    m.add("MaxUnpool", inputs, **attributes)


def conv(m):
    channels = m.shape[1] if len(m.shape) > 1 else 0
    # ONNX Runtime crashes on these, or is slow.
    if len(m.shape) not in (3, 4, 5, 6) or (0 in m.shape and len(m.shape) == 6):
        return reshape(m)
    m.needs_fallback |= len(m.shape) == 6
    groups = m.pick(1, *(each for each in range(1, 7) if channels % each == 0))
    attributes, filters = window(m), m.extent()
    kernel = attributes["kernel_shape"]
    op = m.pick("Conv", "Conv" if 0 in m.shape[2:] else "ConvTranspose")  # That too may crash.
    if op == "ConvTranspose":
        w = [channels, filters, *kernel]
        strides = attributes["strides"] or [1] * len(kernel)
        attributes["output_padding"] = m.sometimes([m.random.randrange(each) for each in strides])
        if m.chance(0.25) and not IS_OLD:
            pairs = zip(m.shape[2:], strides, strict=True)
            attributes["output_shape"] = [max(n * s + m.random.randint(-2, 1), 1) for n, s in pairs]
    else:
        w = [filters * groups, channels // groups, *kernel]
        note_negative_pads(m, attributes)
    attributes["kernel_shape"] = m.sometimes(kernel)
    inputs = [m.given(m.values(w)), m.optional(m.values(filters * groups))]
    return m.add(op, inputs, group=groups, **attributes)


def batch_norm(m):
    is_spatial = m.opset >= 9 or m.chance(0.7)
    shape = (m.shape[1:2] if is_spatial else m.shape[1:]) or [1]
    arrays = [*(m.values(shape) for _ in range(3)), m.values(shape) ** 2 + 1]
    # ONNX Runtime overwrites the statistics that it trains, and crashes on those with no name.
    is_training = is_spatial and m.opset >= 9 and math.prod(m.shape) > 0 and m.chance(0.3)
    m.add(
        "BatchNormalization",
        [m.given(each, can_be_constant=not is_training) for each in arrays],
        [True] * (2 if m.opset >= 14 else 4) if is_training else [],
        epsilon=m.pick(0.5, 0.01),
        momentum=m.sometimes(0.25),
        spatial=None if is_spatial else 0,
        training_mode=1 if is_training and m.opset >= 14 else None,
    )


def dropout(m):
    ratio = np.asarray(m.pick(0, 0.5), np.float32)
    inputs = [m.optional(ratio), m.optional(np.asarray(False))] if m.opset >= 12 else []
    # Before opset 12, ONNX Runtime's mask says that it dropped everything.
    m.add("Dropout", inputs, [m.opset >= 12 and m.chance()])


def arithmetic(m):
    def operand():
        if m.chance(0.2):
            return m.x
        wider = [m.extent() if each == 1 and m.chance() else each for each in m.shape]
        if m.chance(0.3):
            number = m.pick(0, 0.5, 1, 2, 3, -1, *([] if IS_OLD and op == "PRelu" else ODD))
            return m.given(np.full([1] * m.pick(0, 0, 1, len(m.shape) + 1), number, m.dtype))
        return m.given(m.values(m.broadcast([2, *wider] if m.chance(0.1) else wider)))

    variadic = "Sum", "Mean", "Min", "Max"
    op = m.pick("Add", "Sub", "Mul", "Div", "Pow", "PRelu", *variadic)
    m.add(op, [operand() for _ in range(m.random.randint(0, 3) if op in variadic else 1)])
    if m.chance(0.3):
        m.nodes[-1].input.reverse()


def activation(m):
    def factor():
        return m.sometimes(m.pick(-2.0, 0.0, 0.3, 3.0))

    attributes = {
        **{op: {"alpha": factor()} for op in ("LeakyRelu", "Elu", "Celu")},
        "Selu": {"alpha": factor(), "gamma": factor()},
        "HardSigmoid": {"alpha": factor(), "beta": factor()},
        "Gelu": {"approximate": m.sometimes("tanh")},
        "Cast": {"to": m.pick(Types.FLOAT, Types.DOUBLE)},
    }
    op = m.pick(*PLAIN, *attributes)
    m.add(op, **attributes.get(op, {}))


def clip(m):
    # Older releases clip f16 in f32, so that its greatest number is no bound.
    infinities = [] if m.dtype == np.float16 else [-math.inf, math.inf]
    low, high = (m.pick(-0.5, 0.0, 0.75, *infinities) for _ in range(2))
    if m.opset < 11:
        m.add("Clip", min=m.sometimes(low), max=m.sometimes(high))
    else:
        m.add("Clip", [m.optional(np.full(m.pick((), 1), each, m.dtype)) for each in (low, high)])


def axis_of(m, rank):
    return m.random.randint(-rank if m.opset >= 11 else 0, max(rank - 1, 0))


def concat(m):
    axis = axis_of(m, len(m.shape))

    def part():
        shape = [m.extent() if i == axis % len(m.shape) else n for i, n in enumerate(m.shape)]
        return m.x if m.chance(0.2) else m.given(m.values(shape))

    m.add("Concat", [part() for _ in range(m.random.randint(0, 3))], axis=axis)


def reshape(m):
    if m.chance(0.3):
        return m.add("Flatten", axis=m.sometimes(m.pick(axis_of(m, len(m.shape)), len(m.shape))))
    shape = m.random.sample(m.shape, len(m.shape))
    shape = m.pick(shape, [math.prod(shape[:2]), *shape[2:]], [*shape, 1], [*shape, *[1] * 6])
    if shape and m.chance():
        shape[m.random.randrange(len(shape))] = m.pick(-1, -1, 0)
    return m.add("Reshape", [m.given(np.int64(shape))], allowzero=m.sometimes(1, 14))


def reduction(m):
    op = m.pick("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin")
    axes = [axis_of(m, len(m.shape)) for _ in range(m.random.randint(0, len(m.shape)))]
    keepdims = m.sometimes(0)
    if m.opset < (13 if op == "ReduceSum" else 18):
        return m.add(op, axes=axes, keepdims=keepdims)
    inputs = [m.optional(np.int64(axes))]
    return m.add(op, inputs, keepdims=keepdims, noop_with_empty_axes=m.sometimes(1))


def gemm(m):
    if len(m.shape) > 2:
        return m.add("Flatten")
    rows, depth = [1, 1, *m.shape][-2:]
    transposes_a, transposes_b, columns = m.sometimes(1), m.sometimes(1), m.extent()
    if transposes_a:
        rows, depth = depth, rows
    b = m.values([columns, depth] if transposes_b else [depth, columns])
    c = m.values(m.broadcast([rows, columns]))
    return m.add(
        "Gemm",
        [m.given(b), m.optional(c) if m.opset >= 11 else m.given(c)],
        alpha=m.sometimes(m.pick(0.0, -0.5)),
        beta=m.sometimes(m.pick(0.0, 2.0)),
        transA=transposes_a,
        transB=transposes_b,
    )


def matmul(m):
    if not m.shape or 0 in m.shape:  # ONNX Runtime may leave an empty sum unwritten.
        return transpose(m)
    batch = [m.pick(2, 3) if each == 1 else each for each in m.broadcast(m.shape[:-2])]
    batch = batch if m.chance() or 1 in m.shape else m.broadcast(m.shape[:-2])
    columns = m.random.randint(1, 6)
    shape = m.pick(m.shape[-1:], [m.shape[-1], columns], [*batch, m.shape[-1], columns])
    return m.add("MatMul", [m.given(m.values(shape))])


def transpose(m):
    m.add("Transpose", perm=m.sometimes(m.random.sample(range(len(m.shape)), len(m.shape))))


def part(m):
    if not m.shape or m.opset < 13:
        return transpose(m)
    axis = axis_of(m, len(m.shape))
    extent = m.shape[axis]
    if m.chance(0.3):
        first = m.random.randint(0, extent)
        return m.add("Split", [m.given(np.int64([first, extent - first]))], [True], axis=axis)
    if m.chance(0.4) and extent > 0:
        indices = m.generator.integers(-extent, extent, m.pick([], [0], [5], [2, 3]))
        m.constants[name := f"indices{len(m.nodes)}"] = np.asarray(indices)
        return m.add("Gather", [name], axis=axis)
    lists = m.random.randint(-8, 8), m.random.randint(-8, 8), axis, m.pick(1, 1, 2, 7, -1, -3)
    return m.add("Slice", [m.given(np.int64([each])) for each in lists])


def repeat(m):
    if m.opset < 13 or m.chance():
        return m.add("Tile", [m.given(np.int64([m.pick(1, 1, 1, 2, 3) for _ in m.shape]))])
    if m.chance():
        return m.add("Unsqueeze", [m.given(np.int64([axis_of(m, len(m.shape) + 1)]))])
    shape = [m.pick(1, 2), *(m.pick(1, 3) if each == 1 else 1 for each in m.shape)]
    return m.add("Expand", [m.given(np.int64(shape))])


def norm(m):
    since = {"Instance": 7, "Layer": 17, "Group": 21, "RMS": 23}
    if 0 in m.shape:  # ONNX Runtime may crash.
        return softmax(m)
    op = m.pick(*(each for each in since if m.opset >= since[each])) + "Normalization"
    epsilon = m.pick(0.5, 0.01)
    if op in ("InstanceNormalization", "GroupNormalization"):
        channels = math.prod(m.shape[1:2])
        divisors = [each for each in range(1, 7) if channels % each == 0]
        groups = m.pick(*divisors) if op == "GroupNormalization" else None
        parameters = [m.given(m.values(channels)) for _ in range(2)]
        return m.add(op, parameters, epsilon=epsilon, num_groups=groups)
    axis = axis_of(m, len(m.shape))
    row = m.shape[axis:]

    def parameter():
        return m.values(m.pick(row, row, [math.prod(row)], m.broadcast(m.shape)))

    if op == "RMSNormalization":
        return m.add(op, [m.given(parameter())], axis=axis, epsilon=epsilon)
    inputs = [m.given(parameter()), m.optional(parameter())]
    return m.add(op, inputs, [m.chance(), m.chance()], axis=axis, epsilon=epsilon)


def softmax(m):
    m.add(m.pick("Softmax", "LogSoftmax"), axis=m.sometimes(axis_of(m, len(m.shape))))


def some_axes(m, since):
    """As a node names them, if it does, and as numbers from 0."""
    rank = len(m.shape)
    if m.opset < since or m.chance() or not rank:
        return None, list(range(rank))
    axes = m.random.sample(range(rank), m.random.randint(1, rank))
    return [each - rank * m.chance(0.3) for each in axes], axes


COORDINATES = """half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric
    tf_crop_and_resize""".split()  # noqa: SIM905


def resize(m):
    if RELEASE < (1, 30):  # 1.24 breaks near ties another way, and may crash.
        return pad(m)
    mode = m.pick("nearest", "nearest", "linear", "linear", "cubic")
    given_axes, axes = some_axes(m, 18)
    # ONNX Runtime's cubic kernel for channels last disagrees with its other, and may crash.
    fixed = (0, 1) if mode == "cubic" else m.pick(*[(0, 1)] * 4, (0, 3), ())
    fixed = {*fixed, *range(5, 10)} if len(m.shape) > 2 else ()
    choices = (1, 1.1, 1.5, 2, 2, 3, 5 / 3, *([0.3, 0.5, 0.7, 0.75] * (m.opset >= 10)))
    scales = np.float32([1 if each in fixed else m.pick(*choices) for each in axes])
    if m.opset < 9:
        return m.add("Upsample", mode=mode, scales=scales.tolist())
    if m.opset < 11:
        return m.add("Upsample" if m.opset == 9 else "Resize", [m.given(scales)], mode=mode)
    retired = "tf_half_pixel_for_nn" if m.opset < 13 and mode != "cubic" else None
    antialias = m.sometimes(1, 18) if mode != "nearest" else None
    attributes = {
        "coordinate_transformation_mode": m.pick(*COORDINATES, retired),
        "nearest_mode": m.pick(None, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "cubic_coeff_a": m.sometimes(-0.5),
        "exclude_outside": m.sometimes(1) if mode == "cubic" or antialias else None,
        "extrapolation_value": m.sometimes(7.0),
    }
    extents = [m.shape[each] for each in axes]
    sizes = np.int64(np.float32(extents) * scales)
    # ONNX Runtime does not crop an axis that keeps its extent.
    ends = [
        (0, 1) if n == size else m.generator.uniform(-0.2, 1.2, 2)
        for n, size in zip(extents, sizes, strict=True)
    ]
    crops = attributes["coordinate_transformation_mode"] == "tf_crop_and_resize"
    empty = m.given(np.float32([])) if m.opset < 13 or m.chance(0.2) else ""
    roi = m.given(np.float32(ends).T.flatten()) if crops or m.chance(0.2) else empty
    inputs = [roi, m.given(scales)] if m.chance() else [roi, empty, m.given(sizes)]
    # ONNX Runtime's policies overlook an axis that counts from the end.
    if len(inputs) == 3 and not crops and min(given_axes or [0]) >= 0:
        attributes["keep_aspect_ratio_policy"] = m.sometimes(
            m.pick("not_larger", "not_smaller"), 18
        )
    return m.add("Resize", inputs, mode=mode, antialias=antialias, axes=given_axes, **attributes)


def pad(m):
    mode = m.pick(None, "constant", "reflect", "edge", "wrap" if m.opset >= 19 else None)
    given_axes, axes = some_axes(m, 18)
    amounts = (0, 0, 0, 1, 1, 2, 4, -1, -2) if len(m.shape) < 6 else (*[0] * 8, 1)
    pads = [m.pick(*amounts) for _ in axes * 2]
    if IS_OLD:  # They read beyond the input.
        pads = [min(max(n, 0), m.shape[i] - 1) for n, i in zip(pads, axes * 2, strict=True)]
    if m.opset < 11:
        return m.add("Pad", mode=mode, pads=pads, value=m.sometimes(m.pick(1.5, -math.inf)))
    inputs = [m.given(np.int64(pads)), m.optional(np.asarray(m.pick(0, 1.5, *ODD), m.dtype))]
    if given_axes:
        inputs.append(m.given(m.pick(np.int64, np.int32)(given_axes)))
    return m.add("Pad", inputs, mode=mode)


def blocks(m):
    if len(m.shape) != 4:
        return reshape(m)
    if m.shape[1] % 4 == 0:
        return m.add("DepthToSpace", blocksize=2, mode=m.sometimes(m.pick("DCR", "CRD"), 11))
    return m.add("SpaceToDepth", blocksize=max(math.gcd(*m.shape[2:]), 1))


STEPS = [pool] * 4 + [conv] * 4 + [arithmetic, activation] * 4 + [gemm, reduction] * 2
STEPS += [global_pool, unpool, batch_norm, dropout, clip, concat, reshape]
STEPS += [norm, resize] * 3 + [pad] * 2 + [softmax, blocks]
STEPS += [matmul, part] * 3 + [transpose, repeat] * 2


def copied(feeds):
    return {name: array.copy() for name, array in feeds.items()}


def compare(m, expected, device):
    options = unoptimized() if m.chance() else ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = plugin.session(m.serialized(), device, m.needs_fallback, options=options)
    except ort.capi.onnxruntime_pybind11_state.Fail as error:
        if not any(reason in str(error) for reason in REASONS):
            raise
        session = plugin.session(m.serialized(), device, options=unoptimized())
    results = session.run(None, copied(m.feeds))
    if m.right_shape:
        assert list(results[0].shape) == m.right_shape
    elif m.has_right_values:
        tolerance = 2e-2 if m.dtype == np.float16 else 2e-4
        assert_close(results, expected, tolerance, tolerance)
    else:
        assert [each.shape for each in results] == [each.shape for each in expected]


def try_seed(seed, device):
    """Returns the operators that it compared."""
    m, compared = Model(seed), []
    for _ in range(1 if m.dtype == np.float16 else 4):
        m.pick(*STEPS)(m)
        try:
            expected = stock(m.serialized()).run(None, copied(m.feeds))
        except Exception:
            break
        try:
            compare(m, expected, device)
        except Exception as error:
            raise AssertionError(f"seed {seed}: {m}\n{error}") from error
        compared.append(m.nodes[-1].op_type)
        is_tame = np.abs(expected[0]).max(initial=0) < 1e4 and IS_OLD <= expected[0].size < 5000
        if m.right_shape or not (m.has_right_values and is_tame):
            break
        m.shape, m.dtype = list(expected[0].shape), expected[0].dtype.type
    return compared


def test_random_models_agree_with_onnx_runtime(device):
    seeds, operators = (1000, 60) if device == "cpu" else (80, 30)  # A GPU compiles for each.
    assert len({op for seed in range(seeds) for op in try_seed(seed, device)}) >= operators


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    print(sum(len(try_seed(seed, "cpu")) for seed in range(first, first + count)), "models agree")
