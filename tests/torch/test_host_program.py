"""Signals, exit and fork."""

import os
import signal
import sys
import threading
import time

import pytest
import torch
import torch.distributed as dist

from ranks import die, raises_promptly


def signal_soon(number):
    threading.Timer(0.5, os.kill, (os.getpid(), number)).start()


def ddp_step(model):
    model(torch.ones(1, 2)).sum().backward()


WAITS = {
    "blocking call": lambda _model: dist.all_reduce(torch.ones(1)),
    "work": lambda _model: dist.all_reduce(torch.ones(1), async_op=True).wait(),
    "future": lambda _model: dist.barrier(async_op=True).get_future().wait(),
    "receive": lambda _model: dist.recv(torch.ones(1), 1),
    "monitored barrier": lambda _model: dist.monitored_barrier(),
    "new group": lambda _model: dist.new_group(),
    "backward pass": ddp_step,
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_any_wait(launch, wait):
    def body(job):
        model = None
        if wait == "backward pass":
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        job.meet("ready")
        if job.rank == 0:
            signal_soon(signal.SIGINT)
            with raises_promptly(KeyboardInterrupt):
                WAITS[wait](model)
            dist.destroy_process_group()
        job.meet("interrupted")

    launch(body, 2)


def test_ctrl_c_spares_a_future_that_nobody_waits_for(launch_once):
    def body(job):
        if job.rank == 1:
            job.meet("caught")
        future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
        if job.rank == 0:
            signal_soon(signal.SIGINT)
            with raises_promptly(KeyboardInterrupt):
                time.sleep(60)
            busy_until = time.monotonic() + 1
            while time.monotonic() < busy_until:
                time.sleep(0.001)
            job.meet("caught")
        assert future.wait()[0] == job.size

    launch_once(body, 2)


def test_ctrl_c_ends_start_up(launch_once):
    def body(job):
        signal_soon(signal.SIGINT)
        with raises_promptly(KeyboardInterrupt):
            dist.init_process_group("mccl", store=job.store, rank=0, world_size=2)

    launch_once(body, 1, join=False)


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGINT])
def test_a_handler_that_returns_runs_during_the_call_and_does_no_harm(launch, number):
    def body(job):
        if job.rank == 0:
            signal.signal(number, lambda *_: job.store.set("handled", ""))
            signal_soon(number)
        else:
            job.store.wait(["handled"])
        job.check_group_works()

    launch(body, 2)


def test_a_handler_may_destroy_the_group_but_not_use_it(launch):
    def clean_up(*_):
        with pytest.raises(dist.DistBackendError, match="signal handler"):
            dist.barrier()
        dist.destroy_process_group()
        sys.exit(3)

    def body(job):
        if job.rank == 0:
            signal.signal(signal.SIGTERM, clean_up)
            signal_soon(signal.SIGTERM)
            with raises_promptly(SystemExit):
                dist.barrier()
        job.meet("handled")

    launch(body, 2)


def test_waiting_for_a_late_rank_leaves_the_core_free(launch):
    def body(job):
        job.check_group_works()
        time.sleep(2 * job.rank)
        start = time.process_time()
        job.check_group_works()
        assert time.process_time() - start < 0.5

    launch(body, 2)


def test_a_clean_run_is_silent_and_needs_no_import_or_destroy(launch):
    source = """
        import os, signal
        def surroundings():
            return os.sched_getaffinity(0), [signal.getsignal(n) for n in signal.valid_signals()]
        before = surroundings()
        dist.all_reduce(torch.ones(4), async_op=True).get_future().wait()
        assert surroundings() == before
        import ssl  # still loads beside libmccl's OpenSSL
        if rank == 0:
            dist.send(torch.arange(100_000), 1)  # and exits at once
        else:
            tensor = torch.empty(100_000, dtype=torch.int64)
            dist.recv(tensor, 0)
            assert tensor[-1] == 99_999
    """
    assert launch.program(source) == [(0, "")] * 2


def test_exit_with_work_pending(launch):
    source = """
        dist.irecv(torch.ones(4), 1 - rank).get_future()
        if rank == 0:
            work = dist.all_reduce(torch.ones(4, 2).t(), async_op=True)
            work.get_future().then(lambda done: done.value())
            dist.barrier(async_op=True)
        store.set(f"posted{rank}", "")
        store.wait(["posted0", "posted1"])
    """
    assert launch.program(source) == [(0, "")] * 2


def test_a_forked_child_is_refused_and_its_exit_is_harmless(launch):
    source = """
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # about threads and fork
        tensor = torch.ones(300_000)
        work = dist.all_reduce(tensor, async_op=True)
        future = work.get_future()
        if os.fork() == 0:
            for call in (dist.barrier, work.wait):
                try:
                    call()
                    sys.exit("the child was not refused")
                except dist.DistBackendError as error:
                    assert "forked child" in str(error)
            dist.destroy_process_group()
            sys.exit()  # through every exit handler and destructor
        assert os.wait()[1] == 0
        future.wait()
        dist.all_reduce(tensor)
        assert (tensor == 4).all()
    """
    assert launch.program(source) == [(0, "")] * 2


def test_a_child_does_not_hide_its_parents_death(launch):
    def body(job):
        job.check_group_works()
        if job.rank == 1:
            if os.fork() == 0:
                try:
                    job.store.wait(["seen"])
                finally:
                    os._exit(0)
            job.meet("forked")
            die()
        job.meet("forked")
        try:
            with raises_promptly(dist.DistBackendError, "rank 1 "):
                dist.barrier()
        finally:
            job.store.set("seen", "")

    launch(body, 2, killed=[1])
