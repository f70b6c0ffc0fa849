"""Replaces the default group with one of its survivors.

`torch.distributed.shrink_group` cannot serve: it connects to the store, which dies with rank 0.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import timedelta

import torch.distributed as dist
from _symheap_autoload import NAME
from torch._C._distributed_c10d import Store

import symheap
from symheap import Team

from ._errors import GlobalRanks
from ._groups import ProcessGroup
from ._member import Legacy, Member


class _LoneStore(Store):
    """Holds this process's keys alone, so a wait for another's fails at once."""

    def __init__(self) -> None:
        super().__init__()
        self._values: dict[str, bytes] = {}

    def set(self, key: str, value: str | bytes) -> None:
        self._values[key] = value.encode() if isinstance(value, str) else value

    def check(self, keys: list[str]) -> bool:
        return all(key in self._values for key in keys)

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        if not self.check(keys):
            raise ValueError(
                f'ranks share no store after a shrink; make groups with "{NAME}" alone'
            )

    def get(self, key: str) -> bytes:
        self.wait([key])
        return self._values[key]


# PyTorch does not keep the Python half of a store alive.
_LONE_STORE = _LoneStore()


def replace_default_group(
    member: Member, shrink: Callable[[Team], Team], timeout: timedelta | None
) -> list[int]:
    """Returns the survivors' former ranks."""
    group = dist.group.WORLD
    if not isinstance(group, ProcessGroup):
        raise ValueError(f'a group that mixes back ends cannot shrink; make it with "{NAME}" alone')
    if int(os.environ.get("TORCH_DIST_INIT_BARRIER", "0")) == 1:
        raise ValueError("survivors share no store for TORCH_DIST_INIT_BARRIER; unset that")
    team = member.team().with_timeout(member.timeout if timeout is None else timeout)
    member.summon()
    try:
        team = shrink(team).with_timeout(member.timeout)
    except symheap.Error as error:
        member.throw(error)

    former = [member.global_ranks[rank] for rank in team.members]
    gpus, device = (member.legacy or member).gpus, group.bound_device_id
    dist.destroy_process_group()
    if gpus is not None:
        gpus.global_ranks = _renumber(gpus.global_ranks, former)
    # Nothing in it waits for a peer, so a further loss finds a default group to shrink.
    dist.init_process_group(
        NAME,
        store=_LONE_STORE,
        rank=team.rank,
        world_size=team.size,
        timeout=member.timeout,
        pg_options=Legacy(team, _renumber(member.global_ranks, former), gpus),
    )
    dist.distributed_c10d._get_default_group().bound_device_id = device
    return former


def _renumber(global_ranks: GlobalRanks, former: list[int]) -> GlobalRanks:
    numbers = {rank: number for number, rank in enumerate(former)}
    return {ours: numbers[rank] for ours, rank in global_ranks.items() if rank in numbers}
