"""Checks each op's arguments and allocates its outputs. These are also the fake kernels."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from symheap.torch._fused import sharding

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu-tanh": lambda tensor: functional.gelu(tensor, approximate="tanh"),
    "silu": functional.silu,
}


def spelled(activation: str | None) -> str | None:
    """As the ops know it: like a `Team`, they ignore case and space, and take `_` for `-`."""
    return None if activation is None else activation.strip().lower().replace("_", "-")


def check_activation(activation: str | None) -> None:
    if activation is not None and activation not in ACTIVATIONS:
        raise ValueError(f"there is no activation {activation!r}; use {', '.join(ACTIVATIONS)}")


def _check_dim(dim: int, input: Tensor) -> None:
    if not -input.ndim <= dim < input.ndim:
        raise ValueError(f"dimension {dim} is sharded, but the input is {list(input.shape)}")


def is_last(dim: int, tensor: Tensor) -> bool:
    return dim % tensor.ndim == tensor.ndim - 1


def _check_like(role: str, tensor: Tensor, shape: Sequence[int], input: Tensor) -> None:
    if input.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise ValueError(f"the input holds {input.dtype}; use float32, float16 or bfloat16")
    if list(tensor.shape) != list(shape):
        raise ValueError(f"the {role} is {list(tensor.shape)}, and must be {list(shape)}")
    if (tensor.dtype, tensor.device) != (input.dtype, input.device):
        raise ValueError(
            f"the {role} holds {tensor.dtype} on {tensor.device}, and the input {input.dtype} on "
            f"{input.device}; make them the same"
        )


def _product_shape(
    input: Tensor, shape: Sequence[int], weights: Tensor, bias: Tensor | None
) -> list[int]:
    """The shape of the product of an A of `shape`, with the type of `input`."""
    if not shape or weights.ndim != 2:
        raise ValueError(
            f"the input is {list(input.shape)} and the weight matrix {list(weights.shape)}, and "
            "they must be [..., k] and [k, n]"
        )
    k, n = weights.shape
    if shape[-1] != k:
        raise ValueError(
            f"the input has {shape[-1]} features, and this rank's weight matrix takes {k}"
        )
    _check_like("weight matrix", weights, [shape[-1], n], input)
    if bias is not None:
        _check_like("bias", bias, [n], input)
    return [*shape[:-1], n]


def all_gather_matmul(
    input: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    activation: str | None,
    dim: int,
    shards: Sequence[int] | None,
    keep: bool,
    group: str,
    rank: int,
    size: int,
) -> list[Tensor]:
    """The products, and then the gathered input if it is to be kept."""
    check_activation(activation)
    _check_dim(dim, input)
    if not weights or len(biases) not in (0, len(weights)):
        raise ValueError(
            f"there are {len(weights)} weight matrices and {len(biases)} biases; pass at least one "
            "matrix, and a bias for each or none"
        )
    whole = list(input.shape)
    whole[dim] = sum(sharding.gathered(whole[dim], shards, rank, size))
    shapes = [
        _product_shape(input, whole, matrix, biases[index] if biases else None)
        for index, matrix in enumerate(weights)
    ]
    return [input.new_empty(shape) for shape in shapes + [whole] * keep]


def matmul_reduce_scatter(
    input: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    activation: str | None,
    dim: int,
    shards: Sequence[int] | None,
    group: str,
    rank: int,
    size: int,
) -> Tensor:
    check_activation(activation)
    _check_dim(dim, input)
    if is_last(dim, input):
        raise ValueError(
            f"dimension {dim} is the last of {list(input.shape)}; scatter an earlier one"
        )
    shape = _product_shape(input, input.shape, weights, bias)
    shape[dim] = sharding.scattered(shape[dim], shards, size)[rank]
    return input.new_empty(shape)


def matmul(
    input: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    activation: str | None,
    group: str,
    rank: int,
    size: int,
) -> Tensor:
    check_activation(activation)
    return input.new_empty(_product_shape(input, input.shape, weights, bias))


def matmul_all_gather(
    input: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    activation: str | None,
    dim: int,
    shards: Sequence[int] | None,
    group: str,
    rank: int,
    size: int,
) -> Tensor:
    check_activation(activation)
    _check_dim(dim, input)
    shape = _product_shape(input, input.shape, weights, bias)
    shape[dim] = sum(sharding.gathered(shape[dim], shards, rank, size))
    return input.new_empty(shape)


def all_reduce_rms_norm(
    input: Tensor,
    residual: Tensor,
    weight: Tensor,
    epsilon: float,
    group: str,
    rank: int,
    size: int,
) -> tuple[Tensor, Tensor]:
    """The norm and the new residual."""
    if input.ndim == 0:
        raise ValueError("the input is a scalar, and must be [..., hidden]")
    _check_like("residual", residual, input.shape, input)
    _check_like("weight", weight, input.shape[-1:], input)
    return input.new_empty(input.shape), input.new_empty(input.shape)
