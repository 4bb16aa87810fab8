"""The drop-in beside a vendor's library, and `sailfin run`."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from dropin_support import COMMAND, FOLDER, build, nvidias_path, twin_in
from support import output_of, run

pytestmark = pytest.mark.skipif(not FOLDER.exists(), reason="the drop-in was not built")


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    """NVIDIA's own descriptors, behind handles that need no GPU."""
    folder = nvidias_path().parent
    parts = [folder / f"libcudnn_{each}.so.9" for each in ("graph", "ops", "cnn")]
    flags = "-Wl,--no-as-needed", *parts, f"-Wl,-rpath,{folder}"
    return str(twin_in(tmp_path_factory.mktemp("twin") / "lib", *flags))


def test_the_dropins_tests_pass_with_nvidias_descriptors(twin):
    files = [Path(__file__).with_name(f"test_dropin_{each}.py") for each in ("cudnn", "backend")]
    done = run(
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-k",
        "cpu",
        *files,
        SAILFIN_TEST_TWIN=twin,
    )
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) >= 30


PRELUDE = """
import ctypes as c, os
lib = c.CDLL("libcudnn.so.9")
def make(name, *kind):
    made = c.c_void_p()
    assert getattr(lib, "cudnn" + name)(*kind, c.byref(made)) == 0
    return made
def tensor(kind):
    made = make("CreateTensorDescriptor")
    assert lib.cudnnSetTensor4dDescriptor(made, 0, kind, 1, 1, 2, 2) == 0
    return made
handle, floats, integers = make("Create"), tensor(0), tensor(3)
one, x, y = c.byref(c.c_float(1)), (c.c_float * 4)(1, 2, 3, 4), (c.c_float * 4)()
def add(described):
    return lib.cudnnAddTensor(handle, one, described, x, one, described, y)
"""


def reported(code, twin="absent"):
    """The program's output, and the table's rows."""
    command = COMMAND, "run", "--report", "--", sys.executable, "-c", PRELUDE + code
    done = run(*command, SAILFIN_CUDNN=twin, SAILFIN_DROPIN_DEVICE="cpu")
    return done.stdout, [" ".join(line.split()) for line in done.stderr.splitlines()]


def test_the_report_counts_each_outcome_with_its_reason(twin):
    code = """
print(add(floats), add(floats), add(integers), add(None), list(y), flush=True)
numbers = 1, c.c_double(2.5), 3, c.c_float(4.5), *map(c.c_long, range(5, 12))
assert lib.cudnnRNNForward(*numbers) == 77
"""
    output, rows = reported(code, twin)
    assert output == "0 0 2000 2000 [2.0, 4.0, 6.0, 8.0]\n1 2.5 3 4.5 5 6 7 8 9 10 11\n"
    assert rows == [
        "twin: cudnnAddTensor",
        "calls outcome function why",
        "2 served cudnnAddTensor",
        "1 forwarded cudnnAddTensor type 3 is not one of f16, bf16, f32 and f64",
        "1 forwarded cudnnRNNForward sailfin does not have this function",
    ]


def test_the_report_has_forked_processes_that_never_exit_properly():
    code = """
add(floats)
for _ in range(3):
    if os.fork() == 0:
        add(floats), add(integers), os._exit(0)
    os.wait()
"""
    _, (_, served, refused) = reported(code)
    assert served == "4 served cudnnAddTensor"
    assert refused.startswith("3 refused cudnnAddTensor type 3 is not one of")


def test_dropout_states_hold_nvidias_and_then_sailfins(twin):
    code = """
size, layer, states = c.c_size_t(), make("CreateDropoutDescriptor"), c.create_string_buffer(2000)
lib.cudnnDropoutGetStatesSize(handle, c.byref(size))
for given in (size, c.c_size_t(1000)):
    lib.cudnnSetDropoutDescriptor(layer, handle, c.c_float(0.5), states, given, c.c_longlong(1))
    reserve = c.create_string_buffer(4), c.c_size_t(4)
    status = lib.cudnnDropoutForward(handle, layer, floats, x, floats, y, *reserve)
    print(given.value, set(states.raw[:1000]), states.raw[1008:1016], status)
"""
    output, rows = reported(code, twin)
    assert output == "1040 {165} b'SAILDROP' 0\n1000 {165} b'SAILDROP' 2000\n"
    assert rows[-1].startswith("1 forwarded cudnnDropoutForward the dropout states have no room")


ON_MOCK = """
import ctypes as c
cuda = c.CDLL("libcuda.so.1")
cuda.mock_timing.restype = c.c_char_p
cuda.mock_launch_context.restype = cuda.mock_launch_stream.restype = c.c_void_p
context = c.c_void_p()
"""
CONVOLVE = """
image, w, conv = (make(f"Create{kind}Descriptor") for kind in ("Tensor", "Filter", "Convolution"))
lib.cudnnSetTensor4dDescriptor(image, 0, 2, 32, 256, 56, 56)
lib.cudnnSetFilter4dDescriptor(w, 2, 0, 256, 256, 3, 3)
lib.cudnnSetConvolution2dDescriptor(conv, 1, 1, 1, 1, 1, 1, 1, 0)
x, weights, y = (c.c_void_p(i << 32) for i in (1, 2, 3))
def convolve(algorithm=0):
    rest = conv, algorithm, None, c.c_size_t(0), c.byref(c.c_float(0)), image, y
    return lib.cudnnConvolutionForward(handle, one, image, x, w, weights, *rest)
"""


@pytest.fixture
def on_mock(tmp_path):
    """Runs the first code before the handle is made, on a driver and a compiler that do nothing."""
    mock = Path(__file__).parents[2] / "build/test/tests/mocks/libcuda.so.1"
    if not mock.exists():
        pytest.skip("the preset `test` has not been built")

    def run_on_mock(before, code, twin="absent", nvrtc=mock):
        program = sys.executable, "-c", ON_MOCK + before + PRELUDE + CONVOLVE + code
        settings = {
            "SAILFIN_CUDNN": twin,
            "SAILFIN_NVRTC": str(nvrtc),
            "SAILFIN_CACHE_DIR": str(tmp_path),
        }
        done = run(
            COMMAND, "run", "--report", *program, LD_LIBRARY_PATH=str(mock.parent), **settings
        )
        return done.stdout, " ".join(done.stderr.splitlines()[-1].split())

    return run_on_mock


def test_work_and_its_scratch_are_in_the_handles_context_and_stream(on_mock):
    before = "cuda.cuDevicePrimaryCtxRetain(c.byref(context), 1), cuda.cuCtxPushCurrent_v2(context)"
    code = """
cuda.cuCtxPopCurrent_v2(c.byref(c.c_void_p()))
lib.cudnnSetStream(handle, c.c_void_p(77))
cuda.mock_capture()
assert convolve() == 0
is_in_context = cuda.mock_launch_context() == context.value
print(is_in_context, cuda.mock_launch_stream(), cuda.mock_timing().decode())
"""
    output, row = on_mock(before, code)
    assert re.fullmatch(r"True 77 borrow (launch )+return \n", output)
    assert row == "1 served cudnnConvolutionForward"


@pytest.mark.parametrize(
    ("before", "has_nvrtc", "why"),
    [
        ("cuda.mock_pretend(75)", True, "on sm_75, cuDNN is modelled to be faster"),
        ("cuda.mock_pretend(61)", True, "sm_61"),
        (
            "cuda.cuCtxPushCurrent_v2(c.c_void_p(8))",
            True,
            "a context other than the device's primary",
        ),
        ("", False, "NVRTC"),
    ],
)
def test_what_sailfin_would_serve_slowly_or_not_at_all_is_forwarded(
    on_mock, twin, before, has_nvrtc, why
):
    _, row = on_mock(before, "convolve()", twin, **({} if has_nvrtc else {"nvrtc": "absent"}))
    assert row.startswith("1 forwarded cudnnConvolutionForward")
    assert why in row


def test_another_context_does_not_start_the_primary_one(on_mock, twin):
    before = "cuda.cuCtxPushCurrent_v2(c.c_void_p(8))"
    assert on_mock(before, "print(cuda.mock_retains())", twin)[0] == "0\n"


def test_a_slow_layer_is_served_if_nvidia_refuses_its_workspace(on_mock, twin):
    """The program may have asked sailfin for that, at another batch size."""
    _, row = on_mock("cuda.mock_pretend(75)", "assert convolve(algorithm=1) == 0", twin)
    assert row == "1 served cudnnConvolutionForward"


def test_with_no_other_library_a_slow_card_is_served(on_mock):
    assert on_mock("cuda.mock_pretend(75)", "convolve()")[1] == "1 served cudnnConvolutionForward"


REPORTS = pytest.mark.parametrize("flags", [[], ["--report"]])


def started(flags, *command, **settings):
    return subprocess.run(
        [COMMAND, "run", *flags, *command], capture_output=True, check=False, **settings
    )


@REPORTS
def test_arguments_streams_and_status_pass_unchanged(flags):
    words = ["--report", "--", "[a,b]", "", "a b", "%%", "++", os.fsdecode(b"\xff\xc3\xa9"), "-h"]
    script = 'cat; printf "<%s>" "$@"; echo "$SAILFIN_BACKGROUND_COMPILES" >&2; exit 3'
    environment = {"PATH": os.environ["PATH"]}
    for separator in ([], ["--"]):
        done = started(
            flags + separator, "sh", "-c", script, "sh", *words, input=b"in", env=environment
        )
        assert done.stdout == b"in" + b"".join(b"<%s>" % os.fsencode(each) for each in words)
        assert (done.returncode, done.stderr[:1]) == (3, b"\n")


@REPORTS
def test_signals_pass_both_ways(flags):
    assert started(flags, "sh", "-c", "kill -SEGV $$", cwd="/").returncode == -signal.SIGSEGV
    script = "trap 'exit 9' TERM; echo; while :; do sleep 0.05; done"
    with subprocess.Popen(
        [COMMAND, "run", *flags, "sh", "-c", script], stdout=subprocess.PIPE
    ) as program:
        program.stdout.readline()
        program.terminate()
        assert program.wait(60) == 9


COUNTS_SIGNALS = """
import os, signal
wanted = {signal.SIGRTMIN, signal.SIGRTMAX}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
signal.alarm(60)
os.close(1)
with open(2, "w", buffering=1) as log:
    while (number := signal.sigwait(wanted)) != signal.SIGRTMAX:
        print(int(number), file=log)
"""


@REPORTS
def test_a_groups_signal_arrives_once_and_a_closed_pipe_is_closed(flags):
    command = COMMAND, "run", *flags, sys.executable, "-c", COUNTS_SIGNALS
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as program:
        assert program.stdout.read() == ""
        # These are queued, and the lower comes first.
        os.killpg(program.pid, signal.SIGRTMIN)
        program.send_signal(signal.SIGRTMAX)
        assert program.stderr.read().split().count(str(int(signal.SIGRTMIN))) == 1


def test_a_program_with_address_sanitizer_starts(tmp_path):
    program = build("client.c", tmp_path / "program", "-fsanitize=address")
    found = output_of(COMMAND, "run", program, "libcudnn.so.9", SAILFIN_DROPIN_DEVICE="cpu")
    assert found == "sailfin 91900 0\n"


@REPORTS
def test_a_program_that_cannot_start(flags, tmp_path):
    missing = started(flags, "no-such-program")
    assert missing.returncode == 127
    assert missing.stderr.startswith(b"sailfin: cannot run no-such-program: No such file")
    assert started(flags, tmp_path).returncode == 126
    assert started(flags).returncode == 2


def test_the_programs_own_preloads_and_path_are_kept():
    settings = {"LD_PRELOAD": "libm.so.6", "LD_LIBRARY_PATH": "/mine"}
    found = output_of(COMMAND, "run", "printenv", *settings, **settings).split()
    assert (found[0].split(":")[0], found[1].split(":")[-1]) == tuple(settings.values())
