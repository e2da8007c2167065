"""Times MCCL beside Open MPI, MPICH and Intel MPI, or beside Gloo, in turns on the same work.

Each library runs in a private network: on loopback, or with --round-trip on hosts that are far
apart and have a stock host's socket buffers. The peers are tuned for speed.
"""

import argparse
import contextlib
import itertools
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import chart
from comparison import Comparison, load, save, size_name, time_name
from libraries import TUNING, Paths, commands

SIZES = [8, 1 << 10, 64 << 10, 1 << 20, 16 << 20, 128 << 20]
FAR_SIZES = [8, 1 << 20, 32 << 20]
OPS = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all"]


def time_once(name: str, command: list[str], comparison: Comparison, seconds: int) -> list[float]:
    limit = ["timeout", "--kill-after=10", str(seconds)]
    settings = {"MCCL_TRANSPORT": comparison.link, "MCCL_CIPHER": comparison.cipher}
    settings |= {"MCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [*limit, *command, comparison.op, *map(str, comparison.sizes)],
        env=os.environ | settings | TUNING,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    rows = [
        line.split() for line in done.stdout.splitlines() if line.startswith(f"{comparison.op} ")
    ]
    if done.returncode or len(rows) != len(comparison.sizes):
        cause = "took longer than --timeout" if done.returncode == 124 else "failed"
        sys.exit(f"{done.stderr}{name} {cause}: {comparison.title()}")
    return [float(time) for _, _, time in rows]


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    """Each computes until this process has ended, even if that is killed."""
    loop = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
    processes = [subprocess.Popen([sys.executable, "-c", loop]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def run(comparison: Comparison, paths: Paths, rounds: int, seconds: int) -> None:
    """Keeps each library's best round: a machine can flip between a fast and a slow state from
    one process to the next, and medians would then compare different states."""
    libraries = commands(comparison, paths).items()
    for _, (name, command) in itertools.product(range(rounds), libraries):
        with busy_processes(comparison.busy):
            times = time_once(name, command, comparison, seconds)
        comparison.microseconds[name] = list(
            map(min, times, comparison.microseconds.get(name, times))
        )


def print_table(comparison: Comparison) -> None:
    rows = {"Microseconds": [size_name(size) for size in comparison.sizes]}
    rows |= {name: list(map(time_name, times)) for name, times in comparison.microseconds.items()}
    rows["Speed-up"] = [f"{speedup:.2f}" for speedup in comparison.speedups()]
    if comparison.far:
        for name in comparison.microseconds:
            rows[f"{name}, rate"] = [f"{share:.0%}" for share in comparison.shares_of_rate(name)]
    lines = [f"| {name:14} |" + "".join(f" {c:>8} |" for c in row) for name, row in rows.items()]
    lines.insert(1, f"|{'-' * 16}|" + f"{'-' * 9}:|" * len(comparison.sizes))
    print(f"{comparison.title()}: {comparison.summary()}", "", *lines, "", sep="\n", flush=True)


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{model[1].strip() if model else os.uname().machine}, {len(os.sched_getaffinity(0))} cores"
    )


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def milliseconds(text: str) -> float:
    if not 0 < float(text) <= 10_000:
        raise ValueError
    return float(text)


def percent(text: str) -> float:
    if not 0 <= float(text) < 100:
        raise ValueError
    return float(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    add = parser.add_argument
    add("--op", choices=OPS, nargs="+", default=["all_reduce"])
    add("--link", choices=["shm", "udp"], nargs="+", help="udp: against TCP")
    add("--ranks", type=positive, nargs="+", default=[2])
    add("--sizes", type=positive, nargs="+", metavar="BYTES")
    add("--mtu", type=positive, help="9000 on loopback, and 1500 between far hosts")
    add(
        "--round-trip",
        type=milliseconds,
        default=0,
        metavar="MS",
        help="put each rank on a far host",
    )
    add("--rate", type=positive, metavar="MBIT", help="into each far host (1000)")
    add("--jitter", type=milliseconds, default=0, metavar="MS", help="each way between far hosts")
    add("--loss", type=percent, metavar="PERCENT", help="drop packets, with offloads off")
    add("--busy", type=positive, default=0, metavar="COUNT", help="run beside busy processes")
    add("--cipher", choices=["auto", "openssl", "ipsec-mb"], default="auto")
    add("--torch", metavar="PYTHON", help="compare with Gloo in a Python with torch and mccl_torch")
    add("--rounds", type=positive, default=7)
    add("--timeout", type=positive, default=180, help="seconds for one library's round")
    add("--json", type=Path, metavar="FILE", help="save the results")
    add("--chart", type=Path, metavar="FILE", help="draw the results as SVG")
    add("--load", type=Path, nargs="+", metavar="FILE", help="take saved results; run nothing")
    work = Path(__file__).resolve().parents[2] / "build-compare"
    add("--mccl", type=Path, metavar="PREFIX", default=work / "mccl", help="an install of MCCL")
    add("--peers", type=Path, metavar="FOLDER", default=work / "peers", help="holds the MPIs")
    arguments = parser.parse_args()
    for output in filter(None, (arguments.json, arguments.chart)):
        if not output.parent.is_dir():
            parser.error(f"there is no folder {output.parent}")
    far = bool(arguments.round_trip)
    if far and "shm" in (arguments.link or []):
        parser.error("far hosts share no memory: leave out --link or --round-trip")
    if not far and (arguments.rate or arguments.jitter):
        parser.error("--rate and --jitter need --round-trip")
    arguments.link = arguments.link or (["udp"] if far else ["shm", "udp"])
    arguments.sizes = arguments.sizes or (FAR_SIZES if far else SIZES)
    arguments.mtu = arguments.mtu or (1500 if far else 9000)
    arguments.rate = arguments.rate or (1000 if far else 0)
    return arguments


def measure(arguments: argparse.Namespace) -> list[Comparison]:
    paths = Paths(arguments.mccl.resolve(), arguments.peers.resolve(), arguments.torch)
    comparisons = []
    for op, ranks, link in itertools.product(arguments.op, arguments.ranks, arguments.link):
        comparison = Comparison(
            op=op,
            ranks=ranks,
            link=link,
            mtu=arguments.mtu,
            loss_percent=arguments.loss if link == "udp" else None,
            cipher=arguments.cipher,
            torch=bool(arguments.torch),
            sizes=arguments.sizes,
            machine=describe_machine(),
            busy=arguments.busy,
            round_trip_ms=arguments.round_trip,
            mbit=arguments.rate,
            jitter_ms=arguments.jitter,
        )
        run(comparison, paths, arguments.rounds, arguments.timeout)
        print_table(comparison)
        comparisons.append(comparison)
        if arguments.json:
            save(comparisons, arguments.json)
    return comparisons


def main() -> None:
    arguments = parse_arguments()
    if arguments.load:
        comparisons = [comparison for path in arguments.load for comparison in load(path)]
        for comparison in comparisons:
            print_table(comparison)
        if arguments.json:
            save(comparisons, arguments.json)
    else:
        comparisons = measure(arguments)
    if arguments.chart:
        arguments.chart.write_text(chart.draw(comparisons), encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"scripts/compare: {error}")
