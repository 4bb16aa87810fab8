"""Starts the sailfin command, a native program inside the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).with_name("sailfin")
    if not program.exists():
        sys.exit("sailfin: this package was built without the command (SAILFIN_BUILD_CLI)")
    # Python ignores SIGPIPE, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, ["sailfin", *sys.argv[1:]])


if __name__ == "__main__":
    main()
