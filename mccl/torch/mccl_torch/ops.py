"""Matrix products that overlap with their collective, for tensor and sequence parallelism.

Both functions are collectives: every rank of the group calls them in the same order, and so must
run their backward passes too. They work with autograd, autocast and torch.compile.

Importing this module also registers `torch.ops.mccl.all_reduce_`, as making a group does.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional

from mccl_torch import _overlap
from mccl_torch._extension import load

__all__ = ["all_gather_matmul", "matmul_reduce_scatter"]

_Activation = str | Callable[[Tensor], Tensor] | None

_DTYPES = (torch.float32, torch.bfloat16)
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "silu": functional.silu,
}

load()


def all_gather_matmul(
    shard: Tensor,
    weight: Tensor,
    group: dist.ProcessGroup | None = None,
    *,
    activation: _Activation = None,
    wire: str | None = None,
) -> Tensor:
    """Return `activation(all_gather(shard, dim=0) @ weight)`, multiplying while shards arrive.

    `shard` has the shape (m, ..., k) on every rank. `weight` has the shape (k, n), where n may
    differ between ranks. The result has the shape (ranks * m, ..., n).

    `activation` is "relu", "gelu", "silu" or a function. `wire` names an MX format, such as "mx9",
    in which the shards and their gradients are sent.
    """
    shard, weight = _checked_operands("all_gather_matmul", "shard", shard, weight)
    group = _checked_group("all_gather_matmul", group)
    activate = _checked_activation("all_gather_matmul", activation)
    _check_wire_type("all_gather_matmul", wire)
    keep = _gets_gradient(weight)
    product, _ = _all_gather_matmul(shard, weight, keep, group.group_name, group.size(), wire)
    return activate(product)


def matmul_reduce_scatter(
    x: Tensor,
    weight: Tensor,
    group: dist.ProcessGroup | None = None,
    *,
    activation: _Activation = None,
    wire: str | None = None,
) -> Tensor:
    """Return `activation(reduce_scatter(x @ weight, dim=0))`, sending rows as they are computed.

    `x` has the shape (ranks * m, ..., k) and `weight` the shape (k, n), where only k may differ
    between ranks. The result has the shape (m, ..., n).

    `activation` is "relu", "gelu", "silu" or a function. `wire` names an MX format, such as "mx9",
    in which the partial products and the result's gradient are sent.
    """
    x, weight = _checked_operands("matmul_reduce_scatter", "x", x, weight)
    group = _checked_group("matmul_reduce_scatter", group)
    activate = _checked_activation("matmul_reduce_scatter", activation)
    _check_wire_type("matmul_reduce_scatter", wire)
    if x.shape[0] % group.size() != 0:
        raise ValueError(
            f"mccl: matmul_reduce_scatter: the {x.shape[0]} rows of x do not divide among "
            f"{group.size()} ranks: pad them to a multiple of {group.size()}"
        )
    return activate(_matmul_reduce_scatter(x, weight, group.group_name, group.size(), wire))


def _checked_operands(call: str, name: str, left: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Check that `left @ weight` is supported, and return both as autocast would pass them on."""
    for role, tensor in ((name, left), ("weight", weight)):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"mccl: {call}: {role} must be a tensor, not {type(tensor).__name__}")
        if hasattr(tensor, "to_local"):  # Importing DTensor would load hundreds of modules.
            raise TypeError(f"mccl: {call}: {role} is a DTensor: pass its to_local()")
        if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.is_nested:
            raise ValueError(
                f"mccl: {call}: {role} must be a dense CPU tensor, but it has the layout "
                f"{tensor.layout} and is on {tensor.device}"
            )
        if tensor.dtype not in _DTYPES:
            raise TypeError(f"mccl: {call}: {role} must be float32 or bfloat16, not {tensor.dtype}")
    if left.dim() < 2 or weight.dim() != 2 or left.shape[-1] != weight.shape[0]:
        raise ValueError(
            f"mccl: {call}: {name} and weight must have the shapes (rows, ..., k) and (k, n), "
            f"not {tuple(left.shape)} and {tuple(weight.shape)}"
        )
    if torch.is_autocast_enabled("cpu"):
        dtype = torch.get_autocast_dtype("cpu")
        if dtype not in _DTYPES:
            raise TypeError(f"mccl: {call} supports autocast to bfloat16, but not to {dtype}")
        return left.to(dtype), weight.to(dtype)
    if left.dtype != weight.dtype:
        raise TypeError(f"mccl: {call}: {name} is {left.dtype}, but weight is {weight.dtype}")
    return left, weight


def _checked_group(call: str, group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    if group is None:
        if not dist.is_initialized():
            raise ValueError(f'mccl: {call} needs a group: call init_process_group("mccl") first')
        group = dist.group.WORLD
    if isinstance(group, dist.ProcessGroup):
        return group
    if isinstance(group, int) and group == dist.GroupMember.NON_GROUP_MEMBER:
        raise ValueError(f"mccl: {call}: this rank is not a member of the group")
    raise TypeError(f"mccl: {call}: group must be a ProcessGroup, not {type(group).__name__}")


def _checked_activation(call: str, activation: _Activation) -> Callable[[Tensor], Tensor]:
    if activation is None:
        return lambda product: product
    if isinstance(activation, type):
        raise TypeError(
            f"mccl: {call}: activation is a class: pass an instance, {activation.__name__}()"
        )
    if callable(activation):
        return activation
    if isinstance(activation, str) and activation.lower() in _ACTIVATIONS:
        return _ACTIVATIONS[activation.lower()]
    raise ValueError(
        f"mccl: {call}: activation must be None, a function, or one of "
        f"{', '.join(_ACTIVATIONS)}, not {activation!r}"
    )


def _check_wire_type(call: str, wire: str | None) -> None:
    if wire is not None and not isinstance(wire, str):
        raise TypeError(f'mccl: {call}: wire must be None or a name such as "mx9", not {wire!r}')


# torch.compile does not look inside these two custom operators. It gets the shapes of their results
# from the fake implementations, which is why they take the number of ranks.


@torch.library.custom_op("mccl::_all_gather_matmul", mutates_args=(), device_types="cpu")
def _all_gather_matmul(
    shard: Tensor, weight: Tensor, keep: bool, group_name: str, ranks: int, wire: str | None
) -> tuple[Tensor, Tensor]:
    """Return the product and, with `keep`, the gathered shards, for the weight's gradient."""
    return _overlap.all_gather_matmul(shard, weight, keep, group_name, wire)


@torch.library.custom_op("mccl::_matmul_reduce_scatter", mutates_args=(), device_types="cpu")
def _matmul_reduce_scatter(
    x: Tensor, weight: Tensor, group_name: str, ranks: int, wire: str | None
) -> Tensor:
    return _overlap.matmul_reduce_scatter(x, weight, group_name, wire)


@_all_gather_matmul.register_fake
def _(
    shard: Tensor, weight: Tensor, keep: bool, group_name: str, ranks: int, wire: str | None
) -> tuple[Tensor, Tensor]:
    rows = (ranks * shard.shape[0], *shard.shape[1:-1])
    gathered = shard.new_empty((*rows, shard.shape[-1]) if keep else 0)
    return shard.new_empty(*rows, weight.shape[1]), gathered


@_matmul_reduce_scatter.register_fake
def _(x: Tensor, weight: Tensor, group_name: str, ranks: int, wire: str | None) -> Tensor:
    return x.new_empty(x.shape[0] // ranks, *x.shape[1:-1], weight.shape[1])


# Each operator's backward pass is the other operator, so it overlaps too.


def _gets_gradient(weight: Tensor) -> bool:
    return bool(torch.is_grad_enabled() and weight.requires_grad)


def _weight_gradient(left: Tensor, product_gradient: Tensor) -> Tensor:
    return left.flatten(0, -2).T @ product_gradient.flatten(0, -2)


def _save_all_gather(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _shard, weight, keep, *ctx.options = inputs
    ctx.set_materialize_grads(False)
    if not keep:
        ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(output[1] if ctx.needs_input_grad[1] else None, weight)


def _all_gather_backward(
    ctx: Any, gradient: Tensor | None, gathered_gradient: Tensor | None
) -> tuple[Tensor | None, ...]:
    gathered, weight = ctx.saved_tensors
    of_shard = of_weight = None
    if gradient is not None and ctx.needs_input_grad[0]:
        of_shard = _matmul_reduce_scatter(gradient, weight.T, *ctx.options)
    if gradient is not None and ctx.needs_input_grad[1]:
        of_weight = _weight_gradient(gathered, gradient)
    # Only a second derivative depends on the gathered shards directly.
    if gathered_gradient is not None and ctx.needs_input_grad[0]:
        identity = torch.eye(weight.shape[0], dtype=weight.dtype, device=weight.device)
        term = _matmul_reduce_scatter(gathered_gradient, identity, *ctx.options)
        of_shard = term if of_shard is None else of_shard + term
    return of_shard, of_weight, None, None, None, None


def _save_reduce_scatter(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, *ctx.options = inputs
    ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)


def _reduce_scatter_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    x_needs_it, weight_needs_it = ctx.needs_input_grad[:2]
    # With a weight of no columns, the operator only gathers.
    transposed = weight.T if x_needs_it else weight[:0].T
    keep = weight_needs_it or _gets_gradient(weight)
    of_x, gathered = _all_gather_matmul(gradient, transposed, keep, *ctx.options)
    of_weight = _weight_gradient(x, gathered) if weight_needs_it else None
    return of_x if x_needs_it else None, of_weight, None, None, None


_all_gather_matmul.register_autograd(_all_gather_backward, setup_context=_save_all_gather)
_matmul_reduce_scatter.register_autograd(
    _reduce_scatter_backward, setup_context=_save_reduce_scatter
)
