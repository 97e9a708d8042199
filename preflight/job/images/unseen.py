"""A job's treatment of its vision tower, and the most that its pictures can take while they are not seen."""

from __future__ import annotations

from contextlib import suppress
from importlib import import_module

from preflight.job.images.record import Cut, RowPictures, Vision
from preflight.job.images.sizing import Sizing
from preflight.job.record import Job
from preflight.machine.record import Machine
from preflight.model.architecture.towers import Tower
from preflight.model.record import Model
from preflight.trainers.start import Start, UnknownValueError


def with_vision(job: Job, machine: Machine, model: Model, tower: Tower) -> Job:
    vision = Vision()
    if job.trainer_spec.vision:
        vision = Vision(loads_tower=True, unmodelled="keys for pictures that only the running job knows")
        with suppress(UnknownValueError):
            vision = import_module(job.trainer_spec.vision).vision_of(Start(job, machine, model), tower)
    vision = vision._replace(limits=vision.limits or model.image_limits)
    if vision.limits and vision.limits.pans_and_scans:
        vision = vision._replace(unmodelled="the crops of pan-and-scan")
    transformers = machine.release_of("transformers")
    if tower.sequence != "tiles" and transformers and transformers < (4, 52) and "flash" not in (job.attn or ""):
        vision = vision._replace(unmodelled="this vision tower's attention before transformers 4.52")
    if job.origins["seq_len"].kind == "flag" and vision.overflow == "whole":  # the flag gives the longest sequence
        vision = vision._replace(overflow="text")
    return job._replace(vision=vision)


def with_unseen_pictures(job: Job, sizing: Sizing) -> Job:
    """Return the job with rows that are full of the largest pictures. With no cut-off, a row has one of them."""
    largest = sizing.largest
    tokens, overflow = sizing.tokens([largest]), job.vision.overflow
    if job.is_assumed("seq_len"):
        note = f"No picture was seen, so each row is taken to have one of {largest.tokens:,} tokens, the most possible."
        return job._replace(
            seq_len=job.seq_len + tokens,
            pictures=RowPictures((largest,), note=note, needed_length=job.seq_len + tokens),
        )
    note = "No picture was seen, so each row is taken to be full of image tokens. That is an upper bound."
    pictures = RowPictures((largest,), fills=True, note=note, needed_length=tokens, sizes_matter=not sizing.is_square)
    if tokens > job.seq_len and overflow in ("end", "shared"):
        is_certain = sizing.is_fixed and is_unchanged(job) and not job.vision.skips_rows
        pictures = pictures._replace(cut=Cut(job.seq_len, "", largest.tokens, tokens, sizing.is_fixed, is_certain))
    elif tokens > job.seq_len and overflow != "dropped" and job.origins["seq_len"].kind != "flag":
        gap = f"no picture was seen, one may take {largest.tokens:,} tokens, and the cut-off doesn't shorten it"
        pictures = pictures._replace(gap=gap)
    return job._replace(pictures=pictures)


def is_unchanged(job: Job) -> bool:
    """Return whether the pictures reach the trainer as the data has them. A script may scale, choose or batch them."""
    return job.trainer_spec.cuts_rows and not any(origin.kind == "script" for origin in job.origins.values())
