"""Mistakes raise before any data moves, and leave the group usable."""

import pytest
import torch.distributed as dist
from torch import ones
from torch.distributed import ReduceOp

from ranks import cpu_backend


def freed():
    tensor = ones(4)
    tensor.untyped_storage().resize_(0)
    return tensor


VALUE_ERRORS = {
    "source 2 is not in this group": lambda: dist.broadcast(ones(4), group_src=2),
    "destination -1 is not in this group": lambda: dist.group.WORLD.send([ones(4)], -1, 0),
    "an entry for each of the 2 ranks, but has 1": lambda: dist.all_gather([ones(4)], ones(4)),
    r"shape \[5\] has 5 elements": lambda: dist.all_gather([ones(5), ones(5)], ones(4)),
    r"2 x shape \[4\] has 8": lambda: dist.all_gather_single(ones(4), ones(4)),
    r"2 x shape \[3\] has 6": lambda: dist.reduce_scatter_single(ones(3), ones(4)),
    "3 rows do not divide": lambda: dist.all_to_all_single(ones(3), ones(3)),
    r"\[5, -1\] do not add up": lambda: dist.all_to_all_single(ones(4), ones(4), [5, -1], [2, 2]),
    "cannot split a scalar": lambda: dist.all_to_all_single(ones(()), ones(())),
    "elements share memory": lambda: dist.all_reduce(ones(1).expand(4)),
    "storage has been freed": lambda: dist.all_reduce(freed()),
    "only be reduced with ReduceOp.SUM": lambda: dist.all_reduce(ones(2).to_sparse(), ReduceOp.MAX),
    "takes one entry in its list, not 2": lambda: dist.group.WORLD.send([ones(1), ones(1)], 1, 0),
    "tensors of a list must be alike": lambda: dist.group.WORLD.allreduce([ones(1), ones(2)]),
    "an output list needs 4 entries": lambda: cpu_backend().allgather(
        [[ones(1)]] * 2, [ones(1)] * 2
    ),
    "works on CPU tensors": lambda: cpu_backend().allreduce([ones(1, device="meta")]),
}
TYPE_ERRORS = {
    "BAND has no meaning for Float": lambda: dist.all_reduce(ones(4), ReduceOp.BAND),
    "AVG has no meaning for Bool": lambda: dist.all_reduce(ones(4).bool(), ReduceOp.AVG),
    "PREMUL_SUM has no meaning": lambda: dist.all_reduce(ones(4).int(), ReduceOp.PREMUL_SUM(0.5)),
    "MAX has no meaning for Complex": lambda: cpu_backend().allreduce([ones(1) * 1j], ReduceOp.MAX),
    "must have one dtype": lambda: dist.all_gather_single(ones(8).double(), ones(4)),
    "plain dense tensors": lambda: cpu_backend().send([ones(4).to_sparse()], 0, 0),
}


def test_mistakes_are_explained_and_harmless(launch_once):
    def body(job):
        # On one rank only: had a mistake reached the other, the ranks would now be out of step.
        if job.rank == 0:
            for kind, mistakes in [(ValueError, VALUE_ERRORS), (TypeError, TYPE_ERRORS)]:
                for message, mistake in mistakes.items():
                    with pytest.raises(kind, match=message):
                        mistake()
            with pytest.raises(dist.DistBackendError, match="tag"):
                dist.isend(ones(1), 1, tag=-1)
        job.check_group_works()

    launch_once(body, 2)
