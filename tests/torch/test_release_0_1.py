"""What the package offered in release 0.1 must keep working: see tests/compatibility."""

import subprocess
import sys
import sysconfig
from pathlib import Path

from ranks import JOB_SECONDS

PROGRAM = Path(__file__).parents[1] / "compatibility/release_0_1/torch_program.py"


def output_of(*command):
    return subprocess.check_output(command, text=True, timeout=2 * JOB_SECONDS)


def test_the_script_of_the_release_runs_under_the_packaged_command():
    mccl = Path(sysconfig.get_path("scripts"), "mccl")
    assert output_of(mccl, "run", "-n", "2", sys.executable, PROGRAM).count("passed") == 2


def test_the_build_command_prints_the_path_of_the_backend():
    assert Path(output_of(sys.executable, "-m", "mccl_torch", "build").strip()).is_file()
