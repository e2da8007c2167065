"""Runs a function, or a whole program, as the ranks of a job."""

import contextlib
import dataclasses
import faulthandler
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import time
from datetime import timedelta
from multiprocessing.connection import wait
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import mccl_torch

JOB_SECONDS = 90
# For what should happen at once: far below any timeout that could stand in for it.
PROMPT_SECONDS = 15


@dataclasses.dataclass
class Job:
    rank: int
    size: int
    store: dist.Store

    @property
    def ranks(self):
        return range(self.size)

    @property
    def left(self):
        return (self.rank - 1) % self.size

    @property
    def right(self):
        return (self.rank + 1) % self.size

    def join(self, backend="mccl", **options):
        dist.init_process_group(
            backend, store=self.store, rank=self.rank, world_size=self.size, **options
        )

    def join_as_gloo(self, backend="gloo", **options):
        """Join as a program would that had been started with MCCL_REPLACE_GLOO=1."""
        os.environ["MCCL_REPLACE_GLOO"] = "1"
        mccl_torch._on_torch_import()
        self.join(backend, **options)

    def meet(self, name, ranks=None):
        """A barrier that does not use the backend."""
        self.store.set(f"{name}/{self.rank}", "")
        self.store.wait([f"{name}/{rank}" for rank in ranks or self.ranks])

    def outlast_gloo(self, ranks=None):
        """Real Gloo may fail a call if a peer that has finished it closes its connections."""
        self.meet("done with Gloo", ranks)

    def check_group_works(self, group=None):
        total = torch.ones(3)
        dist.all_reduce(total, group=group)
        assert total.tolist() == [dist.get_world_size(group)] * 3


def cpu_backend(group=None):
    return (group or dist.group.WORLD)._get_backend(torch.device("cpu"))


def seconds(count):
    return timedelta(seconds=count)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def eventually(condition):
    deadline = time.monotonic() + PROMPT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def raises_promptly(kind, match=None):
    start = time.monotonic()
    with pytest.raises(kind, match=match) as caught:
        yield caught
    assert time.monotonic() - start < PROMPT_SECONDS


def python(*arguments, **environment):
    """Run Python with more environment variables, and return its output."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | environment
    return subprocess.check_output(command, text=True, env=environment, timeout=2 * JOB_SECONDS)


def torchrun(ranks, *program, **environment):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    return python(*launcher, f"--nproc-per-node={ranks}", *program, **environment)


@dataclasses.dataclass
class Launcher:
    folder: Path

    def __call__(self, body, size=3, killed=(), join=True):
        """Run `body(job)` in forks of this process, which spares each the import of torch."""
        context = multiprocessing.get_context("fork")
        processes = [
            context.Process(target=self._rank, args=(body, rank, size, join))
            for rank in range(size)
        ]
        expected = [-signal.SIGKILL if rank in killed else 0 for rank in range(size)]
        deadline = time.monotonic() + JOB_SECONDS
        for process in processes:
            process.start()
        try:
            while running := [process.sentinel for process in processes if process.is_alive()]:
                assert time.monotonic() < deadline, "the job hung"
                wait(running, 0.1)
                for rank, process in enumerate(processes):
                    assert process.exitcode in (None, expected[rank]), f"rank {rank} failed"
        finally:
            for process in processes:
                process.kill()
                process.join()
        assert [process.exitcode for process in processes] == expected

    def _rank(self, body, rank, size, join):
        faulthandler.dump_traceback_later(JOB_SECONDS - 5, file=sys.__stderr__)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        job = Job(rank, size, dist.FileStore(str(self.folder / "store")))
        if join:
            job.join()
            job.meet("joined")  # or a failure in the body could fail a slower rank's start-up
        body(job)
        if dist.is_initialized():
            dist.destroy_process_group()

    def program(self, source, size=2, backend="mccl"):
        """Run `source` in new interpreters, with `rank` and `store` set and the group joined."""
        start = f"""
            import sys, torch, torch.distributed as dist
            rank, store = int(sys.argv[1]), dist.FileStore({str(self.folder / "store")!r})
            dist.init_process_group({backend!r}, store=store, rank=rank, world_size={size})
        """
        command = [sys.executable, "-c", textwrap.dedent(start) + textwrap.dedent(source)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        processes = [subprocess.Popen([*command, str(rank)], **pipes) for rank in range(size)]
        try:
            outputs = [process.communicate(timeout=JOB_SECONDS)[0] for process in processes]
        finally:
            for process in processes:
                process.kill()
        return list(zip([process.wait() for process in processes], outputs, strict=True))
