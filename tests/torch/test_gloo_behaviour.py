"""What programs that were written for Gloo expect of any CPU backend."""

import pickle
import time

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

from mccl_torch import recover
from ranks import cpu_backend, die, raises_promptly, seconds

needs_recorder = pytest.mark.skipif(
    torch.__version__ < "2.14", reason="an older torch keeps its flight recorder to itself"
)


def recorded_calls():
    return pickle.loads(torch._C._distributed_c10d._dump_fr_trace()).get("entries", [])


def test_a_blocking_call_of_the_group_returns_finished_work(launch_once):
    def body(job):
        options, tensor = dist.AllreduceOptions(), torch.ones(2)
        options.asyncOp = False
        work = dist.group.WORLD.allreduce([tensor], options)
        assert tensor.tolist() == [job.size] * 2
        assert work.is_completed()
        assert work.wait()
        assert work.result()[0] is tensor
        assert work.get_future().wait()[0] is tensor
        assert dist.all_reduce(tensor) is None

    launch_once(body, 2)


@pytest.mark.parametrize("backend", ["mccl", "gloo"])
def test_lists_of_several_tensors_give_gloos_results(launch_once, backend):
    def body(job):
        job.join(backend)
        group = cpu_backend()

        def mine():
            return [torch.tensor([1.0, -1.0]) * (1 + 2 * job.rank + i) for i in range(2)]

        for op, expected in [
            (ReduceOp.SUM, [10, -10]),
            (ReduceOp.PRODUCT, [24, 24]),
            (ReduceOp.MAX, [4, -1]),
        ]:
            tensors = mine()
            group.allreduce(tensors, op).wait()
            assert [tensor.tolist() for tensor in tensors] == [expected] * 2

        tensors = [tensor.to_sparse() for tensor in mine()]
        work = group.allreduce(tensors)
        work.wait()
        assert [tensor.to_dense().tolist() for tensor in work.result()] == [[10, -10]] * 2

        tensors, options = mine(), dist.BroadcastOptions()
        options.rootRank, options.rootTensor = 1, 1
        group.broadcast(tensors, options).wait()
        assert [tensor.tolist() for tensor in tensors] == [[4, -4]] * 2

        outputs = [[torch.zeros(2) for _ in range(4)] for _ in range(2)]
        group.allgather(outputs, mine()).wait()
        assert [[tensor[0] for tensor in each] for each in outputs] == [[1, 2, 3, 4]] * 2
        job.outlast_gloo()

    launch_once(body, 2, join=False)


def test_sends_and_receives_that_nobody_awaits_outlast_the_timeout(launch):
    def body(job):
        large, stop = torch.full((2_000_000,), job.rank + 1.0), torch.zeros(1)
        cpu_backend()._set_default_timeout(seconds(0.2))
        if job.rank == 0:
            works = [dist.isend(large, 1), dist.irecv(stop, 1), dist.irecv(torch.ones(1), tag=1)]
            time.sleep(0.8)
            assert not any(work.is_completed() for work in works)
        job.meet("waited")
        cpu_backend()._set_default_timeout(seconds(60))
        job.check_group_works()
        if job.rank == 0:
            assert all(work.wait() for work in works)
            assert stop == 5
        else:
            dist.recv(large, 0)
            dist.send(stop + 5, 0)
            dist.send(stop, 0, tag=1)
            assert (large == 1).all()

    launch(body, 2)


def test_a_wait_may_be_longer_than_the_groups_timeout(launch_once):
    def body(job):
        if job.rank == 0:
            cpu_backend()._set_default_timeout(seconds(0.2))
        job.meet("set")
        if job.rank == 0:
            assert dist.irecv(torch.zeros(1), 1).wait(seconds(60))
        else:
            time.sleep(0.8)
            dist.send(torch.ones(1), 0)

    launch_once(body, 2)


@pytest.mark.parametrize("through_future", [False, True])
def test_the_timeout_of_a_receive_starts_when_it_is_awaited(launch_once, through_future):
    def body(job):
        if job.rank == 0:
            cpu_backend()._set_default_timeout(seconds(0.5))
            work = dist.irecv(torch.zeros(1), 1)
            time.sleep(0.8)
            start = time.monotonic()
            with raises_promptly(dist.DistBackendError, " Timed out .*recv from rank 1"):
                (work.get_future() if through_future else work).wait()
            assert time.monotonic() - start > 0.25
        job.meet("seen")

    launch_once(body, 2)


def test_a_long_wait_for_a_receive_still_ends_when_the_sender_dies(launch_once):
    def body(job):
        job.meet("ready")
        if job.rank == 1:
            die()
        with raises_promptly(dist.DistBackendError, "rank 1 "):
            dist.irecv(torch.zeros(1), 1).wait(seconds(600))

    launch_once(body, 2, killed=[1])


def test_every_timeout_says_timed_out(launch_once):
    def body(job):
        group = dist.new_group()
        cpu_backend(group)._set_default_timeout(seconds(0.2))
        assert cpu_backend(group).options._timeout == seconds(0.2)
        if job.rank == 0:
            with raises_promptly(dist.DistBackendError, " Timed out "):
                dist.barrier(async_op=True).wait(seconds(0.1))
            with raises_promptly(dist.DistBackendError, " Timed out .*rank 1 "):
                dist.barrier(group)
            with raises_promptly(dist.DistStoreError, " Timed out .*rank 1 "):
                dist.new_group(timeout=seconds(0.1))
        job.meet("seen")

    launch_once(body, 2)


@needs_recorder
def test_the_flight_recorder_shows_which_call_is_unfinished(launch_once):
    def body(job):
        job.join_as_gloo()
        group = dist.new_group([1, 2], group_desc="pair")
        if job.rank == 2:
            job.meet("looked", [1, 2])
        if job.rank > 0:
            work = dist.all_reduce(torch.ones(5, 7), group=group, async_op=True)
        if job.rank == 1:
            (entry,) = recorded_calls()
            assert (entry["input_sizes"], entry["retired"]) == ([[5, 7]], False)
            assert entry["process_group"] == (group.group_name, "pair")
            assert "body" in [frame["name"] for frame in entry["frames"]]
            job.meet("looked", [1, 2])
        if job.rank > 0:
            work.wait()
            dist.barrier(group)
            calls = [(entry["collective_seq_id"], entry["retired"]) for entry in recorded_calls()]
            assert calls == [(1, True), (2, True)]
            if torch.__version__ >= "2.16":
                assert {entry["state"] for entry in recorded_calls()} == {"completed"}
            groups = pickle.loads(torch._C._distributed_c10d._dump_fr_trace())["pg_config"]
            assert groups[group.group_name]["ranks"] == "[1, 2]"

    launch_once(body, join=False)


@needs_recorder
def test_the_flight_recorder_shows_the_new_ranks_after_a_recovery(launch_once):
    def body(job):
        job.join_as_gloo()
        intact, broken = dist.new_group([2, 3]), dist.new_group([1, 2, 3])
        groups = [dist.group.WORLD, intact, broken]
        for group in groups:
            if dist.get_rank(group) >= 0:
                job.check_group_works(group)
        job.meet("recorded")
        if job.rank == 1:
            die()
        assert recover() == [1]
        job.check_group_works()
        if job.rank > 1:
            recover(broken)
            job.check_group_works(intact)
            job.check_group_works(broken)
            shown = pickle.loads(torch._C._distributed_c10d._dump_fr_trace())["pg_config"]
            ranks = [shown[group.group_name]["ranks"] for group in groups]
            assert ranks == ["[0, 1, 2]", "[1, 2]", "[1, 2]"]
        job.meet("looked", [0, 2, 3])

    launch_once(body, 4, killed=[1], join=False)


@needs_recorder
@pytest.mark.parametrize(("size", "entries"), [(None, 0), ("100", 1)])
def test_a_group_named_mccl_is_recorded_on_request(launch_once, monkeypatch, size, entries):
    if size:
        monkeypatch.setenv("TORCH_FR_BUFFER_SIZE", size)

    def body(job):
        job.check_group_works()
        assert len(recorded_calls()) == entries
        assert size or not getattr(dist.distributed_c10d._world, "pg_flight_recorder_hooks", None)

    launch_once(body, 2)
