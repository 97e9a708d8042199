"""A job whose rows have pictures: its length and its fullest row, from the data where that was read."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from preflight.data.record import Data, PictureRow, Pictures
from preflight.job.images.record import Cut, RowPictures
from preflight.job.images.sizing import Sizing
from preflight.job.images.unseen import is_unchanged, with_unseen_pictures
from preflight.job.record import LONGEST_ROW, Job, Origin
from preflight.model.architecture.towers import Tower
from preflight.model.image_tokens import Picture

_MOST_TOKENS = 2**24  # as for --seq-len
# The trainer's template isn't rendered, so room is left for it as in a row of text.
_SYSTEM_PROMPT_TOKENS = 48
_TURN_TOKENS = 8


class _Row(NamedTuple):
    place: str
    pictures: tuple[Picture, ...]  # the largest possible stands in for one that wasn't found
    seen: tuple[Picture, ...]
    length: int
    image_end: int  # the position after its last image token
    answer: int


def with_pictures(job: Job, tower: Tower, data: Data | None) -> Job:
    sizing = Sizing(tower, job.vision)
    if data and data.pictures and data.pictures.rows and data.complete:
        return _from_data(job, sizing, data.name, data.pictures)
    # Rows that may have pictures are judged as if they had, where a cut-off bounds them and can't stop the job.
    is_bounded = job.vision.overflow == "dropped" and not job.is_assumed("seq_len")
    if job.images or (data and data.has_images) or (job.images is None and data is None and is_bounded):
        return with_unseen_pictures(job, sizing)
    return job


def _from_data(job: Job, sizing: Sizing, name: str, found: Pictures) -> Job:
    rows = [_counted(row, sizing) for row in found.rows]
    fullest = max(rows, key=lambda row: sum(picture.tiles * picture.patches for picture in row.pictures))
    length = min(max(found.longest_text, *(row.length for row in rows)), _MOST_TOKENS)
    has_cut_off = not job.is_assumed("seq_len") and job.vision.overflow != "whole"
    is_sure = is_unchanged(job)
    pictures = RowPictures(
        fullest.pictures,
        note=_note(found, sizing),
        sure_pictures=fullest.seen if is_sure else (),
        needed_length=max(row.length for row in rows),
        cut_off=job.seq_len if has_cut_off and job.vision.overflow != "text" else 0,
        sizes_matter=not sizing.is_square,
        cut=_cut(job, sizing, rows, found) if has_cut_off else None,
    )
    if found.is_sampled and found.sizes_differ and not sizing.is_fixed:
        pictures = pictures._replace(unread=(sizing.largest,) * max(len(row.pictures) for row in rows))
    if is_sure:
        is_counted = found.is_counted and fullest.seen == fullest.pictures
        pictures = pictures._replace(sure_length=fullest.length if is_counted else max(1, sizing.tokens(fullest.seen)))

    if has_cut_off and job.vision.overflow == "text":
        length = max(min(length, job.seq_len), sizing.tokens(fullest.pictures))
    elif has_cut_off and (job.fixed_length or length > job.seq_len) and (is_sure or job.fixed_length):
        if job.fixed_length or sizing.tokens(fullest.pictures) > job.seq_len:
            largest = max(fullest.pictures, key=lambda picture: picture.tokens)
            pictures = pictures._replace(pictures=(largest,), fills=True, sure_pictures=())
        sure_length = 1 if job.vision.overflow == "dropped" else min(pictures.sure_length, job.seq_len)
        return job._replace(pictures=pictures._replace(sure_length=sure_length))
    origins = {**job.origins, "seq_len": Origin("file", name, LONGEST_ROW)} if length != job.seq_len else job.origins
    return job._replace(seq_len=length, origins=origins, pictures=pictures)


def _counted(row: PictureRow, sizing: Sizing) -> _Row:
    sizes = list(zip(row.sizes[::2], row.sizes[1::2]))
    pictures = tuple(sizing.picture(size) if all(size) else sizing.largest for size in sizes)
    seen = tuple(picture for picture, size in zip(pictures, sizes) if all(size) or sizing.is_fixed)
    template = _TURN_TOKENS * row.turns + _SYSTEM_PROMPT_TOKENS * sizing.tower.has_system_prompt
    start = sizing.tokens(pictures) + template
    return _Row(row.place, pictures, seen, start + row.text, start + row.before - _TURN_TOKENS, row.answer)


def _note(found: Pictures, sizing: Sizing) -> str:
    notes = [] if found.is_counted else ["The text's tokens are estimated, since the model's tokenizer wasn't read."]
    if found.missing and not sizing.is_fixed:
        notes.append(
            f"{found.missing:,} of {found.opened:,} pictures weren't found, and count as the largest possible."
        )
    if found.is_sampled and not sizing.is_fixed:
        notes.append(f"The pictures' sizes are from a sample of {found.opened:,}.")
    return " ".join(notes)


def _cut(job: Job, sizing: Sizing, rows: Sequence[_Row], found: Pictures) -> Cut | None:
    """Return the rows that lose image tokens, or that are dropped for them."""
    cut_off, overflow = job.seq_len, job.vision.overflow
    if overflow == "dropped":
        lost = [row for row in rows if row.length > cut_off and row.seen == row.pictures]
    else:
        lost = [row for row in rows if overflow != "text" and row.image_end > _kept(row, job)]
    if not lost:
        return None
    # The text is only estimated, or lacks its template. So it is certain where the image tokens alone are too many.
    certain = [row for row in lost if sum(picture.tokens for picture in row.seen) > cut_off]
    is_whole = not found.longest_text  # every row has pictures
    is_everywhere = is_whole and len(certain) == len(rows) and not found.is_sampled
    reads_all = not job.vision.skips_rows and (job.arguments.max_steps or 0) <= 0
    is_certain = bool(certain) and is_unchanged(job) and (is_everywhere or reads_all)
    row = max(certain or lost, key=lambda row: row.length)
    tokens = sum(picture.tokens for picture in (row.seen if certain else row.pictures))
    is_seen = bool(certain) or row.seen == row.pictures
    return Cut(
        cut_off, row.place, tokens, row.length, is_seen, is_certain, is_everywhere, is_whole and len(lost) == len(rows)
    )


def _kept(row: _Row, job: Job) -> int:
    """Return how many of the prompt's tokens are kept. A long prompt and a long answer may lose the same share."""
    cut_off, prompt = job.seq_len, row.length - row.answer
    if job.vision.overflow != "shared" or row.length <= cut_off or 2 * prompt < cut_off:
        return cut_off
    return cut_off - (row.answer if 2 * row.answer < cut_off else cut_off * row.answer // row.length)
