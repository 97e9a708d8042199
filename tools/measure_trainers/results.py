"""What became of a job, and the few files that results go in. Each is written as its job ends.

rows.jsonl, blind.jsonl    each job's row, with its `outcome`, and `measured` or `trial`
details.jsonl.xz           the end of each job's log; for a trial also its whole report, and its own events
snapshots-N.jsonl.xz       see snapshot.py
"""

from __future__ import annotations

import json
import lzma
import re
import time
from pathlib import Path

from tools.measure_trainers.rows import BLIND, MIB, Row, append, as_lines
from tools.measure_trainers.running import Running

UNFINISHED = "unfinished"

_TAIL, _LONG_TAIL = 3000, 20_000
_LARGEST_FILE, _SNAPSHOT_FILES = 15 * MIB, 3
_OUT_OF_MEMORY = re.compile(r"OutOfMemoryError|out of memory|CUBLAS_STATUS_ALLOC_FAILED")


def result_of(job: Running) -> tuple[Row, Row]:
    """Return the job's row with its result, and its details."""
    found, details = _tried(job) if job.is_trial else _measured(job)
    if job.status is None:
        found["outcome"] = UNFINISHED
    times = {"seconds": round(time.time() - job.began, 1), "paused_seconds": round(job.paused_seconds, 1)}
    if "alone" in job.row:
        found["was_alone"] = job.has_had_turn and not job.was_cut_off
    if found["outcome"] != "trained":
        found["log"] = details[min((name for name in details if name.endswith(".txt")), default="log")][-_TAIL:]
    return {**job.row, **times, **found}, {"id": job.row["id"], **details}


def _measured(job: Running) -> tuple[Row, Row]:
    log = job.text("stdout")
    steps = [note for note in job.notes if note["event"] == "step"]
    peaks = [note for note in job.notes if note["event"] == "peaks"]
    fullest: Row = max(peaks, key=lambda note: (note["peak_allocated_mib"], len(note["token_shapes"])), default={})
    measured = {key: value for key, value in fullest.items() if key not in ("event", "pid", "at")}
    measured["step_seconds"] = [round(end["at"] - start["at"], 4) for start, end in zip(steps, steps[1:])]
    has_trained = job.status == 0 and len(steps) > 1 and bool(peaks)
    outcome = "trained" if has_trained else "oom" if _OUT_OF_MEMORY.search(log) else "failed"
    return {"outcome": outcome, "measured": measured}, {"log": log[-_LONG_TAIL:]}


def _tried(job: Running) -> tuple[Row, Row]:
    texts = job.trial_texts()
    details: Row = {name: text[-_LONG_TAIL:] if name.endswith(".txt") else text for name, text in texts.items()}
    details["log"] = job.text("stderr")[-_LONG_TAIL:]
    try:
        details["report"] = report = json.loads(job.text("stdout"))
    except ValueError:
        return {"outcome": "failed", "preflight_log": details["log"][-_TAIL:]}, details
    rehearsal = report.get("rehearsal") or {}
    errors = [finding["id"] for finding in report["findings"] if finding["severity"] == "error"]
    ran_out = rehearsal.get("overflowed_in") or any(map(_OUT_OF_MEMORY.search, texts.values()))
    outcome = "oom" if ran_out else "trained" if rehearsal.get("size") else "failed"
    trial = {"verdict": report["verdict"], "errors": errors, "rehearsal": rehearsal}
    return {"outcome": outcome, "trial": trial}, details


def store(out: Path, row: Row, details: Row, snapshot: bytes) -> None:
    is_blind = row.get("set") == BLIND
    if snapshot:
        paths = (out / f"snapshots-{number + 1}.jsonl.xz" for number in range(_SNAPSHOT_FILES))
        path = next((path for path in paths if _size(path) + len(snapshot) <= _LARGEST_FILE), None)
        row = {**row, "snapshot_in": path and path.name}
        if path:
            append(path, snapshot)
    append(out / ("blind.jsonl" if is_blind else "rows.jsonl"), as_lines([row]))
    if not is_blind:  # a log may tell the peak
        append(out / "details.jsonl.xz", lzma.compress(as_lines([details]), preset=1))


def in_a_line(row: Row) -> str:
    """Return what the person who waits needs to know. Of a blind job, that is no figure."""
    words = [row["id"], row["outcome"], f"{row['seconds']:.0f}s"]
    if "trial" in row:
        memory = row["trial"]["rehearsal"].get("memory") or {}
        words += [row["trial"]["verdict"], *row["trial"]["errors"], f"peak={memory.get('peak_allocated_mib')}"]
    elif "measured" in row and row.get("set") != BLIND:
        words.append(f"peak={row['measured'].get('peak_allocated_mib')}")
    if "recorded" in row:
        words.append(f"recorded={row['recorded']['peak_allocated_mib']}")
    if row["outcome"] == "failed":
        named = re.findall(r"(?m)^[\w.]*(?:Error|Exception)\b.*", row["log"])
        words.append(next((line for line in named if "CalledProcessError" not in line), "")[:160])
    return " ".join(words)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
