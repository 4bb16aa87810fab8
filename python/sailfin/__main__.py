"""Starts the sailfin command, a native program inside the package."""

import importlib.util
import os
import signal
import sys
from pathlib import Path


def bench_models(arguments: list[str]) -> int:
    """The native program has no ONNX Runtime."""
    if importlib.util.find_spec("onnxruntime") is None:
        sys.exit("sailfin: a model needs ONNX Runtime; pip install 'sailfin[onnxruntime]'")
    from sailfin import _onnx_bench  # noqa: PLC0415

    # Compiles for other sizes would disturb the timing.
    os.environ.setdefault("SAILFIN_BACKGROUND_COMPILES", "0")
    return _onnx_bench.main(arguments)


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    if sys.argv[1:2] == ["bench"] and any(each.lower().endswith(".onnx") for each in sys.argv[2:]):
        sys.exit(bench_models(sys.argv[2:]))
    program = Path(__file__).with_name("sailfin")
    if not program.exists():
        sys.exit("sailfin: this package was built without the command (SAILFIN_BUILD_CLI)")
    os.execv(program, ["sailfin", *sys.argv[1:]])


if __name__ == "__main__":
    main()
