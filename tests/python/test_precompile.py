"""sailfin precompile and sailfin info --check."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import sailfin
from sailfin import Graph
from support import output_of

COMMAND = Path(sailfin.__file__).with_name("sailfin")
NO_COMPILERS = {"SAILFIN_NVRTC": "/nowhere", "SAILFIN_HIPRTC": "/nowhere"}
COMPILED = re.compile(r"compiled (.*) for \w+ with .*: \d+ registers, (-?\d+) bytes spilled")


@pytest.fixture
def precompile(tmp_path):
    def run(*arguments, **environment):
        environment = os.environ | {"SAILFIN_CACHE_DIR": str(tmp_path / "cache")} | environment
        command = [COMMAND, "precompile", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    return run


def skip_without_compiler(architecture):
    compiler = "hiprtc" if architecture.startswith("gfx") else "nvrtc"
    version = sailfin.versions()[compiler]
    if version is None:
        pytest.skip(f"{compiler} is not installed")
    if architecture in ("sm_100", "sm_120") and tuple(map(int, version.split("."))) < (12, 8):
        pytest.skip(f"NVRTC {version} is too old for {architecture}")


def pooling_json(shape):
    graph = Graph()
    graph.output(graph.pool(graph.input("x", shape=shape), "average", 2))
    return graph.to_json()


SAMPLE = {
    "pooling": "resnet_stem,resnet_head",
    "dropout": "bert_hidden",
    "conv": "resnet_stem,resnet_14_3x3_batch1,mobilenet_56",
}


@pytest.mark.parametrize(
    "architecture",
    ["sm_75", "sm_80", "sm_90a", "sm_100", "sm_120", "gfx90a", "gfx942", "gfx1100"],
)
def test_no_tuned_kernel_spills(precompile, architecture):
    skip_without_compiler(architecture)
    layers = "--filter", ",".join(SAMPLE.values()), "--types", "bf16", "--layouts", "last"
    done = precompile("--arch", architecture, *layers, SAILFIN_LOG="1")
    assert done.returncode == 0, done.stderr[-2000:]
    kernels = COMPILED.findall(done.stderr)
    assert f"{architecture}: compiled {len(kernels)} kernels" in done.stdout
    assert len(kernels) > 20
    assert [name for name, spilled in kernels if spilled != "0" and "general" not in name] == []


@pytest.mark.parametrize("architecture", ["sm_89", "gfx1100"])
def test_other_sizes_then_need_no_compiler(precompile, tmp_path, architecture):
    skip_without_compiler(architecture)
    (tmp_path / "small.json").write_text(pooling_json((2, 3, 8, 8)))
    (tmp_path / "large.json").write_text(pooling_json((2, 3, 224, 300)))
    large = "--arch", architecture, tmp_path / "large.json"
    assert "RTC" in precompile(*large, **NO_COMPILERS).stderr
    assert "[1/1]" in precompile("--arch", architecture, tmp_path / "small.json").stderr
    assert "compiled 0 kernels" in precompile(*large, **NO_COMPILERS).stdout
    assert precompile("--arch", architecture.upper(), large[2], **NO_COMPILERS).returncode == 0


def test_a_graph_that_flattens_is_resized_too(precompile, tmp_path):
    skip_without_compiler("sm_80")
    for side in (8, 7):
        graph = Graph()
        x = graph.pool(graph.input("x", dtype="f16", shape=(2, 5, side, side)), "max", 2)
        graph.output(graph.reshape(graph.activate(x, "relu"), (2, 5 * (side // 2) ** 2)))
        (tmp_path / f"{side}.json").write_text(graph.to_json())
    first = precompile("--arch", "sm_80", tmp_path / "8.json")
    assert int(re.search(r"(\d+) sizes", first.stderr)[1]) > 6000
    other = precompile("--arch", "sm_80", tmp_path / "7.json", **NO_COMPILERS)
    assert "compiled 0 kernels" in other.stdout, other.stderr


def test_a_log_gives_each_of_its_graphs_once(precompile, tmp_path):
    skip_without_compiler("sm_80")
    first, second = (pooling_json((1, c, 4)).replace("\n", "") for c in (1, 2))
    lines = ["loading", first + "  ", "sailfin: a line", f"{first}\r 10%|#  |{second}\r 20%", first]
    (tmp_path / "log.txt").write_text("\r\n".join(lines))
    progress = precompile("--arch", "sm_80", tmp_path / "log.txt").stderr
    assert sorted(re.findall(r"/2\] .*log.txt, line (\d)", progress)) == ["2", "4"], progress


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--arch", "sm_70"], "expected one of sm_75"),
        (["--arch", "sm_80", "missing.json"], "neither a built-in suite"),
        (["--arch", "sm_80", "--filter", "no such layer"], "no such layer"),
        (["--arch", "sm_80", __file__], "test_precompile.py: graph: parse error at line 1"),
        (["--arch", "sm_80", "/dev/zero"], "has a line of over 256 MiB"),
        (["pooling"], "--arch is required"),
    ],
)
def test_bad_input_is_explained(precompile, arguments, message):
    done = precompile(*arguments)
    assert done.returncode > 0
    assert message in done.stderr


def test_a_log_may_be_longer_than_a_graph_and_its_graphs_must_be_whole(precompile, tmp_path):
    whole = pooling_json((1, 1, 4)).replace("\n", "")
    with (tmp_path / "log.txt").open("w") as log:
        for mebibytes, line in [(0, whole), (200, "loading"), (300, whole[:-9])]:
            log.seek(mebibytes << 20)
            log.write(line + "\n")
    done = precompile("--arch", "sm_80", tmp_path / "log.txt")
    assert "log.txt, line 3: its graph is not whole" in done.stderr


def test_a_target_that_the_compiler_lacks_is_an_error(precompile):
    skip_without_compiler("gfx950")
    if not sailfin.versions()["hiprtc"].startswith("6.3"):
        pytest.skip("this hipRTC may know gfx950")
    done = precompile("--arch", "gfx950", "dropout")
    assert done.returncode == 1
    assert "cannot compile for gfx950" in done.stderr


def test_the_package_brings_the_background_compiler():
    program = COMMAND.with_name("sailfin-compiler")
    done = subprocess.run([program, str(os.getpid())], stdin=subprocess.DEVNULL, check=False)
    assert done.returncode == 0


def test_info_checks_every_device():
    report = output_of(COMMAND, "info", "--check")
    assert report.count("\nChecking ") == len(sailfin.devices())
    assert report.count("  ok  ") > 20
    assert report.endswith("Every result matches the reference\n")
