"""Torch's reconfigure API. Tests with `backend` run on Gloo too."""

import pytest
import torch
import torch.distributed as dist

from mccl_torch import recover
from ranks import cpu_backend, die, raises_promptly, seconds

pytestmark = pytest.mark.skipif(
    not hasattr(dist, "_reconfigure"), reason="this torch has no reconfigure API"
)


@pytest.fixture(params=["mccl", "gloo"])
def backend(request):
    return request.param


def exchange(job, uuid, members, group=None):
    job.store.set(f"handle/{uuid}/{job.rank}", dist._get_reconfigure_handle(group))
    return [job.store.get(f"handle/{uuid}/{member}").decode() for member in members]


def reconfigure(job, uuid, members, group=None):
    """`members` are ranks of the job. The others do nothing."""
    if job.rank in members:
        work = dist._reconfigure(uuid, exchange(job, uuid, members, group), group)
        assert work.is_completed() and work.wait() and work.get_future().done()
        check_members(job, members, group)
        job.meet(f"checked/{uuid}", members)


def check_members(job, members, group=None):
    group = group or dist.group.WORLD
    assert (group.rank(), group.size()) == (members.index(job.rank), len(members))
    gathered = [torch.tensor(-1) for _ in members]
    dist.all_gather(gathered, torch.tensor(job.rank), group)
    assert gathered == members


def test_groups_shrink_grow_divide_and_change_their_order(launch_once, backend):
    def body(job):
        job.join(backend, enable_reconfigure=True)
        assert dist._supports_reconfigure()
        assert (dist.get_rank(), dist.get_world_size()) == (job.rank, 3)
        with pytest.raises(RuntimeError, match="reconfigure"):
            dist.barrier()
        job.check_group_works(dist.new_group())
        dist.set_timeout(seconds(50))
        for uuid, members in enumerate([[0, 1], [0, 1, 2], [2, 0], [1], [2, 1, 0], [2, 1, 0]]):
            reconfigure(job, uuid, members)
        assert dist.get_rank() == 2 - job.rank
        assert cpu_backend().options._timeout == seconds(50)
        handles = exchange(job, 9, job.ranks)
        dist._reconfigure(9, set(handles), timeout=seconds(40), hints={"ignored": "yes"}).wait()
        check_members(job, [2, 1, 0])
        assert cpu_backend().options._timeout == seconds(50)
        job.outlast_gloo()

    launch_once(body, join=False)


def test_bad_arguments_leave_the_group_as_it_was(launch_once, backend):
    def body(job):
        job.join(backend, enable_reconfigure=True)
        stale = exchange(job, 0, job.ranks)
        reconfigure(job, 1, [0, 1])
        handles = exchange(job, 2, job.ranks)
        for wrong, problem in [
            ([], "at least one handle"),
            (handles * 2, "must be unique"),
            ([*handles, "junk"], "junk"),
            ([handles[job.left]], "not part of the new communicator"),
            (stale, "not part of the new communicator"),
        ]:
            with pytest.raises(RuntimeError, match=problem):
                dist._reconfigure(2, wrong)
        if job.rank == 0 or backend == "mccl":  # In Gloo, the other ranks wait for their timeout.
            with raises_promptly(RuntimeError, "already used"):
                dist._reconfigure(1, handles)
        check_members(job, [0, 1])
        job.outlast_gloo()

    launch_once(body, 2, join=False)


@pytest.mark.parametrize("name", ["mccl", "gloo"])
def test_a_group_goes_on_after_a_death_and_after_an_abort(launch, name):
    def body(job):
        job.join_as_gloo(name, enable_reconfigure=True)
        assert cpu_backend().name() == "mccl"
        reconfigure(job, 1, [0, 1, 2])
        handles = exchange(job, 2, job.ranks)
        if job.rank == 0:
            die()
        with raises_promptly(dist.DistBackendError, "dead rank") as caught:
            dist._reconfigure(2, handles)
        assert caught.value.failed_ranks == [0]
        reconfigure(job, 3, [1, 2])
        cpu_backend().abort()
        reconfigure(job, 4, [1, 2])

    launch(body, killed=[0], join=False)


def test_ranks_that_pass_different_lists_time_out_and_can_try_again(launch_once):
    def body(job):
        handles = exchange(job, 1, job.ranks)
        with raises_promptly(
            dist.DistStoreError, "rank 1 of 2 did not join.*same uuid and handles"
        ):
            dist._reconfigure(1, handles[:: -1 if job.rank else 1], timeout=seconds(0.3))
        check_members(job, [0, 1])
        dist._reconfigure(1, handles).wait()
        check_members(job, [0, 1])

    launch_once(body, 2)


def test_a_recovered_group_takes_in_a_new_process(launch_once):
    def body(job):
        if job.rank == 3:
            dist.init_process_group(
                "mccl", store=job.store, rank=0, world_size=1, enable_reconfigure=True
            )
        else:
            dist.init_process_group("mccl", store=job.store, rank=job.rank, world_size=3)
            pair = dist.new_group([1, 2])
            job.meet("ready", [0, 1, 2])
            if job.rank == 0:
                die()
            assert recover() == [0]
        reconfigure(job, 1, [3, 2, 1])
        assert dist.get_process_group_ranks(None) == [0, 1, 2]
        job.check_group_works(dist.new_group())
        if job.rank != 3:
            assert dist.get_process_group_ranks(pair) == [2, 1]
            reconfigure(job, 2, [2, 1], pair)
            assert dist.get_process_group_ranks(pair) == [1, 2]
            assert dist.get_rank(pair) == 2 - job.rank

    launch_once(body, 4, killed=[0], join=False)


def test_the_halves_of_a_divided_group_make_groups_apart(launch_once):
    def body(job):
        members = [0, 1] if job.rank < 2 else [2, 3]
        reconfigure(job, members[0], members)
        check_members(job, members, dist.new_group())

    launch_once(body, 4)
