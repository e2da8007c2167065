"""Bounds the wait for a silent TCPStore, which neither its timeout nor Ctrl-C ends.

The call runs on a thread of its own, which is left behind if the caller gives up.
"""

import concurrent.futures
import math
import threading
from collections.abc import Callable
from typing import TypeVar

import torch.distributed as dist

PAUSE_SECONDS = 0.05
STALL_SECONDS = 2.0  # A server that runs answers well within this.

Result = TypeVar("Result")


def _run(call: Callable[[], Result], future: "concurrent.futures.Future[Result]") -> None:
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)


def call_store(
    store: dist.Store,
    call: Callable[[], Result],
    seconds: float,
    check_stalled: Callable[[], None] = lambda: None,
) -> Result:
    """Return the result of `call`, which uses `store`. `check_stalled` may raise to give up."""
    server = getattr(store, "_underlying_non_prefix_store", store)
    if not isinstance(server, dist.TCPStore):
        return call()
    future: concurrent.futures.Future[Result] = concurrent.futures.Future()
    threading.Thread(target=_run, args=(call, future), name="mccl-store", daemon=True).start()
    # Counting pauses leaves out any time for which this process is suspended.
    for pauses in range(math.ceil(seconds / PAUSE_SECONDS)):
        if concurrent.futures.wait([future], PAUSE_SECONDS).done:
            return future.result()
        if pauses * PAUSE_SECONDS >= STALL_SECONDS:
            check_stalled()
    raise dist.DistStoreError(
        f"mccl: Timed out waiting for torch's store at {server.host}:{server.port}, which has not "
        f"answered for {seconds:g} s: check that its process runs and its host can be reached"
    )
