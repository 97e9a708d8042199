"""The options of PYTORCH_CUDA_ALLOC_CONF that decide where blocks go."""

from __future__ import annotations

import re
from typing import NamedTuple

from preflight.machine.record import Machine

VARIABLE = "PYTORCH_CUDA_ALLOC_CONF"
MIB = 2**20
SMALLEST_BLOCK = 512
LARGEST_SMALL_BLOCK = MIB

_LATER_VARIABLE = "PYTORCH_ALLOC_CONF"
_NEWEST = (10**6,)
_EXPANDS = r"expandable_segments\s*:\s*True"
_DIVISIONS = r"roundup_power2_divisions\s*:\s*(?:(\d{1,6})|\[([^\]]*)\])"
_INTERVAL = r"(>|\d{1,9})\s*:\s*(\d{1,6})"
_INTERVALS = 16  # between the powers of two from 1 MiB to 64 GiB


class Settings(NamedTuple):
    expands: bool = False
    divisions: tuple[int, ...] = ()  # of each interval, to whose ends sizes are rounded up

    def rounded(self, size: int) -> int:
        if self.divisions:
            divisions = self.divisions[_interval_of(size // MIB)]
            if divisions > 1 and size > SMALLEST_BLOCK * divisions:
                return size + -size % max(1, (1 << size.bit_length() - 1) // divisions)
        return size + -size % SMALLEST_BLOCK or SMALLEST_BLOCK


def settings_on(machine: Machine, trainers: str = "") -> Settings:
    """The settings in the job's environment, or else those that its trainer puts there."""
    torch = machine.release_of("torch") or _NEWEST
    own = machine.env.get(VARIABLE) or (machine.env.get(_LATER_VARIABLE) if torch >= (2, 9) else "")
    settings = read_settings(trainers or own or "")
    return settings if can_expand(machine) else settings._replace(expands=False)


def can_expand(machine: Machine) -> bool:
    return machine.os != "windows" and (machine.release_of("torch") or _NEWEST) >= (2, 1)


def read_settings(text: str) -> Settings:
    if not text:
        return Settings()
    found = re.search(_DIVISIONS, text)
    divisions = () if not found else (int(found[1]),) * _INTERVALS if found[1] else _by_interval(found[2])
    return Settings(bool(re.search(_EXPANDS, text)), divisions)


def _by_interval(text: str) -> tuple[int, ...]:
    """The first entry also holds below its size, and `>` holds above the last size."""
    divisions, last = [0] * _INTERVALS, -1
    for size, count in re.findall(_INTERVAL, text):
        if size == ">":
            divisions[last + 1 :] = [int(count)] * (_INTERVALS - last - 1)
        else:
            interval = _interval_of(int(size))
            first = 0 if last < 0 else interval
            divisions[first : interval + 1], last = [int(count)] * (interval + 1 - first), interval
    return tuple(divisions)


def _interval_of(mib: int) -> int:
    return min(max(mib.bit_length() - 1, 0), _INTERVALS - 1)
