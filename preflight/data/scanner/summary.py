"""Adding rows up. The result has the fields of preflight.data.record.Data, and no row's text."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any, Mapping

from .layouts import PLAIN_TEXT, TOKENIZED, Layout, MalformedError, turns_of
from .picture_rows import PictureRows
from .rows import Flaw
from .sample import Sample
from .token_ids import span_of

# The trainer's template isn't rendered, so room is left for a default system prompt and each turn's markers.
TEMPLATE_TOKENS = 48
TURN_TOKENS = 8
_END_TOKENS = 1
_PLACES_NAMED = 3
_COLUMNS_NAMED = 20
_COLUMN_NAME = re.compile(r"[A-Za-z_][\w.-]{0,31}", re.ASCII)  # a table with no header has text for names


class Summary:
    def __init__(self, embedding_rows: int | None, pictures: PictureRows | None = None) -> None:
        self.pictures = pictures  # None unless the model takes them
        self.embedding_rows = embedding_rows
        self.rows = 0
        self.is_complete = True
        self.layout: Layout | None = None
        self.columns: dict[str, None] = {}
        self.missing_columns: dict[str, None] = {}
        self.faults: dict[str, dict[str, Any]] = {}
        self.sample = Sample()
        self.template_room: int | None = None  # the least that a row was given; 0 once one has a list of turns
        self.id_lengths: Counter[int] = Counter()
        self.longest = 0
        self.longest_place = ""
        self.lowest_id = 0
        self.highest_id = 0

    def note(self, kind: str, place: str, detail: str = "", cause: str = "") -> None:
        fault = self.faults.setdefault(kind, {"rows": 0, "places": [], "detail": detail, "cause": cause})
        fault["rows"] += 1
        if len(fault["places"]) < _PLACES_NAMED:
            fault["places"].append(place)

    def rows_with(self, kind: str) -> int:
        return int(self.faults[kind]["rows"]) if kind in self.faults else 0

    def add(self, row: Any, layout: Layout | None, place: str) -> None:
        if isinstance(row, Flaw):
            self.note(row.kind, place, row.detail, row.cause)
            return
        if not isinstance(row, dict):
            self.note("not-object", place)
            return
        self.rows += 1
        try:
            if layout is TOKENIZED:
                self._add_ids(row, place)
            elif layout:
                self._add_text(row, layout, place)
            elif self.pictures:
                self.pictures.add(row, None, place)
        except MalformedError as error:
            self.note("malformed", place, str(error))

    def _add_text(self, row: Mapping[str, Any], layout: Layout, place: str) -> None:
        turns, has_answer = turns_of(row, layout)
        if self.pictures:
            self.pictures.add(row, turns, place)
        if not has_answer:
            self.note("empty", place, layout.required[-1])
        text = "\n".join(turns)
        try:
            size = len(text.encode())
        except UnicodeEncodeError:
            self.note("unreadable", place, "an escape holds half of a surrogate pair, as a cut emoji does", "bad-row")
            return
        is_bare = layout.required == PLAIN_TEXT.required and len(turns) == 1
        if text:
            room = _END_TOKENS if is_bare else TEMPLATE_TOKENS + TURN_TOKENS * len(turns)
            self.sample.add(text, size, room, place)
            spare = room - _END_TOKENS if all(isinstance(row[name], str) for name in layout.required) else 0
            self.template_room = spare if self.template_room is None else min(spare, self.template_room)

    def _add_ids(self, row: Mapping[str, Any], place: str) -> None:
        ids = span_of(row.get("input_ids"))
        if ids is None:
            raise MalformedError("input_ids is not a list of whole numbers")
        if not ids.length:
            self.note("empty", place, "input_ids")
            return
        self.id_lengths[ids.length] += 1
        if ids.length > self.longest:
            self.longest, self.longest_place = ids.length, place

        labels = span_of(row.get("labels"), are_labels=True)  # a classifier's are one number, and are left alone
        for name, span in (("id", ids), ("label", labels)):
            if span and (span.lowest < 0 or (self.embedding_rows and span.highest >= self.embedding_rows)):
                self.note("outside", place, f"{name} {span.lowest if span.lowest < 0 else span.highest}")
                break
        for span in filter(None, (ids, labels)):
            self.lowest_id = min(self.lowest_id, span.lowest)
            self.highest_id = max(self.highest_id, span.highest)
        if labels and labels.length != ids.length:
            self.note("unequal", place, f"{ids.length} ids and {labels.length} labels")
        elif labels and not labels.kept:
            self.note("masked", place)

    def to_json(self, tokenizer: Any) -> dict[str, Any]:
        fields = {
            "rows": self.rows,
            "complete": self.is_complete,
            "layout": self.layout.name if self.layout else None,
            "tokenized": self.layout is TOKENIZED,
            "columns": [name for name in self.columns if _COLUMN_NAME.fullmatch(name)][:_COLUMNS_NAMED],
            "missing_columns": list(self.missing_columns),
            "faults": self.faults,
            **(self.pictures.to_json() if self.pictures else {}),
        }
        if self.id_lengths:
            fields.update(lowest_id=self.lowest_id, highest_id=self.highest_id)
            fields.update(longest=self.longest, longest_place=self.longest_place, median=self._median_of_ids())
        elif self.sample.rows:
            fields.update(self.sample.lengths(tokenizer) if tokenizer else {"rough": self.sample.rough_length()})
            fields.update(template_room=self.template_room, fewest_words=self.sample.fewest_words)
        return fields

    def _median_of_ids(self) -> int:
        remaining = sum(self.id_lengths.values()) // 2
        for length, rows in sorted(self.id_lengths.items()):
            remaining -= rows
            if remaining < 0:
                return length
        return 0
