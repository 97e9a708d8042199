"""Running jobs side by side, in their order, within the card's memory, the cores and a deadline."""

from __future__ import annotations

import itertools
import shutil
import statistics
import time
from pathlib import Path
from typing import Callable, NamedTuple, Sequence

from tools.measure_trainers.checkpoints.store import Store
from tools.measure_trainers.results import UNFINISHED, in_a_line, result_of, store
from tools.measure_trainers.rows import CONTEXT_MIB, Row
from tools.measure_trainers.running import Running
from tools.measure_trainers.turns import Turns
from tools.measure_trainers.workplace import Workplace

_POLL_SECONDS = 0.05


class Limits(NamedTuple):
    deadline: float  # as time.time()
    cores: int
    gpu_mib: float
    job_seconds: float  # not counting its pauses


class Schedule:
    def __init__(
        self, rows: Sequence[Row], place: Workplace, limits: Limits, out: Path, say: Callable[[str], None]
    ) -> None:
        self._waiting, self._place, self._limits, self._out, self._say = list(rows), place, limits, out, say
        self._running: list[Running] = []
        self._seconds: dict[tuple[str, str], list[float]] = {}  # of finished jobs, by stack and mode
        self._numbers = itertools.count()
        self._turns = Turns()
        shutil.rmtree(place.folder / "jobs", ignore_errors=True)
        self._warming = {stack: place.start_warming(stack) for stack in dict.fromkeys(row["stack"] for row in rows)}
        self._store = Store(place.folder / "weights", place.unpacked / "tensors", rows, self._turns.is_free)

    def run(self) -> list[Row]:
        """Run what there is time for, and return the jobs that were never started."""
        try:
            while time.time() < self._limits.deadline and self._advance():
                time.sleep(_POLL_SECONDS)
        finally:
            for process in self._warming.values():
                process.kill()
            for job in self._running:
                job.resume()
                self._record(job)
            for fault in self._store.faults():
                self._say(f"weights weren't written: {fault}")
            self._store.close()
        return self._waiting

    def _advance(self) -> bool:
        """Do what is due, and return whether there is more to come."""
        for job in list(self._running):
            has_ended = job.status is not None
            job.look()
            is_late = time.time() - job.began - job.paused_seconds > self._limits.job_seconds
            if has_ended or (is_late and self._turns.is_free.is_set()):
                self._running.remove(job)
                self._record(job)
        self._turns.advance(self._running)
        if not self._turns.is_free.is_set():
            return True
        for stack in [stack for stack, process in self._warming.items() if process.poll() is not None]:
            has_failed = self._warming.pop(stack).returncode
            log = self._place.warming_log(stack).read_text(errors="replace")[-300:]
            self._say(f"{stack} failed to import: {log}" if has_failed else f"{stack} is imported")
        self._store.keep_for([*(job.row for job in self._running), *self._waiting])
        is_writing = self._store.is_writing
        self._start_next()
        return bool(self._running or (self._waiting and (self._warming or is_writing)))

    def _start_next(self) -> None:
        """Start the first job that is ready, if it fits. No smaller job passes it, or a large one would never start."""
        row = next(filter(self._is_ready, self._waiting), None)
        if row is None:
            return
        rows = [row, *(job.row for job in self._running)]
        cores = len(self._warming) + sum(map(_processes, rows))
        memory = sum(each["need_mib"] + CONTEXT_MIB * _processes(each) for each in rows)
        if not self._running or (cores <= self._limits.cores and memory <= self._limits.gpu_mib):
            self._waiting.remove(row)
            folder = self._place.folder / "jobs" / str(next(self._numbers))
            self._running.append(Running(row, folder, self._place, self._store.folder))

    def _is_ready(self, row: Row) -> bool:
        # Imports can't be paused, so no job is timed during them.
        is_imported = not self._warming if "alone" in row else row["stack"] not in self._warming
        expected = statistics.median_low(self._seconds.get((row["stack"], row["mode"]), [0]))
        return is_imported and self._store.has(row) and time.time() + 0.7 * expected < self._limits.deadline

    def _record(self, job: Running) -> None:
        row, details = result_of(job)
        job.kill()
        if row["outcome"] == "oom" and row["need_mib"] < row["card_mib"]:
            # The jobs beside it may have filled the card. It runs again with room for all of its cap.
            self._waiting.insert(0, {**job.row, "need_mib": row["card_mib"]})
            row["outcome"] = UNFINISHED
        elif row["outcome"] == "trained":
            self._seconds.setdefault((row["stack"], row["mode"]), []).append(row["seconds"] - row["paused_seconds"])
        store(self._out, row, details, b"" if row["outcome"] == UNFINISHED else job.snapshot())
        self._say(in_a_line(row))
        job.remove()


def _processes(row: Row) -> int:
    """Return how many processes of the job import the libraries, and start CUDA, side by side."""
    return 2 if row["mode"] == "try" else 1
