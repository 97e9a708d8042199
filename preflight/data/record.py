"""What a scan of the training data found. It holds no row's text, so it can travel in a report."""

from __future__ import annotations

from types import MappingProxyType
from typing import Mapping, NamedTuple

_IMAGE_COLUMNS = frozenset({"image", "images"})
_MEDIA_COLUMNS = _IMAGE_COLUMNS | {"video", "videos", "audio", "audios"}


class Fault(NamedTuple):
    rows: int
    places: tuple[str, ...]  # the first few, such as "line 7"
    detail: str = ""  # about the first
    # Why the first is unreadable: not-utf8, lfs-pointer, cut-short or bad-row. Empty for other kinds, or if unknown.
    cause: str = ""


class RoughLength(NamedTuple):
    """The longest row's tokens, told from its characters. All but `least` have room for a template."""

    least: int
    likely: int
    most: int
    place: str = ""


class PictureRow(NamedTuple):
    place: str
    sizes: tuple[int, ...]  # each picture's width and height; zeros where it wasn't found
    turns: int = 0
    text: int = 0  # in tokens, as are the next two
    before: int = 0  # the text before the last picture
    answer: int = 0
    spare: int = 0  # what the text may have beyond its estimate


class Pictures(NamedTuple):
    rows: tuple[PictureRow, ...] = ()  # those that may take the most memory, and the one with the fewest pixels
    opened: int = 0
    missing: int = 0  # of those, the ones that aren't on this disk, or whose header can't be read
    is_sampled: bool = False
    sizes_differ: bool = False
    is_counted: bool = False  # the text was tokenized; else its tokens are estimated
    longest_text: int = 0  # of a row without a picture


class Data(NamedTuple):
    name: str
    format: str
    rows: int
    model: str | None = None  # whose embedding and tokenizer it was compared with
    embedding_rows: int | None = None
    complete: bool = True  # False: a fault ended the scan early
    layout: str | None = None  # None: no known set of columns
    tokenized: bool = False
    columns: tuple[str, ...] = ()
    missing_columns: tuple[str, ...] = ()  # of those that the job names
    # By kind. Of a file: unreadable, encoding, marked-array, delimiter, spelling, constant.
    # Of a row: not-object, malformed, empty, outside, masked, unequal.
    faults: Mapping[str, Fault] = MappingProxyType({})

    longest: int | None = None  # in tokens; for text, with room for a template
    longest_place: str = ""
    median: int | None = None
    sampled: bool = False
    why_no_lengths: str = ""
    rough: RoughLength | None = None  # where no tokenizer was read
    fewest_words: int = 0  # in any row of text; a word is at least one token
    template_room: int = 0  # of each length, where the rows are bare strings, which a trainer may join as they are
    lowest_id: int | None = None  # over ids and labels
    highest_id: int | None = None
    caches: int = 0  # results of `Dataset.map`, of which a job uses one
    stale_caches: int = 0  # those with ids outside the embedding
    pictures: Pictures | None = None
    has_other_media: bool = False  # video or audio

    @property
    def has_images(self) -> bool:
        """Return whether its rows have images, or a column for them, as in a report that has no sizes."""
        return bool(self.pictures) or not _IMAGE_COLUMNS.isdisjoint(self.columns)

    @property
    def has_media(self) -> bool:
        """Return whether its rows have images, video or audio, whose tokens aren't in `longest`."""
        in_columns = not self.tokenized and not _MEDIA_COLUMNS.isdisjoint(self.columns)
        return in_columns or self.has_other_media or bool(self.pictures)
