"""Hands rank 0's unique id to the other ranks, through torch's store.

The store may hold the keys of an earlier group of the same name, or of an attempt that crashed at
any point. So nothing is read from a fixed key: each rank asks with a fresh token, rank 0 answers
under that token, and the rank replaces its question with a receipt for this very meeting. Waiting
is by polling, because Ctrl-C cannot end a store's own wait.
"""

import dataclasses
import json
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.0005, 0.05
QUESTION, RECEIPT = "question", "receipt"


@dataclasses.dataclass(frozen=True)
class Meeting:
    """Rank 0's answer."""

    name: str  # never used before
    spans_hosts: bool
    unique_id: str = ""  # in hexadecimal
    failure: str = ""  # why there is no id


def _this_host() -> str:
    """The same for processes whose traffic to each other never leaves their network stack."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{Path('/proc/self/ns/net').stat().st_ino}"
    except OSError:
        return socket.gethostname()


@dataclasses.dataclass
class Rendezvous:
    store: dist.Store
    rank: int
    size: int
    timeout: timedelta
    check_hope: Callable[[], None]  # called while waiting, and raises if that is in vain

    def meet(self, make_id: Callable[[], bytes]) -> Meeting:
        meeting = self._answer(make_id) if self.rank == 0 else self._ask()
        if meeting.failure:
            raise dist.DistBackendError(f"{meeting.failure} (on rank 0)")
        return meeting

    def _polls(self) -> Iterator[None]:
        deadline = time.monotonic() + self.timeout.total_seconds()
        pause = FIRST_PAUSE_SECONDS
        yield
        while time.monotonic() < deadline:
            time.sleep(pause)
            self.check_hope()
            pause = min(1.5 * pause, LONGEST_PAUSE_SECONDS)
            yield

    def _late(self, ranks: list[int]) -> dist.DistStoreError:
        names = ("rank " if len(ranks) == 1 else "ranks ") + ", ".join(map(str, ranks))
        return dist.DistStoreError(
            f"mccl: {names} of {self.size} did not join the process group within "
            f"{self.timeout.total_seconds():g} s: see whether it runs, or raise the timeout"
        )

    def _post(self, kind: str, token: str) -> None:
        self.store.set(f"rank/{self.rank}", json.dumps([kind, token, _this_host()]))

    def _posted_by(self, rank: int) -> tuple[str, str, str]:
        if not self.store.check([f"rank/{rank}"]):
            return "", "", ""
        kind, token, host = json.loads(self.store.get(f"rank/{rank}"))
        return kind, token, host

    def _ask(self) -> Meeting:
        token = secrets.token_hex(16)
        self._post(QUESTION, token)
        for _ in self._polls():
            if self.store.check([f"answer/{token}"]):
                meeting = Meeting(**json.loads(self.store.get(f"answer/{token}")))
                self.store.set(f"answer/{token}", "")  # the id is a secret; not every store deletes
                self._post(RECEIPT, meeting.name)
                return meeting
        silent = [rank for rank in range(1, self.size) if self._posted_by(rank)[0] != QUESTION]
        raise self._late(silent or [0])

    def _await_questions(self) -> set[str]:
        """Return the ranks' hosts. The id is made after this, as it is good only for a while."""
        hosts, silent = {_this_host()}, list(range(1, self.size))
        for _ in self._polls():
            posts = {rank: self._posted_by(rank) for rank in silent}
            hosts |= {host for kind, _token, host in posts.values() if kind == QUESTION}
            silent = [rank for rank in silent if posts[rank][0] != QUESTION]
            if not silent:
                return hosts
        raise self._late(silent)

    def _answer(self, make_id: Callable[[], bytes]) -> Meeting:
        meeting = Meeting(secrets.token_hex(16), spans_hosts=len(self._await_questions()) > 1)
        try:
            meeting = dataclasses.replace(meeting, unique_id=make_id().hex())
        except dist.DistBackendError as error:
            meeting = dataclasses.replace(meeting, failure=str(error))
        answered: set[str] = set()
        waiting = list(range(1, self.size))
        for _ in self._polls():
            posts = {rank: self._posted_by(rank)[:2] for rank in waiting}
            for kind, token in posts.values():
                if kind == QUESTION and token not in answered:
                    self.store.set(f"answer/{token}", json.dumps(dataclasses.asdict(meeting)))
                    answered.add(token)
            waiting = [rank for rank in waiting if posts[rank] != (RECEIPT, meeting.name)]
            if not waiting:
                return meeting
        raise self._late(waiting)
