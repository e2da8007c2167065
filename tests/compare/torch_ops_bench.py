"""Times MCCL's own PyTorch operators beside Gloo, with one process for each rank.

    scripts/hosts -n 2 -r 500 PYTHON tests/compare/torch_ops_bench.py overlap
    mccl run -n 2 --bind chrt --batch 0 PYTHON tests/compare/torch_ops_bench.py all_reduce

The variants take turns, so that all of them meet the same noise. A time is that of the slowest
rank. The report gives its median over the rounds, and the least and the greatest. Under
SCHED_BATCH, Gloo's threads do not preempt each other, which makes its small calls faster.
"""

import argparse
import os
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor

from mccl_torch.ops import all_gather_matmul, matmul_reduce_scatter

Variants = dict[str, Callable[[], object]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Time MCCL's own PyTorch operators.")
    commands = parser.add_subparsers(dest="command", required=True)
    overlap = commands.add_parser("overlap", help="how much transfer the fused products hide")
    overlap.add_argument("--rows", type=int, default=2048, help="rows for each rank")
    overlap.add_argument("--width", type=int, default=2048, help="columns of what is sent")
    overlap.add_argument("--hidden", type=int, default=2048, help="the weight's other dimension")
    overlap.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    overlap.add_argument("--wire", metavar="FORMAT", help="an MX format for the fused products")
    overlap.add_argument("--rounds", type=int, default=7)
    all_reduce = commands.add_parser("all_reduce", help="the latency of a small all-reduce")
    all_reduce.add_argument("--bytes", type=int, default=8192)
    all_reduce.add_argument("--dtype", choices=["float32", "bfloat16"], default="bfloat16")
    all_reduce.add_argument("--deepspeed", action="store_true", help="time DeepSpeed's too")
    all_reduce.add_argument("--rounds", type=int, default=21)
    return parser.parse_args()


def time_in_turns(variants: Variants, rounds: int, calls: int = 1) -> dict[str, list[float]]:
    """Return the seconds that one call of each variant took in each round, after a warm-up."""
    seconds = torch.zeros(len(variants), 1 + rounds, dtype=torch.float64)
    for number in range(1 + rounds):
        for index, call in enumerate(variants.values()):
            dist.barrier()
            start = time.perf_counter()
            for _ in range(calls):
                call()
            seconds[index, number] = (time.perf_counter() - start) / calls
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return dict(zip(variants, seconds[:, 1:].tolist(), strict=True))


def report(name: str, values: list[float], scale: float, unit: str) -> None:
    low, median, high = (scale * pick(values) for pick in (min, statistics.median, max))
    if dist.get_rank() == 0:
        print(f"{name:<44} {median:8.2f} {unit} ({low:.2f} to {high:.2f})", flush=True)


def time_overlap(name: str, variants: Variants, arguments: argparse.Namespace) -> None:
    expected, fused = variants["in turn"](), variants["fused"]()
    assert isinstance(expected, Tensor) and isinstance(fused, Tensor)
    error = float((fused - expected).float().norm() / expected.float().norm())
    exact = arguments.dtype == "float32" and not arguments.wire
    if not error < (1e-5 if exact else 0.5 if arguments.wire else 0.01):
        raise SystemExit(f"{name} is wrong: its relative error is {error:.1e}")
    seconds = time_in_turns(variants, arguments.rounds)
    for variant, values in seconds.items():
        report(f"{name}: {variant}", values, 1e3, "ms")
    rounds = zip(seconds["product alone"], seconds["transfer alone"], seconds["fused"], strict=True)
    hidden = [1 - (both - product) / transfer for product, transfer, both in rounds]
    report(f"{name}: transfer hidden", hidden, 100, "%")


def overlap(arguments: argparse.Namespace, gloo: dist.ProcessGroup) -> None:
    dtype, ranks = getattr(torch, arguments.dtype), dist.get_world_size()
    torch.manual_seed(dist.get_rank())
    shard = torch.randn(arguments.rows, arguments.width, dtype=dtype)
    whole = torch.randn(ranks * arguments.rows, arguments.width, dtype=dtype)
    hidden = torch.randn(ranks * arguments.rows, arguments.hidden, dtype=dtype)
    up = torch.randn(arguments.width, arguments.hidden, dtype=dtype)
    down = torch.randn(arguments.hidden, arguments.width, dtype=dtype)

    def gather(group: dist.ProcessGroup | None = None) -> Tensor:
        gathered = torch.empty_like(whole)
        dist.all_gather_into_tensor(gathered, shard, group)
        return gathered

    def scatter(terms: Tensor, group: dist.ProcessGroup | None = None) -> Tensor:
        total = torch.empty_like(shard)
        dist.reduce_scatter_tensor(total, terms, group=group)
        return total

    gathering: Variants = {
        "product alone": lambda: whole @ up,
        "transfer alone": gather,
        "in turn": lambda: gather() @ up,
        "in turn on Gloo": lambda: gather(gloo) @ up,
        "fused": partial(all_gather_matmul, shard, up, wire=arguments.wire),
    }
    scattering: Variants = {
        "product alone": lambda: hidden @ down,
        "transfer alone": partial(scatter, whole),
        "in turn": lambda: scatter(hidden @ down),
        "in turn on Gloo": lambda: scatter(hidden @ down, gloo),
        "fused": partial(matmul_reduce_scatter, hidden, down, wire=arguments.wire),
    }
    time_overlap("all_gather_matmul", gathering, arguments)
    time_overlap("matmul_reduce_scatter", scattering, arguments)


def load_deepspeed() -> None:
    """Compile and start DeepSpeed's shared-memory all-reduce, as its own start-up does."""
    from deepspeed.ops.op_builder.cpu import ShareMemCommBuilder

    os.environ["LOCAL_SIZE"] = str(dist.get_world_size())
    ShareMemCommBuilder().load(verbose=False).initialize(dist.get_world_size(), dist.get_rank())


def all_reduce(arguments: argparse.Namespace, gloo: dist.ProcessGroup) -> None:
    dtype = getattr(torch, arguments.dtype)
    values = torch.empty(arguments.bytes // dtype.itemsize, dtype=dtype)
    name = dist.distributed_c10d._get_default_group().group_name
    variants: Variants = {
        "torch.ops.mccl.all_reduce_": partial(torch.ops.mccl.all_reduce_, values, name),
        "dist.all_reduce on MCCL": partial(dist.all_reduce, values),
        "the same with async_op, and wait": lambda: dist.all_reduce(values, async_op=True).wait(),
        "dist.all_reduce on Gloo": partial(dist.all_reduce, values, group=gloo),
    }
    if arguments.deepspeed:
        if dtype == torch.bfloat16 and torch.backends.cpu.get_cpu_capability() == "AVX2":
            raise SystemExit("DeepSpeed needs AVX-512 for bfloat16: pass --dtype float32")
        load_deepspeed()
        variants["DeepSpeed"] = partial(torch.ops.deepspeed.inference_all_reduce_, values)
    for variant, call in variants.items():
        values.fill_(1)
        call()
        if not values.eq(dist.get_world_size()).all():
            raise SystemExit(f"{variant} gave a wrong sum")
    values.zero_()  # Any other value would soon overflow.
    for variant, seconds in time_in_turns(variants, arguments.rounds, calls=1000).items():
        report(variant, seconds, 1e6, "µs")


def main() -> None:
    arguments = parse_arguments()
    warnings.simplefilter("ignore", FutureWarning)  # The collectives' old names work in any torch.
    torch.set_num_threads(1)
    dist.init_process_group("mccl")
    gloo = dist.new_group(backend="gloo")
    if gloo._get_backend(torch.device("cpu")).name() != "gloo":
        raise SystemExit("this compares with the real Gloo: unset MCCL_REPLACE_GLOO")
    {"overlap": overlap, "all_reduce": all_reduce}[arguments.command](arguments, gloo)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
