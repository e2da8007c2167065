"""Making and ending process groups."""

import contextlib
import operator
import os
import signal
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

from mccl_torch import _connect, _group, _rendezvous, recover
from ranks import cpu_backend, die, eventually, raises_promptly, seconds


def test_subgroups_and_splits(launch):
    def body(job):
        group = dist.new_group([1, 3])
        if job.rank in (1, 3):
            job.check_group_works(group)
        members = list(job.ranks)[job.rank % 2 :: 2]
        half = dist.group.WORLD.split_group(members, group_name="half")
        tensor = torch.tensor([job.rank])
        half.allreduce([tensor]).wait()
        assert tensor == sum(members)
        half.shutdown()

    launch(body, 4)


def test_two_jobs_merge_into_one_group(launch_once):
    def body(job):
        own = dist.PrefixStore(str(job.rank // 2), job.store)
        dist.init_process_group("mccl", store=own, rank=job.rank % 2, world_size=2)
        common = dist.PrefixStore("merge", job.store)
        merged = dist.group.WORLD.merge_remote_group(common, 4, seconds(50), "merged", "of both")
        assert (merged.size(), merged.group_name, merged.group_desc) == (4, "merged", "of both")
        assert cpu_backend(merged).options._timeout == seconds(50)
        gathered = [torch.tensor(-1) for _ in job.ranks]
        merged.allgather([gathered], [torch.tensor(job.rank)]).wait()
        assert sorted(gathered) == [0, 1, 2, 3] and gathered[merged.rank()] == job.rank
        job.check_group_works()
        job.meet("merged")
        if job.rank == 0:
            die()
        assert recover(merged) == [gathered.index(0)]
        total = torch.tensor(job.rank)
        merged.allreduce([total]).wait()
        assert (merged.size(), total) == (3, 6)

    launch_once(body, 4, killed=[0], join=False)


def test_a_suspension_does_not_count_against_start_up(launch_once):
    def body(job):
        job.store.set(f"pid/{job.rank}", str(os.getpid()))
        job.meet("ready")
        if job.rank == 2:
            others = [int(job.store.get(f"pid/{rank}")) for rank in (0, 1)]
            for pause, number in (0.5, signal.SIGSTOP), (5.5, signal.SIGCONT):
                time.sleep(pause)
                for pid in others:
                    os.kill(pid, number)
            time.sleep(0.3)
        job.join(timeout=seconds(5))
        job.check_group_works()

    launch_once(body, join=False)


def test_groups_progress_apart(launch):
    def body(job):
        groups, tensors = [dist.new_group(), dist.new_group()], [torch.ones(1), torch.ones(2)]
        order = (0, 1) if job.rank % 2 else (1, 0)
        for work in [dist.all_reduce(tensors[i], group=groups[i], async_op=True) for i in order]:
            work.wait()
        assert torch.cat(tensors).tolist() == [job.size] * 3

    launch(body)


def resources():
    return [len(list(Path("/proc/self", kind).iterdir())) for kind in ("fd", "task")]


@contextlib.contextmanager
def no_more_resources():
    """Fewer is fine, because the default group's rendezvous may still be open at first."""
    before = resources()
    yield
    eventually(lambda: all(map(operator.le, resources(), before)))


@pytest.mark.parametrize("backend", ["mccl", "gloo"])
def test_many_groups_add_no_threads_or_descriptors(launch, backend):
    def body(job):
        job.join_as_gloo(backend)
        job.check_group_works()
        half = [0, 1] if job.rank < 2 else [2, 3]
        with no_more_resources():
            groups = [dist.new_group() for _ in range(20)]
            groups += [dist.new_group(half, use_local_synchronization=True) for _ in range(20)]
            groups += init_device_mesh("cpu", (2, 2)).get_all_groups()
            groups += [dist.new_group(backend="gloo"), dist.new_subgroups(1)[0]]
            for group in groups:
                job.check_group_works(group)

    launch(body, 4, join=False)


def test_groups_share_the_context_of_a_subgroup_if_the_default_group_is_not_mccls(launch_once):
    def body(job):
        job.join("gloo")
        job.check_group_works(dist.new_group(backend="mccl"))
        with no_more_resources():
            job.check_group_works(dist.new_group(backend="mccl"))

    launch_once(body, join=False)


def test_groups_share_the_context_of_a_shrunk_group(launch_once):
    def body(job):
        if job.rank != 2:
            job.check_group_works(dist.shrink_group([2]))
            with no_more_resources():
                job.check_group_works(dist.new_group())
        job.meet("done")

    launch_once(body)


@pytest.mark.parametrize("when", ["before", "meanwhile"])
def test_a_group_starts_by_itself_if_one_rank_cannot_use_the_parent(launch, monkeypatch, when):
    def body(job):
        def abort_and_connect(*arguments):
            cpu_backend().abort()
            return _connect.connect(*arguments)

        job.meet("ready")
        if job.rank == 1 and when == "before":
            cpu_backend().abort()
        elif job.rank == 1:
            monkeypatch.setattr(_group, "connect", abort_and_connect)
        job.check_group_works(dist.new_group())

    launch(body)


def test_a_group_is_made_while_its_parent_has_work_pending(launch):
    def body(job):
        large, stray, total = torch.full((1 << 22,), job.rank), torch.zeros(1), torch.ones(1)
        works = [dist.isend(large, job.right, tag=1), dist.irecv(stray, tag=0)]
        if job.rank == 0:
            works.append(dist.all_reduce(total, async_op=True))
        job.check_group_works(dist.new_group())
        if job.rank > 0:
            dist.all_reduce(total)
        arrived = torch.empty_like(large)
        dist.recv(arrived, job.left, tag=1)
        dist.send(torch.full((1,), 7.0), job.right, tag=0)
        for work in works:
            work.wait()
        assert arrived.eq(job.left).all()
        assert (stray, total) == (7, job.size)

    launch(body)


def test_a_group_outlives_the_ranks_outside_it(launch):
    def body(job):
        pair = dist.new_group([0, 1])
        job.meet("made")
        if job.rank == 2:
            die()
        with raises_promptly(dist.DistBackendError, "rank 2 "):
            dist.barrier()
        job.check_group_works(pair)

    launch(body, killed=[2])


def test_ranks_that_are_threads_of_one_process_make_a_group(launch_once):
    def body(job):
        def be_rank(rank):
            backend, total = _group.join(store, rank, 2, seconds(30), "threads"), torch.ones(1)
            backend.allreduce([total]).wait()
            return total.item()

        store = dist.HashStore()
        with ThreadPoolExecutor(2) as threads:
            assert list(threads.map(be_rank, range(2))) == [2, 2]

    launch_once(body, 1)


def test_groups_leave_nothing_behind(launch):
    def body(job):
        kept = []
        with no_more_resources():
            for _ in range(20):
                kept.append(dist.new_group())
                job.check_group_works(kept[-1])
                dist.destroy_process_group(kept[-1])
        with pytest.raises(dist.DistBackendError, match="was destroyed"):
            kept[0].allreduce([torch.ones(1)])

    launch(body)


def test_destroy_finishes_queued_collectives(launch):
    def body(job):
        tensor = torch.ones(500_000, 2)[:, 0]
        dist.all_reduce(tensor, async_op=True)
        dist.destroy_process_group()
        assert (tensor == job.size).all()

    launch(body)


def test_destroy_ends_a_receive_that_nobody_answers(launch):
    def body(job):
        future = dist.irecv(torch.ones(1), job.left).get_future()
        job.meet("posted")
        with raises_promptly(dist.DistBackendError):
            dist.destroy_process_group()
            future.wait()

    launch(body)


def test_the_same_store_serves_one_group_after_another(launch_once):
    def body(job):
        for late in job.ranks:
            time.sleep(0.2 if job.rank == late else 0)
            job.join()
            job.check_group_works()
            dist.destroy_process_group()

    launch_once(body, join=False)


def test_start_up_ignores_what_a_failed_attempt_left_in_the_store(launch_once):
    def body(job):
        if job.rank == 1:
            with pytest.raises(dist.DistStoreError):
                job.join(timeout=seconds(0.1))
            dist.distributed_c10d._world.group_count = 0  # as in a process that was started anew
        job.meet("failed")
        time.sleep(0.5 if job.rank == 1 else 0)
        job.join()
        job.check_group_works()

    launch_once(body, join=False)


@pytest.mark.parametrize("absent", [0, 2])
def test_start_up_names_the_absent_rank(launch_once, absent):
    def body(job):
        job.meet("ready")
        if job.rank != absent:
            with raises_promptly(dist.DistStoreError, f"rank {absent} of 3 did not join"):
                job.join(timeout=seconds(2))

    launch_once(body, join=False)


def test_a_bad_setting_on_rank_0_fails_every_rank(launch_once, monkeypatch):
    def body(job):
        if job.rank == 0:
            monkeypatch.setenv("MCCL_TRANSPORT", "upd")
        with raises_promptly(dist.DistBackendError, "did you mean udp"):
            job.join()

    launch_once(body, join=False)


@pytest.mark.parametrize(("hosts", "key", "warns"), [(1, False, 0), (3, False, 1), (3, True, 0)])
def test_one_warning_for_hosts_without_a_key(launch_once, monkeypatch, tmp_path, hosts, key, warns):
    if key:
        make_key(monkeypatch, tmp_path / "key", "ab")

    def body(job):
        monkeypatch.setattr(_rendezvous, "_this_host", lambda: f"host {job.rank % hosts}")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            job.join()
            dist.new_group([1, 2])
        total = torch.tensor([sum("MCCL_KEY_FILE" in str(found.message) for found in caught)])
        dist.all_reduce(total)
        assert total == warns

    launch_once(body, join=False)


def test_ranks_with_different_keys_do_not_start(launch_once, monkeypatch, tmp_path):
    def body(job):
        make_key(monkeypatch, tmp_path / f"key{job.rank}", f"a{job.rank}")
        with raises_promptly(dist.DistBackendError, "MCCL_KEY_FILE"):
            job.join(timeout=seconds(2))

    launch_once(body, 2, join=False)


def make_key(monkeypatch, path, byte):
    path.touch(0o600)
    path.write_text(byte * 32 + "\n")
    monkeypatch.setenv("MCCL_KEY_FILE", str(path))
