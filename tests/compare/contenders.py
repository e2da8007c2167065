"""The command that runs each contender, with whatever has to be installed or compiled first."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from race import Race

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Places:
    mccl: Path  # the install prefix
    peers: Path  # holds a prefix for each MPI, and the compiled timing loops
    python: str | None  # with torch and mccl_torch


def timing_loop(prefix: Path, library: str, output: Path, *flags: str) -> str:
    output.parent.mkdir(parents=True, exist_ok=True)
    paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    source = HERE / "collective_bench.c"
    subprocess.run(["cc", "-O2", *flags, source, "-o", output, *paths, f"-l{library}"], check=True)
    return str(output)


def mpi(package: str, flags: str, race: Race, places: Places) -> list[str]:
    prefix = places.peers / package
    if not (prefix / "bin/mpirun").exists():
        if not shutil.which("micromamba"):
            sys.exit(f"install micromamba, or make {prefix} a link to an install of {package}")
        print(f"Installing with micromamba into {prefix}: {package} 5", file=sys.stderr)
        install = ["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge"]
        subprocess.run([*install, f"{package}=5"], check=True, stdout=subprocess.DEVNULL)
    program = timing_loop(prefix, "mpi", places.peers / f"time-{package}", "-DUSE_MPI")
    return [f"{prefix}/bin/mpirun", "-n", str(race.ranks), *flags.split(), program]


def commands(race: Race, places: Places) -> dict[str, list[str]]:
    """Each command takes the operation and the sizes as its last arguments."""
    crowded = race.ranks > len(os.sched_getaffinity(0))
    launch = [f"{places.mccl}/bin/mccl", "run", "-n", str(race.ranks)]
    if race.torch and places.python:
        script = [*launch, places.python, str(HERE / "torch_bench.py")]
        return {"Gloo": [*script, "gloo"], "MCCL": [*script, "mccl"]}

    flags = "--allow-run-as-root --oversubscribe"
    if race.link == "udp":
        flags += " --mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo"
    found = {"Open MPI": mpi("openmpi", flags, race, places)}
    if race.link == "shm" and not crowded:  # MPICH spins, so it cannot share cores
        found["MPICH"] = mpi("mpich", "-bind-to core", race, places)

    program = timing_loop(places.mccl, "mccl", places.peers / "time-mccl")
    found["MCCL"] = [*launch, "--bind", program]  # as the MPIs do
    return found
