"""Makes one rank's backend for a new process group."""

import os
import threading
import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.constants import default_pg_timeout

from mccl_torch._connect import agree, connect
from mccl_torch._ddp_logger import protect_ddp_logger
from mccl_torch._extension import load
from mccl_torch._rendezvous import Rendezvous

NO_KEY_WARNING = (
    "mccl: this job spans hosts and MCCL_KEY_FILE is not set, so its keys are only as private as "
    "torch's store, which is not encrypted. Make a key with `mccl keygen FILE`, copy it to every "
    "host, and set MCCL_KEY_FILE=FILE"
)

# Only rank 0 warns, but every member sets this, so that a later subgroup does not warn again.
_warned = threading.Event()


def _is_set(setting: str) -> bool:
    return bool(os.environ.get(setting, "").strip())


def backend_of(group: dist.ProcessGroup | None) -> Any:
    """The "mccl" backend of `group` or else of the default group, or None if it has another."""
    group = group or dist.group.WORLD
    if group is None or torch.device("cpu") not in group._device_types:
        return None
    backend = group._get_backend(torch.device("cpu"))
    backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
    return backend if isinstance(backend, load().Backend) else None


def _check_alive(members: Sequence[int]) -> None:
    """The store cannot tell a dead rank from a late one, but the default group can."""
    world = backend_of(None) if members else None
    dead_rank, failure = world._dead_rank() if world else (-1, "")
    if dead_rank in members:
        raise dist.DistBackendError(f"mccl: cannot make a group with a dead rank: {failure}")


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
    if timeout < timedelta(milliseconds=1):
        raise ValueError(f"mccl: a timeout must be at least a millisecond, not {timeout}")
    extension = load()
    protect_ddp_logger()
    options = options or extension.make_options()
    options.global_ranks_in_group = list(members)
    store = dist.PrefixStore("mccl", store)
    rendezvous = Rendezvous(store, rank, size, timeout, lambda: _check_alive(members))
    reply = agree(rendezvous)
    if reply.spans_hosts and not _is_set("MCCL_KEY_FILE") and not _warned.is_set():
        _warned.set()
        if rank == 0:
            warnings.warn(NO_KEY_WARNING, stacklevel=1)
    if timeout == default_pg_timeout and _is_set("MCCL_TIMEOUT"):
        timeout = timedelta(0)  # Zero makes the library use MCCL_TIMEOUT.
    communicator = connect(rendezvous, reply, name, timeout)
    return extension.make_backend(communicator, dist.PrefixStore(reply.nonce, store), name, options)


def create(request: Any, options: Any = None) -> Any:
    """Make the backend that torch asks a registered creator function for."""
    members = request.global_ranks_in_group  # empty for the default group
    name = request.group_id if members else "default"
    rank, size = request.group_rank, request.group_size
    backend = join(request.store, rank, size, request.timeout, name, members, options)
    backend.options.group_name = request.group_id
    return backend
