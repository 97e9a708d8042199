"""Giving a timed job the GPU and the CPU to itself, by pausing the others for as short a time as will do."""

from __future__ import annotations

import threading
import time
from typing import Sequence

import psutil

from tools.measure_trainers.rows import TIMED_STEPS
from tools.measure_trainers.running import Running

_SECONDS_TO_SETTLE = 0.2  # a paused job's kernels are still queued
_LONGEST_SECONDS = {"steps": 30, "trial": 75}
_SHORTEST_SILENCE = 0.7


class Turns:
    def __init__(self) -> None:
        self.is_free = threading.Event()
        self.is_free.set()
        self._holder: Running | None = None
        self._pid = 0
        self._began = 0.0

    def advance(self, jobs: Sequence[Running]) -> None:
        if self._holder is not None and (self._holder not in jobs or self._is_over(self._holder)):
            self._holder = None
            for job in jobs:
                job.resume()
            self.is_free.set()
        if self._holder is None:
            self._holder = next(filter(_wants_a_turn, jobs), None)
            if self._holder is None:
                return
            self._pid, self._began = next(iter(self._holder.waiting()), 0), time.time()
            self._holder.has_had_turn = True
            self.is_free.clear()
        for job in jobs:
            if job is not self._holder:
                job.pause()
        if time.time() > self._began + _SECONDS_TO_SETTLE:
            for pid in self._holder.waiting():
                if pid == self._pid or self._holder.row["alone"] == "trial":
                    self._holder.let_go(pid)

    def _is_over(self, job: Running) -> bool:
        if time.time() > self._began + _LONGEST_SECONDS[job.row["alone"]]:
            job.was_cut_off = True
            return True
        if job.row["alone"] == "trial" or self._pid in job.waiting():
            return False
        ends = [note["at"] for note in job.notes if note["event"] == "step" and note["pid"] == self._pid]
        return not psutil.pid_exists(self._pid) or have_steps_ended(ends, time.time())


def have_steps_ended(ends: Sequence[float], now: float) -> bool:
    """Return whether a process has taken its last step, from the times at which its steps ended."""
    if len(ends) < 2:
        return False
    return len(ends) >= TIMED_STEPS or now > ends[-1] + max(_SHORTEST_SILENCE, 2.5 * (ends[-1] - ends[-2]))


def _wants_a_turn(job: Running) -> bool:
    if job.row.get("alone") == "trial" and not job.has_had_turn:
        # A trial's first stage begins where its imports end.
        return bool(job.waiting()) or any('"event": "begin"' in text for text in job.trial_texts().values())
    return bool(job.waiting())
