"""The first rows of a dataset file, from which a trainer's spec tells whether its columns suit the job."""

from __future__ import annotations

import csv
import json
import os
import re
from itertools import islice
from typing import Any, Iterator

MOST_CHARACTERS = 2**20
MOST_ROWS = 200
_BETWEEN_ROWS = re.compile(r"[\s,]*")


def first_rows(path: str) -> list[dict[str, Any]]:
    """Return the first rows of a JSON, JSON Lines or CSV file. It is empty for any other file, or a damaged one."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix not in (".json", ".jsonl", ".csv") or not os.path.isfile(path):
        return []
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            text = file.read(MOST_CHARACTERS)
        rows = list(islice(csv.DictReader(text.splitlines(True)) if suffix == ".csv" else _json_rows(text), MOST_ROWS))
    except (OSError, UnicodeDecodeError, csv.Error):
        return []  # the scan of the data reports it
    return rows if all(isinstance(row, dict) for row in rows) else []


def _json_rows(text: str) -> Iterator[Any]:
    """Yield the values of an array or of JSON Lines, up to the first that is cut off."""
    text, decoder = text.lstrip(), json.JSONDecoder()
    position = 1 if text.startswith("[") else 0
    while gap := _BETWEEN_ROWS.match(text, position):
        try:
            row, position = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError):
            return
        yield row
