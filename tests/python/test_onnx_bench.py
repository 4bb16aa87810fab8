"""sailfin bench model.onnx."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sailfin
from onnx_support import model_of, node, onnx, plugin, randn
from sailfin import __main__ as command
from sailfin import _onnx_bench
from support import run_python
from test_onnx_claims import parsed

X = {"x": randn(1, 4, 6)}
LAYER = model_of(node("Conv", "x w"), X, "y", {"w": randn(64, 4, 3)}, static=True)


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder of its own, on model.onnx if that is given."""
    monkeypatch.chdir(tmp_path)

    def outcome(model, *arguments):
        if model is not None:
            Path("model.onnx").write_bytes(model)
        monkeypatch.setattr(sys, "argv", ["sailfin", "bench", "model.onnx", *arguments])
        monkeypatch.setattr(command.signal, "signal", lambda *_: None)
        with pytest.raises(SystemExit) as end:
            command.main()
        return end.value.code, "".join(capsys.readouterr())

    return outcome


def test_a_model_with_its_weights_beside_it_in_any_folder(tmp_path):
    (folder := tmp_path / "my modèles 模型").mkdir()
    path = folder / "a net.ONNX"
    onnx.save(onnx.load_from_string(LAYER), path, "protobuf", save_as_external_data=True)
    assert len(list(folder.iterdir())) == 2
    lines = run_python("-m", "sailfin", "bench", "-d", "CPU", path).stdout.splitlines()
    assert lines[:2] == [f"{path} on cpu", "  regions       1"]
    assert [each.split()[0] for each in lines[2:]] == ["agrees", "first", "sailfin", "ONNX"]


def test_it_says_what_falls_back_and_why(bench, device):
    model = parsed("a = Conv(x, u) b = Atan(a) d = Atan(b) y = Conv(d, v)").SerializeToString()
    status, text = bench(model, "--shape", "x=1,2,9", "-d", device)
    assert status == 0
    assert "regions       2\n  falls back    2 Atan: sailfin has no such operator\n  agrees" in text
    status, text = bench(None, "--shape", "x=1,2,9", "-d", device, "--no-fallback")
    assert status == 1
    assert 'Atan node "d": sailfin has no such operator' in text


def test_inputs_come_from_a_file(bench):
    model = model_of(node("Gather", "x i", axis=2), X | {"i": np.array([5])}, static=True)
    assert "'i' is a tensor(int64); give it with --inputs" in bench(model)[1]
    np.savez("model.npz", i=[5])
    np.savez("beyond.npz", i=[6])
    assert bench(None)[0] == 0
    assert "cannot run it on these inputs" in bench(None, "--inputs", "beyond.npz")[1]


def test_a_wrong_result_fails(bench, monkeypatch):
    other = model_of(node("Conv", "x w"), X, "y", {"w": randn(64, 4, 3) * 1.01}, static=True)
    session = plugin.session
    monkeypatch.setattr(plugin, "session", lambda _, *rest, **named: session(other, *rest, **named))
    status, text = bench(LAYER)
    assert status == 1
    assert "DIFFERS       off by 1.0e-02; 0.001 is allowed" in text
    assert bench(None, "--tolerance", "0.02")[0] == 0


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ([np.nan, -np.inf, 3], [np.nan, -np.inf, 4], 0.25),
        ([np.nan, 1], [0.0, 1], np.inf),
        ([np.inf], [-np.inf], np.inf),
        ([1.0], [[1.0]], np.inf),
        ([7, 1], [8, 1], 0.5),
        ([0.0], [0.0], 0),
        ([], [], 0),
    ],
)
def test_the_difference(ours, theirs, expected):
    assert _onnx_bench.difference([np.array(ours)], [np.array(theirs)]) == expected


def test_random_results_and_sequences(bench):
    nodes = [node("RandomUniformLike", "x", "r"), node("SequenceConstruct", "x r")]
    status, text = bench(model_of(nodes, X, opset=21, static=True))
    assert status == 0
    assert "not compared" in text


def without_its_weights():
    model = onnx.load_from_string(LAYER)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "lost.bin")
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (None, "", "model.onnx: .*No such file"),
        (b"", "", "cannot load it as a model"),
        (b"version https://git-lfs", "", "cannot load it as a model"),
        (LAYER[: len(LAYER) // 2], "", "cannot load it as a model"),
        (without_its_weights(), "", "cannot load it as a model.*lost.bin"),
        (parsed("y = Relu(x)").SerializeToString(), "", r"\[1, 2, 'N'\]; .* --shape x="),
        (LAYER, "--shape z=1", "no input 'z'; it has x"),
        (LAYER, "--shape x=1,4", "cannot run it on these inputs"),
        (LAYER, "--shape x=-1", "expected such as"),
        (LAYER, "--inputs lost.npz", "No such file.*lost.npz"),
        (LAYER, "--inputs model.onnx", "not arrays that numpy.savez wrote"),
        (LAYER, "--rounds 0", "expected 1 to 4096"),
        (LAYER, "-d tpu", "device is 'tpu'"),
    ],
    ids=lambda each: "" if isinstance(each, bytes) else None,
)
def test_bad_input_is_explained(bench, model, arguments, message):
    status, text = bench(model, *arguments.split())
    assert status
    assert re.search(message, f"{status} {text}", re.DOTALL)


def test_one_bad_model_does_not_stop_the_rest(bench):
    status, text = bench(LAYER, "lost.onnx", "model.onnx")
    assert status == 1
    assert "Of 3 models, 2 agree, and 2 are one region" in text


def test_without_onnx_runtime_it_says_what_to_install(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "sailfin[onnxruntime]" in bench(LAYER)[0]
    native = [Path(sailfin.__file__).with_name("sailfin"), "bench", "--rounds", "2", "model.onnx"]
    done = subprocess.run(native, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "sailfin[onnxruntime]" in done.stderr
