"""A small copy of large JSON files, from places all over them. Streaming would read only their start."""

from __future__ import annotations

import json
import os
import re
import tempfile
from typing import IO, Iterator, NamedTuple, Sequence

_WINDOWS, _WINDOW_BYTES = 64, 2**19
_BETWEEN_ROWS = re.compile(r"[\s,\[]*")


class Copy(NamedTuple):
    path: str
    share: float  # of the files' bytes


def sampled_copy(paths: Sequence[str], folder: str) -> Copy | None:
    """Return a JSON Lines file with some of the rows, or None if these are files of another kind."""
    if not all(path.lower().endswith((".json", ".jsonl")) for path in paths):
        return None
    chosen = paths[:: max(len(paths) // _WINDOWS, 1)]
    handle, target = tempfile.mkstemp(".jsonl", dir=folder)
    read = 0
    with open(handle, "wb") as copy:
        for path in chosen:
            with open(path, "rb") as file:
                is_array = file.read(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
                windows = max(_WINDOWS // len(chosen), 1)
                for row, size in (_array_rows if is_array else _lines)(file, windows):
                    copy.write(row.rstrip() + b"\n")
                    read += size
    return Copy(target, min(read / sum(map(os.path.getsize, paths)), 1.0)) if read else None


def _lines(file: IO[bytes], windows: int) -> Iterator[tuple[bytes, int]]:
    size = os.fstat(file.fileno()).st_size
    file.seek(0)
    for start in range(0, size, max(size // windows, 1)):
        if start > file.tell():
            file.seek(start)
            file.readline()  # the rest of a row
        yield from ((line, len(line)) for line in file.readlines(_WINDOW_BYTES) if line.strip())


def _array_rows(file: IO[bytes], windows: int) -> Iterator[tuple[bytes, int]]:
    """Yield the first rows. Where one starts in the middle of an array can't be told."""
    file.seek(0)
    text, position, decoder = file.read(windows * _WINDOW_BYTES).decode("utf-8-sig", "ignore"), 0, json.JSONDecoder()
    while gap := _BETWEEN_ROWS.match(text, position):
        try:
            row, end = decoder.raw_decode(text, gap.end())
        except ValueError:
            return
        yield json.dumps(row).encode(), len(text[position:end].encode())
        position = end
