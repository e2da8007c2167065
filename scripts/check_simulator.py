#!/usr/bin/env python3
"""Times `mccl sim` beside real runs on the shaped links of scripts/hosts, which needs root.

It prints both times for each case, and exits with 1 if any differ by more than 12%. With --fit it
instead measures this processor's costs, on loopback, and prints them as flags for `mccl sim`.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HOSTS = Path(__file__).parent / "hosts"
TOLERANCE = 0.12
TIMEOUT_SECONDS = 120
# The time of the slowest rank, since the others may return while their data is still on its way.
TIMING = ["-w", "2", "-n", "8", "-c", "0", "-a", "3", "-J", "-"]
# scripts/hosts gives each port a queue of this long, plus its burst.
QUEUE_SECONDS = 0.002
BURST_BYTES = 128 << 10
ROUND_TRIP = "2us"  # veth pairs and a bridge have next to none
BATCH_BYTES = 60 << 10  # Two ranks on a network send a tile of this size as one batch.


class Case(NamedTuple):
    operation: str
    hosts: int
    mbit: int
    size: int
    rails: int = 1
    mtu: int = 1500


MIB = 1 << 20
CASES = [
    Case("all_reduce", 2, 1000, 8 * MIB),
    Case("all_reduce", 3, 400, 2 * MIB),
    Case("all_reduce", 4, 1000, 4 * MIB),
    Case("all_reduce", 8, 200, 1 * MIB),
    Case("all_reduce", 2, 2500, 16 * MIB, mtu=9000),
    Case("all_reduce", 3, 500, 4 * MIB, rails=2),
    Case("all_gather", 4, 500, 4 * MIB),
    Case("all_gather", 6, 100, 1 * MIB),
    Case("reduce_scatter", 3, 1000, 8 * MIB),
    Case("reduce_scatter", 5, 250, 2 * MIB),
    Case("all_to_all", 4, 1000, 8 * MIB),
    Case("all_to_all", 6, 300, 3 * MIB),
    Case("broadcast", 4, 500, 4 * MIB),
    Case("reduce", 3, 800, 4 * MIB),
    Case("gather", 5, 600, 6 * MIB),
    Case("scatter", 4, 2000, 16 * MIB),
    Case("sendrecv", 3, 700, 4 * MIB),
    Case("all_reduce", 5, 150, 1 * MIB),
    Case("all_reduce", 6, 600, 3 * MIB, mtu=9000),
    Case("all_gather", 8, 350, 3 * MIB),
    Case("reduce_scatter", 7, 450, 4 * MIB),
    Case("all_to_all", 5, 120, 1 * MIB),
]


def time_us(command: list[str]) -> float:
    """Returns the mean of the times out of place and in place."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, timeout=TIMEOUT_SECONDS, check=False
    )
    if done.returncode != 0:
        sys.exit(f"this command failed: {' '.join(command)}")
    (row,) = json.loads(done.stdout)["results"]
    times = [row[name]["time_us"] for name in ("out_of_place", "in_place") if name in row]
    return float(statistics.mean(times))


def arguments_of(case: Case) -> list[str]:
    return [case.operation, "-b", str(case.size), "-e", str(case.size), *TIMING]


def real_us(mccl: str, case: Case) -> float:
    links = f"-n {case.hosts} -k {case.rails} -r {case.mbit} -m {case.mtu}".split()
    bench = ["env", "MCCL_TRANSPORT=udp", mccl, "bench", *arguments_of(case)]
    return time_us([str(HOSTS), *links, *bench])


def simulated_us(mccl: str, case: Case) -> float:
    queue = round(case.mbit * 1e6 / 8 * QUEUE_SECONDS) + BURST_BYTES
    links = (
        f"--hosts {case.hosts} --rails {case.rails} --rate {case.mbit}Mb/s --mtu {case.mtu} "
        f"--queue {queue} --burst {BURST_BYTES} --round-trip {ROUND_TRIP} --cpu"
    )
    return time_us([mccl, "sim", *arguments_of(case), *links.split()])


def loopback_us(mccl: str, size: int, iterations: int) -> float:
    flags = f"--ranks 2 -b {size} -e {size} -w {iterations // 4} -n {iterations} -c 0 -J -"
    settings = ["MCCL_TRANSPORT=udp", "MCCL_SOCKET_IFNAME=lo", "MCCL_THREADS=1"]
    return time_us(["env", *settings, mccl, "bench", "all_reduce", *flags.split()])


def fit(mccl: str, runs: int) -> None:
    """In an all-reduce of two ranks, each sends its buffer once and receives as much."""
    size = 16 * MIB
    small_us = statistics.median(loopback_us(mccl, 8, 20000) for _ in range(runs))
    large_us = statistics.median(loopback_us(mccl, size, 20) for _ in range(runs))
    call_us = small_us / 2
    bytes_us = large_us / 2 - size / BATCH_BYTES * call_us
    print(f"--cpu-call {call_us:.2g}us --cpu-rate {size * 8e-3 / bytes_us:.2g}Gb/s")


def compare(mccl: str, runs: int) -> bool:
    print("operation       hosts rails   Mb/s   MTU    MiB    real us  simulated us   error")
    errors = []
    for case in CASES:
        real = statistics.median(real_us(mccl, case) for _ in range(runs))
        simulated = simulated_us(mccl, case)
        errors.append(simulated / real - 1)
        print(
            f"{case.operation:15} {case.hosts:5} {case.rails:5} {case.mbit:6} {case.mtu:5} "
            f"{case.size / MIB:6g} {real:10.0f} {simulated:13.0f} {errors[-1]:+7.1%}",
            flush=True,
        )
    sizes = [abs(error) for error in errors]
    print(f"The error is {statistics.mean(sizes):.1%} on average, and at most {max(sizes):.1%}.")
    return max(sizes) <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mccl", help="the command, such as build/bin/mccl")
    parser.add_argument(
        "--runs", type=int, default=3, help="real runs, of which it takes the median"
    )
    parser.add_argument("--fit", action="store_true", help="print the flags for this processor")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs takes at least 1")
    if options.fit:
        fit(options.mccl, options.runs)
        return 0
    return 0 if compare(options.mccl, options.runs) else 1


if __name__ == "__main__":
    sys.exit(main())
