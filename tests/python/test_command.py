"""The sailfin command, and the scripts that read its results."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import run_python

BENCH = Path(__file__).parents[2] / "bench"
SMALL = ["--x", "2,8,30,30"]


def sailfin(*arguments, **environment):
    return run_python("-m", "sailfin", *arguments, **environment).stdout


def test_info_names_the_cpu_and_its_libraries():
    assert {"cpu", "Highway"} <= set(sailfin("info").replace(":", " ").split())


@pytest.mark.parametrize(
    "problem",
    [
        ["--mode", "max", "--window", "3,3"],
        ["--p", "0.3", "--noise-shape", "8,1,1", "--save-mask"],
        ["--w", "16,4,3,3", "--groups", "2", "--stride", "2,1", "--tf32"],
        ["--kind", "layer"],
    ],
    ids=["pooling", "dropout", "convolution", "norm"],
)
def test_bench_checks_and_times_and_pytorch_joins(device, tmp_path, problem):
    results = tmp_path / "results.json"
    table = sailfin("bench", "-d", device, "--types", "f32", "-o", results, *SMALL, *problem)
    assert "Every result matches the reference" in table
    assert "PyTorch" in run_python(BENCH / "peers.py", results).stdout
    cases = json.loads(results.read_text())["results"]
    assert len(cases) == (6 if "--w" in problem else 4)
    for case in cases:
        assert case["sailfin"]["outcome"] == "correct"
        assert min(case["floor_us"], case["sailfin"]["us"], case["peers"]["PyTorch"]["us"]) > 0
    pytest.importorskip("matplotlib")
    run_python(BENCH / "summary.py", results, "--chart", tmp_path / "chart.svg")
    assert "PyTorch" in (tmp_path / "chart.svg").read_text()


@pytest.mark.parametrize(
    "problem",
    [
        "group --groups 4",
        "instance",
        "layer",
        "rms",
        "resize --size 45,70 --mode nearest-exact",
        "resize --size 11,13 --mode bicubic --antialias",
        "pad --pad 1,2,-3,4 --mode reflect",
    ],
)
def test_bench_checks_and_times_norms_resize_and_pad(device, problem):
    only = "-d", device, "--types", "bf16", "--json", "--kind", *problem.split()
    cases = json.loads(sailfin("bench", *only, *SMALL))["results"]
    assert [case["sailfin"]["outcome"] for case in cases] == ["correct"] * 4
    # A copy of one size is timed once.
    forward, both = (case["floor_us"] for case in cases[:2])
    assert both / forward == pytest.approx(2 if "--mode" in problem else 2.5, rel=1e-2)


def test_only_a_convolutions_floor_is_above_its_copy():
    def floor_over_copy(*problem):
        only = "--threads", "1", "--types", "f32", "--layouts", "last", "--passes", "forward"
        (case,) = json.loads(sailfin("bench", *only, "--json", "--no-peers", *problem))["results"]
        return case["floor_us"] / case["copy_us"]

    assert floor_over_copy("--p", "0.5", *SMALL) == 1
    # Hundreds of products for each byte.
    assert floor_over_copy("--x", "1,1,8000", "--w", "1,1,4000") > 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.json"], "neither a built-in suite"),
        (["/dev/zero"], "a suite may have 256 MiB"),
        (["--mode", "max", "--window", "0,2", *SMALL], "window"),
        (["--p", "2", *SMALL], "from 0 to 1"),
        (["--kind", "batch", *SMALL], "kind must be one of group, instance, layer, rms, resize"),
        (["--kind", "group", "--groups", "3", *SMALL], "a divisor of x's 8 channels"),
        (["--kind", "resize", "--size", "4,4", "--mode", "max", *SMALL], "one of nearest"),
        (["--kind", "pad", "--pad", "1,1,1", *SMALL], "two values for each"),
        (["--device", "tpu"], "expected cpu"),
    ],
)
def test_bench_explains_bad_input(arguments, message):
    command = [sys.executable, "-m", "sailfin", "bench", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert message in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "must hold a list of layers"),
        ('{"name": "a"}', "must hold a list of layers"),
        ("[[[[", "layer 1: it is not an object"),
        ('[{"x": ' + "[" * 2000, "layer 1: it has over 1000 values"),
        ('[{"x": [' + "1,{}," * 500_000 + "1]}]", "layer 1: it has over 1000 values"),
        ('[{"name": "a", "p": 0.5, "x": [4]}', "is not JSON"),
    ],
    ids=["empty", "object", "lists", "deep", "long", "cut"],
)
def test_a_suite_is_refused_at_its_first_fault(tmp_path, text, message):
    (tmp_path / "suite.json").write_text(text)
    command = [sys.executable, "-m", "sailfin", "bench", tmp_path / "suite.json"]
    assert message in subprocess.run(command, capture_output=True, text=True, check=False).stderr


def test_a_long_suite_opens(tmp_path):
    layers = [{"name": f"layer {i}.", "p": 0.5, "x": [1, 16]} for i in range(100_000)]
    (tmp_path / "suite.json").write_text(json.dumps(layers))
    only = "--filter", "layer 99999.", "--types", "f32", "-d", "cpu", "--json"
    assert json.loads(sailfin("bench", tmp_path / "suite.json", *only))["results"]


def test_a_suite_may_spell_whole_numbers_with_a_point(tmp_path):
    (tmp_path / "suite.json").write_text('[{"name": "a", "p": 0.5, "x": [1, 16.0]}]')
    only = "--types", "f32", "--passes", "forward", "-d", "cpu", "--json"
    results = json.loads(sailfin("bench", tmp_path / "suite.json", *only))["results"]
    assert {tuple(each["layer"]["x"]) for each in results} == {(1, 16)}


def test_choices_may_be_typed_in_any_letter_case(tmp_path):
    layer = {"name": "A", "mode": "LP", "p_norm": "Inf", "x": [1, 2, 8], "window": [2]}
    (tmp_path / "suite.json").write_text(json.dumps([layer]))
    only = "--types", "F32", "--passes", "Forward", "--layouts", "LAST", "--json", "--no-peers"
    only += "-d", "CPU", "--engine", "Reference"
    (result,) = json.loads(sailfin("bench", tmp_path / "suite.json", *only))["results"]
    assert result["layer"] == layer | {"mode": "lp", "p_norm": "inf"}
    assert '"mode": "max"' in sailfin("bench", "--mode", "Max", "--window", "2,2", *SMALL, *only)
    assert "vgg_" in sailfin("bench", "Dropout", "-f", "vgg", "--batch-divisor", "999", *only)


def test_a_key_given_twice_is_an_error(tmp_path):
    layers = '{"name": "a", "p": 0.5, "x": [1, 16]}, {"name": "b", "x": [1], "p": 0, "x": [1]}'
    (tmp_path / "suite.json").write_text(f"[{layers}]")
    command = [sys.executable, "-m", "sailfin", "bench", tmp_path / "suite.json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert 'layer 2: "x" is given twice' in done.stderr


def test_clearing_the_cache_leaves_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert str(tmp_path) in sailfin("cache", "show", SAILFIN_CACHE_DIR=str(tmp_path))
    sailfin("cache", "clear", SAILFIN_CACHE_DIR=str(tmp_path))
    assert (tmp_path / "notes.txt").read_text() == "mine"
