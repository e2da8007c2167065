"""mccl_torch.recover, and the failed ranks in errors."""

import copy
import os
import pickle
import signal
import socket

import pytest
import torch
import torch.distributed as dist
from torch.distributed import DistBackendError
from torch.nn.parallel import DistributedDataParallel

from mccl_torch import _recover, _store, _store_calls, _subgroups, recover
from mccl_torch.hooks import MxState, mx_hook
from ranks import cpu_backend, die, eventually, raises_promptly, seconds


def lose(job, *victims, among=None):
    """The victims die, once all ranks have finished their earlier calls."""
    job.meet(f"losing {victims}", among)
    if job.rank in victims:
        die()


def check_new_groups(job):
    job.check_group_works(dist.new_group())
    last = dist.new_group([dist.get_world_size() - 1])
    assert dist.get_rank(last) == (0 if dist.get_rank() == dist.get_world_size() - 1 else -1)
    cpu_backend().monitored_barrier()


def join_through_tcp(job, server=0, backend="mccl"):
    """Rank 0 serves a store that torch makes. Any other serves one that the program passes."""
    if job.rank == server:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
            # Torch's own store shares this server, so no other test can take the port meanwhile.
            job.server = dist.TCPStore(
                "127.0.0.1",
                port,
                is_master=True,
                multi_tenant=True,
                wait_for_workers=False,
                master_listen_fd=probe.detach(),
            )
        job.store.set("port", str(port))
    port = int(job.store.get("port"))
    if server == 0:
        where = {"init_method": f"tcp://127.0.0.1:{port}"}
    else:
        where = {"store": dist.TCPStore("127.0.0.1", port)}
    dist.init_process_group(backend, rank=job.rank, world_size=job.size, **where)


def default_store():
    return dist.distributed_c10d._get_default_store()


@pytest.mark.parametrize("backend", ["mccl", "gloo"])
def test_the_default_group_shrinks_in_place(launch, backend):
    def body(job):
        job.join_as_gloo(backend)
        world = dist.group.WORLD
        lose(job, 1)
        with raises_promptly(DistBackendError):
            dist.barrier()
        assert recover() == [1]
        rank = [0, 2, 3].index(job.rank)
        assert dist.group.WORLD is world
        assert (dist.get_rank(), dist.get_world_size()) == (world.rank(), world.size()) == (rank, 3)
        assert dist.get_process_group_ranks(world) == [0, 1, 2]
        gathered, received = [None] * 3, torch.tensor(-1)
        dist.all_gather_object(gathered, job.rank)
        assert gathered == [0, 2, 3]
        sent = dist.isend(torch.tensor(job.rank), (rank + 1) % 3)
        assert dist.recv(received) == (rank - 1) % 3
        sent.wait()
        assert received == gathered[rank - 1]
        check_new_groups(job)

    launch(body, 4, killed=[1], join=False)


def test_a_sound_group_loses_nobody_and_pending_work_fails(launch_once):
    def body(job):
        pending = dist.irecv(torch.ones(1), job.left)
        job.check_group_works()
        job.meet("ready")
        assert recover() == []
        with raises_promptly(DistBackendError):
            pending.wait()
        job.check_group_works()

    launch_once(body)


@pytest.mark.parametrize("server", [0, 1])
def test_the_store_is_replaced_as_often_as_its_rank_dies(launch_once, server):
    def body(job):
        join_through_tcp(job, server)
        kept, alive = dist.new_group([2, 3]), list(job.ranks)
        for victim in (server, 1 - server):
            lose(job, victim, among=alive)
            assert recover() == [alive.index(victim)]
            alive.remove(victim)
            check_new_groups(job)
        cpu_backend(kept).monitored_barrier()
        job.meet("done", alive)

    launch_once(body, 4, killed=[0, 1], join=False)


@pytest.mark.parametrize("server", [0, 1])
def test_a_store_that_survives_keeps_its_keys(launch_once, server):
    def body(job):
        join_through_tcp(job, server)
        default_store().set("key", "kept")
        lose(job, 2)
        assert recover() == [2]
        assert default_store().check(["key"])
        job.meet("done", [0, 1])

    launch_once(body, killed=[2], join=False)


def test_a_stopped_rank_and_its_store_are_left_behind(launch_once, monkeypatch):
    monkeypatch.setattr(_store, "PROBE_TIMEOUT", seconds(0.5))

    def body(job):
        join_through_tcp(job, server=1)
        job.store.set(f"pid/{job.rank}", str(os.getpid()))
        job.meet("ready")
        if job.rank == 1:
            os.kill(os.getpid(), signal.SIGSTOP)
            with raises_promptly(DistBackendError):
                recover()
            return
        cpu_backend()._set_default_timeout(seconds(4))
        assert recover() == [1]
        cpu_backend()._set_default_timeout(seconds(60))
        check_new_groups(job)
        job.meet("done", [0, 2])
        if job.rank == 0:
            os.kill(int(job.store.get("pid/1")), signal.SIGCONT)

    launch_once(body, join=False)


@pytest.mark.parametrize("death", [False, True])
def test_a_silent_store_does_not_hold_new_group_for_ever(launch_once, monkeypatch, death):
    monkeypatch.setattr(_store_calls, "STALL_SECONDS", 0.2)

    def body(job):
        join_through_tcp(job)
        job.store.set(f"pid/{job.rank}", str(os.getpid()))
        server = int(job.store.get("pid/0"))
        lose(job, *[2] * death)
        if job.rank == 1:
            eventually(lambda: cpu_backend()._dead_ranks() == [2] * death)
            os.kill(server, signal.SIGSTOP)
            kind, timeout = (DistBackendError, None) if death else (dist.DistStoreError, seconds(1))
            with raises_promptly(kind, "torch's store"):
                dist.new_group([0, 1], timeout)
            os.kill(server, signal.SIGCONT)
        job.meet("resumed", [0, 1])

    launch_once(body, killed=[2] * death, join=False)


@pytest.mark.parametrize(
    "form", ["{}-{}", '"{}-{}"', "{}:{}", "{} {}", "{}\u2013{}", "{:#x}..{:#X}"]
)
def test_a_new_store_keeps_to_the_port_range(monkeypatch, form):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setenv("MCCL_PORT_RANGE", form.format(port - 20, port))
        with _store._listen("127.0.0.1") as listener:
            assert port - 20 <= listener.getsockname()[1] < port


@pytest.mark.parametrize("first", ["default", "subgroup"])
def test_subgroups_follow_the_new_numbers(launch_once, first):
    def body(job):
        hit, spared = dist.new_group([1, 2, 3]), dist.new_group([2, 3])
        other = dist.new_group([0, 3], backend="gloo")
        lose(job, 1)
        if first == "default":
            assert recover() == [1]
        assert recover(hit) == ([] if job.rank == 0 else [0])
        if first == "subgroup":
            assert job.rank == 0 or dist.get_process_group_ranks(hit) == [2, 3]
            assert recover() == [1]
        for group, members in (hit, [2, 3]), (spared, [2, 3]), (other, [0, 3]):
            if job.rank in members:
                assert dist.get_rank(group) == members.index(job.rank)
                assert dist.get_world_size(group) == 2
                tensor = torch.tensor(job.rank)
                dist.broadcast(tensor, 2, group)
                assert tensor == 3
                if group is other:
                    job.outlast_gloo(members)
                dist.destroy_process_group(group)

    launch_once(body, 4, killed=[1])


def test_ranks_that_wait_in_sound_subgroups_come_to_the_recovery(launch_once, monkeypatch):
    monkeypatch.setattr(_subgroups, "PATIENCE_SECONDS", 0.1)

    def body(job):
        chain = {rank: dist.new_group([rank, rank + 1]) for rank in range(3)}
        lose(job, 0)
        # Each rank waits for the one before it, which has an error instead.
        with raises_promptly(DistBackendError):
            dist.barrier(chain[job.rank - 1])
        assert recover() == [0]
        for rank in (1, 2):
            if job.rank in (rank, rank + 1):
                assert dist.get_process_group_ranks(chain[rank]) == [rank - 1, rank]
                job.check_group_works(chain[rank])
        assert recover(chain[0], majority=False) == ([0] if job.rank == 1 else [])

    launch_once(body, 4, killed=[0])


@pytest.mark.parametrize("waiter", [0, 1])
def test_a_rank_that_waits_in_new_group_comes_to_the_recovery(launch_once, monkeypatch, waiter):
    monkeypatch.setattr(_subgroups, "PATIENCE_SECONDS", 0.1)

    def body(job):
        lose(job, 2)
        eventually(cpu_backend()._dead_ranks)
        if job.rank == waiter:
            with raises_promptly(DistBackendError, f"rank {1 - waiter} waits in") as caught:
                dist.new_group([0, 1])
            assert caught.value.failed_ranks == [2]
        assert recover() == [2]
        check_new_groups(job)

    launch_once(body, killed=[2])


def test_a_recovery_that_failed_interrupts_no_later_group(launch_once, monkeypatch):
    monkeypatch.setattr(_subgroups, "PATIENCE_SECONDS", 0)

    def body(job):
        lose(job, 1, 3)
        if job.rank == 2:
            eventually(lambda: _store.recovering_rank(cpu_backend()) == 0)
        with raises_promptly(DistBackendError, "not a majority"):
            recover()
        job.meet("refused", [0, 2])
        job.check_group_works(dist.new_group([0, 2]))

    launch_once(body, 4, killed=[1, 3])


def test_a_subgroup_forgets_a_call_that_only_some_ranks_made(launch_once):
    def body(job):
        pair = dist.new_group([1, 2])
        lose(job, 0)
        if job.rank == 1:
            dist.all_reduce(torch.ones(5), group=pair, async_op=True)
        assert recover() == [0]
        job.check_group_works(pair)

    launch_once(body, killed=[0])


def test_half_of_the_ranks_go_on_only_if_asked_to(launch_once):
    def body(job):
        lose(job, 0, 2)
        with raises_promptly(DistBackendError, "not a majority.*majority=False") as caught:
            recover()
        assert caught.value.failed_ranks == [0, 2]
        assert (dist.get_rank(), dist.get_world_size()) == (job.rank, 4)
        assert recover(majority=False) == [0, 2]
        job.check_group_works()

    launch_once(body, 4, killed=[0, 2])


def test_a_rank_that_dies_after_the_agreement_is_listed_too(launch_once):
    def body(job):
        lose(job, 0)
        if job.rank == 3:
            cpu_backend()._agree_on_failed()
            die()
        assert recover() == [0, 3]
        assert dist.get_rank() == [1, 2, 4].index(job.rank)
        job.check_group_works()

    launch_once(body, 5, killed=[0, 3])


def test_a_rank_that_dies_after_the_shrink_fails_the_next_call(launch_once, monkeypatch):
    def body(job):
        join_through_tcp(job)
        lose(job, 0)
        if job.rank == 1:
            monkeypatch.setattr(_recover, "_all_gather", lambda *_: die())
        assert recover() == [0]
        with raises_promptly(DistBackendError):
            dist.barrier()
        assert recover() == [0]
        check_new_groups(job)
        job.meet("done", [2, 3])

    launch_once(body, 4, killed=[0, 1], join=False)


@pytest.mark.parametrize("victim", [0, 1])
def test_new_groups_work_after_one_that_only_some_ranks_began(launch_once, victim):
    def body(job):
        join_through_tcp(job)
        lose(job, victim)
        if job.rank == 2:
            with raises_promptly(DistBackendError) as caught:
                dist.new_group()
            assert caught.value.failed_ranks == [victim]
        recover()
        check_new_groups(job)
        job.meet("done", [1 - victim, 2])

    launch_once(body, killed=[victim], join=False)


@pytest.mark.parametrize("variant", ["plain", "unused parameters", "mx", "debug"])
def test_a_ddp_model_goes_on_after_a_failed_backward_pass(launch_once, variant):
    def step(model, value):
        model.zero_grad()
        model(torch.full((1, 100), float(value))).sum().backward()

    def body(job):
        if variant == "debug":
            dist.set_debug_level(dist.DebugLevel.DETAIL)
        job.join()
        layer = torch.nn.Linear(100, 1)
        model = DistributedDataParallel(layer, find_unused_parameters="unused" in variant)
        if variant == "mx":
            model.register_comm_hook(MxState(), mx_hook)
        for _ in range(2):
            step(model, 1)
        lose(job, 0)
        with raises_promptly(RuntimeError) as caught:
            step(model, 1)
        if variant in ("plain", "unused parameters"):
            assert caught.value.failed_ranks == [0]
        assert recover() == [0]
        for trained in (model, model, model, DistributedDataParallel(copy.deepcopy(layer))):
            step(trained, job.rank)
            assert trained.module.weight.grad.eq(1.5).all()

    launch_once(body, killed=[0], join=False)


def test_errors_carry_the_dead_rank_on_every_path(launch):
    def body(job):
        group, tensor = dist.new_group([1, 2]), torch.ones(1)
        waits = []
        if job.rank != 2:
            works = [dist.all_reduce(tensor.clone(), async_op=True) for _ in range(2)]
            waits = [works[0].wait, works[1].get_future().wait, dist.irecv(tensor.clone(), 2).wait]
        lose(job, 2)
        name = dist.group.WORLD.group_name
        for call in (
            *waits,
            dist.barrier,
            lambda: dist.all_reduce(tensor, async_op=True).wait(),
            lambda: torch.ops.mccl.all_reduce_(tensor, name),
            cpu_backend().monitored_barrier,
        ):
            with raises_promptly(DistBackendError) as caught:
                call()
            assert caught.value.failed_ranks == [2]
        assert pickle.loads(pickle.dumps(caught.value)).failed_ranks == [2]
        if job.rank == 1:
            with raises_promptly(DistBackendError) as caught:
                dist.barrier(group)
            assert caught.value.failed_ranks == [1]
        job.meet("seen", [0, 1])

    launch(body, killed=[2])


def test_errors_carry_every_known_death(launch_once):
    def body(job):
        for count, victim in enumerate((1, 3), 1):
            lose(job, victim, among=[0, 2, 3])
            eventually(lambda count=count: len(cpu_backend()._dead_ranks()) == count)
        with raises_promptly(DistBackendError) as caught:
            dist.barrier()
        assert caught.value.failed_ranks == [1, 3]
        with raises_promptly(DistBackendError, "dead rank: rank 3 ") as caught:
            dist.new_group([0, 2, 3])
        assert caught.value.failed_ranks == [1, 3]
        job.meet("seen", [0, 2])

    launch_once(body, 4, killed=[1, 3])


def test_an_error_without_a_death_has_no_failed_ranks(launch_once):
    def body(job):
        with raises_promptly(DistBackendError) as caught:
            dist.all_reduce(torch.ones(1 + job.rank))
        assert caught.value.failed_ranks == []
        assert recover() == []
        job.check_group_works()

    launch_once(body, 2)


def test_recover_refuses_what_it_cannot_shrink(launch_once):
    def body(job):
        with pytest.raises(ValueError, match="not been initialized"):
            recover()
        job.join()
        with pytest.raises(TypeError, match="takes a process group, not str"):
            recover("default")
        with pytest.raises(ValueError, match='only backend is "mccl", not gloo'):
            recover(dist.new_group(backend="gloo"))
        with pytest.raises(ValueError, match="not gloo and mccl"):
            recover(dist.new_group(backend="cpu:mccl,cuda:gloo"))
        group = dist.new_group()
        dist.destroy_process_group(group)
        with pytest.raises(DistBackendError, match="was destroyed"):
            recover(group)

    launch_once(body, 1, join=False)
