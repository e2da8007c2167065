"""The schedules behind mccl_torch.ops, whose functions have checked the tensors.

Each rank's block of rows is cut into chunks, and each chunk is one asynchronous collective. The
library's progress thread moves one chunk while the calling thread multiplies another. The rows
that a rank keeps for itself need no transfer, so they fill the time in which nothing else can be
multiplied: first in the all-gather, and last in the reduce-scatter.
"""

import itertools
import math
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.distributed_c10d import _resolve_process_group

from mccl_torch._extension import load
from mccl_torch._group import backend_of

# Every product reads and repacks the whole weight, which takes as long as multiplying some dozens
# of rows. So chunks average at least this many, and a call with fewer is not overlapped.
CHUNK_MIN_ROWS = 128
MAX_CHUNKS = 8
# Chunks start at multiples of the longest MX block, so that quantizing does not depend on them.
CHUNK_ALIGNMENT_ROWS = 32
DESCRIPTION_BYTES = 256


class _Exchange:
    """The collectives of one call. They send plain values, or else the MX format `wire`."""

    def __init__(self, call: str, group_name: str, wire: str | None) -> None:
        try:
            self.group = _resolve_process_group(group_name)
        except RuntimeError:
            raise ValueError(f"mccl: {call}: the process group has been destroyed") from None
        self.backend = backend_of(self.group)
        if self.backend is None:
            raise ValueError(f'mccl: {call} needs a group whose backend is "mccl"')
        if wire is not None:
            load().check_mx_format(wire)
        self.call, self.wire = call, wire
        self.rank: int = self.backend.rank()
        self.ranks: int = self.backend.size()

    def check_agreement(self, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        """Raise on all ranks if their calls differ.

        The library compares only the size of each collective, which different shapes can share.
        """
        wire = f" as {self.wire.lower()}" if self.wire else ""
        description = f"{self.call} with {name} of shape {shape} in {dtype}{wire}"
        text = description.encode()[:DESCRIPTION_BYTES].ljust(DESCRIPTION_BYTES)
        texts = bytearray(text * self.ranks)
        table = torch.frombuffer(texts, dtype=torch.uint8).view(self.ranks, -1)
        dist.all_gather(list(table), table[self.rank], self.group)
        for rank in range(self.ranks):
            theirs = texts[rank * DESCRIPTION_BYTES : (rank + 1) * DESCRIPTION_BYTES]
            if theirs != text:
                raise dist.DistBackendError(
                    f"mccl: rank {rank} called {theirs.decode(errors='replace').rstrip()}, but "
                    f"rank {self.rank} called {description}"
                )

    def start_all_gather(self, output: Tensor, block: Tensor) -> Any:
        """Gather the other ranks' blocks. This rank's place in `output` is undefined after it."""
        if self.wire:
            return self.backend._mx_all_gather(output, block, self.wire)
        # In place, the own block is not copied, and its pages in `output` are never touched.
        outputs = [block if rank == self.rank else output[rank] for rank in range(self.ranks)]
        return dist.all_gather(outputs, block, self.group, async_op=True)

    def start_reduce_scatter(self, output: Tensor, blocks: Tensor) -> Any:
        if self.wire:
            return self.backend._mx_reduce_scatter(output, blocks, self.wire)
        return self.group._reduce_scatter_base(output.flatten(), blocks.flatten())

    def overlaps(self, block_rows: int) -> bool:
        return self.ranks > 1 and block_rows * self.ranks >= CHUNK_MIN_ROWS

    def chunks(self, block_rows: int) -> list[slice]:
        """Cut a block into a few chunks, of which each is (ranks - 1) / ranks of the one before.

        Suppose that the whole product takes as long as the whole transfer. The own block is not
        sent, so multiplying a chunk takes (ranks - 1) / ranks of the time of sending it, and the
        next chunk arrives just in time. If the product takes longer, chunks only arrive earlier.
        """
        most = max(block_rows * (self.ranks - 1) // CHUNK_MIN_ROWS, 1)
        count, ratio = min(self.ranks + 1, MAX_CHUNKS, most), 1 - 1 / self.ranks
        units = block_rows / CHUNK_ALIGNMENT_ROWS / (1 - ratio**count)
        starts = {round(units * (1 - ratio**i)) * CHUNK_ALIGNMENT_ROWS for i in range(count)}
        bounds = [*sorted(start for start in starts if start < block_rows), block_rows]
        return [slice(start, end) for start, end in itertools.pairwise(bounds)]

    def peers(self) -> list[int]:
        return [rank for rank in range(self.ranks) if rank != self.rank]


def _multiply(left: Tensor, weight: Tensor, product: Tensor) -> None:
    """Write into the contiguous `product`. Autocast leaves a call with `out` alone."""
    torch.mm(left.flatten(0, -2), weight, out=product.flatten(0, -2))


def _multiply_blocks(left: Tensor, weight: Tensor, product: Tensor, blocks: list[int]) -> None:
    """Compute `product[blocks] = left[blocks] @ weight` as one matrix product."""
    if len(blocks) == 1:
        _multiply(left[blocks[0]], weight, product[blocks[0]])
        return
    packed = product.new_empty(len(blocks), *product.shape[1:])
    _multiply(left[blocks], weight, packed)
    product[blocks] = packed


def all_gather_matmul(
    shard: Tensor, weight: Tensor, keep: bool, group_name: str, wire: str | None
) -> tuple[Tensor, Tensor]:
    """Return the product, and the gathered shards if `keep` is set, or else an empty tensor."""
    exchange = _Exchange("all_gather_matmul", group_name, wire)
    exchange.check_agreement("a shard", tuple(shard.shape), shard.dtype)
    rank, ranks = exchange.rank, exchange.ranks
    own = shard.flatten(0, -2).contiguous()
    rows, (inner, columns) = len(own), weight.shape
    shape = (ranks * len(shard), *shard.shape[1:-1])
    # Autograd forbids in-place changes to a result that is a view, so this one owns its memory.
    result = shard.new_empty(*shape, columns)
    product = result.view(ranks, rows, columns)
    gathered = shard.new_empty(ranks, rows, inner)

    if exchange.overlaps(rows):
        transfers = [
            (chunk, exchange.start_all_gather(gathered[:, chunk], own[chunk]))
            for chunk in exchange.chunks(rows)
        ]
        _multiply(own, weight, product[rank])
        for chunk, transfer in transfers:
            transfer.wait()
            _multiply_blocks(gathered[:, chunk], weight, product[:, chunk], exchange.peers())
        if keep:
            gathered[rank] = own
    else:
        exchange.start_all_gather(gathered, own).wait()
        gathered[rank] = own
        _multiply(gathered, weight, product)

    return result, gathered.view(*shape, inner) if keep else own.new_empty(0)


def matmul_reduce_scatter(x: Tensor, weight: Tensor, group_name: str, wire: str | None) -> Tensor:
    exchange = _Exchange("matmul_reduce_scatter", group_name, wire)
    rank, ranks = exchange.rank, exchange.ranks
    inner, columns = weight.shape
    exchange.check_agreement("a product", (*x.shape[:-1], columns), x.dtype)
    rows = math.prod(x.shape[:-1]) // ranks
    blocks = x.reshape(ranks, rows, inner)
    result = x.new_empty(len(x) // ranks, *x.shape[1:-1], columns)
    total = result.view(rows, columns)
    transfers = []

    def start_sum(chunk: slice, terms: Tensor) -> None:
        # This rank's own term is added at the end. The collective gets zeros in its place, so it
        # need not wait for that term, and `wire` does not quantize it.
        others = terms[rank].zero_()
        transfers.append((chunk, others, exchange.start_reduce_scatter(others, terms)))

    if exchange.overlaps(rows):
        # The shortest chunk comes first, so that the transfer starts early.
        for chunk in reversed(exchange.chunks(rows)):
            terms = x.new_empty(ranks, *total[chunk].shape)
            _multiply_blocks(blocks[:, chunk], weight, terms, exchange.peers())
            start_sum(chunk, terms)
        _multiply(blocks[rank], weight, total)
    else:
        terms = x.new_empty(ranks, rows, columns)
        _multiply(blocks, weight, terms)
        total.copy_(terms[rank])
        start_sum(slice(None), terms)

    for chunk, others, transfer in transfers:
        transfer.wait()
        total[chunk].add_(others)
    return result
