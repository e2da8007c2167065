"""The DDP hook that sends gradients in an MX format."""

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from mccl_torch.hooks import MxState, mx_hook

WIDTH = 1001  # divides into neither ranks nor blocks


def hooked_model(wire, dtype=torch.float32, group=None):
    """A model whose gradient is its input."""
    network = torch.nn.Linear(WIDTH, 1, bias=False, dtype=dtype)
    model = DistributedDataParallel(network, process_group=group)
    model.register_comm_hook(MxState(wire, group), mx_hook)
    return model


def averaged(model, gradient):
    model.zero_grad()
    model(gradient).sum().backward()
    return model.module.weight.grad[0].clone()


def gradient_of(rank):
    return torch.rand(WIDTH, generator=torch.Generator().manual_seed(rank))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_all_ranks_get_the_same_bits_near_the_mean(launch, dtype):
    def body(job):
        result = averaged(hooked_model("mx9", dtype), gradient_of(job.rank).to(dtype))
        error = (result - sum(map(gradient_of, job.ranks)) / job.size).abs().max()
        assert 0 < error < 0.02
        results = [torch.empty_like(result) for _ in job.ranks]
        dist.all_gather(results, result)
        assert all(torch.equal(other, result) for other in results)

    launch(body)


@pytest.mark.parametrize("wire", ["mx4", "mxfp4", "mxfp8-e4m3"])
def test_what_quantizing_loses_is_sent_later(launch_once, wire):
    def body(job):
        model, mean = hooked_model(wire), sum(map(gradient_of, job.ranks)) / job.size
        results = torch.stack([averaged(model, gradient_of(job.rank)) for _ in range(100)])
        assert (results.mean(0) - mean).abs().max() < (results[0] - mean).abs().max() / 20

    launch_once(body)


def test_an_overflow_spoils_only_its_own_step(launch_once):
    def body(job):
        model, gradient = hooked_model("mx9"), gradient_of(job.rank)
        for _ in range(2):
            averaged(model, gradient)
        assert not averaged(model, gradient / job.rank).isfinite().any()
        assert averaged(model, gradient).isfinite().all()

    launch_once(body)


def test_an_unknown_format_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"mx7.*mx9"):
        MxState("mx7")


def test_another_backend_is_refused(launch_once):
    def body(job):
        model = hooked_model("mx9", group=dist.new_group(backend="gloo"))
        with pytest.raises(ValueError, match='backend is "mccl"'):
            averaged(model, gradient_of(job.rank))

    launch_once(body, 1)
