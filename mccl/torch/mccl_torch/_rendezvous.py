"""Lets the ranks of a new group agree through torch's store: each makes an offer, rank 0 decides.

The store may hold the keys of an earlier group of the same name, or of an attempt that crashed at
any point. So the decision is never read from a fixed key. Each rank posts a request with a fresh
token, rank 0 replies under that token, and the rank then replaces its request with an
acknowledgement of that reply. All waits poll, because Ctrl-C cannot end a store's own wait.
"""

import contextlib
import dataclasses
import functools
import json
import secrets
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import torch.distributed as dist

from mccl_torch._store_calls import STALL_SECONDS, Result, call_store

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.0005, 0.05
PAUSE_GROWTH = 1.5  # Early polls find a punctual rank soon, and later ones spare the store.
# A longer gap between two polls shows that the job was suspended, which is no rank's fault.
LONGEST_GAP_SECONDS = 1.0
WITHDRAW_SECONDS = 0.5  # for the last write of a rank that gives up, as after Ctrl-C
REQUEST, ACK = "request", "ack"


@dataclasses.dataclass(frozen=True)
class Reply:
    """What rank 0 tells every other rank."""

    nonce: str  # tells this group from all earlier ones in the store
    spans_hosts: bool
    decision: Any = None
    failure: str = ""  # why there is no decision


class Post(NamedTuple):
    """What every other rank tells rank 0."""

    kind: str = ""
    token: str = ""  # In an acknowledgement, it is the reply's nonce.
    host: str = ""
    offer: Any = None


def _this_host() -> str:
    """Return a name that is equal for processes in one network namespace of one machine."""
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
    check_alive: Callable[[], None]  # called while waiting; raises if a member has died
    advice: str = "check that it is running"  # about a rank that does not join
    check_stalled: Callable[[], None] = lambda: None  # called while the store does not answer

    def run(self, offer: Any, decide: Callable[[list[Any]], Any]) -> Reply:
        """Rank 0 calls `decide` with all offers in rank order. Both travel as JSON.

        An offer may be None, or that of a process that has crashed, if an earlier attempt left it.
        """
        reply = self._serve(offer, decide) if self.rank == 0 else self._request(offer)
        if reply.failure:
            raise dist.DistBackendError(f"{reply.failure} (on rank 0)")
        return reply

    def _ask(self, call: Callable[[], Result]) -> Result:
        seconds = max(self.timeout.total_seconds(), STALL_SECONDS)
        return call_store(self.store, call, seconds, self.check_stalled)

    def _polls(self) -> Iterator[None]:
        seconds_left, pause = self.timeout.total_seconds(), FIRST_PAUSE_SECONDS
        polled_at = time.monotonic()
        yield
        while seconds_left > 0:
            time.sleep(pause)
            before, polled_at = polled_at, time.monotonic()
            seconds_left -= min(polled_at - before, LONGEST_GAP_SECONDS)
            self._ask(self.check_alive)
            pause = min(PAUSE_GROWTH * pause, LONGEST_PAUSE_SECONDS)
            yield

    def _timeout_error(self, ranks: list[int]) -> dist.DistStoreError:
        names = ("rank " if len(ranks) == 1 else "ranks ") + ", ".join(map(str, ranks))
        return dist.DistStoreError(
            f"mccl: Timed out waiting for a rank: {names} of {self.size} did not join the process "
            f"group within {self.timeout.total_seconds():g} s: {self.advice}, or raise the timeout"
        )

    def _post(self, kind: str, token: str, offer: Any = None) -> None:
        self.store.set(f"rank/{self.rank}", json.dumps([kind, token, _this_host(), offer]))

    def _posted_by(self, rank: int) -> Post:
        if not self.store.check([f"rank/{rank}"]):
            return Post()
        return Post(*json.loads(self.store.get(f"rank/{rank}")))

    def _posts_of(self, ranks: Iterable[int]) -> dict[int, Post]:
        return self._ask(lambda: {rank: self._posted_by(rank) for rank in ranks})

    def _request(self, offer: Any) -> Reply:
        token = secrets.token_hex(16)
        self._ask(lambda: self._post(REQUEST, token, offer))
        try:
            reply = self._await_reply(token)
        except BaseException:
            # A later attempt must not act on this offer.
            with contextlib.suppress(dist.DistError):
                call_store(self.store, lambda: self._post(REQUEST, token), WITHDRAW_SECONDS)
            raise
        self._ask(lambda: self._acknowledge(token, reply))
        return reply

    def _acknowledge(self, token: str, reply: Reply) -> None:
        # A reply may hold a secret. It is overwritten, because not every store can delete a key.
        self.store.set(f"reply/{token}", "")
        self._post(ACK, reply.nonce)

    def _await_reply(self, token: str) -> Reply:
        key = f"reply/{token}"
        for _ in self._polls():
            if text := self._ask(lambda: self.store.check([key]) and self.store.get(key)):
                return Reply(**json.loads(text))
        posts = self._posts_of(range(1, self.size))
        missing = [rank for rank, post in posts.items() if post.kind != REQUEST]
        raise self._timeout_error(missing or [0])

    def _await_requests(self) -> list[Post]:
        posts = dict.fromkeys(range(1, self.size), Post())
        missing = list(posts)
        for _ in self._polls():
            posts |= self._posts_of(missing)
            missing = [rank for rank in missing if posts[rank].kind != REQUEST]
            if not missing:
                return list(posts.values())
        raise self._timeout_error(missing)

    def _answer(self, tokens: set[str], reply: Reply) -> None:
        for token in tokens:
            self.store.set(f"reply/{token}", json.dumps(dataclasses.asdict(reply)))

    def _serve(self, offer: Any, decide: Callable[[list[Any]], Any]) -> Reply:
        requests = [Post(host=_this_host(), offer=offer), *self._await_requests()]
        reply = Reply(secrets.token_hex(16), len({request.host for request in requests}) > 1)
        try:
            decision = decide([request.offer for request in requests])
            reply = dataclasses.replace(reply, decision=decision)
        except dist.DistBackendError as error:
            reply = dataclasses.replace(reply, failure=str(error))
        served: set[str] = set()
        waiting = list(range(1, self.size))
        for _ in self._polls():
            posts = self._posts_of(waiting)
            if tokens := {post.token for post in posts.values() if post.kind == REQUEST} - served:
                self._ask(functools.partial(self._answer, tokens, reply))
                served |= tokens
            waiting = [rank for rank in waiting if posts[rank][:2] != (ACK, reply.nonce)]
            if not waiting:
                return reply
        raise self._timeout_error(waiting)
