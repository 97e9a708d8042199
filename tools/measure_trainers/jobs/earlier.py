"""Jobs from the rows of earlier runs."""

from __future__ import annotations

import re

from tools.measure_trainers.rows import Row

_MAX_STEPS = re.compile(r"(max_steps[:=] ?)\d+")


def again(run: Row) -> Row:
    """Return the job of an earlier run, with that run's figures as `recorded`."""
    job = {key: value for key, value in run.items() if key not in ("measured", "outcome")}
    return {**job, "recorded": run["measured"], "need_mib": run["measured"]["peak_reserved_mib"]}


def with_steps(job: Row, steps: int) -> Row:
    files = {name: _MAX_STEPS.sub(rf"\g<1>{steps}", text) for name, text in job["files"].items()}
    pairs = zip(["", *job["command"]], job["command"])
    return {**job, "files": files, "command": [str(steps) if flag == "--max_steps" else word for flag, word in pairs]}
