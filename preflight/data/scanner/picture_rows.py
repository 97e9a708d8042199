"""The rows with pictures that may take the most memory, from a bounded number of headers.

What a picture costs depends on the model and the trainer, so the result has sizes, for a few rows of each kind.
"""

from __future__ import annotations

import math
import random
from typing import Any, Iterable, Mapping, NamedTuple, Sequence

from .guess import guess_tokens
from .media import has_other_media, pictures_in, size_of

FIRST_PICTURES = 1000  # after these, ever fewer rows are chosen at random
MOST_PICTURES = 4000
_CHOSEN_OF_FIRST = 0.25
_MOST_IN_A_ROW = 64  # that are opened; the rest are counted as not found
_MOST_LISTED = 4096
_MOST_KEPT = 128
_MOST_WATCHED = 32
_LONGEST_TOKENIZED = 2**14  # characters; a longer text's count is scaled up
_MARK = "<image>"


class Row(NamedTuple):
    place: str
    sizes: tuple[int, ...]  # each picture's width and height; zeros where it wasn't found
    turns: int
    text: int  # in tokens, as are the next two
    before: int  # the text before the last picture
    answer: int
    spare: int  # what the text may have beyond its estimate

    @property
    def area(self) -> float:
        return sum(width * height or math.inf for width, height in zip(self.sizes[::2], self.sizes[1::2]))

    @property
    def kind(self) -> tuple[int, int]:
        """Return the number of pictures, and roughly the first one's shape."""
        width, height = self.sizes[:2]
        return len(self.sizes), round(2 * math.log2(width / height)) if width else 0


class PictureRows:
    def __init__(self, folders: Sequence[str], *, guesses: bool, tokenizer: Any) -> None:
        self.folders, self.guesses, self.tokenizer = folders, guesses, tokenizer
        self.rows: list[Row] = []
        self.paths: dict[str, list[str]] = {}  # that were tried, by the row's place
        self.pictures = self.opened = self.missing = 0
        self.most_pictures = self.most_characters = 0
        self.longest_plain: Sequence[str] = ()  # of the rows without a picture
        self.plain_characters = 0
        self.has_other_media = self.is_sampled = False
        self.dice = random.Random(0)

    def add(self, row: Mapping[str, Any], turns: Sequence[str] | None, place: str) -> None:
        """Add a row with the texts of its turns, or None where its layout is unknown."""
        self.has_other_media = self.has_other_media or has_other_media(row)
        pictures = pictures_in(row, guesses=self.guesses)[:_MOST_LISTED]
        if turns is None:
            turns = _texts_in([value for value in row.values() if value not in (pictures, *pictures[:1])])
        characters = sum(map(len, turns))
        if not pictures:
            if characters > self.plain_characters:
                self.longest_plain, self.plain_characters = turns, characters
            return
        self.pictures += len(pictures)
        is_record = len(pictures) > self.most_pictures or characters > self.most_characters
        self.most_pictures = max(self.most_pictures, len(pictures))
        self.most_characters = max(self.most_characters, characters)
        is_drawn = self.dice.random() * self.pictures < _CHOSEN_OF_FIRST * FIRST_PICTURES
        if self.pictures <= FIRST_PICTURES or (
            self.opened < MOST_PICTURES * (1 + is_record) and (is_record or is_drawn)
        ):
            self._open(pictures, turns, place)
        else:
            self.is_sampled = True

    def to_json(self) -> dict[str, Any]:
        if not self.rows:
            return {"has_other_media": self.has_other_media}
        kept = _fullest(self.rows)
        pictures = {
            "rows": [row._asdict() for row in kept],
            "opened": self.opened,
            "missing": self.missing,
            "is_sampled": self.is_sampled,
            "sizes_differ": len({row.sizes[:2] for row in self.rows}) > 1,
            "is_counted": self.tokenizer is not None,
            "longest_text": self._tokens("\n".join(self.longest_plain))[0],
        }
        watched = [path for row in kept for path in self.paths[row.place]][:_MOST_WATCHED]
        return {"has_other_media": self.has_other_media, "pictures": pictures, "watched": watched}

    def _open(self, pictures: Sequence[Any], turns: Sequence[str], place: str) -> None:
        found = [size_of(picture, self.folders) for picture in pictures[:_MOST_IN_A_ROW]]
        sizes = [size for size, _ in found] + [(0, 0)] * (len(pictures) - len(found))
        self.opened += len(sizes)
        self.missing += sizes.count((0, 0))
        self.paths[place] = found[0][1]
        text = " ".join(turns)
        (tokens, most), plain = self._tokens(text), max(1, len(text.replace(_MARK, "")))
        before, answer = (
            min(tokens, tokens * characters // plain)
            for characters in (max(0, text.rfind(_MARK)), len(turns and turns[-1]))
        )
        sides = tuple(side for size in sizes for side in size)
        self.rows.append(Row(place, sides, len(turns), tokens, before, answer, most - tokens))

    def _tokens(self, text: str) -> tuple[int, int]:
        """Return the text's likely count of tokens, and its most."""
        plain = text.replace(_MARK, "")
        start = plain[:_LONGEST_TOKENIZED].encode(errors="replace").decode()
        if not start:
            return 0, 0
        counts = (len(self.tokenizer.encode(start)),) * 2 if self.tokenizer else guess_tokens(start)[1:]
        likely, most = (math.ceil(count * len(plain) / len(start)) for count in counts)
        return likely, most


def _fullest(rows: Sequence[Row]) -> list[Row]:
    """Return the rows that no other of their kind passes in both pixels and text, and the smallest."""
    kept = []
    longest: dict[tuple[int, int], int] = {}
    for row in sorted(rows, key=lambda row: (-row.area, -row.text)):
        if row.text > longest.get(row.kind, -1):
            longest[row.kind] = row.text
            kept.append(row)
    extremes = (
        max(rows, key=lambda row: row.text),
        max(rows, key=lambda row: row.answer),
        max(rows, key=lambda row: row.turns),
        max(rows, key=lambda row: row.kind),
        min(rows, key=lambda row: row.area),
    )
    return list(dict.fromkeys((*kept[:_MOST_KEPT], *extremes)))


def _texts_in(values: Iterable[Any], depth: int = 0) -> list[str]:
    """Return the texts in these values, but for the speakers' names."""
    texts = []
    for value in values:
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, list) and depth < 4:
            texts += _texts_in(value, depth + 1)
        elif isinstance(value, dict) and depth < 4:
            texts += _texts_in((part for key, part in value.items() if key not in ("role", "from", "type")), depth + 1)
    return texts
