"""The command that runs each library, with whatever has to be installed or compiled first."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from comparison import Comparison
from networks import on_far_hosts, on_loopback

HERE = Path(__file__).resolve().parent
INTEL_MPI = ["impi-rt==2021.18.1", "impi-devel==2021.18.1"]
# malloc keeps its memory, so that the peers' scratch buffers do not fault on every call.
TUNING = dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(1 << 32))
TUNING["OMP_NUM_THREADS"] = "1"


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


def intel_mpi(comparison: Comparison, paths: Paths) -> list[str]:
    prefix = paths.peers / "intelmpi"
    if not (prefix / "bin/mpiexec.hydra").exists():
        print(f"Installing with pip into {prefix}: {' '.join(INTEL_MPI)}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
        subprocess.run([prefix / "bin/pip", "install", "-q", *INTEL_MPI], check=True)
    program = timing_loop(prefix, "mpi", paths.peers / "time-intelmpi", "-DUSE_MPI")
    settings = [f"I_MPI_ROOT={prefix}", "I_MPI_FABRICS=shm", f"FI_PROVIDER_PATH={prefix}/lib"]
    search = [f"LD_LIBRARY_PATH={prefix}/lib", f"PATH={prefix}/bin:{os.environ['PATH']}"]
    launch = f"mpiexec.hydra -hosts 127.0.0.1 -bootstrap fork -n {comparison.ranks}"
    return ["env", *settings, *search, *launch.split(), program]


def open_mpi(comparison: Comparison, paths: Paths) -> list[str]:
    flags = "--allow-run-as-root --oversubscribe"
    if comparison.link == "udp":
        flags += " --mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include"
        flags += " rail0" if comparison.far else " lo"
    if comparison.far:
        hosts = ",".join(f"10.77.0.{rank + 1}" for rank in range(comparison.ranks))
        flags += f" --host {hosts} --prtemca plm_ssh_agent /run/ssh"
        # Each host believes that it has all cores to itself.
        flags += " --bind-to none --mca mpi_yield_when_idle 1"
    return mpi("openmpi", flags, comparison, paths)


def torch_commands(comparison: Comparison, paths: Paths, python: str) -> dict[str, list[str]]:
    script = [*each_rank(comparison, paths), python, str(HERE / "torch_bench.py")]
    # Under SCHED_BATCH, Gloo's threads do not preempt each other, which makes it faster.
    # Beside busy processes, they need to preempt those.
    scheduler = [] if comparison.busy else ["chrt", "--batch", "0"]
    return {"Gloo": [*scheduler, *script, "gloo"], "MCCL": [*script, "mccl"]}


def each_rank(comparison: Comparison, paths: Paths, *flags: str) -> list[str]:
    launch = [f"{paths.mccl}/bin/mccl", "run", "-n", str(comparison.ranks), *flags]
    return on_far_hosts(comparison) if comparison.far else [*on_loopback(comparison), *launch]


def commands(comparison: Comparison, paths: Paths) -> dict[str, list[str]]:
    """Each command takes the operation and the sizes as its last arguments."""
    if comparison.torch and paths.python:
        return torch_commands(comparison, paths, paths.python)

    peers = {"Open MPI": open_mpi(comparison, paths)}
    # The other two spin, so they cannot share cores.
    if comparison.link == "shm" and comparison.ranks <= len(os.sched_getaffinity(0)):
        peers["MPICH"] = mpi("mpich", "-bind-to core", comparison, paths)
        if os.uname().machine == "x86_64":
            peers["Intel MPI"] = intel_mpi(comparison, paths)
    network = [*on_far_hosts(comparison), "-1"] if comparison.far else on_loopback(comparison)
    found = {name: [*network, *command] for name, command in peers.items()}

    program = timing_loop(paths.mccl, "mccl", paths.peers / "time-mccl")
    found["MCCL"] = [*each_rank(comparison, paths, "--bind"), program]  # as the MPIs do
    return found
