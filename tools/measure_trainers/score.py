"""How trials compare with the whole jobs: those that were stopped, the peak, a step's time, and the trial's own."""

from __future__ import annotations

import statistics
from typing import Iterator, NamedTuple, Sequence

from tools.measure_trainers.results import UNFINISHED
from tools.measure_trainers.rows import Row

_FEWEST_JOBS, _FEWEST_TIMED = 30, 10
_MEDIAN_PEAK_MISS, _WORST_PEAK_MISS, _WORST_STEP_MISS = 0.01, 0.03, 0.25
_MOST_SECONDS = 30


class Compared(NamedTuple):
    """A trial of a job that is known to train."""

    id: str
    is_stopped: bool
    peak_miss: float | None  # None where the trial gave no figure
    is_timed: bool
    step_miss: float | None
    seconds: float | None  # beyond the imports, where it had the machine to itself


def compare(rows: Sequence[Row], *, first: bool = False) -> list[Compared]:
    """Return each trial beside its whole job. Of two rows with one id the later counts, or else the `first`."""
    latest = {row["id"]: row for row in (reversed(rows) if first else rows) if row["outcome"] != UNFINISHED}.values()
    wholes = {row["job"]: row for row in latest if row["mode"] == "whole" and row["outcome"] == "trained"}
    trials = (row for row in latest if row["mode"] == "try" and (row["job"] in wholes or "recorded" in row))
    return [_compared(row, wholes.get(row["job"])) for row in trials]


def _compared(row: Row, whole: Row | None) -> Compared:
    trial = row.get("trial", {})
    rehearsal = trial.get("rehearsal", {})
    peak = (rehearsal.get("memory") or {}).get("peak_allocated_mib")
    real_peak = (whole["measured"] if whole else row["recorded"])["peak_allocated_mib"]
    step = (rehearsal.get("tried") or {}).get("step_seconds")
    real_step = None
    if whole and whole.get("was_alone") and row.get("was_alone"):
        seconds = whole["measured"]["step_seconds"]
        real_step = statistics.median(seconds[1:] or seconds)  # the second step may still compile
    imports = sum(stage["seconds"] for stage in rehearsal.get("stages", ()) if stage["name"] == "import")
    is_alone = row.get("alone") == "trial" and row["outcome"] == "trained"
    return Compared(
        row["id"],
        is_stopped=trial.get("verdict") == "no-go",
        peak_miss=peak / real_peak - 1 if peak and real_peak else None,
        is_timed=real_step is not None,
        step_miss=step / real_step - 1 if step and real_step else None,
        seconds=round(row["seconds"] - imports, 1) if is_alone else None,
    )


def figures(compared: Sequence[Compared]) -> Row:
    """Return the figures, and whether they reach their targets. No figure from a trial is a miss of 100%."""
    peaks = [1.0 if each.peak_miss is None else abs(each.peak_miss) for each in compared]
    steps = [1.0 if each.step_miss is None else abs(each.step_miss) for each in compared if each.is_timed]
    seconds = [each.seconds for each in compared if each.seconds is not None]
    stopped = sum(each.is_stopped for each in compared)
    is_enough = len(compared) >= _FEWEST_JOBS and len(steps) >= _FEWEST_TIMED and bool(seconds)
    return {
        "jobs": len(compared),
        "stopped": stopped,
        "without_a_peak": sum(each.peak_miss is None for each in compared),
        "peak_median": round(statistics.median(peaks), 4) if peaks else None,
        "peak_worst": round(max(peaks), 4) if peaks else None,
        "timed_jobs": len(steps),
        "step_median": round(statistics.median(steps), 3) if steps else None,
        "step_worst": round(max(steps), 3) if steps else None,
        "seconds_beyond_imports": max(seconds, default=None),
        "passes": is_enough
        and not stopped
        and statistics.median(peaks) <= _MEDIAN_PEAK_MISS
        and max(peaks) <= _WORST_PEAK_MISS
        and max(steps) <= _WORST_STEP_MISS
        and max(seconds) <= _MOST_SECONDS,
    }


def table(compared: Sequence[Compared]) -> Iterator[str]:
    for each in compared:
        words = [f"{each.id:44}", f"peak {_percent(each.peak_miss)}"]
        words += [f"step {_percent(each.step_miss)}"] if each.is_timed else []
        words += [f"{each.seconds} s beyond imports"] if each.seconds is not None else []
        yield "  ".join([*words, "STOPPED"] if each.is_stopped else words)


def _percent(miss: float | None) -> str:
    return "   none" if miss is None else f"{miss:+7.2%}"
