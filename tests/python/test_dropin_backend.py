"""cuDNN's backend interface on the drop-in, called as cudnn-frontend calls it."""

import json
from ctypes import byref, c_bool, c_char, c_double, c_float, c_int, c_int64, c_void_p
from pathlib import Path
from random import Random

import pytest
import torch
import torch.nn.functional as F

import sailfin
from dropin_support import (
    TWIN,
    CallError,
    Draw,
    alone,
    assert_close,
    draw_convolution,
    dropin,
    exact,
)

HANDLE, TYPE, FLAG, INTEGER, FLOAT, DOUBLE, POINTER, NOTE, NODE, TEXT = (
    0,
    1,
    2,
    3,
    4,
    5,
    6,
    11,
    15,
    24,
)
C_TYPES = {HANDLE: c_void_p, FLAG: c_bool, INTEGER: c_int64, FLOAT: c_float, DOUBLE: c_double}
C_TYPES |= {POINTER: c_void_p, NODE: c_void_p, TEXT: c_char}
ENGINE, CONFIG, HEURISTICS, PLAN, GRAPH, PACK = 2, 3, 4, 5, 15, 16
ADD, RELU = 0, 100
ACTIVATIONS = [
    (21, {}, lambda x: x),
    (RELU, {}, F.relu),
    (RELU, {4: 6}, F.relu6),
    (RELU, {4: 3.4028234663852886e38, 5: 0.2}, lambda x: F.leaky_relu(x, 0.2)),
    (101, {}, torch.tanh),
    (102, {}, torch.sigmoid),
    (103, {6: 0.5}, lambda x: F.elu(x, 0.5)),
    (104, {}, F.gelu),
    (106, {}, F.silu),
    (107, {}, lambda x: F.gelu(x, approximate="tanh")),
]


class Backend:
    def __init__(self, cudnn):
        self.cudnn, self.memory = cudnn, {}

    def create(self, kind):
        return c_void_p(self.cudnn.answer(c_void_p, "BackendCreateDescriptor", kind))

    def set(self, node, attribute, form, values):
        array = (C_TYPES.get(form, c_int) * len(values))(*values)
        self.cudnn.BackendSetAttribute(node, attribute, form, c_int64(len(values)), array)

    def make(self, kind, *attributes):
        node = self.create(kind)
        for attribute, form, *values in attributes:
            self.set(node, attribute, form, values)
        self.cudnn.BackendFinalize(node)
        return node

    def get(self, node, attribute, form, kind=None):
        count = c_int64(-1)
        self.cudnn.BackendGetAttribute(node, attribute, form, c_int64(0), byref(count), None)
        blanks = [self.create(kind) for _ in range(count.value)] if form == NODE else []
        array = (C_TYPES.get(form, c_int) * count.value)(*blanks)
        self.cudnn.BackendGetAttribute(node, attribute, form, count, None, array)
        return blanks or list(array)

    def tensor(self, x, virtual=False):
        uid = 100 + len(self.memory)
        self.memory[uid] = None if virtual else x
        return self.make(
            *(17, (900, INTEGER, x.element_size()), (901, TYPE, self.cudnn.type_of(x))),
            *(
                (902, INTEGER, *x.shape),
                (903, INTEGER, *x.stride()),
                (906, INTEGER, uid),
                (907, FLAG, virtual),
            ),
        )

    def convolution(self, direction, tensors, settings, alpha=1, beta=0):
        """The tensors are w, x and y, or their gradients."""
        lists = {102: "dilation", 103: "stride", 104: "padding", 105: "padding"}
        conv = self.make(
            *(1, (100, TYPE, 0), (101, 7, 1), (106, INTEGER, len(settings["stride"]))),
            *((attribute, INTEGER, *settings[name]) for attribute, name in lists.items()),
        )
        kind, first = {"fprop": (10, 700), "dgrad": (12, 706), "wgrad": (11, 712)}[direction]
        nodes = [(first + 2 + i, NODE, each) for i, each in enumerate([conv, *tensors])]
        return self.make(kind, (first, FLOAT, alpha), (first + 1, DOUBLE, beta), *nodes)

    def pointwise(self, mode, x, y, other=None, factor=1, parameters=None):
        numbers = [(attribute, DOUBLE, value) for attribute, value in (parameters or {}).items()]
        function = self.make(0, (0, 14, mode), (1, TYPE, 0), *numbers)
        second = [(752, NODE, other), (755, FLOAT, factor)] if other else []
        return self.make(
            13, (750, NODE, function), (751, NODE, x), (753, NODE, y), (754, FLOAT, 1), *second
        )

    def graph(self, *operations):
        return self.make(GRAPH, (801, NODE, *operations), (800, HANDLE, self.cudnn.handle))

    def configs(self, graph, mode=0):
        return self.get(
            self.make(HEURISTICS, (201, NODE, graph), (200, 8, mode)), 202, NODE, CONFIG
        )

    def engine(self, config):
        return self.get(config, 300, NODE, ENGINE)[0]

    def exact_plan(self, graph):
        (config,) = [
            each for each in self.configs(graph) if not self.get(self.engine(each), 1303, NOTE)
        ]
        return self.make(PLAN, (401, NODE, config))

    def execute(self, plan):
        bound = {uid: x.data_ptr() for uid, x in self.memory.items() if x is not None}
        room = self.cudnn.memory(*self.get(plan, 402, INTEGER))[0]
        pack = self.make(
            PACK,
            (1000, INTEGER, *bound),
            (1001, POINTER, *bound.values()),
            (1003, POINTER, room.data_ptr()),
        )
        self.cudnn.BackendExecute(self.cudnn.handle, plan, pack)
        self.cudnn.BackendDestroyDescriptor(pack)


@pytest.fixture
def backend(device):
    return Backend(dropin("libcudnn.so.9", device))


def convolved(x, w, settings):
    return getattr(F, f"conv{x.dim() - 2}d")(x, w, **settings)


def needs_f32(draw):
    return draw.dtype == torch.float16 and draw.alpha != 1


def draws(backend, count):
    """NVIDIA's library gets those whose sums are needed in f32, if it is there."""
    for seed in range(count):
        random = Random(seed)
        draw = Draw(random, backend.cudnn.device)
        backend.memory.clear()
        if not (TWIN and needs_f32(draw)):
            yield random, draw


@pytest.mark.parametrize("direction", ["fprop", "dgrad", "wgrad"])
def test_a_lone_convolution(backend, direction):
    for random, draw in draws(backend, 30):
        x, w, settings = draw_convolution(random, draw)
        leaves = exact(w).requires_grad_(), exact(x).requires_grad_()
        y = convolved(leaves[1], leaves[0], settings)
        tensors = [w, x, draw(*y.shape)]
        place = ["wgrad", "dgrad", "fprop"].index(direction)
        tensors[place], expected = draw.result(
            [*torch.autograd.grad(y, leaves, exact(tensors[2])), y][place]
        )
        operation = backend.convolution(
            direction, map(backend.tensor, tensors), settings, draw.alpha, draw.beta
        )
        backend.execute(backend.exact_plan(backend.graph(operation)))
        assert_close(tensors[place], expected)


def test_convolution_with_residual_bias_and_activation(backend):
    """PyTorch's and XLA's form. z may be y, and uninitialised if its factor is 0."""
    for random, draw in draws(backend, 60):
        x, w, settings = draw_convolution(random, draw)
        z, expected = draw.result(convolved(exact(x), exact(w), settings))
        y, bias = random.choice([z, draw(*z.shape)]), draw(1, len(w), *[1] * (x.dim() - 2))
        mode, parameters, formula = random.choice(ACTIVATIONS)
        wide = y.to(torch.promote_types(y.dtype, torch.float32))
        a, b, c = (backend.tensor(wide, virtual=True) for _ in range(3))
        operations = [
            backend.convolution(
                "fprop", [backend.tensor(w), backend.tensor(x), a], settings, draw.alpha
            ),
            backend.pointwise(ADD, a, b, backend.tensor(z), draw.beta),
            backend.pointwise(ADD, b, c, backend.tensor(bias)),
            backend.pointwise(mode, c, backend.tensor(y), parameters=parameters),
        ]
        backend.execute(backend.exact_plan(backend.graph(*random.sample(operations, 4))))
        # The sums are rounded to 16 bits before the activation narrows their range.
        scale = max(1, expected.abs().max().item())
        assert_close(exact(y) / scale, formula(expected + exact(bias)) / scale, y.dtype)


SAME = {"padding": [1, 1], "stride": [1, 1], "dilation": [1, 1]}


def small_layer(backend, dtype=torch.float32, result_type=torch.float32):
    """Its operation, and a check of its result."""
    x, w = (
        torch.randn(shape, device=backend.cudnn.device).to(dtype)
        for shape in [(2, 8, 6, 6), (8, 8, 3, 3)]
    )
    y = torch.zeros_like(x, dtype=result_type)
    operation = backend.convolution("fprop", map(backend.tensor, (w, x, y)), SAME)
    return operation, lambda: assert_close(y, convolved(exact(x), exact(w), SAME))


@alone
def test_an_f32_result_of_16_bit_operands_is_not_rounded(backend):
    operation, check = small_layer(backend, torch.bfloat16)
    backend.execute(backend.exact_plan(backend.graph(operation)))
    check()


@pytest.mark.parametrize("mode", range(4))
def test_every_heuristic_lists_a_tensor_core_engine_and_then_an_exact_one(backend, mode):
    graph = backend.graph(small_layer(backend)[0])
    configs = backend.configs(graph, mode)
    engines = [backend.engine(each) for each in configs]
    assert [backend.get(each, 1303, NOTE) for each in engines] == [[0], []]
    assert [backend.get(each, 1305, 19) + backend.get(each, 1302, NODE) for each in engines] == [
        [],
        [],
    ]
    assert (
        max(backend.get(each, 1301, INTEGER)[0] for each in engines)
        < backend.get(graph, 802, INTEGER)[0]
    )
    assert backend.get(configs[0], 302, NODE) == []
    assert backend.get(configs[1], 303, INTEGER) == backend.get(
        backend.exact_plan(graph), 402, INTEGER
    )


def test_a_plan_is_rebuilt_from_its_engines_index_and_outlives_its_parts(backend):
    """As XLA does it."""
    operation, check = small_layer(backend)
    graph = backend.graph(operation)
    (config,) = backend.get(backend.exact_plan(graph), 401, NODE, CONFIG)
    (index,) = backend.get(backend.engine(config), 1301, INTEGER)
    engine = backend.make(ENGINE, (1300, NODE, graph), (1301, INTEGER, index))
    config = backend.make(CONFIG, (300, NODE, engine), (302, NODE))
    plan = backend.make(PLAN, (400, HANDLE, backend.cudnn.handle), (401, NODE, config))
    for each in (operation, graph, engine, config):
        backend.cudnn.BackendDestroyDescriptor(each)
    runs = sailfin.stats()["runs"]
    backend.execute(plan)
    assert sailfin.stats()["runs"] == runs + 1
    check()


def test_a_plan_takes_a_kernel_cache(backend):
    """cudnn-frontend's graphs always make one."""
    operation, check = small_layer(backend)
    graph = backend.graph(operation)
    cache = backend.make(34, (2400, NODE, graph))
    backend.execute(backend.make(PLAN, (401, NODE, backend.configs(graph)[1]), (406, NODE, cache)))
    check()


def loaded(backend, text):
    return backend.make(PLAN, (400, HANDLE, backend.cudnn.handle), (405, TEXT, *text))


def test_a_plan_is_saved_and_loaded(backend):
    operation, check = small_layer(backend)
    text = b"".join(backend.get(backend.exact_plan(backend.graph(operation)), 405, TEXT))
    plan = loaded(backend, text)
    assert backend.get(backend.engine(*backend.get(plan, 401, NODE, CONFIG)), 1303, NOTE) == []
    backend.execute(plan)
    check()
    with pytest.raises(CallError, match="2000"):
        loaded(backend, text.replace(b'"ports"', b'"parts"'))
    with pytest.raises(CallError, match="3000"):
        loaded(backend, json.dumps(json.loads(text[:-1]) | {"version": 2}).encode())


def test_a_plan_of_version_1_is_read(backend):
    _, check = small_layer(backend)
    backend.execute(
        loaded(backend, (Path(__file__).parents[1] / "data/cudnn_plan_v1.json").read_bytes())
    )
    check()


def test_misuse_is_refused(backend):
    plan = backend.exact_plan(backend.graph(small_layer(backend)[0]))
    x = torch.empty(2, 8, 6, 6)
    image = backend.tensor(x)
    del backend.memory[100]
    for status, misuse in [
        (2000, lambda: backend.execute(plan)),
        (2000, lambda: backend.cudnn.BackendExecute(backend.cudnn.handle, image, plan)),
        (2000, lambda: backend.cudnn.BackendFinalize(plan)),
        (2000, lambda: backend.set(image, 906, INTEGER, [1])),
        (2010, lambda: backend.set(backend.create(17), 900, DOUBLE, [16])),
        (2000, lambda: backend.set(backend.create(17), 100, TYPE, [0])),
        (1001, lambda: backend.get(backend.create(17), 900, INTEGER)),
        (2000, lambda: backend.make(17, (900, INTEGER, 16), (902, INTEGER, 2, 2))),
        (2000, lambda: backend.convolution("fprop", [image] * 3, SAME)),
        (2000, lambda: backend.make(PACK, (1000, INTEGER, 1, 2), (1001, POINTER, 16))),
    ]:
        with pytest.raises(CallError, match=str(status)):
            misuse()


@alone
def test_a_graph_that_is_not_served_says_why(backend):
    x = torch.empty(2, 8, 6, 6)
    with pytest.raises(CallError, match="3000"):
        backend.graph(backend.pointwise(RELU, backend.tensor(x), backend.tensor(x)))
    assert "the graph has 0 convolutions" in backend.cudnn.last_error()
    for kind in (ENGINE, CONFIG, HEURISTICS, PLAN, GRAPH):
        with pytest.raises(CallError, match="2000"):
            backend.make(kind)
