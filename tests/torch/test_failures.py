"""Ranks that die, stay away, stall or disagree."""

import contextlib
import os
import signal
import threading
import time

import pytest
import torch
import torch.distributed as dist
from torch.distributed import DistBackendError, ReduceOp

from ranks import cpu_backend, die, eventually, raises_promptly, seconds


def others(job, rank):
    return [other for other in job.ranks if other != rank]


@pytest.mark.parametrize("victim", [0, 2])
def test_every_survivor_names_a_rank_killed_in_mid_call(launch, victim):
    def body(job):
        job.check_group_works()
        job.meet("ready")
        if job.rank == victim:
            threading.Timer(0.1, die).start()
        with raises_promptly(DistBackendError, f"rank {victim} "):
            while True:
                dist.all_reduce(torch.zeros(100_000))
        job.meet("seen", others(job, victim))

    launch(body, 4, killed=[victim])


def test_a_death_before_a_subgroups_first_call(launch):
    def body(job):
        group = dist.new_group([0, 1, 2])
        job.meet("made")
        if job.rank == 1:
            die()
        if job.rank != 3:
            with raises_promptly(DistBackendError, "rank 1 "):
                job.check_group_works(group)
            job.meet("seen", [0, 2])

    launch(body, 4, killed=[1])


def test_a_new_group_does_not_wait_for_a_dead_rank(launch):
    def body(job):
        job.meet("ready")
        if job.rank == 1:
            die()
        with raises_promptly(DistBackendError, "dead rank.*rank 1 "):
            dist.new_group()
        job.check_group_works(dist.new_group([0, 2]))

    launch(body, killed=[1])


def test_a_death_fails_queued_work_and_its_futures(launch):
    def body(job):
        works = []
        if job.rank != 1:
            works = [dist.all_reduce(torch.ones(1), async_op=True) for _ in range(3)]
            works.append(dist.irecv(torch.ones(1), 1))
        futures = [work.get_future() for work in works[1:]]
        job.meet("posted")
        if job.rank == 1:
            die()
        for waited in futures + works:
            with raises_promptly(DistBackendError, "rank 1 "):
                waited.wait()

    launch(body, killed=[1])


def test_survivors_shrink_the_group_and_go_on(launch):
    def body(job):
        job.meet("ready")
        if job.rank == 0:
            die()
        with raises_promptly(DistBackendError, "rank 0 "):
            dist.barrier()
        group = dist.shrink_group([0], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
        assert (group.rank(), group.size()) == (job.rank - 1, 3)
        job.check_group_works(group)
        # Torch gives this group the type GLOO, which DDP's logger takes literally.
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        model(torch.ones(1)).backward()

    launch(body, 4, killed=[0])


@pytest.mark.parametrize("source", ["set_timeout", "MCCL_TIMEOUT"])
def test_a_timeout_names_the_call_and_the_absent_rank(launch, monkeypatch, source):
    def body(job):
        job.meet("ready")
        if source == "MCCL_TIMEOUT":
            monkeypatch.setenv(source, "2")
        group = dist.new_group()
        job.check_group_works(group)
        if source == "set_timeout":
            dist.set_timeout(seconds(1), group)
        job.meet("set")
        if job.rank != 2:
            with raises_promptly(DistBackendError, r"all_reduce #\d.*rank 2 "):
                job.check_group_works(group)
        job.meet("seen")
        job.check_group_works()

    launch(body)


def test_a_calls_own_timeout_replaces_the_groups_for_that_call(launch_once):
    def body(job):
        dist.set_timeout(seconds(0.3))
        time.sleep(job.rank)
        dist.barrier(timeout=seconds(60))
        job.meet("passed")
        if job.rank == 0:
            with raises_promptly(DistBackendError, "rank 1 "):
                dist.barrier()
        job.meet("seen")

    launch_once(body, 2)


def test_monitored_barrier_names_all_absent_ranks(launch):
    def body(job):
        dist.monitored_barrier()
        job.meet("ready")
        if job.rank in (0, 2):
            with raises_promptly(DistBackendError, "Ranks 1, 3 failed to pass"):
                dist.monitored_barrier(timeout=seconds(2), wait_all_ranks=True)
        job.meet("seen")

    launch(body, 4)


def test_a_stopped_rank_is_only_late(launch):
    def body(job):
        pids = [None] * job.size
        dist.all_gather_object(pids, os.getpid())
        if job.rank == 0:
            os.kill(pids[1], signal.SIGSTOP)
            threading.Timer(3, os.kill, (pids[1], signal.SIGCONT)).start()
        job.check_group_works()

    launch(body)


# What the odd rank calls while the others sum four floats, and the words for the two sides.
MISMATCHES = {
    "count": (lambda: dist.all_reduce(torch.ones(2048)), "2048", "4"),
    "nothing": (lambda: dist.all_reduce(torch.ones(0)), "0", "4"),
    "type": (lambda: dist.all_reduce(torch.ones(4).int()), "int32", "float32"),
    "operator": (lambda: dist.all_reduce(torch.ones(4), ReduceOp.MAX), "max", "sum"),
    "collective": (lambda: dist.broadcast(torch.ones(4), 0), "broadcast", "all_reduce"),
}


@pytest.mark.parametrize("kind", MISMATCHES)
def test_ranks_that_disagree_see_both_calls(launch, kind):
    odd_call, *words = MISMATCHES[kind]

    def body(job):
        with raises_promptly(DistBackendError) as caught:
            odd_call() if job.rank == 1 else dist.all_reduce(torch.ones(4))
        assert all(word in str(caught.value) for word in words), caught.value
        job.meet("seen")

    launch(body)


def test_ranks_that_disagree_on_the_root(launch):
    def body(job):
        with raises_promptly(DistBackendError, "root"):
            dist.broadcast(torch.ones(4), job.rank)
        job.meet("seen")

    launch(body, 2)


def test_one_wrong_split_names_both_sizes(launch):
    def body(job):
        expected = [2, 7] if job.rank == 0 else [2, 2]
        with raises_promptly(DistBackendError, "7.*2|2.*7"):
            dist.all_to_all_single(torch.ones(sum(expected)), torch.ones(4), expected, [2, 2])
            dist.barrier()  # for the rank whose own sizes were right
        job.meet("seen")

    launch(body, 2)


def test_a_message_too_long_for_its_tensor(launch):
    def body(job):
        if job.rank == 0:
            memory = torch.zeros(8)
            with raises_promptly(DistBackendError, "8.*4|4.*8"):
                dist.recv(memory[:4], 1)
            assert not memory[4:].any()
        else:
            with contextlib.suppress(DistBackendError):
                dist.send(torch.ones(8), 0)
        job.meet("seen")

    launch(body, 2)


def test_a_rank_that_destroys_its_group_wakes_the_others(launch):
    def body(job):
        job.meet("ready")
        if job.rank == 1:
            dist.destroy_process_group()
        else:
            with raises_promptly(DistBackendError, "rank 1 "):
                job.check_group_works()
        job.meet("seen")

    launch(body)


def test_abort_from_another_thread_ends_a_call(launch):
    def body(job):
        job.meet("ready")
        if job.rank == 0:
            threading.Timer(0.3, dist.group.WORLD.abort).start()
            with raises_promptly(DistBackendError):
                job.check_group_works()
            with pytest.raises(DistBackendError, match="aborted"):
                dist.barrier()
        else:
            backend = cpu_backend()
            eventually(lambda: backend.get_error().name != "SUCCESS")

    launch(body, 2)
