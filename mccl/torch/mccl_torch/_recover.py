"""The body of mccl_torch.recover. It does not depend on torch's store, which may be lost."""

import contextlib
import functools
import json
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from mccl_torch import _store, _subgroups, _tables
from mccl_torch._group import backend_error, backend_of


def _backend_to_recover(group: dist.ProcessGroup) -> Any:
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(f"mccl: recover takes a process group, not {type(group).__name__}")
    names = {group._get_backend(device).name() for device in group._device_types}
    backend = backend_of(group)
    if backend is None or names != {"mccl"}:
        found = " and ".join(sorted(names)) or "none"
        raise ValueError(f'mccl: recover needs a group whose only backend is "mccl", not {found}')
    return backend


def _new_ranks(old_size: int, failed: list[int]) -> dict[int, int]:
    survivors = sorted(set(range(old_size)).difference(failed))
    return {old: new for new, old in enumerate(survivors)}


def _shrink(backend: Any, failed: list[int], majority: bool) -> list[int]:
    """Return `failed`, with the ranks that fail during the call."""
    size = backend.size()
    # This loop ends, because each repeat has more failed ranks.
    while True:
        if majority and 2 * len(failed) >= size:
            raise backend_error(
                f"recover: ranks {failed} have failed, and the other {size - len(failed)} of "
                f"{size} are not a majority: pass majority=False to go on, at the risk that ranks "
                "which are only cut off go on too",
                failed,
            )
        try:
            backend._shrink_in_place(failed, majority)
            return failed
        except dist.DistBackendError as error:
            before, failed = failed, backend._agree_on_failed()
            if len(failed) <= len(before):
                vars(error)["failed_ranks"] = failed
                raise


def _all_gather_bytes(backend: Any, own: bytes) -> list[bytearray]:
    buffers = [bytearray(own) for _ in range(1 + backend.size())]
    tensors = [torch.frombuffer(buffer, dtype=torch.uint8) for buffer in buffers]
    backend.allgather([tensors[1:]], tensors[:1]).wait()
    return buffers[1:]


def _all_gather(backend: Any, report: Any) -> list[Any]:
    """Unlike dist.all_gather_object, this does not need NumPy."""
    text = json.dumps(report).encode()
    longest = max(map(int, _all_gather_bytes(backend, b"%20d" % len(text))))
    return [json.loads(padded) for padded in _all_gather_bytes(backend, text.ljust(longest))]


def _recover_default_group(backend: Any, majority: bool) -> list[int]:
    old_size = backend.size()
    with _subgroups.interrupting_calls(backend):
        failed = backend._agree_on_failed()
    failed = _shrink(backend, failed, majority)
    _tables.renumber_default_group(backend, _new_ranks(old_size, failed))
    all_gather = functools.partial(_all_gather, backend)
    # A further failure may end these calls on only some ranks. All must return the same list, so
    # the program's next call reports it, and the next recovery repeats these steps.
    with contextlib.suppress(dist.DistBackendError):
        _tables.set_groups_made(max(all_gather(_tables.groups_made())))
        _subgroups.restart_interrupted(backend, all_gather)
        _store.replace_if_lost(backend.rank(), all_gather)
    return failed


def _recover_subgroup(group: dist.ProcessGroup, backend: Any, majority: bool) -> list[int]:
    old_size = backend.size()
    failed = _shrink(backend, backend._agree_on_failed(), majority)
    new_ranks = _new_ranks(old_size, failed)
    table = distributed_c10d._world.pg_group_ranks.get(group, {})
    table = {rank: new_ranks[old] for rank, old in table.items() if old in new_ranks}
    _tables.renumber_subgroup(group, backend, table)
    return failed


def recover_group(group: dist.ProcessGroup | None, majority: bool) -> list[int]:
    if group == dist.GroupMember.NON_GROUP_MEMBER:
        return []
    if group is None:
        group = distributed_c10d._get_default_group()
    backend = _backend_to_recover(group)
    if group is dist.group.WORLD:
        return _recover_default_group(backend, bool(majority))
    return _recover_subgroup(group, backend, bool(majority))
