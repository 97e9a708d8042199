"""What the first rows of a dataset file tell for certain about all of it."""

from __future__ import annotations

import json
import os
from difflib import get_close_matches
from typing import Any, Iterable, NamedTuple

from preflight.job.formats.first_rows import MOST_CHARACTERS, MOST_ROWS, first_rows
from preflight.job.formats.reading import plain_word

_MOST_SEARCHED_BYTES = 2**25
_MOST_NAMED = 8


class Sample(NamedTuple):
    path: str
    rows: list[dict[str, Any]]

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(str(column) for row in self.rows for column in row))

    @property
    def is_whole(self) -> bool:
        return len(self.rows) < MOST_ROWS and os.path.getsize(self.path) <= MOST_CHARACTERS

    @property
    def has_typed_rows(self) -> bool:
        """Return whether the values are those that `datasets` gives. One JSON object may hold whole columns."""
        suffix = os.path.splitext(self.path)[1].lower()
        return suffix == ".jsonl" or (suffix == ".json" and len(self.rows) > 1)

    def lacking(self, columns: Iterable[str]) -> list[str]:
        """Return the columns that no row has. `datasets` takes a column that only later rows have."""
        absent = [column for column in dict.fromkeys(columns) if column not in self.columns]
        if not absent or self.is_whole or self.path.lower().endswith(".csv"):
            return absent
        with open(self.path, "rb") as file:
            content = file.read(_MOST_SEARCHED_BYTES)
        return [column for column in absent if not any(key in content for key in _as_written(column))]

    def lack_of(self, columns: Iterable[str]) -> str:
        """Return the end of a sentence that begins "X reads"."""
        return f"{listed(columns)}, which {self.name} doesn't have. Its columns are {listed(self.columns)}."


def _as_written(column: str) -> set[bytes]:
    texts = (json.dumps(column, ensure_ascii=is_escaped) for is_escaped in (True, False))
    return {f"{text}{colon}".encode("utf-8", "replace") for text in texts for colon in (":", " :")}


def sample_of(path: str) -> Sample | None:
    rows = first_rows(path)
    return Sample(path, rows) if rows else None


def listed(names: Iterable[object]) -> str:
    return ", ".join([plain_word(name) for name in dict.fromkeys(map(str, names))][:_MOST_NAMED])


def nearest(word: str, known: Iterable[str]) -> str:
    return next(iter(get_close_matches(word[:100], list(known), n=1)), "")
