"""The rows of Parquet and Arrow files, a batch at a time."""

from __future__ import annotations

from importlib.util import find_spec
from typing import IO, Any, Collection, Iterable, Iterator

import pyarrow
import pyarrow.ipc

from .layouts import plain_name
from .rows import IGNORED_LABEL, Rows, UnreadableError
from .token_ids import Span

_BATCH_ROWS = 256
_BUFFER_BYTES = 2**20
_FAILURES = (pyarrow.ArrowException, OSError, UnicodeDecodeError)
_HAS_NUMPY = find_spec("numpy") is not None


def arrow_columns(path: str) -> list[str] | None:
    """Return the names of the columns, or None for a damaged file, which reading its rows will report."""
    try:
        with open(path, "rb") as file:
            return list(_open_arrow(file).schema.names)
    except _FAILURES:
        return None


def arrow_rows(file: IO[bytes], is_parquet: bool, wanted: Collection[str], *, with_media: bool = False) -> Rows:
    """Yield each row with its number.

    Columns that aren't wanted, such as images, are named in each row but never converted. With `with_media` they
    are converted a row at a time, since they may be large.
    """
    number = 0
    try:
        for batch in _parquet_batches(file) if is_parquet else _arrow_batches(file):
            names = batch.schema.names
            read = ("input_ids", "labels") if "input_ids" in names else wanted
            columns = [
                column_values(name, column) if name in read or plain_name(name) in read else _others(column, with_media)
                for name, column in zip(names, batch.columns)
            ]
            for values in zip(*columns):
                number += 1
                yield number, dict(zip(names, values))
    except _FAILURES as error:
        reason = f"it is cut short or damaged, or is not {'Parquet' if is_parquet else 'Arrow'}"
        raise UnreadableError(0, f"{reason} ({type(error).__name__})", "cut-short") from None


def _others(column: Any, with_media: bool) -> Iterable[Any]:
    kind = column.type
    if with_media and not pyarrow.types.is_primitive(getattr(kind, "value_type", kind)):
        return (value.as_py() for value in column)
    return [None] * len(column)


def _parquet_batches(file: IO[bytes]) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    for group in range(table.num_row_groups):  # one reader over all groups keeps those that it has read
        yield from table.iter_batches(_BATCH_ROWS, row_groups=[group], use_threads=False)


def _open_arrow(file: IO[bytes]) -> Any:
    """Return a reader for either Arrow format. `datasets` writes the stream format, and Feather the file format."""
    is_file_format = file.read(6) == b"ARROW1"
    file.seek(0)
    return pyarrow.ipc.open_file(file) if is_file_format else pyarrow.ipc.open_stream(file)


def _arrow_batches(file: IO[bytes]) -> Iterator[Any]:
    reader = _open_arrow(file)
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if hasattr(reader, "get_batch") else reader:
        for start in range(0, len(batch), _BATCH_ROWS):
            yield batch.slice(start, _BATCH_ROWS)


def column_values(name: str, column: Any) -> list[Any]:
    is_list = pyarrow.types.is_list(column.type) or pyarrow.types.is_large_list(column.type)
    holds_ids = name in ("input_ids", "labels") and is_list and pyarrow.types.is_signed_integer(column.type.value_type)
    spans = _spans(column, name == "labels") if holds_ids and _HAS_NUMPY else None
    return column.to_pylist() if spans is None else spans


def _spans(column: Any, are_labels: bool) -> list[Span] | None:
    """Return what `span_of` gives for each row, without a Python object for each id. None with nulls or empty rows."""
    import numpy

    offsets = column.offsets.to_numpy()
    lengths = numpy.diff(offsets)
    flat = column.values.slice(int(offsets[0]), int(offsets[-1] - offsets[0]))
    if column.null_count or flat.null_count or not lengths.all():
        return None
    ids, starts = flat.to_numpy(), offsets[:-1] - offsets[0]
    kept = lengths
    if are_labels:
        is_kept = ids != IGNORED_LABEL
        kept, ids = numpy.add.reduceat(is_kept, starts, dtype=numpy.int64), ids * is_kept
    figures = (lengths, kept, numpy.minimum.reduceat(ids, starts), numpy.maximum.reduceat(ids, starts))
    return [Span(*row) for row in zip(*(figure.tolist() for figure in figures))]
