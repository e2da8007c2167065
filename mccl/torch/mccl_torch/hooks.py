"""A DDP communication hook that sends gradients in a microscaling (MX) format.

model.register_comm_hook(MxState("mx9"), mx_hook)
"""

import dataclasses
from typing import Any

import torch
import torch.distributed as dist

from mccl_torch._extension import load
from mccl_torch._group import backend_of

__all__ = ["MxState", "mx_hook"]

# Each rank's share of a bucket is padded to whole blocks, which no format makes longer than this.
_BLOCK_ELEMENTS = 32


@dataclasses.dataclass
class _Residuals:
    """The quantization error of one bucket, which the next step adds back."""

    layout: list[int]
    of_gradients: torch.Tensor  # this rank's own
    of_mean: torch.Tensor  # this rank's block of the mean over all ranks


class MxState:
    """The hook's format, group and memory. Each DDP model needs one of its own.

    `format` is a name from mccl_mx.h, such as "mx9", "mx6" or "mxfp8-e4m3". `process_group` is the
    one that DDP was given, or None for the default.
    """

    def __init__(self, format: str = "mx9", process_group: dist.ProcessGroup | None = None) -> None:
        load().check_mx_format(format)
        self.format = format
        self.process_group = process_group
        self._residuals: dict[int, _Residuals] = {}

    def _residuals_of(self, bucket: dist.GradBucket, ranks: int) -> _Residuals:
        # The old residuals no longer fit once DDP has reordered its buckets, as it does after the
        # first step, or once the group has changed its size.
        layout = [ranks, *map(id, bucket.parameters())]
        residuals = self._residuals.get(bucket.index())
        if residuals is None or residuals.layout != layout:
            share = -(-bucket.buffer().numel() // (ranks * _BLOCK_ELEMENTS)) * _BLOCK_ELEMENTS
            residuals = _Residuals(layout, _zeros(ranks * share), _zeros(share))
            self._residuals[bucket.index()] = residuals
        if bucket.is_last():
            self._residuals = {
                i: kept for i, kept in self._residuals.items() if i <= bucket.index()
            }
        return residuals


def _zeros(count: int) -> torch.Tensor:
    return torch.zeros(count, dtype=torch.float32, device="cpu")


def mx_hook(state: MxState, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """Average a bucket's gradients in `state.format`, with error feedback."""
    gradients = bucket.buffer()
    if gradients.is_sparse or not gradients.is_cpu or not gradients.is_floating_point():
        raise TypeError(f"mccl: mx_hook takes dense real CPU gradients, not {gradients.type()}")
    backend = backend_of(state.process_group)
    if backend is None:
        raise ValueError('mccl: mx_hook needs a group whose backend is "mccl"')
    residuals = state._residuals_of(bucket, backend.size())
    count = gradients.numel()
    values = torch.empty_like(residuals.of_gradients)
    values[:count] = gradients
    values[count:] = 0

    def unpad(done: torch.futures.Future[Any]) -> torch.Tensor:
        return gradients.copy_(done.value()[0][:count])

    work = backend._mx_average(values, residuals.of_gradients, residuals.of_mean, state.format)
    averaged: torch.futures.Future[torch.Tensor] = work.get_future().then(unpad)
    return averaged
