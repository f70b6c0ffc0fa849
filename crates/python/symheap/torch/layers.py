"""Tensor-parallel linear layers, whose matmuls are fused with their communication."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn
from torch.distributed import ProcessGroup

from symheap.torch import ops
from symheap.torch._fused import sharding
from symheap.torch._fused.outputs import check_activation, spelled

__all__ = ["ColumnParallelLinear", "RowParallelLinear"]

_Layer = TypeVar("_Layer", bound="_ParallelLinear")


class _ParallelLinear(nn.Module):
    """A rank's shard of an ``nn.Linear``."""

    # Which dimension of the `[out_features, in_features]` weight is sharded.
    _SHARDED: ClassVar[int]

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        group: ProcessGroup | None = None,
        shards: Sequence[int] | None = None,
        sequence_dim: int | None = None,
        activation: str | None = None,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        activation = spelled(activation)
        check_activation(activation)
        if isinstance(sequence_dim, bool):
            raise TypeError(f"sequence_dim is {sequence_dim}; name a dimension, such as -2")
        self.in_features, self.out_features = in_features, out_features
        self.sequence_dim, self.activation = sequence_dim, activation
        self._place = sharding.place_in(group)
        shape = [out_features, in_features]
        self.shards = tuple(sharding.scattered(shape[self._SHARDED], shards, self._place.size))
        shape[self._SHARDED] = self.shards[self._place.rank]
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias: nn.Parameter | None
        self.register_parameter(
            "bias", nn.Parameter(self.weight.new_empty(shape[0])) if bias else None
        )
        self.reset_parameters()

    @classmethod
    def from_linear(cls: type[_Layer], linear: nn.Linear, **options: Any) -> _Layer:
        """A copy of this rank's shard of `linear`, which is the same on all ranks.

        The options are the constructor's. The device and the type default to those of `linear`.
        """
        weight, bias = linear.weight, linear.bias
        device = options.pop("device", weight.device)
        options = {"dtype": weight.dtype, **options, "device": "meta"}
        layer = cls(weight.shape[1], weight.shape[0], bias is not None, **options)
        for name, meta in list(layer.named_parameters()):
            empty = torch.empty(meta.shape, dtype=meta.dtype, device=device)
            setattr(layer, name, nn.Parameter(empty, getattr(linear, name).requires_grad))
        layer._copy_shard(weight, bias)
        return layer.train(linear.training)

    def reset_parameters(self) -> None:
        """Draws the whole weight as ``nn.Linear`` does, so that one seed gives the ranks different
        shards. The bias is zero, so that their copies of it agree whatever their seeds."""
        if not self.weight.is_meta:
            bound = 1 / math.sqrt(max(self.in_features, 1))
            whole = self.weight.new_empty(self.out_features, self.in_features)
            self._copy_shard(whole.uniform_(-bound, bound), whole.new_zeros(self.out_features))

    def _copy_shard(self, weight: Tensor, bias: Tensor | None) -> None:
        rank = self._place.rank
        own = slice(sum(self.shards[:rank]), sum(self.shards[: rank + 1]))
        rows, columns = (own, slice(None)) if self._SHARDED == 0 else (slice(None), own)
        with torch.no_grad():
            self.weight.copy_(weight[rows, columns])
            if self.bias is not None and bias is not None:
                self.bias.copy_(bias[rows])

    def _check_sequence(self, input: Tensor, sequence_shards: Sequence[int] | None) -> None:
        if self.sequence_dim is None and sequence_shards is not None:
            raise ValueError("the layer takes no sequence_shards, since it has no sequence_dim")
        if self.sequence_dim in (-1, input.ndim - 1):
            raise ValueError(
                f"sequence_dim is {self.sequence_dim}, which holds the features of an input of "
                f"{input.ndim} dimensions; name an earlier one"
            )

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, shards={self.shards}, "
            f"sequence_dim={self.sequence_dim}, activation={self.activation}"
        )


class ColumnParallelLinear(_ParallelLinear):
    """A linear layer of which each rank has some output features.

    All ranks pass the same input or, with `sequence_dim`, their shards of that dimension. Each gets
    its own features of all tokens, or with `gather_output` all features.

    Args:
        group: A process group of the symheap back end, or None for the default one.
        shards: Every rank's count of output features; by default `ops.even_shards`.
        sequence_dim: The input's dimension that is sharded, for sequence parallelism.
        activation: "gelu", "gelu-tanh" or "silu", applied to the output.
        gather_output: Gives all ranks the whole output. It excludes `sequence_dim`.
    """

    _SHARDED = 0

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        group: ProcessGroup | None = None,
        shards: Sequence[int] | None = None,
        sequence_dim: int | None = None,
        activation: str | None = None,
        gather_output: bool = False,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if gather_output and sequence_dim is not None:
            raise ValueError("a layer gathers its input or its output; leave out one of the two")
        super().__init__(
            in_features,
            out_features,
            bias,
            group=group,
            shards=shards,
            sequence_dim=sequence_dim,
            activation=activation,
            device=device,
            dtype=dtype,
        )
        self.gather_output = gather_output

    def forward(self, input: Tensor, sequence_shards: Sequence[int] | None = None) -> Tensor:
        """`sequence_shards` has every rank's count of tokens, and is needed if those differ."""
        self._check_sequence(input, sequence_shards)
        operands = (input, self.weight.T, self.bias)
        activation, group = self.activation, self._place
        if self.sequence_dim is not None:
            dim, shards = self.sequence_dim, sequence_shards
            return ops.all_gather_matmul(
                *operands, activation=activation, dim=dim, shards=shards, group=group
            )
        if self.gather_output:
            return ops.matmul_all_gather(
                *operands, activation=activation, shards=self.shards, group=group
            )
        return ops._replicated_matmul(*operands, activation=activation, group=group)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, gather_output={self.gather_output}"


class RowParallelLinear(_ParallelLinear):
    """A linear layer of which each rank has some input features, and the whole bias.

    Each rank passes its own features of all tokens. It gets the whole output or, with
    `sequence_dim`, its shard of that dimension.

    Args:
        group: A process group of the symheap back end, or None for the default one.
        shards: Every rank's count of input features; by default `ops.even_shards`.
        sequence_dim: The output's dimension that is sharded, for sequence parallelism.
        activation: "gelu", "gelu-tanh" or "silu", applied to the output.
    """

    _SHARDED = 1

    def forward(self, input: Tensor, sequence_shards: Sequence[int] | None = None) -> Tensor:
        """`sequence_shards` has every rank's count of tokens; by default `ops.even_shards`."""
        self._check_sequence(input, sequence_shards)
        operands = (input, self.weight.T, self.bias)
        activation, group = self.activation, self._place
        if self.sequence_dim is None:
            return ops.matmul_all_reduce(*operands, activation=activation, group=group)
        dim, shards = self.sequence_dim, sequence_shards
        return ops.matmul_reduce_scatter(
            *operands, activation=activation, dim=dim, shards=shards, group=group
        )
