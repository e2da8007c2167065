"""Every operation, in every form, against a result that each rank works out alone."""

import dataclasses
import functools
import warnings

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.profiler import ProfilerActivity, profile

INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz]
DTYPES = [torch.bool, *INTEGERS, *UNSIGNED, *FLOATS, *FLOAT8, torch.complex64, torch.complex128]


@dataclasses.dataclass
class Form:
    dtype: torch.dtype = torch.float32
    shape: tuple = (4, 5)
    strided: bool = False
    async_op: bool = False
    op: object = ReduceOp.SUM
    combine: object = torch.add

    def values(self, *key):
        """Small whole numbers, so that every reduction is exact."""
        generator = torch.Generator().manual_seed(hash(key) % 2**31)
        low = 0 if self.dtype == torch.bool else 1
        values = torch.randint(low, 3, self.shape, generator=generator).to(self.dtype)
        return values * (1 + 2j) if self.dtype.is_complex else values

    def place(self, values):
        return torch.stack([values, values], -1)[..., 1] if self.strided else values.clone()

    def blank(self, times=1):
        return self.place(torch.zeros(times * self.shape[0], *self.shape[1:], dtype=self.dtype))

    def reduced(self, terms):
        wide = torch.complex128 if self.dtype.is_complex else torch.int64
        return functools.reduce(self.combine, [term.to(wide) for term in terms]).to(self.dtype)

    def call(self, operation, *arguments, **options):
        work = operation(*arguments, **options, async_op=self.async_op)
        if self.async_op:
            work.wait()

    def same(self, actual, expected):
        actual = torch.cat(actual) if isinstance(actual, list) else actual
        expected = torch.cat(expected) if isinstance(expected, list) else expected
        assert actual.tolist() == expected.tolist(), self


def move_everything(job, form):
    mine, everyone = form.place(form.values(job.rank)), [form.values(r) for r in job.ranks]
    root, is_root = job.size - 1, job.rank == job.size - 1

    tensor = form.place(form.values(job.rank))
    form.call(dist.broadcast, tensor, root)
    form.same(tensor, everyone[root])

    outputs, whole = [form.blank() for _ in job.ranks], form.blank(job.size)
    form.call(dist.all_gather, outputs, mine)
    form.call(dist.all_gather_single, whole, mine)
    form.same(outputs, everyone)
    form.same(whole, everyone)

    outputs, whole = [form.blank() for _ in job.ranks], form.blank(job.size)
    form.call(dist.gather, mine, outputs if is_root else None, root)
    if is_root:
        form.same(outputs, everyone)
    if torch.__version__ >= "2.14":
        form.call(dist.gather_single, mine, whole if is_root else None, root)
        if is_root:
            form.same(whole, everyone)

    tensor = form.blank()
    form.call(dist.scatter, tensor, [form.place(v) for v in everyone] if is_root else None, root)
    form.same(tensor, everyone[job.rank])

    sent = [form.values(job.rank, r) for r in job.ranks]
    outputs, whole = [form.blank() for _ in job.ranks], form.blank(job.size)
    form.call(dist.all_to_all, outputs, [form.place(values) for values in sent])
    form.call(dist.all_to_all_single, whole, form.place(torch.cat(sent)))
    form.same(outputs, [form.values(r, job.rank) for r in job.ranks])
    form.same(whole, outputs)

    tensor = form.blank()
    send = dist.isend(mine, job.right)
    dist.irecv(tensor, job.left).wait()
    send.wait()
    form.same(tensor, everyone[job.left])


def reduce_everything(job, form):
    total = form.reduced(form.values(r) for r in job.ranks)
    tensor = form.place(form.values(job.rank))
    form.call(dist.all_reduce, tensor, form.op)
    form.same(tensor, total)

    tensor = form.place(form.values(job.rank))
    form.call(dist.reduce, tensor, 0, form.op)
    form.same(tensor, total if job.rank == 0 else form.values(job.rank))

    terms = [form.values(job.rank, r) for r in job.ranks]
    from_list, from_single = form.blank(), form.blank()
    form.call(dist.reduce_scatter, from_list, [form.place(term) for term in terms], form.op)
    form.call(dist.reduce_scatter_single, from_single, form.place(torch.cat(terms)), form.op)
    form.same(from_list, form.reduced(form.values(r, job.rank) for r in job.ranks))
    form.same(from_single, from_list)


def test_every_dtype_is_moved_and_summed(launch):
    def body(job):
        for dtype in DTYPES:
            move_everything(job, Form(dtype))
            reduce_everything(job, Form(dtype))

    launch(body)


@pytest.mark.parametrize("size", [1, 4])
def test_every_shape_and_stride_blocking_or_not(launch, size):
    def body(job):
        for shape in [(0, 3), (1,), (7, 3), (20_011,)]:
            for strided, async_op in [(False, False), (True, False), (True, True)]:
                form = Form(shape=shape, strided=strided, async_op=async_op)
                move_everything(job, form)
                reduce_everything(job, form)

    launch(body, size)


def test_every_operator(launch):
    bits = [torch.bool, *INTEGERS, *UNSIGNED]
    operators = [
        (ReduceOp.PRODUCT, torch.mul, bits + FLOATS),
        (ReduceOp.MIN, torch.minimum, bits + FLOATS),
        (ReduceOp.MAX, torch.maximum, bits + FLOATS),
        (ReduceOp.BAND, torch.bitwise_and, bits),
        (ReduceOp.BOR, torch.bitwise_or, bits),
    ]

    def body(job):
        for op, combine, dtypes in [*operators, (ReduceOp.BXOR, torch.bitwise_xor, INTEGERS)]:
            for dtype in dtypes:
                reduce_everything(job, Form(dtype, op=op, combine=combine))
        for dtype in INTEGERS + FLOATS:
            tensor = torch.full((3,), 2 * job.rank + 1, dtype=dtype)
            dist.all_reduce(tensor, ReduceOp.AVG)
            assert tensor.tolist() == [3] * 3
        for factor in (job.rank + 1.0, torch.tensor([job.rank + 1.0])):
            tensor = torch.full((3,), 0.5)
            dist.all_reduce(tensor, dist._make_nccl_premul_sum(factor), async_op=True).wait()
            assert tensor.tolist() == [3] * 3

    launch(body)


def test_the_edges_of_arithmetic(launch):
    def reduced(value, dtype, op=ReduceOp.SUM):
        tensor = torch.full((67,), value, dtype=dtype)
        dist.all_reduce(tensor, op)
        return tensor

    def body(job):
        assert reduced(16384, torch.int16).tolist() == [-16384] * 67
        assert reduced([256, 1, 1][job.rank], torch.bfloat16).tolist() == [258] * 67
        assert reduced(60000, torch.float16, ReduceOp.AVG).tolist() == [60000] * 67
        assert reduced([1, torch.nan, 3][job.rank], torch.float32, ReduceOp.MIN).isnan().all()
        assert reduced([1, 65535, 3][job.rank], torch.uint16, ReduceOp.MAX).tolist() == [65535] * 67
        assert reduced(True, torch.bool).view(torch.uint8).tolist() == [1] * 67

    launch(body)


def test_uneven_blocks(launch):
    def body(job):
        blocks = [torch.full((r, 2), float(r)) for r in job.ranks]
        outputs = [torch.empty_like(block) for block in blocks]
        dist.all_gather(outputs, blocks[job.rank])
        Form().same(outputs, blocks)

        output = torch.empty_like(blocks[job.rank])
        dist.reduce_scatter(output, blocks)
        Form().same(output, blocks[job.rank] * job.size)

        output = torch.empty(job.rank * job.size, 2)
        dist.all_to_all_single(output, torch.cat(blocks), [job.rank] * job.size, list(job.ranks))
        Form().same(output, [blocks[job.rank]] * job.size)

    launch(body)


def test_inputs_that_overlap_outputs(launch):
    def body(job):
        form = Form(shape=(50_000,))
        everyone = [form.values(r) for r in job.ranks]
        for place in (job.rank, job.right):
            for as_list in (False, True):
                whole = form.blank(job.size)
                blocks = list(whole.chunk(job.size))
                blocks[place].copy_(everyone[job.rank])
                gather = dist.all_gather if as_list else dist.all_gather_single
                gather(blocks if as_list else whole, blocks[place])
                form.same(whole, everyone)
            dist.reduce_scatter_single(blocks[place], whole)
            form.same(blocks[place], everyone[job.rank] * job.size)

        whole = torch.cat([form.values(job.rank, r) for r in job.ranks])
        dist.all_to_all_single(whole, whole)
        form.same(whole, [form.values(r, job.rank) for r in job.ranks])

        one = form.blank()
        dist.all_gather([one] * job.size, everyone[job.rank])
        form.same(one, everyone[-1])

    launch(body)


def test_views_that_are_more_than_strides(launch_once):
    def body(job):
        misaligned = torch.frombuffer(bytearray(33), dtype=torch.float64, offset=1).fill_(1)
        dist.all_reduce(misaligned)
        assert misaligned.tolist() == [job.size] * 4

        gathered = torch.empty(2 * job.size)
        dist.all_gather_single(gathered, torch.tensor([job.rank + 0.0]).expand(2))
        assert gathered.tolist() == [0, 0, 1, 1, 2, 2]
        dist.all_gather_single(gathered, torch.full((2,), 1j).conj().imag)
        assert gathered.tolist() == [-1] * 6

        parameter = torch.nn.Parameter(torch.ones(3, 2).t())
        dist.all_reduce(parameter)
        with torch.inference_mode():
            inferred = torch.ones(3, 2).t()
            work = dist.all_reduce(inferred, async_op=True)
        work.get_future().wait()
        assert parameter.tolist() == inferred.tolist() == [[job.size] * 3] * 2

    launch_once(body)


def test_coalesced_forms(launch):
    def body(job):
        warnings.simplefilter("ignore", FutureWarning)
        shards = [torch.ones(2), torch.ones(3, 2)[:, 0]]
        wholes = [torch.empty(len(shard) * job.size) for shard in shards]
        dist.all_reduce_coalesced(shards)
        with dist._coalescing_manager():
            for whole, shard in zip(wholes, shards, strict=True):
                dist.all_gather_single(whole, shard)
        with dist._coalescing_manager(async_ops=True) as manager:
            for whole, shard in zip(wholes, shards, strict=True):
                dist.reduce_scatter_single(shard, whole)
        manager.wait()
        outputs = [[torch.empty(2), torch.empty(3)] for _ in job.ranks]
        dist.all_gather_coalesced(outputs, [shard + job.rank for shard in shards])
        assert [torch.cat(lists).tolist() for lists in outputs] == [[9 + r] * 5 for r in job.ranks]

    launch(body)


def test_sparse_all_reduce(launch):
    def rows(rank):
        return Form().values(rank) * (torch.arange(4) < rank).unsqueeze(1)

    def body(job):
        for sparse_dims, async_op in [(1, False), (2, True)]:
            tensor = rows(job.rank).to_sparse(sparse_dims)
            Form(async_op=async_op).call(dist.all_reduce, tensor)
            Form().same(tensor.to_dense(), sum(map(rows, job.ranks)))
        with pytest.raises(dist.DistBackendError, match=r"passed shape \[\d\]"):
            dist.all_reduce(torch.ones(2 + job.rank).to_sparse())
        job.check_group_works()

    launch(body)


def test_tags_any_source_and_self(launch):
    def body(job):
        sends = [dist.isend(torch.full((100_000,), tag), job.right, tag=tag) for tag in (1, 2)]
        for tag in (2, 1):
            tensor = torch.empty(100_000, dtype=torch.int64)
            dist.recv(tensor, job.left, tag=tag)
            assert (tensor == tag).all()
        sends.append(dist.isend(torch.tensor([job.rank]), 0, tag=3))
        if job.rank == 0:
            tensor, senders = torch.empty(1, dtype=torch.int64), []
            for _ in job.ranks:
                work = dist.irecv(tensor, tag=3)
                work.wait()
                senders.append((work._source_rank(), tensor.item()))
            assert sorted(senders) == [(r, r) for r in job.ranks]
        for send in sends:
            send.wait()

    launch(body)


def test_reduce_scatter_reads_a_list_without_copying_it(launch):
    def body(job):
        blocks = [torch.full((50_000 + rank,), job.rank + rank + 0.0) for rank in job.ranks]
        output = torch.empty_like(blocks[job.rank])
        with profile(activities=[ProfilerActivity.CPU]) as profiler:
            dist.reduce_scatter(output, blocks)
        assert (output == sum(job.ranks) + job.size * job.rank).all()
        assert not {"aten::empty", "aten::copy_"} & {event.name for event in profiler.events()}
        dist.reduce_scatter(blocks[job.rank], blocks)
        assert torch.equal(blocks[job.rank], output)
        dist.reduce_scatter(output[:9], [torch.ones(9)] * job.size)
        assert (output[:9] == job.size).all()

    launch(body)
