"""The fused ops as PyTorch functions, with autograd, autocast and ``torch.compile``.

An input is ``[..., k]`` and weights are ``[k, n]``, so pass ``linear.weight.T``. `group` is a
process group of the symheap back end, or None for the default one. `shards` has every rank's count
of the dimension `dim`. `activation` is "gelu", "gelu-tanh" or "silu", and is fused where no
gradient is needed.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, overload

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from symheap.torch._fused import sharding
from symheap.torch._fused.outputs import ACTIVATIONS, spelled
from symheap.torch._fused.sharding import Place, place_in

__all__ = [
    "all_gather_matmul",
    "all_reduce_rms_norm",
    "even_shards",
    "matmul_all_gather",
    "matmul_all_reduce",
    "matmul_reduce_scatter",
]


def even_shards(total: int, group: ProcessGroup | Place | None = None) -> list[int]:
    """Every rank's count of `total`. Lower ranks get one more if some are left over."""
    return sharding.even_shards(total, place_in(group).size)


@overload
def all_gather_matmul(
    input: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    dim: int = -2,
    shards: Sequence[int] | None = None,
    group: ProcessGroup | Place | None = None,
) -> Tensor: ...
@overload
def all_gather_matmul(
    input: Tensor,
    weights: Sequence[Tensor],
    bias: Sequence[Tensor | None] | None = None,
    *,
    activation: str | None = None,
    dim: int = -2,
    shards: Sequence[int] | None = None,
    group: ProcessGroup | Place | None = None,
) -> list[Tensor]: ...
def all_gather_matmul(
    input: Tensor,
    weights: Tensor | Sequence[Tensor],
    bias: Any = None,
    *,
    activation: str | None = None,
    dim: int = -2,
    shards: Sequence[int] | None = None,
    group: ProcessGroup | Place | None = None,
) -> Tensor | list[Tensor]:
    """``gather(input) @ weights + bias``, with each rank's own weights and bias.

    Several matrices share one gather and give a list. Without `shards`, all inputs are as long.
    """
    matrices = [weights] if isinstance(weights, Tensor) else list(weights)
    biases = [] if bias is None else [bias] if isinstance(bias, Tensor) else list(bias)
    for index, matrix in enumerate(matrices[: len(biases)]):
        if biases[index] is None:
            biases[index] = matrix.new_zeros(matrix.shape[-1:])
    input, matrices = _autocast(input), [_autocast(matrix) for matrix in matrices]
    biases = [_autocast(vector) for vector in biases]
    fused, later = _split(activation, [input, *matrices, *biases])
    results = torch.ops.symheap.all_gather_matmul(
        input, matrices, biases, fused, dim, shards, _needs_grad(matrices), *place_in(group)
    )
    products = [_activate(product, later) for product in results[: len(matrices)]]
    return products[0] if isinstance(weights, Tensor) else products


def matmul_reduce_scatter(
    input: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    dim: int = -2,
    shards: Sequence[int] | None = None,
    group: ProcessGroup | Place | None = None,
) -> Tensor:
    """This rank's shard of the sum of every rank's ``input @ weights``, plus the bias.

    All ranks pass the same bias. `dim` is not the last, and `shards` defaults to `even_shards`.
    """
    op = torch.ops.symheap.matmul_reduce_scatter
    return _multiply(op, input, weights, bias, activation, dim, shards, *place_in(group))


def matmul_all_reduce(
    input: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    group: ProcessGroup | Place | None = None,
) -> Tensor:
    """The sum of every rank's ``input @ weights``, plus the bias, which is the same on all."""
    op = torch.ops.symheap.matmul_all_reduce
    return _multiply(op, input, weights, bias, activation, *place_in(group))


def matmul_all_gather(
    input: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    dim: int = -1,
    shards: Sequence[int] | None = None,
    group: ProcessGroup | Place | None = None,
) -> Tensor:
    """Every rank's ``input @ weights + bias``, joined along `dim`.

    Along the last dimension all ranks pass the same input. Without `shards`, all parts are as long.
    """
    op = torch.ops.symheap.matmul_all_gather
    return _multiply(op, input, weights, bias, activation, dim, shards, *place_in(group))


def all_reduce_rms_norm(
    input: Tensor,
    residual: Tensor,
    weight: Tensor,
    *,
    epsilon: float,
    group: ProcessGroup | Place | None = None,
) -> tuple[Tensor, Tensor]:
    """Adds every rank's `input` to `residual`, and returns the RMSNorm of that sum, and the sum.

    All ranks pass the same residual and weight. Under autocast all take the widest of their types.
    """
    tensors = [input, residual, weight]
    if _is_autocast(input):
        widest = functools.reduce(torch.promote_types, [tensor.dtype for tensor in tensors])
        tensors = [tensor.to(widest) for tensor in tensors]
    norm, total = torch.ops.symheap.all_reduce_rms_norm(*tensors, epsilon, *place_in(group))
    return norm, total


def _replicated_matmul(
    input: Tensor, weights: Tensor, bias: Tensor | None, *, activation: str | None, group: Place
) -> Tensor:
    """A local product of an input that all ranks have, whose gradient is a matmul-all-reduce."""
    return _multiply(torch.ops.symheap.replicated_matmul, input, weights, bias, activation, *group)


def _multiply(
    op: Any, input: Tensor, weights: Tensor, bias: Tensor | None, activation: str | None, *rest: Any
) -> Tensor:
    operands = [_autocast(input), _autocast(weights), None if bias is None else _autocast(bias)]
    fused, later = _split(activation, operands)
    return _activate(op(*operands, fused, *rest), later)


def _needs_grad(tensors: Iterable[Tensor | None]) -> bool:
    return torch.is_grad_enabled() and any(it is not None and it.requires_grad for it in tensors)


def _split(
    activation: str | None, operands: Iterable[Tensor | None]
) -> tuple[str | None, str | None]:
    """The activation that the op applies, and the one that follows it and keeps its input."""
    activation = spelled(activation)
    if activation in ACTIVATIONS and _needs_grad(operands):
        return None, activation
    return activation, None


def _activate(tensor: Tensor, activation: str | None) -> Tensor:
    return tensor if activation is None else ACTIVATIONS[activation](tensor)


def _is_autocast(tensor: Tensor) -> bool:
    return not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type)


def _autocast(tensor: Tensor) -> Tensor:
    """As autocast treats the operands of ``torch.nn.functional.linear``."""
    if _is_autocast(tensor) and tensor.is_floating_point() and tensor.dtype != torch.float64:
        return tensor.to(torch.get_autocast_dtype(tensor.device.type))
    return tensor
