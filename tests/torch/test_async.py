"""Work handles, futures and the profiler."""

import os
import threading
import weakref

import pytest
import torch
import torch.distributed as dist
from torch.profiler import ProfilerActivity, profile

from ranks import eventually, raises_promptly, seconds


def test_work_completes_without_wait(launch):
    def body(job):
        tensor, incoming = torch.ones(4, 2).t(), torch.zeros(1)
        if job.rank > 0:
            job.meet("posted")
        works = [dist.all_reduce(tensor, async_op=True), dist.irecv(incoming, job.left)]
        if job.rank == 0:
            assert not any(work.is_completed() for work in works)
            job.meet("posted")
        works.append(dist.isend(torch.ones(1), job.right))
        eventually(lambda: all(work.is_completed() for work in works))
        assert (tensor == job.size).all()
        assert incoming == 1
        assert works[0].result()[0] is tensor

    launch(body)


def test_dropped_work_finishes_and_frees_its_tensors(launch):
    def body(job):
        strided, source = torch.zeros(job.size * 1000, 2)[:, 0], torch.ones(1000)
        freed = weakref.ref(source.untyped_storage())
        dist.all_gather_single(strided, source, async_op=True)
        del source
        dist.barrier()
        assert (strided == 1).all()
        assert freed() is None

    launch(body)


def test_work_keeps_the_memory_that_its_tensor_gives_up(launch_once):
    def body(job):
        tensors = [torch.ones(2_000_000), torch.ones(2_000_000, 2)[:, 0]]
        if job.rank > 0:
            job.meet("swapped")
        works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
        if job.rank == 0:
            for tensor in tensors:
                tensor.data = torch.empty(0)
            job.meet("swapped")
        for work in works:
            work.wait()
        assert all((tensor == job.size).all() for tensor in tensors)

    launch_once(body, 2)


def test_many_futures_share_a_few_threads(launch):
    def body(job):
        before = len(os.listdir("/proc/self/task"))  # noqa: PTH208
        if job.rank > 0:
            job.meet("posted")
        works = [dist.all_reduce(torch.full((9,), i), async_op=True) for i in range(200)]
        futures = [work.get_future() for work in works]
        if job.rank == 0:
            assert len(os.listdir("/proc/self/task")) < before + 5  # noqa: PTH208
            job.meet("posted")
        works[-1].wait()
        assert futures[-1].done()
        assert [future.wait()[0][0] for future in futures] == [i * job.size for i in range(200)]

    launch(body)


def test_a_callback_may_wait_for_more_work(launch):
    def chain(future, depth):
        tensor = future.value()[0]
        if depth == 0:
            return tensor
        work = dist.all_reduce(tensor, async_op=True)
        return work.get_future().then(lambda done: chain(done, depth - 1)).wait()

    def body(job):
        work = dist.all_reduce(torch.ones(1), async_op=True)
        assert work.get_future().then(lambda done: chain(done, 5)).wait() == job.size**6

    launch(body)


def test_futures_of_receives_complete_in_any_order(launch):
    def body(job):
        futures = [dist.irecv(torch.zeros(1), job.left, tag=tag).get_future() for tag in (0, 1)]
        job.check_group_works()
        for tag in (1, 0):
            dist.send(torch.full((1,), tag + 5.0), job.right, tag=tag)
            assert futures[tag].wait()[0] == tag + 5

    launch(body)


def test_a_wait_that_times_out_can_be_repeated(launch):
    def body(job):
        tensor = torch.ones(1)
        if job.rank > 0:
            job.meet("gave up")
        work = dist.all_reduce(tensor, async_op=True)
        if job.rank == 0:
            with raises_promptly(dist.DistBackendError, "100 ms given to wait"):
                work.wait(seconds(0.1))
            job.meet("gave up")
        work.wait()
        assert tensor == job.size

    launch(body)


def test_a_blocking_call_lets_other_threads_run(launch_once):
    def body(job):
        if job.rank == 0:
            threading.Timer(0.2, job.store.set, ("ran", "")).start()
        else:
            job.store.wait(["ran"])
        job.check_group_works()

    launch_once(body)


@pytest.mark.parametrize("async_op", [False, True])
def test_the_profiler_sees_calls(launch_once, async_op):
    def body(_job):
        with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiler:
            dist.all_reduce(torch.ones(5, 7), async_op=async_op)
            dist.barrier()
        events = {event.name: event for event in profiler.events()}
        assert events["mccl:all_reduce"].input_shapes == [[5, 7]]
        assert events["mccl:barrier"].cpu_time_total > 0

    launch_once(body, 2)


def test_receives_may_finish_in_reverse_order(launch_once):
    def body(job):
        values = torch.full((500, 1), -1)
        if job.rank == 0:
            works = [dist.irecv(value, 1, tag=tag) for tag, value in enumerate(values)]
        for tag in reversed(range(len(values))):
            if job.rank == 0:
                works[tag].wait()
                assert values[tag] == tag
            else:
                dist.send(torch.tensor([tag]), 0, tag=tag)

    launch_once(body, 2)
