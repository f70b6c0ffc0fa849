from collections.abc import Iterable, Sequence
from os import PathLike
from types import GenericAlias
from typing import Any, Generic, TypeVar, final, overload

from typing_extensions import disjoint_base

from symheap._types import DType, Duration, Store, Stream, Tensor

_Result = TypeVar("_Result", covariant=True)

__version__: str

def device_header() -> str: ...
def main(python: str, python_arguments: Sequence[str], arguments: Sequence[str]) -> int: ...

@final
class Pending(Generic[_Result]):
    @classmethod
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...
    def is_done(self) -> bool: ...
    def wait(self) -> _Result: ...
    def wait_for(self, timeout: Duration) -> bool: ...

@final
class Collective:
    @staticmethod
    def barrier(*, algorithm: str | None = None) -> Collective: ...
    @staticmethod
    def broadcast(*, root: int, algorithm: str | None = None) -> Collective: ...
    @staticmethod
    def reduce(op: str | None = None, *, root: int, algorithm: str | None = None) -> Collective: ...
    @staticmethod
    def all_reduce(op: str | None = None, *, algorithm: str | None = None) -> Collective: ...
    @staticmethod
    def gather(*, root: int, algorithm: str | None = None) -> Collective: ...
    @staticmethod
    def all_gather(
        *, counts: Iterable[int] | None = None, algorithm: str | None = None
    ) -> Collective: ...
    @staticmethod
    def scatter(*, root: int, algorithm: str | None = None) -> Collective: ...
    @staticmethod
    def reduce_scatter(
        op: str | None = None, *, counts: Iterable[int] | None = None, algorithm: str | None = None
    ) -> Collective: ...
    @staticmethod
    def all_to_all(
        *,
        send_counts: Iterable[int] | None = None,
        receive_counts: Iterable[int] | None = None,
        algorithm: str | None = None,
    ) -> Collective: ...

@final
class Buffer:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def memory_kind(self) -> str: ...
    @property
    def address(self) -> int: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any: ...

@final
class Signal:
    @staticmethod
    def set(window: Window, index: int, value: int) -> Signal: ...
    @staticmethod
    def add(window: Window, index: int, value: int) -> Signal: ...

@final
class Until:
    @staticmethod
    def equal(value: int, *, writer: int | None = None) -> Until: ...
    @staticmethod
    def not_equal(value: int, *, writer: int | None = None) -> Until: ...
    @staticmethod
    def above(value: int, *, writer: int | None = None) -> Until: ...
    @staticmethod
    def at_least(value: int, *, writer: int | None = None) -> Until: ...
    @staticmethod
    def below(value: int, *, writer: int | None = None) -> Until: ...
    @staticmethod
    def at_most(value: int, *, writer: int | None = None) -> Until: ...

@final
class Window:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def memory_kind(self) -> str: ...
    @property
    def address(self) -> int: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any: ...
    def with_timeout(self, timeout: Duration) -> Window: ...
    def peer(self, rank: int) -> Buffer | None: ...
    def kernel_argument(self) -> bytes: ...
    def put(
        self,
        to: int,
        at: int,
        data: Tensor,
        *,
        stride: int | None = None,
        stream: Stream | None = None,
    ) -> None: ...
    def start_put(
        self,
        to: int,
        at: int,
        data: Tensor,
        *,
        stride: int | None = None,
        stream: Stream | None = None,
    ) -> Pending[None]: ...
    def put_signal(
        self,
        to: int,
        at: int,
        data: Tensor,
        signal: Signal,
        *,
        stride: int | None = None,
        stream: Stream | None = None,
    ) -> None: ...
    def start_put_signal(
        self,
        to: int,
        at: int,
        data: Tensor,
        signal: Signal,
        *,
        stride: int | None = None,
        stream: Stream | None = None,
    ) -> Pending[None]: ...
    def get(
        self,
        source: int,
        at: int,
        data: Tensor,
        *,
        stride: int | None = None,
        stream: Stream | None = None,
    ) -> None: ...
    def start_get(
        self,
        source: int,
        at: int,
        data: Tensor,
        *,
        stride: int | None = None,
        stream: Stream | None = None,
    ) -> Pending[None]: ...
    @overload
    def fetch_add(self, on: int, index: int, value: int) -> int: ...
    @overload
    def fetch_add(
        self,
        on: int,
        index: int,
        value: int,
        *,
        result: Tensor | None = None,
        stream: Stream | None = None,
    ) -> int | None: ...
    @overload
    def swap(self, on: int, index: int, value: int) -> int: ...
    @overload
    def swap(
        self,
        on: int,
        index: int,
        value: int,
        *,
        result: Tensor | None = None,
        stream: Stream | None = None,
    ) -> int | None: ...
    @overload
    def compare_swap(self, on: int, index: int, expected: int, new: int) -> int: ...
    @overload
    def compare_swap(
        self,
        on: int,
        index: int,
        expected: int,
        new: int,
        *,
        result: Tensor | None = None,
        stream: Stream | None = None,
    ) -> int | None: ...
    @overload
    def wait_until(self, index: int, until: Until) -> int: ...
    @overload
    def wait_until(
        self,
        index: int,
        until: Until,
        *,
        result: Tensor | None = None,
        stream: Stream | None = None,
    ) -> int | None: ...
    def start_fetch_add(self, on: int, index: int, value: int) -> Pending[int]: ...
    def start_swap(self, on: int, index: int, value: int) -> Pending[int]: ...
    def start_compare_swap(self, on: int, index: int, expected: int, new: int) -> Pending[int]: ...
    def start_wait_until(self, index: int, until: Until) -> Pending[int]: ...
    def test(self, index: int, until: Until) -> int | None: ...

@final
class PackedWeights:
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def dtype(self) -> str: ...

@final
class Scaled:
    def __new__(
        cls, values: Tensor | PackedWeights, scales: Tensor, scaling: str | None = None
    ) -> Scaled: ...

@final
class Product:
    def __new__(
        cls,
        weights: Tensor | PackedWeights | Scaled,
        output: Tensor,
        *,
        bias: Tensor | None = None,
        activation: str | None = None,
    ) -> Product: ...

@final
class Experts:
    @property
    def local(self) -> range: ...
    @property
    def capacity(self) -> int: ...
    def groups(self, counts: Iterable[int]) -> list[slice]: ...
    def with_timeout(self, timeout: Duration) -> Experts: ...
    def dispatch(
        self,
        tokens: Tensor,
        ids: Tensor,
        rows: Tensor,
        counts: Tensor,
        *,
        token_scales: Tensor | None = None,
        row_scales: Tensor | None = None,
        sources: Tensor | None = None,
        stream: Stream | None = None,
    ) -> None: ...
    def start_dispatch(
        self,
        tokens: Tensor,
        ids: Tensor,
        rows: Tensor,
        counts: Tensor,
        *,
        token_scales: Tensor | None = None,
        row_scales: Tensor | None = None,
        sources: Tensor | None = None,
        stream: Stream | None = None,
    ) -> Pending[None]: ...
    def dispatch_send(
        self,
        tokens: Tensor,
        ids: Tensor,
        *,
        token_scales: Tensor | None = None,
        stream: Stream | None = None,
    ) -> None: ...
    def dispatch_receive(
        self,
        rows: Tensor,
        counts: Tensor,
        *,
        row_scales: Tensor | None = None,
        sources: Tensor | None = None,
        stream: Stream | None = None,
    ) -> None: ...
    def combine(
        self, rows: Tensor, weights: Tensor, output: Tensor, *, stream: Stream | None = None
    ) -> None: ...
    def start_combine(
        self, rows: Tensor, weights: Tensor, output: Tensor, *, stream: Stream | None = None
    ) -> Pending[None]: ...
    def combine_send(self, rows: Tensor, *, stream: Stream | None = None) -> None: ...
    def combine_receive(
        self, weights: Tensor, output: Tensor, *, stream: Stream | None = None
    ) -> None: ...

@disjoint_base
class Team:
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def members(self) -> list[int]: ...
    @property
    def timeout(self) -> float: ...
    @property
    def memory_kind(self) -> str: ...
    @property
    def link(self) -> str: ...
    def last_algorithm(self) -> str | None: ...
    def last_calls(self) -> list[str]: ...
    def with_timeout(self, timeout: Duration) -> Team: ...
    def with_memory(self, memory: str) -> Team: ...
    def with_blocks(self, blocks: int) -> Team: ...
    def subset(self, members: Iterable[int]) -> Team: ...
    def split(self, colour: int, key: int = 0) -> Team: ...
    def shrink(self) -> Team: ...
    def shrink_to(self, survivors: Iterable[int]) -> Team: ...
    def shard(self, total: int, rank: int | None = None) -> slice: ...
    def status(self) -> None: ...
    def synchronize(self, stream: Stream | None = None) -> None: ...
    def abort(self, reason: str) -> None: ...
    def fence(self) -> None: ...
    def quiet(self) -> None: ...
    def kernel_argument(self) -> bytes: ...

    # The heap
    def allocate(self, shape: int | Iterable[int], dtype: DType) -> Buffer: ...
    def allocate_copy(self, tensor: Tensor, *, stream: Stream | None = None) -> Buffer: ...
    def window(self, shape: int | Iterable[int], dtype: DType) -> Window: ...
    def register(self, tensor: Tensor, *, stream: Stream | None = None) -> Window: ...
    def unregister(self, window: Window) -> None: ...

    # Collectives. Without an output they work in place.
    def run(
        self,
        collective: Collective,
        input: Tensor | None = None,
        output: Tensor | None = None,
        *,
        stream: Stream | None = None,
    ) -> None: ...
    def start(
        self,
        collective: Collective,
        input: Tensor | None = None,
        output: Tensor | None = None,
        *,
        stream: Stream | None = None,
    ) -> Pending[None]: ...
    def prepare(self, collective: Collective, dtype: DType) -> None: ...
    def barrier(self, *, stream: Stream | None = None) -> None: ...
    def broadcast(
        self,
        input: Tensor | None,
        output: Tensor | None = None,
        *,
        root: int,
        stream: Stream | None = None,
    ) -> None: ...
    def reduce(
        self,
        input: Tensor,
        output: Tensor | None = None,
        *,
        op: str | None = None,
        root: int,
        stream: Stream | None = None,
    ) -> None: ...
    def all_reduce(
        self,
        input: Tensor,
        output: Tensor | None = None,
        *,
        op: str | None = None,
        stream: Stream | None = None,
    ) -> None: ...
    def gather(
        self,
        input: Tensor,
        output: Tensor | None = None,
        *,
        root: int,
        stream: Stream | None = None,
    ) -> None: ...
    def all_gather(
        self,
        input: Tensor,
        output: Tensor | None = None,
        *,
        counts: Iterable[int] | None = None,
        stream: Stream | None = None,
    ) -> None: ...
    def scatter(
        self,
        input: Tensor | None,
        output: Tensor | None = None,
        *,
        root: int,
        stream: Stream | None = None,
    ) -> None: ...
    def reduce_scatter(
        self,
        input: Tensor,
        output: Tensor | None = None,
        *,
        op: str | None = None,
        counts: Iterable[int] | None = None,
        stream: Stream | None = None,
    ) -> None: ...
    def all_to_all(
        self,
        input: Tensor,
        output: Tensor | None = None,
        *,
        send_counts: Iterable[int] | None = None,
        receive_counts: Iterable[int] | None = None,
        stream: Stream | None = None,
    ) -> None: ...

    # Messages
    def send(
        self, data: Tensor, to: int, *, tag: int = 0, stream: Stream | None = None
    ) -> None: ...
    def start_send(
        self, data: Tensor, to: int, *, tag: int = 0, stream: Stream | None = None
    ) -> Pending[None]: ...
    def receive(
        self, data: Tensor, source: int | None = None, *, tag: int = 0, stream: Stream | None = None
    ) -> int: ...
    def start_receive(
        self, data: Tensor, source: int | None = None, *, tag: int = 0, stream: Stream | None = None
    ) -> Pending[int]: ...
    def send_receive(
        self,
        sends: Iterable[tuple[Tensor, int]],
        receives: Iterable[tuple[Tensor, int]],
        *,
        stream: Stream | None = None,
    ) -> None: ...
    def start_send_receive(
        self,
        sends: Iterable[tuple[Tensor, int]],
        receives: Iterable[tuple[Tensor, int]],
        *,
        stream: Stream | None = None,
    ) -> Pending[None]: ...
    def prepare_send_receive(self) -> None: ...

    # Fused matmuls. A is [..., m, k], weights are [k, n], and C is [..., m, n].
    def pack_weights(self, weights: Tensor, *, stream: Stream | None = None) -> PackedWeights: ...
    def all_gather_matmul(
        self,
        input: Tensor | Scaled,
        products: Product | Iterable[Product],
        *,
        gathered: Tensor | None = None,
        axis: str | None = None,
        shards: Iterable[int] | None = None,
        algorithm: str | None = None,
        stream: Stream | None = None,
    ) -> None: ...
    def start_all_gather_matmul(
        self,
        input: Tensor | Scaled,
        products: Product | Iterable[Product],
        *,
        gathered: Tensor | None = None,
        axis: str | None = None,
        shards: Iterable[int] | None = None,
        algorithm: str | None = None,
        stream: Stream | None = None,
    ) -> Pending[None]: ...
    def matmul_reduce_scatter(
        self,
        input: Tensor | Scaled,
        product: Product,
        *,
        shards: Iterable[int] | None = None,
        algorithm: str | None = None,
        stream: Stream | None = None,
    ) -> None: ...
    def start_matmul_reduce_scatter(
        self,
        input: Tensor | Scaled,
        product: Product,
        *,
        shards: Iterable[int] | None = None,
        algorithm: str | None = None,
        stream: Stream | None = None,
    ) -> Pending[None]: ...
    def matmul_all_reduce(
        self,
        input: Tensor | Scaled,
        product: Product,
        *,
        algorithm: str | None = None,
        stream: Stream | None = None,
    ) -> None: ...
    def start_matmul_all_reduce(
        self,
        input: Tensor | Scaled,
        product: Product,
        *,
        algorithm: str | None = None,
        stream: Stream | None = None,
    ) -> Pending[None]: ...
    def matmul_all_gather(
        self,
        input: Tensor | Scaled,
        product: Product,
        *,
        axis: str | None = None,
        shards: Iterable[int] | None = None,
        algorithm: str | None = None,
        stream: Stream | None = None,
    ) -> None: ...
    def start_matmul_all_gather(
        self,
        input: Tensor | Scaled,
        product: Product,
        *,
        axis: str | None = None,
        shards: Iterable[int] | None = None,
        algorithm: str | None = None,
        stream: Stream | None = None,
    ) -> Pending[None]: ...
    def prepare_all_gather_matmul(
        self,
        m: int,
        k: int,
        dtype: DType | tuple[DType, DType, DType],
        *,
        batches: int | None = None,
        axis: str | None = None,
        shards: Iterable[int] | None = None,
        algorithm: str | None = None,
    ) -> None: ...
    def prepare_matmul_reduce_scatter(
        self,
        m: int,
        k: int,
        n: int,
        dtype: DType | tuple[DType, DType, DType],
        *,
        batches: int | None = None,
        shards: Iterable[int] | None = None,
        algorithm: str | None = None,
    ) -> None: ...
    def prepare_matmul_all_reduce(
        self,
        m: int,
        k: int,
        n: int,
        dtype: DType | tuple[DType, DType, DType],
        *,
        batches: int | None = None,
        algorithm: str | None = None,
    ) -> None: ...
    def prepare_matmul_all_gather(
        self,
        m: int,
        k: int,
        n: int,
        dtype: DType | tuple[DType, DType, DType],
        *,
        batches: int | None = None,
        axis: str | None = None,
        shards: Iterable[int] | None = None,
        algorithm: str | None = None,
    ) -> None: ...

    # All-reduce with RMSNorm. Without an output it replaces the input.
    def all_reduce_rms_norm(
        self,
        input: Tensor,
        residual: Tensor,
        weight: Tensor,
        output: Tensor | None = None,
        *,
        epsilon: float,
        algorithm: str | None = None,
        stream: Stream | None = None,
    ) -> None: ...
    def start_all_reduce_rms_norm(
        self,
        input: Tensor,
        residual: Tensor,
        weight: Tensor,
        output: Tensor | None = None,
        *,
        epsilon: float,
        algorithm: str | None = None,
        stream: Stream | None = None,
    ) -> Pending[None]: ...
    def prepare_all_reduce_rms_norm(self, dtype: DType) -> None: ...
    def experts(
        self,
        experts: int,
        top_k: int,
        hidden: int,
        max_tokens: int,
        dtype: DType,
        *,
        fp8: DType | None = None,
        align: int | None = None,
        padded: bool = False,
    ) -> Experts: ...

@final
class Location:
    @property
    def host(self) -> str: ...
    @property
    def numa_node(self) -> int | None: ...
    @property
    def device_name(self) -> str | None: ...
    @property
    def device_pci_address(self) -> str | None: ...

@final
class World(Team):
    @staticmethod
    def from_env() -> World: ...
    @staticmethod
    def join(
        *,
        rank: int | None = None,
        size: int | None = None,
        address: str | None = None,
        store: Store | None = None,
        name: str | None = None,
        alone: bool = False,
        job: str | None = None,
        driver: str | None = None,
        link: str | None = None,
        device: int | None = None,
        timeout: Duration | None = None,
        heap_limit: int | str | None = None,
        threads: int | None = None,
        simd: str | None = None,
        attach: str | None = None,
        blocks: int | None = None,
        gpu_direct: str | None = None,
        cache: str | PathLike[str] | None = None,
        trace: str | PathLike[str] | None = None,
        tuning: str | PathLike[str] | None = None,
        tcp_interface: str | None = None,
        tcp_address: str | None = None,
        tcp_ports: tuple[int, int] | None = None,
        qp_type: str | None = None,
        rdma_nics: Sequence[str] | None = None,
        rdma_gid_index: int | None = None,
        rdma_traffic_class: int | None = None,
        rdma_service_level: int | None = None,
        rdma_partition_key: int | None = None,
        doorbell: str | None = None,
        ibgda_channels: int | None = None,
        ibgda_depth: int | None = None,
    ) -> World: ...
    @staticmethod
    def is_launched() -> bool: ...
    @property
    def driver(self) -> str: ...
    @property
    def device(self) -> int | None: ...
    @property
    def simd(self) -> str: ...
    @property
    def matmul_threads(self) -> int: ...
    def locate(self, rank: int) -> Location: ...
    def lane(self, source: int, to: int, memory: str) -> str | None: ...
