"""A process group for torchft, which this module needs: `Manager(pg=ProcessGroupMCCL(), ...)`."""

from typing import Any

import torch
import torch.distributed as dist

try:
    from torchft.process_group import ProcessGroupWrapper
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "torchft":
        raise
    message = "mccl: mccl_torch.torchft needs torchft: pip install torchft"
    raise ModuleNotFoundError(message, name="torchft") from error

from mccl_torch._extension import load
from mccl_torch._group import join

__all__ = ["ProcessGroupMCCL"]


class ProcessGroupMCCL(ProcessGroupWrapper):
    """Takes the place of torchft's ProcessGroupGloo for CPU tensors, and has the same arguments."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        load()  # Compiling the backend could outlast a quorum's timeout.
        super().__init__(*arguments, **keywords)

    def _create_pg(self, store: dist.Store, rank: int, world_size: int) -> dist.ProcessGroup:
        backend = join(store, rank, world_size, self._timeout, "torchft")
        group = dist.ProcessGroup(store, rank, world_size)
        group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
        group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.CUSTOM, backend)
        return group

    def getBackendName(self) -> str:
        return "torchft-mccl"
