"""Trains a network with DistributedDataParallel, and prints its loss and speed.

    torchrun --standalone --nproc-per-node 2 examples/torch_ddp.py [--backend gloo] [--mx mx9]

The ranks divide one batch among them, so any number of ranks gives the losses of one process.
"""

import argparse
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FEATURES, CLASSES = 64, 10
WARM_UP_STEPS = 3  # DDP rearranges its buckets in the first steps, so they are not timed.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train a network with DDP.")
    parser.add_argument("--backend", default="mccl")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=64, help="samples a step, on all ranks")
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--mx", metavar="FORMAT", help="send gradients as mx9, mx6, mxfp4, ...")
    arguments = parser.parse_args()
    if min(arguments.batch, arguments.width) < 1 or arguments.steps <= WARM_UP_STEPS:
        parser.error(f"--batch and --width must be positive, and --steps above {WARM_UP_STEPS}")
    return arguments


def make_network(width: int) -> nn.Module:
    network = nn.Sequential()
    for inputs in (FEATURES, width, width, width):
        layer = nn.Linear(inputs, width)
        nn.init.kaiming_normal_(layer.weight)
        network.extend([layer, nn.GELU()])
    return network.append(nn.Linear(width, CLASSES))


def main() -> None:
    arguments = parse_arguments()
    dist.init_process_group(arguments.backend)
    rank, ranks = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    teacher = nn.Linear(FEATURES, CLASSES).requires_grad_(False)  # labels the random samples
    held_out = torch.randn(2048, FEATURES)
    network = make_network(arguments.width)
    model = DistributedDataParallel(network, bucket_cap_mb=4, gradient_as_bucket_view=True)
    if arguments.mx:
        from mccl_torch.hooks import MxState, mx_hook

        model.register_comm_hook(MxState(arguments.mx), mx_hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.005, momentum=0.9, fused=True)

    def summed_loss(module: nn.Module, samples: torch.Tensor) -> torch.Tensor:
        labels = teacher(samples).argmax(1)
        return nn.functional.cross_entropy(module(samples), labels, reduction="sum")

    for step in range(arguments.steps):
        if step == WARM_UP_STEPS:
            start = time.perf_counter()
        samples = torch.randn(arguments.batch, FEATURES).tensor_split(ranks)[rank]
        loss = summed_loss(model, samples) / arguments.batch
        optimizer.zero_grad()
        (loss * ranks).backward()  # DDP divides by the number of ranks
        optimizer.step()
        if step % 20 == 0:
            dist.all_reduce(loss.detach())
            if rank == 0:
                print(f"step {step}: loss {loss.item():.4f}")
    speed = (arguments.steps - WARM_UP_STEPS) / (time.perf_counter() - start)

    if rank == 0:
        print(f"held out: loss {summed_loss(network, held_out).item() / len(held_out):.4f}")
        print(f"{arguments.backend} on {ranks} ranks: {speed:.1f} steps/s")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
