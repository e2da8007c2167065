"""A script that uses every public Python name of release 0.1, and each kind of call of its backend.

It runs on two ranks. Later builds must run it as it is, so do not adapt it to a change.
"""

from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.nn.parallel import DistributedDataParallel

MX_FORMATS = "mx9 mx6 mx4 mxfp8-e4m3 mxfp8-e5m2 mxfp6-e3m2 mxfp6-e2m3 mxfp4 mxint8"


def use_reductions(rank):
    for op, dtype, expected in [
        (ReduceOp.SUM, torch.bfloat16, 9),
        (ReduceOp.PRODUCT, torch.int64, 18),
        (ReduceOp.MIN, torch.float16, 3),
        (ReduceOp.MAX, torch.uint8, 6),
        (ReduceOp.AVG, torch.float64, 4.5),
        (ReduceOp.BAND, torch.int32, 2),
        (ReduceOp.BOR, torch.int16, 7),
        (ReduceOp.BXOR, torch.int8, 5),
        (ReduceOp.PREMUL_SUM(2.0), torch.float32, 18),
    ]:
        value = torch.tensor([3 + 3 * rank], dtype=dtype)
        dist.all_reduce(value, op)
        assert value.item() == expected, op

    value = torch.tensor([rank + 1])
    dist.reduce(value, dst=1)
    assert rank == 0 or value.item() == 3
    sparse = torch.eye(2)[rank].to_sparse()
    dist.all_reduce(sparse)
    assert sparse.to_dense().tolist() == [1, 1]
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    assert future.then(lambda done: done.value()[0].item()).wait() == 2


def use_collectives(rank):
    mine = torch.tensor([10 * rank, 10 * rank + 1])
    one, two = torch.zeros(1, dtype=mine.dtype), torch.zeros_like(mine)
    halves = list(two.chunk(2))

    dist.all_gather(halves, mine[:1])
    assert two.tolist() == [0, 10]
    dist.all_gather_into_tensor(two, mine[1:])
    assert two.tolist() == [1, 11]
    dist.gather(mine[:1], halves if rank == 0 else None, dst=0)
    assert rank == 1 or two.tolist() == [0, 10]
    dist.all_to_all_single(two, mine)
    assert two.tolist() == [rank, 10 + rank]
    dist.all_to_all(halves, list((-mine).chunk(2)))
    assert two.tolist() == [-rank, -10 - rank]
    dist.scatter(one, list(mine.chunk(2)) if rank == 1 else None, src=1)
    assert one.item() == 10 + rank
    dist.reduce_scatter_tensor(one, mine)
    assert one.item() == 10 + 2 * rank
    dist.reduce_scatter(one, list(mine.chunk(2)), ReduceOp.MIN)
    assert one.item() == rank
    dist.broadcast(mine, src=1)
    assert mine.tolist() == [10, 11]

    objects = [None, None]
    dist.all_gather_object(objects, {"rank": rank})
    assert objects == [{"rank": 0}, {"rank": 1}]
    dist.barrier()
    dist.monitored_barrier()


def use_point_to_point(rank):
    value = torch.tensor([rank + 5])
    if rank == 0:
        dist.send(value, dst=1, tag=3)
    else:
        assert dist.recv(value, tag=3) == 0 and value.item() == 5
    exchange = [(dist.isend, torch.tensor([rank])), (dist.irecv, value)]
    for work in dist.batch_isend_irecv([dist.P2POp(*pair, 1 - rank) for pair in exchange]):
        work.wait()
    assert value.item() == 1 - rank


def use_hook(rank, group):
    from mccl_torch.hooks import MxState, mx_hook

    assert (MxState().format, MxState().process_group) == ("mx9", None)
    for name in MX_FORMATS.split():
        state = MxState(format=name, process_group=group)
        assert (state.format, state.process_group) == (name, group)
        network = torch.nn.Linear(4, 1, bias=False)
        model = DistributedDataParallel(network, process_group=group)
        model.register_comm_hook(state, mx_hook)
        # The gradients are 1 and 3, and every format represents those and their mean exactly.
        model(torch.full((4,), 1.0 + 2 * rank)).sum().backward()
        assert network.weight.grad.tolist() == [[2, 2, 2, 2]], name


def use_errors(rank):
    group = dist.new_group()
    try:
        dist.all_reduce(torch.ones(1 + rank), group=group)
    except dist.DistBackendError as error:
        assert f"rank {1 - rank}" in str(error)
    else:
        raise AssertionError("ranks that disagree on a size got no error")


def main():
    dist.init_process_group(
        "mccl", timeout=timedelta(seconds=60)
    )  # before any import of the package
    rank = dist.get_rank()
    assert dist.get_backend() == "mccl"
    use_reductions(rank)
    use_collectives(rank)
    use_point_to_point(rank)
    use_hook(rank, dist.new_group([0, 1], backend="cpu:mccl"))
    use_errors(rank)
    dist.barrier()

    import mccl_torch

    mccl_torch.register()
    if rank == 0:
        assert dist.shrink_group([1]).size() == 1
    dist.destroy_process_group()
    print(f"rank {rank} passed")


if __name__ == "__main__":
    main()
