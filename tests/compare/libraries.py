"""The command that runs each library, with whatever has to be installed or compiled first."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from comparison import Comparison

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Paths:
    mccl: Path  # the install prefix
    peers: Path  # holds a prefix for each MPI, and the compiled timing loops
    python: str | None  # with torch and mccl_torch


def timing_loop(prefix: Path, library: str, output: Path, *flags: str) -> str:
    output.parent.mkdir(parents=True, exist_ok=True)
    search = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    source = HERE / "collective_bench.c"
    subprocess.run(["cc", "-O2", *flags, source, "-o", output, *search, f"-l{library}"], check=True)
    return str(output)


def mpi(package: str, flags: str, comparison: Comparison, paths: Paths) -> list[str]:
    prefix = paths.peers / package
    if not (prefix / "bin/mpirun").exists():
        if not shutil.which("micromamba"):
            sys.exit(f"install micromamba, or make {prefix} a link to an install of {package}")
        print(f"Installing with micromamba into {prefix}: {package} 5", file=sys.stderr)
        install = ["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge"]
        subprocess.run([*install, f"{package}=5"], check=True, stdout=subprocess.DEVNULL)
    program = timing_loop(prefix, "mpi", paths.peers / f"time-{package}", "-DUSE_MPI")
    return [f"{prefix}/bin/mpirun", "-n", str(comparison.ranks), *flags.split(), program]


def commands(comparison: Comparison, paths: Paths) -> dict[str, list[str]]:
    """Each command takes the operation and the sizes as its last arguments."""
    oversubscribed = comparison.ranks > len(os.sched_getaffinity(0))
    launch = [f"{paths.mccl}/bin/mccl", "run", "-n", str(comparison.ranks)]
    if comparison.torch and paths.python:
        script = [*launch, paths.python, str(HERE / "torch_bench.py")]
        # Under SCHED_BATCH, Gloo's threads do not preempt each other, which makes it faster.
        # Beside busy processes, they need to preempt those.
        scheduler = [] if comparison.busy else ["chrt", "--batch", "0"]
        return {"Gloo": [*scheduler, *script, "gloo"], "MCCL": [*script, "mccl"]}

    flags = "--allow-run-as-root --oversubscribe"
    if comparison.link == "udp":
        flags += " --mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo"
    found = {"Open MPI": mpi("openmpi", flags, comparison, paths)}
    if comparison.link == "shm" and not oversubscribed:  # MPICH spins, so it cannot share cores
        found["MPICH"] = mpi("mpich", "-bind-to core", comparison, paths)

    program = timing_loop(paths.mccl, "mccl", paths.peers / "time-mccl")
    found["MCCL"] = [*launch, "--bind", program]  # as the MPIs do
    return found
