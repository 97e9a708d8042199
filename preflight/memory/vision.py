"""A job with its vision tower as it is loaded, and the pictures of one of its batches."""

from __future__ import annotations

from typing import TYPE_CHECKING

from preflight.job.record import Job
from preflight.model.architecture.shape import Shape
from preflight.model.architecture.tower_layout import tower_of

if TYPE_CHECKING:
    from preflight.model.image_tokens import Picture

_BLANK = (64, 64)


def as_loaded(shape: Shape, job: Job) -> tuple[Shape, Job]:
    """The shape without a tower that the job leaves out, and the job with the tokens of a blank picture."""
    tower = tower_of(shape)
    if tower and tower.is_optional and not (job.vision.loads_tower or job.pictures):
        return shape._replace(vision_layers=0), job
    if tower and job.vision.blank == "in-row" and job.trains and not job.pictures:
        return shape, job._replace(seq_len=job.seq_len + batch_pictures(shape, job, 1)[0].tokens + tower.markers)
    return shape, job


def feeds_tower(job: Job) -> bool:
    return bool(job.pictures or (job.vision.blank and job.trains))


def batch_pictures(shape: Shape, job: Job, rows: int) -> tuple[Picture, ...]:
    """The pictures of a batch in which every row is the fullest."""
    tower = tower_of(shape)
    if not (tower and feeds_tower(job)):
        return ()
    from preflight.job.images.sizing import Sizing

    sizing = Sizing(tower, job.vision)
    if not job.pictures:
        return (sizing.picture(_BLANK),)
    pictures = job.pictures.pictures
    return rows * (sizing.filling(pictures[0], job.seq_len) if job.pictures.fills else pictures)
