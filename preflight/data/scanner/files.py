"""Scanning a list of files of one format."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import os
import zlib
from itertools import chain, islice
from typing import IO, Any, Callable, Iterator, Mapping, Sequence, cast

from .json_rows import json_rows
from .layouts import KNOWN_COLUMNS, PROMPTS, layout_of, plain_name
from .picture_rows import PictureRows
from .rows import Flaw, RefusedError, Rows, UnreadableError
from .summary import Summary
from .text_rows import plain_rows, table_rows

COLUMNAR = ("parquet", "arrow")
_ROWS_FOR_LAYOUT = 32
_ROWS_PER_PROGRESS = 256
_LFS_POINTER = b"version https://git-lfs"
_GZIP = b"\x1f\x8b"
_ZIP = b"PK\x03\x04"


def scan_files(order: Mapping[str, Any], tokenizer: Any, progress: Callable[[int], None]) -> dict[str, Any]:
    """Return the summary of the files, as JSON values.

    `order` is what preflight.data.scan sends. `progress` is told how many bytes are done.
    """
    paths = _files_in_use(list(order["files"]))
    search = order.get("pictures")
    pictures = search and PictureRows(search["folders"], guesses=search["guesses"], tokenizer=tokenizer)
    summary = Summary(order["embedding_rows"], pictures)
    caches: dict[str, bool] = {}  # whether each has ids outside the embedding
    done = 0
    for path in paths:
        name = os.path.basename(path)
        outside_before = summary.rows_with("outside")
        with open(path, "rb") as file:
            is_named = len(paths) > 1 or _is_cache(path)
            for _ in _scan_file(file, order["files"][path], order, summary, is_named):
                progress(done + file.tell())
        done += os.path.getsize(path)
        if _is_cache(path):
            fingerprint = name.partition("_")[0]  # `num_proc` adds _00000_of_00004
            caches[fingerprint] = caches.get(fingerprint, False) or summary.rows_with("outside") > outside_before
    return {**summary.to_json(tokenizer), "caches": len(caches), "stale_caches": sum(caches.values())}


def _scan_file(
    file: io.BufferedReader, form: str, order: Mapping[str, Any], summary: Summary, is_named: bool
) -> Iterator[None]:
    """Add the file's rows to the summary, and yield now and then so that progress can be shown."""
    name, named = os.path.basename(file.name), order["columns"]
    unit, suffix = "row" if form in COLUMNAR else "line", f" of {name}" if is_named else ""
    rows = _ending_in_flaw(_rows(file, form, named, bool(summary.pictures)), summary, name)
    first = list(islice(rows, _ROWS_FOR_LAYOUT))
    columns = {column: None for _, row in first if isinstance(row, dict) for column in row}
    takes_prompts = order.get("prompts_only") and "prompt" in columns and not named
    layout = PROMPTS if takes_prompts else layout_of(columns, named)
    meant = None if layout or named else layout_of([plain_name(column) for column in columns], ())
    if meant:
        layout = meant
        summary.note("spelling", name)
    summary.layout = summary.layout or layout
    summary.columns.update(columns)
    missing = [column for column in named if columns and column not in columns and "input_ids" not in columns]
    for count, (number, row) in enumerate(chain(first, rows)):
        if meant and isinstance(row, dict):
            row = {plain_name(column): value for column, value in row.items()}
        summary.add(row, layout, f"{unit} {number}{suffix}" if number else name)
        if missing and isinstance(row, dict):
            missing = [column for column in missing if column not in row]
        if count % _ROWS_PER_PROGRESS == 0:
            yield
    summary.missing_columns.update(dict.fromkeys(missing))


def _ending_in_flaw(rows: Rows, summary: Summary, name: str) -> Rows:
    try:
        yield from rows
    except UnreadableError as error:
        summary.is_complete = False
        yield error.line, error.flaw
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeDecodeError):
        summary.is_complete = False
        yield 0, Flaw("unreadable", "it is cut short or damaged", "cut-short")
    except RefusedError as error:
        raise RefusedError(f"{name}: {error}") from None


def _rows(file: io.BufferedReader, form: str, named: Sequence[str], with_media: bool) -> Rows:
    head = file.peek(len(_LFS_POINTER))
    if head.startswith(_LFS_POINTER):
        raise UnreadableError(0, "it is a Git LFS pointer, and not the data", "lfs-pointer")
    if head.startswith(_ZIP):
        raise RefusedError("it is a zip archive or a workbook; unpack it, or export it as CSV")
    if form in COLUMNAR:
        from .arrow_rows import arrow_rows

        yield from arrow_rows(file, form == "parquet", KNOWN_COLUMNS.union(named), with_media=with_media)
        return

    plain = gzip.GzipFile(fileobj=file) if head.startswith(_GZIP) else file
    encoding = json.detect_encoding(plain.peek(4)[:4])
    if not encoding.startswith("utf-8"):
        yield 0, Flaw("encoding", encoding[:6].upper())
    if form == "json" and plain.peek(4).startswith(codecs.BOM_UTF8 + b"["):
        yield 0, Flaw("marked-array", "")
    text = io.TextIOWrapper(cast(IO[bytes], plain), encoding, errors="surrogateescape")
    try:
        if form == "json":
            yield from json_rows(text)
        elif form == "text":
            yield from plain_rows(text)
        else:
            yield from table_rows(text, "\t" if form == "tsv" else ",")
    finally:
        if not text.closed:
            text.detach()  # the file is its opener's to close


def _is_cache(path: str) -> bool:
    """Return whether the file is named like a result of `Dataset.map`."""
    return os.path.basename(path).startswith("cache-") and path.endswith(".arrow")


def _files_in_use(paths: Sequence[str]) -> Sequence[str]:
    """Return the files to scan.

    In a `datasets` cache these are the tokenized results of `map` if there are any, and else the data as it was loaded.
    """
    if not any(map(_is_cache, paths)):
        return paths
    from .arrow_rows import arrow_columns

    tokenized = [path for path in paths if _is_cache(path) and "input_ids" in (arrow_columns(path) or ())]
    return tokenized or [path for path in paths if not _is_cache(path)] or paths
