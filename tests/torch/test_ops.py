"""The overlapped matrix products, and torch.ops.mccl.all_reduce_."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor
from torch.nn import functional

from mccl_torch.ops import all_gather_matmul, matmul_reduce_scatter
from ranks import die, raises_promptly

OPERATORS = [all_gather_matmul, matmul_reduce_scatter]
# Rows for each rank: none, too few to overlap, one chunk, and several with a short last one.
ROWS = [0, 1, 70, 333]


def integers(seed, *shape, dtype=torch.float32):
    """Values so small that every sum is exact, in any order and in bfloat16 too."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-1, 2, shape, generator=generator).to(dtype)


def operands(operator, size, rows=(70,), dtype=torch.float32, make=integers):
    """Each rank's (left, weight). The dimension that may differ between ranks does."""
    if operator is all_gather_matmul:
        shapes = [((*rows, 9), (9, 5 + rank)) for rank in range(size)]
    else:
        shapes = [((size * rows[0], *rows[1:], 5 + rank), (5 + rank, 9)) for rank in range(size)]
    return [
        tuple(make(2 * rank + i, *shape, dtype=dtype).requires_grad_() for i, shape in pair)
        for rank, pair in enumerate(map(enumerate, shapes))
    ]


def in_one_process(operator, pairs):
    """Each rank's result, computed without communication."""
    if operator is all_gather_matmul:
        return [torch.cat([left for left, _ in pairs]) @ weight for _, weight in pairs]
    return sum(left @ weight for left, weight in pairs).tensor_split(len(pairs))


def check_with_gradients(operator, pairs, rank, call, after=lambda x: x, **tolerance):
    expected = [after(result) for result in in_one_process(operator, pairs)]
    slopes = [integers(i, *result.shape, dtype=result.dtype) for i, result in enumerate(expected)]
    wanted = [tensor for tensor in pairs[rank] if tensor.requires_grad]
    result = call(*pairs[rank])
    torch.testing.assert_close(
        (result, *torch.autograd.grad(result, wanted, slopes[rank])),
        (expected[rank], *torch.autograd.grad(expected, wanted, slopes)),
        **(tolerance or {"rtol": 0, "atol": 0}),
    )


@pytest.mark.parametrize("size", [1, 2, 3])
def test_results_and_gradients_are_those_of_one_process(launch, size):
    def body(job):
        for operator in OPERATORS:
            for dtype in (torch.float32, torch.bfloat16):
                for rows in [*((count,) for count in ROWS), (50, 3)]:
                    pairs = operands(operator, job.size, rows, dtype)
                    check_with_gradients(operator, pairs, job.rank, operator)

    launch(body, size)


@pytest.mark.parametrize("operator", OPERATORS)
def test_frozen_and_transposed_operands(launch_once, operator):
    def body(job):
        for frozen in (0, 1):
            pairs = [
                tuple(x.detach().T.contiguous().T.requires_grad_(i != frozen) for i, x in pair)
                for pair in map(enumerate, operands(operator, job.size, (333,)))
            ]
            check_with_gradients(operator, pairs, job.rank, operator)

    launch_once(body)


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_result_may_be_changed_in_place(launch_once, operator):
    def call(left, weight):
        return operator(left, weight).add_(1).relu_()

    def body(job):
        for rows in [(3,), (50, 3)]:
            pairs = operands(operator, job.size, rows)
            check_with_gradients(operator, pairs, job.rank, call, lambda x: (x + 1).relu())

    launch_once(body, 2)


@pytest.mark.parametrize("operator", OPERATORS)
def test_second_derivatives(launch_once, operator):
    def penalty(results, inputs):
        loss = sum(result.square().sum() for result in results)
        return sum(x.square().sum() for x in torch.autograd.grad(loss, inputs, create_graph=True))

    def body(job):
        pairs = operands(operator, job.size, (3,))
        mine, everyones = pairs[job.rank], [tensor for pair in pairs for tensor in pair]
        torch.testing.assert_close(
            torch.autograd.grad(penalty([operator(*mine)], mine), mine),
            torch.autograd.grad(penalty(in_one_process(operator, pairs), everyones), mine),
        )

    launch_once(body, 2)


@pytest.mark.parametrize("operator", OPERATORS)
def test_activations_autocast_and_subgroups(launch_once, operator):
    def body(job):
        group = dist.new_group([0, 2])
        if job.rank == 1:
            with pytest.raises(ValueError, match="not a member"):
                operator(torch.ones(2, 2), torch.ones(2, 2), group)
            return
        pairs, rank = operands(operator, 2), group.rank()
        for given, function in [("GELU", functional.gelu), (torch.tanh, torch.tanh)]:

            def call(left, weight, given=given):
                return operator(left, weight, group, activation=given)

            check_with_gradients(operator, pairs, rank, call, function, rtol=1e-5, atol=1e-4)
        with torch.autocast("cpu"):
            check_with_gradients(operator, pairs, rank, lambda *pair: operator(*pair, group))

    launch_once(body)


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_wire_format_costs_a_bounded_error(launch, operator):
    def normal(seed, *shape, dtype):
        return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)

    def body(job):
        for rows, dtype in [(5, torch.float32), (333, torch.float32), (333, torch.bfloat16)]:
            pairs = operands(operator, job.size, (rows,), dtype, normal)
            exact = in_one_process(operator, pairs)[job.rank]
            fine, coarse = (
                (operator(*pairs[job.rank], wire=wire) - exact).norm() / exact.norm()
                for wire in ("mx9", "mx4")
            )
            assert 1e-4 < fine < 0.02 < coarse < 0.4
        # Sums of a few small integers are exact in MX9, so the gradients must be too.
        pairs = operands(operator, job.size, (333,))
        check_with_gradients(operator, pairs, job.rank, lambda *pair: operator(*pair, wire="mx9"))

    launch(body)


@pytest.mark.parametrize("rows", [3, 300])
def test_a_shard_is_only_read(launch_once, rows):
    def body(job):
        weight = torch.eye(4)
        for shard in (torch.full((rows, 4), job.rank + 1.0), torch.full((1, 1), job.rank + 1.0)):
            version = shard._version
            product = all_gather_matmul(shard.expand(rows, 4), weight)
            assert product[:, 0].tolist() == [1] * rows + [2] * rows
            assert shard._version == version and shard.eq(job.rank + 1).all()

    launch_once(body, 2)


def test_operators_compile_into_one_graph(launch_once):
    def block(shard, up, down):
        hidden = all_gather_matmul(shard, up, activation="relu")
        return matmul_reduce_scatter(hidden, down, dist.group.WORLD, wire="mx9")

    def summed(x):
        doubled = 2 * x
        torch.ops.mccl.all_reduce_(doubled, dist.group.WORLD.group_name)
        return doubled + 1

    def body(job):
        options = {"backend": "aot_eager", "fullgraph": True}
        compiled = torch.compile(block, **options)
        for rows in (70, 90):  # The second size makes torch compile for any number of rows.
            shapes = [(rows, 4), (4, 6), (6, 4)]
            inputs = [integers(job.rank + i, *shape) for i, shape in enumerate(shapes)]
            inputs = [tensor.requires_grad_() for tensor in inputs]
            results = compiled(*inputs), block(*inputs)
            assert torch.equal(*results)
            torch.testing.assert_close(*(torch.autograd.grad(x.sum(), inputs) for x in results))
        assert torch.compile(summed, **options)(torch.tensor([job.rank + 1.0])).tolist() == [7]

    launch_once(body, 2)


@pytest.mark.parametrize("operator", OPERATORS)
def test_bad_input_is_refused_before_anything_is_sent(launch_once, operator):
    left, weight = torch.ones(4, 3), torch.ones(3, 5)

    def body(job):
        with pytest.raises(ValueError, match="init_process_group"):
            operator(left, weight)
        job.join()
        other, destroyed = dist.new_group(backend="gloo"), dist.new_group()
        dist.destroy_process_group(destroyed)
        mesh = DeviceMesh.from_group(dist.group.WORLD, "cpu")
        cases = [
            (ValueError, r"\(4, 3\) and \(5, 3\)", {}, left, weight.T),
            (ValueError, "shapes", {}, left[0], weight),
            (ValueError, "shapes", {}, left, weight[None]),
            (ValueError, "dense CPU tensor", {}, left.to("meta"), weight),
            (ValueError, "dense CPU tensor", {}, left, weight.to_sparse()),
            (TypeError, "must be a tensor", {}, left.tolist(), weight),
            (TypeError, "weight is a DTensor", {}, left, DTensor.from_local(weight, mesh)),
            (TypeError, r"an instance, GELU\(\)", {"activation": torch.nn.GELU}, left, weight),
            (TypeError, "float32 or bfloat16", {}, left.long(), weight.long()),
            (TypeError, "but weight is torch.bfloat16", {}, left, weight.bfloat16()),
            (ValueError, "relu, gelu, silu", {"activation": "swish"}, left, weight),
            (ValueError, r"mx7.*mx9", {"wire": "mx7"}, left, weight),
            (TypeError, "wire", {"wire": 9}, left, weight),
            (TypeError, "ProcessGroup", {"group": [0, 1]}, left, weight),
            (ValueError, 'backend is "mccl"', {"group": other}, left, weight),
            (ValueError, "destroyed", {"group": destroyed}, left, weight),
        ]
        if operator is matmul_reduce_scatter:
            cases.append((ValueError, "3 rows of x do not divide", {}, left[:3], weight))
        for kind, message, options, *pair in cases if job.rank == 0 else []:
            with pytest.raises(kind, match=message):
                operator(*pair, **options)
        job.check_group_works()

    launch_once(body, 2, join=False)


def test_ranks_that_disagree_are_told_how(launch):
    def body(job):
        first = job.rank == 0
        square, tall, wide = torch.ones(4, 4), torch.ones(8, 2), torch.ones(2, 8)
        calls = [
            # The first two send as many elements on every rank.
            lambda: all_gather_matmul(*((tall, wide) if first else (wide, tall))),
            lambda: matmul_reduce_scatter(*((square, square) if first else (tall, wide[:, :2]))),
            lambda: all_gather_matmul(torch.ones(256 if first else 512, 4), square),
            lambda: all_gather_matmul(*[square if first else square.bfloat16()] * 2),
            lambda: all_gather_matmul(square, square, wire="mx9" if first else None),
            lambda: OPERATORS[job.rank](square, square),
        ]
        for call in calls:
            with raises_promptly(dist.DistBackendError, rf"rank {job.left} called \w+ with"):
                call()
        job.check_group_works()
        with raises_promptly(dist.DistBackendError, "rank"):
            all_gather_matmul(square, square) if first else dist.all_reduce(square)

    launch(body, 2)


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_dead_rank_is_named(launch_once, operator):
    def body(job):
        job.check_group_works()
        job.meet("ready")
        if job.rank == 1:
            die()
        with raises_promptly(dist.DistBackendError, "rank 1"):
            operator(torch.ones(512, 4), torch.ones(4, 4))

    launch_once(body, 2, killed=[1])


def test_the_registered_all_reduce_sums_in_place(launch):
    def body(job):
        world, pair = dist.group.WORLD, dist.new_group([0, 1])
        for dtype in (torch.bfloat16, torch.float32, torch.int64):
            values = torch.full((4, 6), job.rank + 1, dtype=dtype)
            torch.ops.mccl.all_reduce_(values[:, ::2], world.group_name)
            assert values[0].tolist() == [6, job.rank + 1] * 3
        # It takes its place in the order of the group's other collectives.
        earlier = torch.ones(1 << 18)
        work = dist.all_reduce(earlier, async_op=True)
        with torch.inference_mode():
            later = torch.ones(2)
            torch.ops.mccl.all_reduce_(later, world.group_name)
        work.wait()
        assert earlier.eq(3).all() and later.eq(3).all()
        if job.rank < 2:
            torch.ops.mccl.all_reduce_(earlier, pair.group_name)
            assert earlier.eq(6).all()

    launch(body)


def test_the_registered_all_reduce_refuses_bad_input(launch_once):
    def body(job):
        all_reduce, name = torch.ops.mccl.all_reduce_, dist.group.WORLD.group_name
        with pytest.raises(ValueError, match='no process group is named "absent"'):
            all_reduce(torch.ones(2), "absent")
        with pytest.raises(ValueError, match='backend is "mccl"'):
            all_reduce(torch.ones(2), dist.new_group(backend="gloo").group_name)
        with pytest.raises(TypeError, match="dense"):
            all_reduce(torch.ones(2).to_sparse(), name)
        saved = torch.ones(2, requires_grad=True).exp()
        all_reduce(saved, name)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            saved.sum().backward()
        with raises_promptly(dist.DistBackendError, "rank"):
            all_reduce(torch.ones(2 + job.rank), name)

    launch_once(body, 2)
