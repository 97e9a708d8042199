"""torch.distributed, for a rank of `preflight cluster`: its store, and a real all-reduce."""

from __future__ import annotations

import statistics
import time
from datetime import timedelta
from typing import Any, Callable, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed import PrefixStore, TCPStore  # type: ignore[attr-defined]

_TIMED_ROUNDS = 5
# Small whole numbers, whose sum over 60,000 ranks is still exact in fp32.
_POSITIONS, _RANK_VALUES = 16, 251


class Group(NamedTuple):
    address: str
    port: int
    prefix: str
    rank: int
    world_size: int
    timeout: int


def has_nccl() -> bool:
    return bool(dist.is_nccl_available())


def connect(address: str, port: int, timeout: int, *, is_host: bool = False) -> TCPStore:
    return TCPStore(address, port, is_master=is_host, timeout=timedelta(seconds=timeout), wait_for_workers=False)


def time_all_reduce(group: Group, device: int | None, size_mib: int, enter: Callable[[str], None]) -> float:
    """Return the seconds for one all-reduce, with NCCL on a GPU and gloo without. `enter` is called at each step."""
    enter("setting up its device")
    if device is not None:
        torch.cuda.set_device(device)
    place = torch.device("cpu" if device is None else f"cuda:{device}")
    pattern = torch.arange(_POSITIONS, dtype=torch.float32, device=place)
    own = pattern + (group.rank % _RANK_VALUES + 1)
    expected = pattern * group.world_size + sum(rank % _RANK_VALUES + 1 for rank in range(group.world_size))
    tensor = torch.empty(size_mib * 2**20 // 4 // _POSITIONS, _POSITIONS, dtype=torch.float32, device=place)

    enter("joining the group")
    _join(group, "gloo" if device is None else "nccl")
    times = []
    for _ in range(1 + _TIMED_ROUNDS):
        tensor.copy_(own)
        _sum(torch.zeros(1, device=place), enter)  # so that the ranks start together
        start = time.perf_counter()
        _sum(tensor, enter)
        times.append(time.perf_counter() - start)
        enter("checking the sum")
        wrong = int((tensor != expected).any(dim=1).sum())
        if wrong:
            raise ArithmeticError(f"the sum is wrong in {wrong:,} of {len(tensor):,} rows")
    return statistics.median(times[1:])  # the first round sets up the connections


def _join(group: Group, backend: str) -> None:
    # Later than the caller's own deadline: at its timeout NCCL aborts the process, with nothing reported.
    patience = 4 * group.timeout + 60
    # A connection of its own, since one that waits for a key blocks all its other users.
    store = PrefixStore(group.prefix, connect(group.address, group.port, patience))
    dist.init_process_group(
        backend, store=store, rank=group.rank, world_size=group.world_size, timeout=timedelta(seconds=patience)
    )


def _sum(tensor: torch.Tensor, enter: Callable[[str], None]) -> None:
    enter("starting a sum")
    work: Any = dist.all_reduce(tensor, async_op=True)
    enter("waiting for a sum")
    work.wait()
    if tensor.is_cuda:
        torch.cuda.synchronize(tensor.device)
