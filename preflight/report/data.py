"""The report's row about the training data."""

from __future__ import annotations

from typing import TYPE_CHECKING

from preflight.job.record import LONGEST_ROW, Job
from preflight.report.text import Console

if TYPE_CHECKING:
    from preflight.data.record import Data
    from preflight.report.record import Report


def data_lines(report: Report, console: Console) -> list[str]:
    data = report.data
    if data is None:
        return []
    rows = f"{data.rows:,} {'row' if data.rows == 1 else 'rows'}"
    contents = f"{data.name}: {rows}" + _layout(data)
    paragraphs = [contents if data.complete else f"{contents}, as far as it could be read"]
    if data.pictures and (pictures := report.job.pictures):
        missing = f", {data.pictures.missing:,} not found" if data.pictures.missing else ""
        tokens = sum(picture.tokens for picture in pictures.pictures)
        length = report.estimated_seq_len or report.job.seq_len
        judged = f"; memory is judged on rows of {length:,} tokens" if report.memory else ""
        paragraphs.append(
            f"pictures: {data.pictures.opened:,} looked up{missing}; up to {tokens:,} tokens a row{judged}"
        )
    elif data.longest is not None:
        paragraphs.append(_lengths(data) + (_length_in_use(report.job) if report.memory else ""))
    elif rough := data.rough:
        about = f"tokens (from the characters): longest about {rough.likely:,} at {rough.place}"
        paragraphs.append(about + (_length_in_use(report.job) if report.memory else ""))
    return console.row("Data", *paragraphs)


def _layout(data: Data) -> str:
    if data.layout:
        return f" of {data.layout}"
    return ", not checked further; name their text columns with --data-columns" if data.rows else ""


def _lengths(data: Data) -> str:
    how = "tokens (sampled)" if data.sampled else "tokens"
    return f"{how}: median {data.median or 0:,}, longest {data.longest:,} at {data.longest_place}"


def _length_in_use(job: Job) -> str:
    origin = job.origins.get("seq_len")
    if job.cut_off or (origin and origin.key == LONGEST_ROW):
        return f"; memory is judged on {LONGEST_ROW}"
    return f"; memory is judged on {job.seq_len:,}" + (", since rows are packed or padded" if job.fixed_length else "")
