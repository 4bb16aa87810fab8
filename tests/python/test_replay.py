"""sailfin replay."""

import itertools
import json
import re
import subprocess
from pathlib import Path

import pytest

import sailfin
from sailfin import Graph, NormParameters
from support import run_python

VERSION_1 = Path(__file__).parents[1] / "data" / "graph_v1.json"
COMMAND = Path(sailfin.__file__).with_name("sailfin")


def replay(*arguments, text=""):
    return subprocess.run(
        [COMMAND, "replay", *arguments], input=text, capture_output=True, text=True, check=False
    )


def values_matched(text, *arguments):
    done = replay("-", *arguments, text=text)
    assert done.returncode == 0, done.stderr
    return int(re.search(r"All (\d+) values match the reference", done.stdout)[1])


def only(operation, document=None):
    """By default of the version 1 file. What the others computed, replay has to make up."""
    document = document or json.loads(VERSION_1.read_bytes())
    used = operation["tensors"].values()
    tensors = [each | {"virtual": False} for each in document["tensors"] if each["uid"] in used]
    return json.dumps(document | {"tensors": tensors, "operations": [operation]})


def block(dtype):
    """Layers and their gradients, whose branches hang on computed values."""
    graph = Graph()
    x = graph.input("x", dtype=dtype, shape=(4, 16, 12, 12), strides=(2304, 1, 192, 16))
    w = graph.cast(graph.input("w", shape=(16, 16, 3, 3)), dtype)
    scale = graph.input("scale", shape=[16])
    convolved = graph.conv(graph.activate(graph.conv(x, w, pad=1), "silu"), w, pad=1)
    y, mean, inverse_std, *_ = graph.batch_norm(convolved, NormParameters(scale), training=True)
    pooled, indices = graph.pool(y, "max", 2, indices="compact")
    graph.output(indices)
    dy = graph.activate_backward(graph.pool_backward(pooled, y, "max", 2), y, "relu")
    saved = NormParameters(scale, mean=mean, inverse_std=inverse_std)
    dx, dscale, _ = graph.batch_norm_backward(dy, convolved, saved, training=True)
    for result in (dx, dscale, graph.sum_to(dx, (16, 1, 1), "f32")):
        graph.output(result)
    return graph.to_json()


def test_it_prints_the_cut_the_time_and_the_verdict():
    done = replay(VERSION_1, "-d", "cpu")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(Graph.from_json(VERSION_1.read_bytes()).build().explain())
    assert float(re.search(r"A run takes (\S+) us", done.stdout)[1]) > 0
    assert "values match the reference" in done.stdout


@pytest.mark.parametrize(
    "operation", json.loads(VERSION_1.read_bytes())["operations"], ids=lambda each: each["kind"]
)
def test_it_makes_valid_inputs_for_each_operation(device, operation):
    text = only(operation).replace('"skip_bad_indices": true', '"skip_bad_indices": false')
    if device == "cuda" and "opaque_layout" in text:
        pytest.skip("only the CPU packs weights")
    if operation["kind"] == "weight_packing":
        assert "no values to compare" in replay("-", "-d", device, text=text).stdout
    else:
        assert values_matched(text, "-d", device) > 0


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_rounding_and_cancellation_are_no_mismatch(device, dtype):
    assert values_matched(block(dtype), "-d", device) > 4 * 16 * 12 * 12


def test_a_mismatch_fails_and_names_the_first_wrong_value():
    done = replay("-", "-d", "cpu", "--tolerance", "0", text=block("f32"))
    assert done.returncode == 1
    assert re.search(
        r"y of batch_norm_forward \(tensor \d+\): \d+ of 9216 .* at \[0, ", done.stderr
    )
    assert "match" not in done.stdout


def test_the_seed_decides_the_inputs():
    first, again, other = (
        replay(VERSION_1, "-d", "cpu", "--tolerance", "0", "--seed", seed).stderr for seed in "112"
    )
    assert first == again != other


def test_the_check_can_be_left_out():
    done = replay(VERSION_1, "-d", "cpu", "--tolerance", "0", "--no-check")
    assert done.returncode == 0
    assert done.stdout.splitlines()[-1].startswith("A run takes")


def test_it_draws():
    assert replay(VERSION_1, "--draw").stdout == Graph.from_json(VERSION_1.read_bytes()).graphviz()


def test_a_line_of_the_log_replays(device):
    script = """if True:
        import numpy, sailfin
        sailfin.max_pool(numpy.ones((2, 3, 8), "f"), 2)
        sailfin.dropout(numpy.ones(7), 0.5, seed=1)
    """
    log = run_python("-c", script, SAILFIN_LOG="graphs").stderr
    graphs = [line for line in log.splitlines() if line.startswith("{")]
    assert [values_matched(line, "-d", device) for line in graphs] == [24, 7]


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        (["missing.json"], "", "missing.json: No such file"),
        ([VERSION_1.parent], "", "data: .*directory"),
        (["-"], '{"format": "sailfin graph", "version": 2}', "standard input: .*version is 2"),
        (["/dev/zero"], "", "a graph may have 256 MiB"),
        (["-"], "sailfin: a line of the log", "line 1, column 1"),
        ([VERSION_1, "-d", "tpu"], "", "expected cpu, cuda, hip"),
        ([VERSION_1, "--tolerance", "-1"], "", "--tolerance"),
    ],
)
def test_it_explains_bad_input(arguments, text, message):
    done = replay(*arguments, text=text)
    assert done.returncode != 0
    assert re.search(message, done.stderr)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
@pytest.mark.parametrize("computed", [False, True], ids=["inputs", "computed"])
def test_no_function_raises_a_false_alarm(device, dtype, computed):
    """Computed operands cross zero, where a last bit decides a logarithm or a comparison."""
    graph = Graph()
    functions = json.loads(sailfin._core.catalogue())["functions"]

    def operand():
        return graph.input(f"t{next(numbers)}", dtype=dtype, shape=(2, 8, 20, 20))

    numbers = itertools.count()
    if computed:
        w = graph.input("w", dtype=dtype, shape=(8, 8, 3, 3))
        shared = [graph.conv(operand(), w, pad=1) for _ in range(3)]
    for name, row in functions.items():
        count = len(row["operands"])
        y = graph.pointwise(
            name, *(shared[:count] if computed else [operand() for _ in range(count)])
        )
        graph.output(graph.subtract(y, 1))
    assert values_matched(graph.to_json(), "-d", device) > len(functions) * 6400


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_reductions_views_and_scalars(device, dtype):
    graph = Graph()
    x = graph.input("x", dtype=dtype, shape=(6, 5, 40, 30))
    centred = graph.subtract(x, graph.reduce(x, "mean", (0, 2, 3), keep_axes=True))
    moved = graph.permute(graph.divide(centred, graph.scalar("scale")), (0, 3, 1, 2))
    graph.output(graph.slice(moved, 29, 10, step=-3))
    for reducer in ("sum", "mean", "max"):
        graph.output(graph.reduce(moved, reducer, (0, 1, 3)))
    assert values_matched(graph.to_json(), "-d", device) > 3 * 36000


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_norms_softmax_resize_and_pad_raise_no_false_alarm(device, dtype):
    """Together, and then each operation on inputs that replay makes up."""
    graph = Graph()
    x, dy = (graph.input(name, dtype=dtype, shape=(2, 8, 12, 12)) for name in ("x", "dy"))
    scale = graph.input("scale", shape=(8, 1, 1))
    for options in ({"groups": 2}, {"axes": (1,), "rms": True}):
        y, mean, inverse_std, *_ = graph.norm(x, NormParameters(scale), **options)
        saved = NormParameters(scale, mean=mean, inverse_std=inverse_std)
        for result in (y, *graph.norm_backward(dy, x, saved, **options)):
            graph.output(result)
    for log in (False, True):
        graph.output(graph.softmax_backward(dy, graph.softmax(y, 1, log=log), 1, log=log))
    options = {"mode": "cubic", "output": (5, 30), "antialias": True}
    graph.output(graph.resize_backward(graph.resize(y, **options), like=x, **options))
    padded = graph.pad(y, (0, 0, 3, -1), border="reflect")
    graph.output(graph.pad_backward(padded, (0, 0, 3, -1), border="reflect"))
    document = json.loads(graph.to_json())
    for text in (graph.to_json(), *(only(each, document) for each in document["operations"])):
        assert values_matched(text, "-d", device) > 1000
