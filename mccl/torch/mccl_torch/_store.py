"""Replaces the default group's TCPStore if it went with a failed rank.

The new rank 0 serves an empty one. Every group's store derives from the default group's, so
redirecting that one moves them all.
"""

import contextlib
import dataclasses
import ipaddress
import os
import socket
import warnings
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

from mccl_torch._extension import load
from mccl_torch._settings import port_range
from mccl_torch._store_calls import call_store

PROBE_TIMEOUT, CONNECT_TIMEOUT = timedelta(seconds=3), timedelta(seconds=10)
ANNOUNCE_SECONDS = 0.5
ANY_PORT = 9  # A datagram socket needs one to look up a route. Nothing is sent to it.

AllGather = Callable[[Any], list[Any]]


@dataclasses.dataclass
class _Server:
    """What this process knows about the server of the default group's store."""

    is_here: bool = False  # valid only if a rank is known to run it
    is_replacement: bool = False


_server = _Server()
# Another thread may still be in a call on a store that has been replaced, so it is never freed.
_replaced: list[dist.Store] = []


def note_start(rank: int) -> None:
    """Call this when a default group is made."""
    _server.is_here, _server.is_replacement = rank == 0, False


def _recovery_key(world: Any) -> str:
    return f"mccl/recovering/{world._membership()}"


def announce_recovery(world: Any, is_waiting: bool) -> None:
    """Tell the ranks that wait in the store. If it is lost, their wait fails anyway."""
    store = distributed_c10d._get_default_store()
    key, value = _recovery_key(world), str(world.rank()) if is_waiting else ""
    with contextlib.suppress(dist.DistError):
        call_store(store, lambda: store.set(key, value), ANNOUNCE_SECONDS)


def recovering_rank(world: Any) -> int | None:
    """Return a rank that has announced that it waits in the default group's recovery, if any."""
    store, key = distributed_c10d._get_default_store(), _recovery_key(world)
    rank = store.get(key) if store.check([key]) else b""
    return int(rank) if rank else None


def _is_served_by_a_rank() -> bool:
    """Torch has rank 0 serve a store that the program did not pass, unless torchrun serves it."""
    made_by_torch = distributed_c10d._default_pg_init_method is not None
    by_torchrun = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == str(True)
    return _server.is_replacement or (made_by_torch and not by_torchrun)


def _is_lost(store: dist.TCPStore, all_gather: AllGather) -> bool:
    # A store whose rank has been left out may still answer, but will go when that process ends.
    by_a_rank = _is_served_by_a_rank()
    answers = by_a_rank or load().store_answers(store, PROBE_TIMEOUT)
    reports = all_gather([by_a_rank, by_a_rank and _server.is_here, answers, store.port])
    by_ranks, serves, answered, ports = zip(*reports, strict=True)
    # The ports differ if an earlier replacement reached only some ranks.
    return (any(by_ranks) and not any(serves)) or not all(answered) or len(set(ports)) > 1


def _own_address_towards(hosts: Iterable[str]) -> str:
    """Return the source address for the first host that is not on the loopback, or else ""."""
    for host in filter(None, hosts):
        with contextlib.suppress(OSError):
            family, kind, _, _, peer = socket.getaddrinfo(host, ANY_PORT, type=socket.SOCK_DGRAM)[0]
            with socket.socket(family, kind) as route:
                route.connect(peer)
                address: str = route.getsockname()[0]
            if not ipaddress.ip_address(address).is_loopback:
                return address
    return ""


def _own_address_towards_store(host: str) -> str:
    try:
        socket.getaddrinfo(host, ANY_PORT)
    except OSError:
        host = socket.gethostname()  # The name has gone with its host, as a container's does.
    return _own_address_towards([host])


def _listen(address: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    low, high = port_range()
    # The library takes its ports from the start of the range.
    for port in range(high, low, -1):
        with contextlib.suppress(OSError):
            return socket.create_server((address, port), family=family)
    return socket.create_server((address, low), family=family)


def _serve(address: str) -> dist.TCPStore:
    listener = _listen(address)
    port = listener.getsockname()[1]
    return dist.TCPStore(
        address,
        port,
        is_master=True,
        timeout=CONNECT_TIMEOUT,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )


def _try_to_open(open_store: Callable[[], dist.TCPStore]) -> dist.TCPStore | None:
    try:
        return open_store()
    except (OSError, dist.DistError) as error:
        message = f"mccl: torch's store is lost, and new_group will fail without a new one: {error}"
        warnings.warn(message, stacklevel=1)
        return None


def replace_if_lost(rank: int, all_gather: AllGather) -> None:
    """A collective of the default group."""
    default: Any = distributed_c10d._get_default_store()
    old = default._underlying_non_prefix_store
    if not isinstance(old, dist.TCPStore) or not _is_lost(old, all_gather):
        return
    addresses = all_gather(_own_address_towards_store(old.host))
    new = None
    if rank == 0:
        address = addresses[0] or _own_address_towards(addresses) or "127.0.0.1"
        new = _try_to_open(lambda: _serve(address))
    place = all_gather([new.host, new.port] if new else None)[0]
    if place and rank != 0:
        new = _try_to_open(lambda: dist.TCPStore(place[0], place[1], timeout=CONNECT_TIMEOUT))
    if new:
        new.set_timeout(old.timeout)
        _replaced.append(load().redirect_store(default, new))
        _server.is_here, _server.is_replacement = rank == 0, True
