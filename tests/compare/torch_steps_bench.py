"""Times whole steps of a model on MCCL and on Gloo: torch_steps_bench.py [WORKLOAD...] [OPTIONS]

Run it with a Python that has mccl-torch and transformers. It starts the ranks itself, on this
host, once for each backend in each round. The report gives the median over the rounds, and the
least and the greatest. Gloo is tuned as its own experts would tune it: its threads run under
SCHED_BATCH, so that they do not preempt each other. Under both backends malloc keeps its memory,
so that temporary tensors do not cause page faults in every step.
"""

import argparse
import os
import re
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

GENERATE = Path(__file__).resolve().parents[2] / "examples" / "torch_generate.py"
UNITS = {"ddp": "ms a step", "fsdp2": "ms a step", "generate": "tokens/s"}
BACKENDS = ["gloo", "mccl"]
ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": str(1 << 32),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    "MCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "MCCL_REPLACE_GLOO": "0",
    "OMP_NUM_THREADS": "1",
    "MASTER_ADDR": "127.0.0.1",
}
JOB_SECONDS = 1800
WARM_UP_STEPS = 3  # DDP rearranges its buckets in the first steps.
LAYERS, WIDTH, HEADS, TOKENS = 4, 512, 8, 64  # The model has 12.6 million parameters.
IMAGE_SIDE = 256  # The DataLoader's workers prepare each sample from an image of this size.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Time whole steps on MCCL and on Gloo.")
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(UNITS)} (default: all)")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=20, help="timed steps or tokens in a round")
    parser.add_argument("--batch", type=int, default=2, help="sequences a step, on each rank")
    parser.add_argument("--workers", type=int, default=0, help="DataLoader workers for each rank")
    parser.add_argument("--as-rank", choices=BACKENDS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(UNITS):
        parser.error(f"the workloads are {', '.join(UNITS)}, not {', '.join(sorted(unknown))}")
    if min(arguments.ranks, arguments.rounds, arguments.steps, arguments.batch) < 1:
        parser.error("--ranks, --rounds, --steps and --batch must be positive")
    return arguments


def batches(arguments: argparse.Namespace, rank: int) -> Iterator[Any]:
    """Yield the inputs. With --workers, processes that compete for the cores prepare them."""
    import torch
    from torch.utils.data import DataLoader

    def prepare(seeds: list[int]) -> torch.Tensor:
        generator = torch.Generator().manual_seed(seeds[0] * arguments.ranks + rank)
        if not arguments.workers:
            return torch.randn(len(seeds), TOKENS, WIDTH, generator=generator)
        images = torch.randn(len(seeds), 12, IMAGE_SIDE, IMAGE_SIDE, generator=generator)
        resized = torch.nn.functional.interpolate(images, (TOKENS, WIDTH), mode="bicubic")
        return resized.mean(1)

    seeds: Any = range((WARM_UP_STEPS + arguments.steps) * arguments.batch)
    context = "fork" if arguments.workers else None
    yield from DataLoader(
        seeds,
        arguments.batch,
        collate_fn=prepare,
        num_workers=arguments.workers,
        multiprocessing_context=context,
    )


def train(arguments: argparse.Namespace) -> None:
    """Be one rank. Rank 0 prints the last loss and the median time of a step."""
    import torch
    import torch.distributed as dist
    from torch import nn
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group(arguments.as_rank)
    torch.manual_seed(0)
    layers = [
        nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0, batch_first=True, norm_first=True)
        for _ in range(LAYERS)
    ]
    model: Any = nn.Sequential(*layers)
    if arguments.workloads == ["ddp"]:
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    else:
        mesh = init_device_mesh("cpu", (arguments.ranks,))
        for module in [*layers, model]:
            fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    ends = []
    for batch in batches(arguments, dist.get_rank()):
        loss = nn.functional.mse_loss(model(batch), batch.flip(1))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.perf_counter())
    seconds = [ends[step] - ends[step - 1] for step in range(WARM_UP_STEPS, len(ends))]
    if dist.get_rank() == 0:
        print(f"loss {loss.item():.4f}\n{1e3 * statistics.median(seconds):.2f} ms a step")
    dist.destroy_process_group()


def run_job(workload: str, backend: str, arguments: argparse.Namespace) -> tuple[str, float]:
    """Return what the job computed, and its figure."""
    if workload == "generate":
        program = [str(GENERATE), f"--backend={backend}", f"--tokens={arguments.steps + 1}"]
    else:
        options = [f"--{x}={getattr(arguments, x)}" for x in ("ranks", "steps", "batch", "workers")]
        program = [__file__, workload, f"--as-rank={backend}", *options]
    command = [*(["chrt", "--batch", "0"] if backend == "gloo" else []), sys.executable, *program]
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    shared = os.environ | ENVIRONMENT | {"MASTER_PORT": port, "WORLD_SIZE": arguments.ranks}
    ranks = [
        subprocess.Popen(
            command,
            env={name: str(value) for name, value in (shared | {"RANK": rank}).items()},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(arguments.ranks)
    ]
    try:
        outputs = [rank.communicate(timeout=JOB_SECONDS)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    result, _, last_line = outputs[0].rstrip().rpartition("\n")
    figure = re.search(rf"([\d.]+) {UNITS[workload]}$", last_line)
    if not figure or any(rank.returncode for rank in ranks):
        raise SystemExit(f"{workload} failed on {backend}")
    return result, float(figure[1])


def compare(workload: str, arguments: argparse.Namespace) -> None:
    figures: dict[str, list[float]] = {backend: [] for backend in BACKENDS}
    results = set()
    for _ in range(arguments.rounds):
        for backend in BACKENDS:
            result, figure = run_job(workload, backend, arguments)
            results.add(result)
            figures[backend].append(figure)
    if len(results) > 1:
        print(f"{workload}: the runs gave different results: {sorted(results)}")
    medians = {backend: statistics.median(values) for backend, values in figures.items()}
    for backend, values in figures.items():
        spread = f"({min(values):.1f} to {max(values):.1f})"
        print(f"{workload} on {backend}: {medians[backend]:.1f} {UNITS[workload]} {spread}")
    ratio = medians["mccl"] / medians["gloo"]
    print(f"{workload}: speed-up {ratio if workload == 'generate' else 1 / ratio:.2f}", flush=True)


def main() -> None:
    arguments = parse_arguments()
    if arguments.as_rank:
        train(arguments)
        return
    for workload in arguments.workloads or UNITS:
        compare(workload, arguments)


if __name__ == "__main__":
    main()
