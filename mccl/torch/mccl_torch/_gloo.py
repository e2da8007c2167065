"""Gives MCCL to programs that ask for Gloo, if MCCL_REPLACE_GLOO is set.

Torch, and frameworks such as vLLM, make a Gloo backend by calling the class ProcessGroupGloo. This
module puts a subclass in its place, whose constructor returns MCCL's backend instead.

It is imported while torch is, perhaps on behalf of another module of this package. So it imports
the modules that make groups only inside functions.
"""

from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d
from torch.distributed.constants import default_pg_timeout

from mccl_torch._real_gloo import RealGloo

if TYPE_CHECKING:
    from abc import ABCMeta as _PybindType
else:
    _PybindType = type(dist.ProcessGroupGloo)


class _ReplacementType(_PybindType):
    """Makes `isinstance(backend, ProcessGroupGloo)` true for Gloo and for its replacement."""

    def __instancecheck__(cls, instance: object) -> bool:
        if cls is not ProcessGroupGloo:
            return super().__instancecheck__(instance)
        return isinstance(instance, RealGloo) or hasattr(instance, "_replaces_gloo")

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        # A program's own subclass relies on Gloo's implementation, so it keeps that.
        construct = _construct if cls is ProcessGroupGloo else super().__call__
        return construct(*arguments, **keywords)


class ProcessGroupGloo(RealGloo, metaclass=_ReplacementType):
    """Takes the arguments of torch's ProcessGroupGloo, and returns an MCCL backend."""


def _construct(
    store: dist.Store,
    rank: int,
    size: int,
    timeout: Any = default_pg_timeout,
    enable_reconfigure: bool = False,
    *,
    options: Any = None,
) -> Any:
    from mccl_torch._group import join, make_unconnected

    if isinstance(timeout, RealGloo._Options):  # Gloo's other constructor has them in this place.
        options = timeout
    if options is None:
        options = RealGloo._Options()
        # Like torch's own bindings, this takes a number of seconds too.
        options._timeout = timeout if isinstance(timeout, timedelta) else timedelta(seconds=timeout)
    unconnected = enable_reconfigure or getattr(options, "enable_reconfigure", False)
    make = make_unconnected if unconnected else join
    name = options.group_name or "gloo"
    return make(store, rank, size, options._timeout, name, options.global_ranks_in_group, options)


def _create_for_torch(request: Any, _backend_options: object) -> Any:
    """Unlike the constructor, this learns the group's name and members, which errors then show."""
    from mccl_torch._group import create

    return create(request, RealGloo._Options())


def replace_gloo() -> None:
    for module in (torch._C._distributed_c10d, distributed_c10d, dist):
        vars(module)["ProcessGroupGloo"] = ProcessGroupGloo
    # Newer versions of torch look Gloo up among the registered backends.
    if hasattr(distributed_c10d, "_create_gloo_process_group"):
        dist.Backend.register_backend(
            "gloo",
            _create_for_torch,
            extended_api=True,
            devices=dist.Backend.backend_capability["gloo"],
            _backend_type=dist.ProcessGroup.BackendType.GLOO,
        )
