"""The rows of CSV, TSV and plain text, as the loaders of `datasets` see them."""

from __future__ import annotations

import csv
from itertools import chain
from typing import IO, Iterator

from .rows import ROW_LIMIT, Flaw, RefusedError, Rows, UnreadableError, check_decoded, too_long

_DELIMITERS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}


class _Lines:
    def __init__(self, file: IO[str]) -> None:
        self.file = file
        self.count = 0
        self.has_ended = False

    def __iter__(self) -> Iterator[str]:
        while line := self.file.readline(ROW_LIMIT + 1):
            self.count += 1
            if len(line) > ROW_LIMIT:
                raise too_long(self.count)
            check_decoded(line, self.count)
            yield line
        self.has_ended = True


def plain_rows(file: IO[str]) -> Rows:
    """Yield each line as a row, except the blank lines that separate paragraphs."""
    for number, line in enumerate(_Lines(file), 1):
        if not line.isspace():
            yield number, {"text": line.rstrip("\n")}


def table_rows(file: IO[str], delimiter: str) -> Rows:
    csv.field_size_limit(ROW_LIMIT)
    lines = _Lines(file)
    remaining = iter(lines)
    first = next((line for line in remaining if not line.isspace()), "")
    if not first:
        return
    used = delimiter if delimiter in first else next((other for other in _DELIMITERS if other in first), delimiter)
    if used != delimiter:
        yield lines.count, Flaw("delimiter", _DELIMITERS[used])

    header: list[str] = []
    start = lines.count
    try:
        for cells in csv.reader(chain([first], remaining), delimiter=used):
            if lines.has_ended:  # only an open quote makes the reader ask for a line past the last
                raise UnreadableError(start, "a quote is never closed")
            if not header:
                header = cells
            elif len(cells) > len(header):
                yield start, Flaw("unreadable", f"{len(cells)} fields under a header of {len(header)}", "bad-row")
            elif len(cells) > 1 or "".join(cells).strip():
                yield start, dict(zip(header, cells))
            start = lines.count + 1
    except csv.Error as error:
        raise RefusedError(f"line {start}: {error}") from None
