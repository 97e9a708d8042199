"""Every job, in order."""

from __future__ import annotations

from typing import Sequence

from tools.measure_trainers.jobs.trials import trial_jobs
from tools.measure_trainers.rows import Row

_SHORT_PROMPT, _SHORT_ANSWER, _SMALL_PICTURE = 4, 12, [96, 64]


def all_jobs(runs: Sequence[Row]) -> list[Row]:
    by_id = {run["id"]: run for run in runs}
    return [*trial_jobs(by_id)]


def shortened(row: Row) -> Row:
    """Return the job with data that a CPU gets through. Packed rows stay, since too few tokens would fill no batch."""
    if "shortest" in row["data"]:
        return row
    picture = {"image": _SMALL_PICTURE} if "image" in row["data"] else {}
    return {**row, "data": {**row["data"], "prompt": _SHORT_PROMPT, "answer": _SHORT_ANSWER, **picture}}
