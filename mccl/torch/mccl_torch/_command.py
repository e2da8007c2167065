"""The `mccl` on the PATH, which runs the native command inside this package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    # Python ignores these two, and the command and all its ranks would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = str(Path(__file__).parent / "bin" / "mccl")
    os.execv(program, [program, *sys.argv[1:]])
