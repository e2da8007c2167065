"""The "mccl" backend of torch.distributed: `dist.init_process_group("mccl")`.

Torch finds it through an entry point, so a program need not import this package.
"""

from typing import Any

__all__ = ["register"]


def _create(options: Any, _backend_options: object) -> Any:
    from mccl_torch._group import join

    members = options.global_ranks_in_group  # empty for the default group
    name = options.group_id if members else "default"
    return join(
        options.store, options.group_rank, options.group_size, options.timeout, name, members
    )


def register() -> None:
    """Make the backend known to torch.distributed, which normally calls this by itself."""
    import torch.distributed as dist

    dist.Backend.register_backend("mccl", _create, extended_api=True, devices=["cpu"])
