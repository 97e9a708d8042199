"""The job's sequence length, adjusted to its data."""

from __future__ import annotations

from typing import TYPE_CHECKING

from preflight.job.layer import Request
from preflight.job.record import LONGEST_ROW, Job, Origin

if TYPE_CHECKING:
    from preflight.data.record import Data

_MOST_TOKENS = 2**24  # as for --seq-len
# The scripts that use these names join their texts into blocks, or pad every row to the limit.
_FILLED_LENGTHS = ("block_size", "max_source_length")


def with_data_length(job: Job, request: Request, data: Data | None) -> Job:
    """Return the job with its length set to the cut-off or the longest row, whichever is shorter."""
    if data is None or not data.longest or not data.complete or data.caches > 1:
        return job
    job = job._replace(has_full_rows=True)  # it reaches the cut-off, or else becomes the length
    if job.fixed_length is None and (reason := _why_fixed(job)):
        return job._replace(fixed_length=True, origins={**job.origins, "fixed_length": reason})
    is_sure = not job.is_assumed("seq_len")
    has_cut_off = is_sure or ("seq_len" in request.layer and not data.tokenized)  # a likely one, seen in the script
    if job.fixed_length or data.has_media or (has_cut_off and job.seq_len <= data.longest):
        return job
    # Text may still be truncated where we can't see it, so what follows from its length alone is never an error.
    origin = Origin("file" if is_sure or data.tokenized else "assumed", data.name, LONGEST_ROW)
    return job._replace(seq_len=min(data.longest, _MOST_TOKENS), origins={**job.origins, "seq_len": origin})


def _why_fixed(job: Job) -> Origin | None:
    cut_off = job.origins.get("seq_len")
    if cut_off and any(name in cut_off.key for name in _FILLED_LENGTHS):
        return cut_off
    return job.arguments.fills_rows
