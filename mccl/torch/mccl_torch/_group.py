"""Makes one rank's backend for a new process group."""

import secrets
import threading
import time
import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d
from torch.distributed.constants import default_pg_timeout

from mccl_torch import _store
from mccl_torch._connect import agree, connect
from mccl_torch._ddp import patch_ddp
from mccl_torch._extension import load
from mccl_torch._rendezvous import LONGEST_PAUSE_SECONDS, Rendezvous, Reply
from mccl_torch._settings import is_set

NO_KEY_WARNING = (
    "mccl: this job spans hosts and MCCL_KEY_FILE is not set, so its keys are only as private as "
    "torch's store, which is not encrypted. Make a key with `mccl keygen FILE`, copy it to every "
    "host, and set MCCL_KEY_FILE=FILE"
)
DEATH_NOTICE_SECONDS = 1.0  # A store can notice the death of its server before the library does.
UNCONNECTED = "unconnected-"  # starts the membership of a backend that has not met its peers

# Only rank 0 warns, but every member sets this, so that a later subgroup does not warn again.
_warned = threading.Event()


def backend_of(group: dist.ProcessGroup | None) -> Any:
    """The "mccl" backend of `group` or else of the default group, or None if it has another."""
    group = group or dist.group.WORLD
    if group is None or torch.device("cpu") not in group._device_types:
        return None
    backend = group._get_backend(torch.device("cpu"))
    backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
    return backend if isinstance(backend, load().Backend) else None


def subgroups() -> dict[str, tuple[dist.ProcessGroup, Any]]:
    """The groups that have an "mccl" backend, by name and with it, except the default group."""
    names = distributed_c10d._world.pg_names
    found = {name: (group, backend_of(group)) for group, name in names.items()}
    return {
        name: pair for name, pair in found.items() if pair[1] and pair[0] is not dist.group.WORLD
    }


def backend_error(message: str, failed_ranks: list[int]) -> dist.DistBackendError:
    error = dist.DistBackendError(f"mccl: {message}")
    vars(error)["failed_ranks"] = failed_ranks
    return error


def _death_error(backend: Any, problem: str, rank: int) -> dist.DistBackendError:
    # The group fails a moment after the death is known, and may do so for another cause.
    failure = backend._failure()
    cause = f"rank {rank} has died or fallen silent" + (f" ({failure})" if failure else "")
    return backend_error(f"{problem}: {cause}", backend._dead_ranks())


def check_alive(backend: Any, ranks: Sequence[int]) -> None:
    """The store cannot tell a dead rank from a late one, but a backend that has that rank can."""
    for rank in backend._dead_ranks():
        if rank in ranks:
            raise _death_error(backend, "cannot make a group with a dead rank", rank)


def _check_world(world: Any, members: Sequence[int]) -> None:
    if not world:
        return
    check_alive(world, members)
    if (rank := _store.recovering_rank(world)) is not None:
        raise backend_error(
            f"cannot make a group while rank {rank} waits in mccl_torch.recover(): call that first",
            world._dead_ranks(),
        )


def _raise_if_a_rank_dies(world: Any, seconds: float) -> None:
    """Call this when the store has failed. If its server has died, the error names that rank."""
    if not world:
        return
    deadline = time.monotonic() + seconds
    while not (dead := world._dead_ranks()):
        if time.monotonic() >= deadline:
            return
        time.sleep(LONGEST_PAUSE_SECONDS)
    problem = "cannot make a group without torch's store, which mccl_torch.recover() can replace"
    raise _death_error(world, problem, dead[0])


def check_timeout(timeout: timedelta) -> None:
    if timeout < timedelta(milliseconds=1):
        raise ValueError(f"mccl: a timeout must be at least a millisecond, not {timeout}")


def library_timeout(timeout: timedelta) -> timedelta:
    """Zero makes the library use MCCL_TIMEOUT."""
    return timedelta(0) if timeout == default_pg_timeout and is_set("MCCL_TIMEOUT") else timeout


def warn_if_keyless(reply: Reply, rank: int) -> None:
    if reply.spans_hosts and not is_set("MCCL_KEY_FILE") and not _warned.is_set():
        _warned.set()
        if rank == 0:
            warnings.warn(NO_KEY_WARNING, stacklevel=1)


def _prepare(timeout: timedelta, members: Sequence[int], options: Any) -> Any:
    check_timeout(timeout)
    options = options or load().make_options()
    options.global_ranks_in_group = list(members)
    patch_ddp()
    return options


def join(
    store: dist.Store,
    rank: int,
    size: int,
    timeout: timedelta,
    name: str,
    members: Sequence[int] = (),
    options: Any = None,
) -> Any:
    """Return once all `size` ranks have called this with stores that have one prefix.

    `members` are their ranks in the default group, if that is known. `options` become the backend's
    own. If they are Gloo's, the backend behaves as a replacement for Gloo.
    """
    options = _prepare(timeout, members, options)
    store = dist.PrefixStore("mccl", store)
    world = backend_of(None) if members else None
    rendezvous = Rendezvous(
        store,
        rank,
        size,
        timeout,
        lambda: _check_world(world, members),
        check_stalled=lambda: _raise_if_a_rank_dies(world, 0),
    )
    try:
        reply = agree(rendezvous)
        warn_if_keyless(reply, rank)
        communicator = connect(rendezvous, reply, name, library_timeout(timeout))
    except dist.DistNetworkError:
        _raise_if_a_rank_dies(world, DEATH_NOTICE_SECONDS)
        raise
    return load().make_backend(communicator, store, reply.nonce, name, options)


def make_unconnected(
    store: dist.Store,
    rank: int,
    size: int,
    timeout: timedelta,
    name: str,
    members: Sequence[int] = (),
    options: Any = None,
) -> Any:
    """Like `join`, but returns at once, with a backend that meets its peers in reconfigure()."""
    options = _prepare(timeout, members, options)
    store = dist.PrefixStore("mccl", store)
    communicator = load().make_unconnected(rank, size, library_timeout(timeout))
    membership = UNCONNECTED + secrets.token_hex(16)
    return load().make_backend(communicator, store, membership, name, options)


def create(request: Any, options: Any = None) -> Any:
    """Make the backend that torch asks a registered creator function for."""
    members = request.global_ranks_in_group  # empty for the default group
    name = request.group_id if members else "default"
    rank, size, store = request.group_rank, request.group_size, request.store
    if not members:
        _store.note_start(rank)
    elif (world := backend_of(None)) and not world._membership().startswith(UNCONNECTED):
        # The parts of a default group that has been divided give their groups the same names.
        store = dist.PrefixStore(world._membership(), store)
    make = make_unconnected if getattr(request, "enable_reconfigure", False) else join
    backend = make(store, rank, size, request.timeout, name, members, options)
    backend.options.group_name = request.group_id
    return backend
