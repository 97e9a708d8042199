"""The job's sequence length, adjusted to its data."""

from __future__ import annotations

from typing import TYPE_CHECKING

from preflight.job.layer import Request
from preflight.job.record import LONGEST_ROW, Job, Origin

if TYPE_CHECKING:
    from preflight.data.record import Data

_MOST_TOKENS = 2**24  # as for --seq-len
_FILLING_SWITCHES = (
    "packing",
    "neat_packing",
    "sample_packing",
    "pad_to_max_length",
    "pad_to_sequence_len",
    "group_texts",
)
# The scripts that use these names join their texts into blocks, or pad every row to the limit.
_FILLED_LENGTHS = ("block_size", "max_source_length")
_MEDIA_COLUMNS = frozenset({"image", "images", "video", "videos", "audio", "audios"})  # their tokens aren't counted


def with_data_length(job: Job, request: Request, data: Data | None) -> Job:
    """Return the job with its length set to the cut-off or the longest row, whichever is shorter."""
    if data is None or not data.longest or not data.complete or data.caches > 1:
        return job
    if job.fixed_length is None and (reason := _why_fixed(job)):
        return job._replace(fixed_length=True, origins={**job.origins, "fixed_length": reason})
    is_sure = not job.is_assumed("seq_len")
    has_cut_off = is_sure or ("seq_len" in request.layer and not data.tokenized)  # a likely one, seen in the script
    has_media = not data.tokenized and not _MEDIA_COLUMNS.isdisjoint(data.columns)
    if job.fixed_length or has_media or (has_cut_off and job.seq_len <= data.longest):
        return job
    # Text may still be truncated where we can't see it, so what follows from its length alone is never an error.
    origin = Origin("file" if is_sure or data.tokenized else "assumed", data.name, LONGEST_ROW)
    return job._replace(seq_len=min(data.longest, _MOST_TOKENS), origins={**job.origins, "seq_len": origin})


def _why_fixed(job: Job) -> Origin | None:
    cut_off = job.origins.get("seq_len")
    if cut_off and any(name in cut_off.key for name in _FILLED_LENGTHS):
        return cut_off
    for key in _FILLING_SWITCHES:
        if str(job.train_args.get(key)).lower() in ("true", "yes", "1"):
            return Origin("file", "the job", key)
    is_pretraining = job.trainer == "llamafactory" and job.train_args.get("stage") == "pt"
    if is_pretraining and job.train_args.get("packing") is None:
        return Origin("library", "llamafactory", "packing")
    return None
