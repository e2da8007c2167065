"""Brings torch's record of ranks up to date after a backend has changed its members."""

from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from mccl_torch._ddp import reset_models
from mccl_torch._extension import load
from mccl_torch._group import subgroups

# The wrappers of torch's debug mode that groups have lost. Torch's hooks still point to them.
_wrappers: list[Any] = []


def _adopt(group: dist.ProcessGroup, backend: Any) -> None:
    if (outer := group._get_backend(torch.device("cpu"))) is not backend:
        _wrappers.append(outer)
    load().adopt_members(group, backend)


def renumber_default_group(backend: Any, new_ranks: dict[int, int]) -> None:
    """`new_ranks` maps the old ranks of those that stay. Other groups forget all other ranks."""
    group = distributed_c10d._get_default_group()
    tables = distributed_c10d._world.pg_group_ranks
    for other, table in list(tables.items()):
        tables[other] = {new_ranks[old]: rank for old, rank in table.items() if old in new_ranks}
    for other, own in subgroups().values():
        # A group that has lost a rank is renumbered when the program recovers it.
        if own.size() == len(tables.get(other, {})):
            own._set_global_ranks(list(tables[other]))
    tables[group] = {rank: rank for rank in range(backend.size())}
    _adopt(group, backend)
    distributed_c10d._update_default_pg(group)
    reset_models(group)


def renumber_subgroup(group: dist.ProcessGroup, backend: Any, table: dict[int, int]) -> None:
    """`table` maps ranks in the default group to the new ranks in `group`."""
    tables = distributed_c10d._world.pg_group_ranks
    if group in tables:  # The results of split_group and merge_remote_group have no entry.
        tables[group] = table
        backend._set_global_ranks(list(table))
    _adopt(group, backend)
    reset_models(group)


def groups_made() -> int:
    return int(distributed_c10d._world.group_count)


def set_groups_made(count: int) -> None:
    """Torch names a new group by this count, so all ranks of the default group need the same."""
    distributed_c10d._world.group_count = count
