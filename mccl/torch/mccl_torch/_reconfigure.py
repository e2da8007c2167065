"""Torch's reconfigure API: the ranks behind a list of handles meet in the store and start anew.

The backend keeps its old communicator until the new one runs, so a failed attempt changes nothing.
"""

import hashlib
import re
from collections.abc import Collection
from datetime import timedelta
from typing import Any, NamedTuple

import torch.distributed as dist
from torch.distributed import distributed_c10d

from mccl_torch import _group, _tables
from mccl_torch._connect import plan_start_up, start
from mccl_torch._rendezvous import Rendezvous


class Member(NamedTuple):
    """A handle's contents: the place that a process had before it was reconfigured."""

    rank: int
    membership: str


class Offer(NamedTuple):
    knows_uuid: bool = False
    groups_made: int = 0
    default_rank: int = -1


def _parse(handle: str) -> Member:
    found = re.fullmatch(r"mccl:(\d+):([\w-]+)", handle)
    if not found:
        raise RuntimeError(f"mccl: reconfigure: {handle!r} is not a handle of an MCCL group")
    return Member(int(found[1]), found[2])


def _members(handles: Collection[str], own: Member) -> list[Member]:
    """These errors have the type of Gloo's."""
    members = [_parse(handle) for handle in handles]
    if not members:
        raise RuntimeError("mccl: reconfigure requires at least one handle")
    if len(set(members)) < len(members):
        raise RuntimeError("mccl: reconfigure: the handles must be unique, one for each rank")
    if own not in members:
        raise RuntimeError(
            "mccl: reconfigure: this rank's handle is not part of the new communicator. Only its "
            "members call, with handles that they got after their latest change of members"
        )
    return sorted(members) if isinstance(handles, set) else members


def _decide(uuid: int, reports: list[Any]) -> dict[str, Any]:
    offers = [Offer(*report or ()) for report in reports]
    if any(offer.knows_uuid for offer in offers):
        raise dist.DistBackendError(
            f"mccl: reconfigure: the uuid {uuid} was already used: pass a new one every time"
        )
    return plan_start_up() | {
        "groups_made": max(offer.groups_made for offer in offers),
        "default_ranks": [offer.default_rank for offer in offers],
    }


def _update_tables(backend: Any, new_ranks: dict[int, int], decision: dict[str, Any]) -> None:
    groups = distributed_c10d._world.pg_map
    group = next((group for group in groups if _group.backend_of(group) is backend), None)
    if group is None:
        return
    if group is dist.group.WORLD:
        _tables.renumber_default_group(backend, new_ranks)
        _tables.set_groups_made(decision["groups_made"])
    else:
        table = {default: rank for rank, default in enumerate(decision["default_ranks"])}
        _tables.renumber_subgroup(group, backend, table)


def reconfigure(
    backend: Any,
    store: dist.Store,
    name: str,
    uuid: int,
    knows_uuid: bool,
    handles: Collection[str],
    timeout: timedelta | None,
) -> None:
    """The backend calls this. `knows_uuid` says whether it has been reconfigured with that uuid."""
    timeout = backend.options._timeout if timeout is None else timeout
    _group.check_timeout(timeout)
    own = Member(backend.rank(), backend._membership())
    members = _members(handles, own)
    new_ranks = {
        member.rank: rank
        for rank, member in enumerate(members)
        if member.membership == own.membership
    }
    digest = hashlib.sha256(repr(members).encode()).hexdigest()
    rendezvous = Rendezvous(
        dist.PrefixStore(f"reconfigure/{uuid}/{digest}", store),
        new_ranks[own.rank],
        len(members),
        timeout,
        lambda: _group.check_alive(backend, list(new_ranks)),
        advice="check that it is running and passes the same uuid and handles",
    )
    default_rank = dist.get_rank() if dist.is_initialized() else -1
    offer = Offer(knows_uuid, _tables.groups_made(), default_rank)
    reply = rendezvous.run(offer, lambda reports: _decide(uuid, reports))
    _group.warn_if_keyless(reply, rendezvous.rank)
    unique_id = reply.decision["unique_id"]
    successor = start(rendezvous, reply, unique_id, name, _group.library_timeout(timeout))
    backend._change_members(successor, reply.nonce)
    _update_tables(backend, new_ranks, reply.decision)
