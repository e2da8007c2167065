"""Makes a new group's communicator, on the context of an existing group where that is possible.

Groups that share a context share its threads, sockets and shared memory. Ranks may see different
states of a parent, and a parent may fail at any moment, so they agree on each step.
"""

import contextlib
import dataclasses
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from mccl_torch._extension import Communicator, load
from mccl_torch._rendezvous import Rendezvous, Reply

TAG_DIGITS = 7  # These hexadecimal digits of the nonce fit in an int.


def plan_start_up() -> dict[str, Any]:
    return {"unique_id": load().make_unique_id().hex()}


def _plan(offers: list[dict[str, int] | None]) -> dict[str, Any]:
    """Each offer gives a process's rank in each of its usable parents."""
    for parent in offers[0] or {}:
        ranks = [offer[parent] for offer in offers if offer and parent in offer]
        # Ranks that are threads of one process make the same offer, which cannot serve them all.
        if len(set(ranks)) == len(offers):
            return {"parent": parent, "ranks": ranks}
    return plan_start_up()


def _confirm(successes: list[bool | None]) -> dict[str, Any]:
    return {} if all(successes) else plan_start_up()


def agree(rendezvous: Rendezvous) -> Reply:
    """Return once all ranks have called, with the plan that `connect` follows."""
    offer = {id: parent.rank for id, parent in load().usable_parents().items()}
    return rendezvous.run(offer, _plan)


def start(
    rendezvous: Rendezvous, reply: Reply, unique_id: str, name: str, timeout: timedelta
) -> Communicator:
    """Make a communicator with a context of its own, from the id that `plan_start_up` made."""
    rank, size = rendezvous.rank, rendezvous.size
    return load().start(bytes.fromhex(unique_id), rank, size, reply.nonce, name, timeout)


def connect(rendezvous: Rendezvous, reply: Reply, name: str, timeout: timedelta) -> Communicator:
    plan = reply.decision
    if "parent" in plan:
        child = None
        if parent := load().usable_parents().get(plan["parent"]):
            tag = int(reply.nonce[:TAG_DIGITS], 16)
            # If the cause of an error is not the parent, the start-up below reports it again.
            with contextlib.suppress(dist.DistBackendError):
                child = parent.create_group(plan["ranks"], tag, name, timeout)
        store = dist.PrefixStore(reply.nonce, rendezvous.store)
        plan = dataclasses.replace(rendezvous, store=store).run(bool(child), _confirm).decision
        if child and not plan:
            return child
        if child:
            child.abort()
    return start(rendezvous, reply, plan["unique_id"], name, timeout)
