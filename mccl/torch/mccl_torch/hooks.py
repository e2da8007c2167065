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
class _Losses:
    """What quantizing has so far kept back from one bucket."""

    layout: list[int]
    in_sending: torch.Tensor  # of this rank's gradients
    in_sharing: torch.Tensor  # of this rank's share of their mean


class MxState:
    """The hook's format, group and memory. Each DDP model needs one of its own.

    `format` is a name from mccl_mx.h, such as "mx9", "mx6" or "mxfp8-e4m3". `process_group` is the
    one that DDP was given, or None for the default.
    """

    def __init__(self, format: str = "mx9", process_group: dist.ProcessGroup | None = None) -> None:
        load().check_mx_format(format)
        self.format = format
        self.process_group = process_group
        self._losses: dict[int, _Losses] = {}

    def _losses_of(self, bucket: dist.GradBucket, ranks: int) -> _Losses:
        # DDP reorders its buckets after the first step, and old losses then fit no longer.
        layout = [id(parameter) for parameter in bucket.parameters()]
        losses = self._losses.get(bucket.index())
        if losses is None or losses.layout != layout:
            share = -(-bucket.buffer().numel() // (ranks * _BLOCK_ELEMENTS)) * _BLOCK_ELEMENTS
            losses = _Losses(layout, _zeros(ranks * share), _zeros(share))
            self._losses[bucket.index()] = losses
        if bucket.is_last():
            self._losses = {i: kept for i, kept in self._losses.items() if i <= bucket.index()}
        return losses


def _zeros(count: int) -> torch.Tensor:
    return torch.zeros(count, dtype=torch.float32, device="cpu")


def mx_hook(state: MxState, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """Average a bucket's gradients in `state.format`, adding back what earlier steps lost."""
    gradients = bucket.buffer()
    if gradients.is_sparse or not gradients.is_cpu or not gradients.is_floating_point():
        raise TypeError(f"mccl: mx_hook takes dense real CPU gradients, not {gradients.type()}")
    backend = backend_of(state.process_group)
    if backend is None:
        raise ValueError('mccl: mx_hook needs a group whose backend is "mccl"')
    losses = state._losses_of(bucket, backend.size())
    count = gradients.numel()
    values = torch.empty_like(losses.in_sending)
    values[:count] = gradients
    values[count:] = 0

    def unpad(done: torch.futures.Future[Any]) -> torch.Tensor:
        return gradients.copy_(done.value()[0][:count])

    work = backend._mx_average(values, losses.in_sending, losses.in_sharing, state.format)
    averaged: torch.futures.Future[torch.Tensor] = work.get_future().then(unpad)
    return averaged
