"""axolotl's datasets: a list of entries, each with a path and the type that turns its rows into prompts."""

from __future__ import annotations

import os
import re
from typing import Any, Iterator, Mapping

from preflight.job.formats.datasets import Datasets, find_named, is_local
from preflight.job.formats.reading import Reading, plain_word
from preflight.job.invocation import Refusal

_LIST_KEYS = ("datasets", "test_datasets", "pretraining_dataset")
_FILE_SUFFIXES = (".json", ".jsonl", ".csv", ".parquet", ".arrow", ".txt")


def dataset_files(reading: Reading, folder: str) -> Datasets:
    """Yield the files that the job trains on, and record what the loader would refuse."""
    for key in _LIST_KEYS:
        for entry in _entries(reading.get(key)):
            from preflight.trainers.axolotl.dataset_types import type_refusals

            path = str(entry.get("path") or "")
            files = _files(entry, path, find_named(path, folder, reading.start))
            found = find_named(files[0], folder, reading.start) if len(files) == 1 else None
            if key != "pretraining_dataset":
                reading.refusals += type_refusals(reading, key, entry, found)
            if not _may_be_prepared(reading, folder) and key != "pretraining_dataset":
                _expect(reading, key, files)
                reading.refusals += _absent_split(entry, f"{path} ({reading.place(key)})", found)
            if key != "test_datasets":
                yield from ((key, file) for file in files or [path])


def _entries(given: object) -> Iterator[Mapping[str, Any]]:
    return (entry for entry in (given if isinstance(given, list) else [given]) if isinstance(entry, Mapping))


def _files(entry: Mapping[str, Any], path: str, found: str | None) -> list[str]:
    """Return the paths that the entry may open on this disk. Beside a hub id, `data_files` are on the hub."""
    named = entry.get("data_files")
    if named and found and os.path.isdir(found):
        return [str(file) for file in (named if isinstance(named, list) else [named])]
    return [path] if path else []


def _absent_split(entry: Mapping[str, Any], place: str, found: str | None) -> Iterator[Refusal]:
    """Yield a refusal for a split that a folder of data files doesn't have."""
    wanted = re.split(r"\W", str(entry.get("split") or "all"))[0]
    if wanted in ("", "all") or entry.get("data_files") or not (found and os.path.isdir(found)):
        return
    from preflight.job.formats.splits import splits_in_folder

    splits = splits_in_folder(found)
    if splits and wanted not in splits:
        message = f"The folder {place} has no split {plain_word(wanted)}, only {' and '.join(splits)}."
        yield Refusal("dataset", message, "Name one of those as its `split`.", since=(0, 10))


def _may_be_prepared(reading: Reading, folder: str) -> bool:
    """Return whether an earlier run may have saved the tokenized rows, so that the files are not opened."""
    return bool(find_named(str(reading.get("dataset_prepared_path") or "last_run_prepared"), folder, reading.start))


def _expect(reading: Reading, key: str, files: list[str]) -> None:
    for file in files:
        is_file = file.lower().endswith(_FILE_SUFFIXES) and "://" not in file
        if (is_file or is_local(file)) and not any(mark in file for mark in "*?["):
            reading.expect_file(key, file, beside=os.path.dirname(os.path.normpath(file)))
