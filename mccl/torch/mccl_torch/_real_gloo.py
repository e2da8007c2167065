"""Makes backends of torch's own Gloo, whether or not MCCL_REPLACE_GLOO has replaced its class."""

from typing import Any

import torch
import torch.distributed as dist

# The module that replaces the class imports this one first.
RealGloo: Any = dist.ProcessGroupGloo


def create_connected(store: dist.Store, rank: int, size: int, options: Any) -> Any:
    """Make the backend to which a replacement passes tensors that are not on the CPU."""
    if getattr(options, "_devices", None):
        return RealGloo(store, rank, size, options)
    backend = RealGloo(store, rank, size, options._timeout)
    backend.options.global_ranks_in_group = options.global_ranks_in_group
    backend.options.group_name = options.group_name
    return backend


def create_unconnected(group: dist.ProcessGroup) -> Any:
    """Make a backend with the rank and size of `group` that never contacts its peers."""
    options = RealGloo._Options()
    options._devices = [RealGloo.create_device(interface="lo", lazy_init=True)]
    if torch.__version__ < "2.11":  # This Gloo would print a complaint about its missing peers.
        return RealGloo(dist.HashStore(), 0, 1, options)
    # A group may ask this backend for its rank and size.
    return RealGloo(dist.HashStore(), group.rank(), group.size(), options)
