"""DistributedDataParallel training that loses a rank, goes on, and takes in its replacement.

    mccl run -n 4 --respawn 1 python examples/torch_elastic.py [--victim 0]

The victim kills itself after a quarter of the steps. The ranks divide one batch among them, so the
losses stay those of one process. This needs the reconfigure API of torch 2.14.
"""

import argparse
import contextlib
import dataclasses
import hashlib
import json
import os
import signal
import sys
import time
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import mccl_torch

FEATURES, WIDTH, CLASSES, BATCH = 64, 128, 10, 64
TIMEOUT = timedelta(seconds=60)
ATTEMPTS = 100  # to join the job, or to go on after a failure
POLL_SECONDS = 0.05


@dataclasses.dataclass
class State:
    """The same on all ranks."""

    network: nn.Module
    optimizer: torch.optim.Optimizer
    step: int = 0


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train with DDP while ranks die and return.")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--victim", type=int, nargs="*", default=[0], help="the ranks that die")
    parser.add_argument(
        "--wait", type=float, default=60, help="seconds to wait halfway for replacements"
    )
    arguments = parser.parse_args()
    if "MCCL_RUN_DIR" not in os.environ:
        parser.error("start this with `mccl run -n RANKS --respawn N`")
    if not hasattr(dist, "_reconfigure"):
        parser.error(f"this needs torch 2.14 or later, not {torch.__version__}")
    arguments.ranks = int(os.environ["WORLD_SIZE"])
    if arguments.steps < 4 or not set(arguments.victim) < set(range(arguments.ranks)):
        parser.error("--steps must be at least 4, and --victim must name ranks, but not all")
    return arguments


def say(text: str) -> None:
    print(text + "\n", end="", flush=True)  # In one write, so that the ranks' lines do not mix.


def eventually_has(store: dist.Store, keys: list[str], seconds: float) -> bool:
    """Say whether any of the keys appears in time."""
    deadline = time.monotonic() + seconds
    while not any(store.check([key]) for key in keys):
        if time.monotonic() >= deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


def join_as_replacement(store: dist.Store) -> None:
    """Take a ticket, and wait until the running ranks answer with the handles of all members."""
    dist.init_process_group(
        "mccl", store=store, rank=0, world_size=1, timeout=TIMEOUT, enable_reconfigure=True
    )
    for _ in range(ATTEMPTS):
        ticket = store.add("tickets", 1)
        store.set(f"request/{ticket}", dist._get_reconfigure_handle())
        eventually_has(store, [f"members/{ticket}", "finished"], TIMEOUT.total_seconds())
        if store.check(["finished"]):
            sys.exit(0)
        with contextlib.suppress(dist.DistError):  # A rank may die meanwhile.
            if store.check([f"members/{ticket}"]):
                dist._reconfigure(ticket, json.loads(store.get(f"members/{ticket}"))).wait()
                return
    sys.exit("the running ranks did not admit this replacement")


def admit_replacement(store: dist.Store, seconds: float) -> bool:
    """Add the replacement that has the next ticket as the last rank, if it is there in time."""
    ticket = torch.tensor(0)
    if dist.get_rank() == 0:
        waiting = eventually_has(store, [f"request/{store.add('served', 0) + 1}"], seconds)
        ticket.fill_(store.add("served", 1) if waiting else 0)
    dist.broadcast(ticket, 0)
    if not (number := int(ticket)):
        return False
    handles = [""] * dist.get_world_size()
    dist.all_gather_object(handles, dist._get_reconfigure_handle())
    handles.append(store.get(f"request/{number}").decode())
    if dist.get_rank() == 0:
        store.set(f"members/{number}", json.dumps(handles))
    dist._reconfigure(number, handles).wait()
    return True


def share_state(state: State) -> DistributedDataParallel:
    """Copy the state of rank 0. Survivors may be a step apart, and replacements have none."""
    shared: list[Any] = [state.step, state.optimizer.state_dict(), state.network.state_dict()]
    dist.broadcast_object_list(shared, 0)
    state.step = shared[0]
    state.optimizer.load_state_dict(shared[1])
    state.network.load_state_dict(shared[2])
    if dist.get_rank() == 0:
        say(f"step {state.step}: going on with {dist.get_world_size()} ranks")
    return DistributedDataParallel(state.network, init_sync=False)


def summed_loss(model: nn.Module, samples: torch.Tensor) -> torch.Tensor:
    labels = samples[:, :CLASSES].argmax(1)
    return nn.functional.cross_entropy(model(samples), labels, reduction="sum")


def make_batch(seed: int) -> torch.Tensor:
    return torch.randn(BATCH, FEATURES, generator=torch.Generator().manual_seed(seed))


def train(state: State, store: dist.Store, arguments: argparse.Namespace, is_victim: bool) -> None:
    model = share_state(state)
    while state.step < arguments.steps:
        if is_victim and state.step == arguments.steps // 4:
            os.kill(os.getpid(), signal.SIGKILL)
        rank, ranks = dist.get_rank(), dist.get_world_size()
        # This job is so short that it would end before Python has started a replacement.
        seconds = arguments.wait if state.step == arguments.steps // 2 else 0
        if ranks < arguments.ranks and admit_replacement(store, seconds):
            model = share_state(state)
            continue
        loss = summed_loss(model, make_batch(state.step).tensor_split(ranks)[rank]) / BATCH
        state.optimizer.zero_grad()
        (loss * ranks).backward()  # DDP divides by the number of ranks.
        state.optimizer.step()
        state.step += 1


def main() -> None:
    arguments = parse_arguments()
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(FEATURES, WIDTH), nn.GELU(), nn.Linear(WIDTH, CLASSES))
    state = State(network, torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9))

    # A file outlives any rank, so a replacement can always find the others through it.
    store = dist.FileStore(f"{os.environ['MCCL_RUN_DIR']}/store")
    rank, is_replacement = int(os.environ["RANK"]), "MCCL_RESPAWNED" in os.environ
    if is_replacement:
        join_as_replacement(store)
    else:
        timeout = TIMEOUT + timedelta(seconds=arguments.wait)
        dist.init_process_group(
            "mccl", store=store, rank=rank, world_size=arguments.ranks, timeout=timeout
        )

    for _ in range(ATTEMPTS):
        try:
            train(state, store, arguments, not is_replacement and rank in arguments.victim)
            break
        except dist.DistError:
            # All ranks are on one host, so no part of the job can be cut off and go on by itself.
            failed = mccl_torch.recover(majority=False)
            if dist.get_rank() == 0:
                say(f"step {state.step}: lost ranks {failed}")
    else:
        sys.exit("the job failed too often")

    store.set("finished", "")
    weights = nn.utils.parameters_to_vector(network.parameters()).tolist()
    digest = hashlib.sha256(repr(weights).encode()).hexdigest()[:16]
    loss = summed_loss(network, make_batch(arguments.steps)).item() / BATCH
    say(f"rank {dist.get_rank()} of {dist.get_world_size()}: loss {loss:.4f}, weights {digest}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
