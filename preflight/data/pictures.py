"""A job whose rows have pictures: its length and its fullest row, from the data where that was read."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

from preflight.data.record import Data, PictureRow, Pictures
from preflight.job.bounds import Bound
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
_ANSWER_END = 3  # the marker, a line's end, and the token before the answer
_TURNS_WITH_ONE_ANSWER = 3  # a system prompt, a question and the answer


class _Row(NamedTuple):
    place: str
    pictures: tuple[Picture, ...]  # the largest possible stands in for one that wasn't found
    seen: tuple[Picture, ...]
    length: int
    image_end: int  # the position after its last image token
    answer: int  # the last turn
    learnt: int  # the most that all its answers may have
    has_one_answer: bool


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
    has_cut_off = not job.is_assumed("seq_len") and job.vision.overflow != "whole"
    pictures = RowPictures(
        fullest.pictures,
        note=_note(found, sizing),
        needed_length=max(row.length for row in rows),
        sizes_matter=not sizing.is_square,
        cut=_cut(job, sizing, rows, found) if has_cut_off else None,
    )
    if sizing.tower.most_canvas_tiles and any(len(row.pictures) > 1 for row in rows):
        job = job._replace(vision=job.vision._replace(unmodelled="this model's rows with several pictures"))

    def at(length: int, row: tuple[Picture, ...]) -> dict[str, Any]:
        return _within_cut_off(job, sizing, length, pictures._replace(pictures=row), has_cut_off=has_cut_off)

    length = max(found.longest_text, pictures.needed_length)
    likely = at(length, fullest.pictures)
    is_unread = found.is_sampled and found.sizes_differ and not sizing.is_fixed
    largest = (sizing.largest,) * max(len(row.pictures) for row in rows) if is_unread else fullest.pictures
    more_text = max(row.spare for row in found.rows)
    most = at(length + more_text + max(0, sizing.tokens(largest) - sizing.tokens(fullest.pictures)), largest)
    is_dropped = has_cut_off and job.vision.overflow == "dropped" and length > job.seq_len
    sure = fullest.seen if is_unchanged(job) and not is_dropped else ()
    least = at(fullest.length if found.is_counted and sure == fullest.pictures else max(1, sizing.tokens(sure)), sure)

    length = likely["seq_len"]
    origins = {**job.origins, "seq_len": Origin("file", name, LONGEST_ROW)} if length != job.seq_len else job.origins
    prompt = _shortest_prompt(job, sizing, rows, length, found.longest_text)
    bound = Bound(
        f"its longest row has {length:,} tokens with its pictures",
        least,
        _next_step(job, found, is_unread=is_unread),
        {}
        if most == likely
        else {**most, "prompt_tokens": (prompt + _more_image_tokens(sizing, job, most, likely),) * 2},
    )
    job = job._replace(**likely, origins=origins, prompt_tokens=(prompt, prompt))
    return job if least == likely == most else job.with_bound(bound)


def _more_image_tokens(sizing: Sizing, job: Job, most: dict[str, Any], likely: dict[str, Any]) -> int:
    """Return what larger pictures add to every prompt of a batch, which is known only for a batch of one row."""
    added = sizing.tokens(most["pictures"].pictures) - sizing.tokens(likely["pictures"].pictures)
    return max(0, min(added, most["seq_len"] - likely["seq_len"])) if job.batch_size == 1 else 0


def _within_cut_off(job: Job, sizing: Sizing, length: int, row: RowPictures, *, has_cut_off: bool) -> dict[str, Any]:
    """Return the job's length and pictures for a row of this length, once the trainer has cut or filled it."""
    tokens = sizing.tokens(row.pictures)
    if has_cut_off and job.vision.overflow == "text":
        length = max(min(length, job.seq_len), tokens)
    elif has_cut_off and (job.fixed_length or length > job.seq_len):
        length = job.seq_len
        if row.pictures and (job.fixed_length or tokens > length):
            row = row._replace(pictures=(max(row.pictures, key=lambda picture: picture.tokens),), fills=True)
    return {"seq_len": min(length, _MOST_TOKENS), "pictures": row}


def _shortest_prompt(job: Job, sizing: Sizing, rows: Sequence[_Row], length: int, longest_text: int) -> int:
    """Return the tokens of a batch's rows that no answer covers. In a batch of several, answers start unevenly."""
    if job.fixed_length:
        return 0
    if job.batch_size == 1:
        return max(0, length - max(longest_text, *(row.learnt for row in rows)))
    if longest_text or not all(row.has_one_answer for row in rows):
        return 0
    return min(row.length - row.learnt - sizing.tokens(row.pictures) + sizing.tokens(row.seen) for row in rows)


def _next_step(job: Job, found: Pictures, *, is_unread: bool) -> str:
    if is_unread or found.missing or found.is_counted:
        return f"Run it with `preflight try`, or {job.vision.smaller_pictures}."
    return "Put the model's tokenizer.json beside its config."


def _counted(row: PictureRow, sizing: Sizing) -> _Row:
    sizes = list(zip(row.sizes[::2], row.sizes[1::2]))
    pictures = tuple(sizing.picture(size) if all(size) else sizing.largest for size in sizes)
    seen = tuple(picture for picture, size in zip(pictures, sizes) if all(size) or sizing.is_fixed)
    template = _TURN_TOKENS * row.turns + _SYSTEM_PROMPT_TOKENS * sizing.tower.has_system_prompt
    start = sizing.tokens(pictures) + template
    has_one_answer = row.turns <= _TURNS_WITH_ONE_ANSWER
    learnt = row.answer + _ANSWER_END if has_one_answer else row.text + _TURN_TOKENS * row.turns
    image_end = start + row.before - _TURN_TOKENS
    return _Row(row.place, pictures, seen, start + row.text, image_end, row.answer, learnt, has_one_answer)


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
