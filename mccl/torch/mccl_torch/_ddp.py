"""Adapts DistributedDataParallel to MCCL's groups.

If a group's backend type is GLOO, DDP's logger casts that backend to the C++ class ProcessGroupGloo
without a check, and reads its number of threads. With MCCL's backend, that read could crash.
Torch gives that type to a group that replaces Gloo, and to any CPU group made by shrink_group. So
while DDP sets up its logger, the group's entry for that type is a real Gloo that never connects.

A failed backward pass leaves a model in mid-reduction, with the old number of ranks as its divisor.
So the models are tracked, and reset when their group changes its members.
"""

import contextlib
import functools
import weakref
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from mccl_torch._extension import load
from mccl_torch._real_gloo import create_unconnected

_models: weakref.WeakSet[DistributedDataParallel] = weakref.WeakSet()


def _is_mccl_typed_as_gloo(group: dist.ProcessGroup) -> bool:
    devices = group._device_types if group.name() == "gloo" else []
    return any(group._get_backend(device).name() == "mccl" for device in devices)


@contextlib.contextmanager
def _real_gloo_in(group: dist.ProcessGroup) -> Iterator[None]:
    exchange = load().exchange_gloo_typed_backend
    backend = exchange(group, create_unconnected(group))
    try:
        yield
    finally:
        exchange(group, backend)


@functools.cache
def patch_ddp() -> None:
    """Call this before the first group is made. It does not change DDP on any other group."""
    set_up = DistributedDataParallel._ddp_init_helper

    @functools.wraps(set_up)
    def set_up_safely(model: DistributedDataParallel, *arguments: Any, **keywords: Any) -> Any:
        group = model.process_group
        with _real_gloo_in(group) if _is_mccl_typed_as_gloo(group) else contextlib.nullcontext():
            result = set_up(model, *arguments, **keywords)
        _models.add(model)
        return result

    DistributedDataParallel._ddp_init_helper = set_up_safely  # type: ignore[method-assign,assignment,unused-ignore]


def reset_models(group: dist.ProcessGroup) -> None:
    for model in list(_models):
        if model.process_group is group:
            model._update_process_group(group)
