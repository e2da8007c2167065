"""Interrupts the other groups while the default group recovers, and restarts them afterwards.

A survivor may be waiting in a group that has lost no rank, or to make one, for a peer that has had
an error elsewhere and is now recovering. Each would wait for the other until its timeout.
"""

import collections
import contextlib
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from mccl_torch._ddp import reset_models
from mccl_torch._extension import load
from mccl_torch._group import subgroups
from mccl_torch._store import AllGather, announce_recovery

# This is long enough for a slower rank to finish a call that the recovering one has completed.
PATIENCE_SECONDS = 2.0


class Report(NamedTuple):
    """One member's view of a group."""

    rank: int
    size: int
    has_failed: bool
    membership: str
    collectives: int


@contextlib.contextmanager
def interrupting_calls(world: Any) -> Iterator[None]:
    """Unless the block ends soon, fail this rank's subgroups and the making of new ones."""
    backends = [backend for _, backend in subgroups().values()]
    interrupted = threading.Event()

    def interrupt() -> None:
        interrupted.set()
        for backend in backends:
            backend._revoke()
        announce_recovery(world, True)

    timer = threading.Timer(PATIENCE_SECONDS, interrupt)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if interrupted.is_set():
            announce_recovery(world, False)


def _report(backend: Any) -> Report:
    failure = backend._failure()
    membership, collectives = backend._membership(), backend._collectives_issued()
    return Report(backend.rank(), backend.size(), bool(failure), membership, collectives)


def _needs_restart(reports: list[Report]) -> bool:
    """A group that has lost a rank is left for the program to recover."""
    places = sorted((report.rank, report.size) for report in reports)
    is_complete = places == [(rank, len(reports)) for rank in range(len(reports))]
    in_step = len({(report.membership, report.collectives) for report in reports}) == 1
    return is_complete and (not in_step or any(report.has_failed for report in reports))


def restart_interrupted(world: Any, all_gather: AllGather) -> None:
    """A collective of the default group, whose context the restarted groups share."""
    own = subgroups()
    members: dict[str, dict[int, Report]] = collections.defaultdict(dict)
    gathered = all_gather({name: _report(backend) for name, (_, backend) in own.items()})
    for rank, reports in enumerate(gathered):
        for name, report in reports.items():
            members[name][rank] = Report(*report)
    parent = load().usable_parents().get(world._membership())
    for tag, (name, reports) in enumerate(members.items()):
        if parent and name in own and _needs_restart(list(reports.values())):
            group, backend = own[name]
            ranks = sorted(reports, key=reports.__getitem__)
            successor = parent.create_group(ranks, tag, name, backend.options._timeout)
            backend._change_members(successor, f"{world._membership()}-{tag}")
            reset_models(group)
