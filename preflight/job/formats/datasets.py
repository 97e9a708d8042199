"""The dataset files that a config names. A dataset on a hub is not looked at."""

from __future__ import annotations

import os
from typing import Iterator, Mapping, Tuple

from preflight.base.findings import Skip
from preflight.job.formats.reading import Reading

Datasets = Iterator[Tuple[str, object]]  # a key, and the path or name that it gives

PATH_KEYS = ("data", "train_file", "train_data_path", "data_path", "dataset_path", "dataset_id_or_path", "dataset_name")
_LIST_KEYS = ("datasets", "pretraining_dataset")


def find_named(path: str, folder: str, start: str = "") -> str | None:
    """Return the file that a config names, looked for from the job's start, then at and above the config's folder."""
    if os.path.exists(from_start := os.path.join(start, os.path.expanduser(path))):
        return from_start
    above = os.path.abspath(folder)
    for _ in range(4 if folder else 0):
        if os.path.exists(os.path.join(above, path)):
            return os.path.normpath(os.path.join(above, path))
        above = os.path.dirname(above)
    return None


def names_in(value: object) -> list[str]:
    """Return the names in a list, or in a text that separates them by commas."""
    parts = value if isinstance(value, list) else [] if value is None else str(value).split(",")
    return [str(part).strip() for part in parts]


def is_local(name: str) -> bool:
    """Return whether the name can only be a path, since no hub id or address looks like it."""
    return "://" not in name and (name.startswith((".", "/", "~")) or name.count("/") > 1 or "\\" in name)


def read_data(reading: Reading, folder: str, datasets: Datasets) -> None:
    found: dict[str, str] = {}  # the key that names each path
    for key, name in datasets:
        path = find_named(name, folder, reading.start) if isinstance(name, str) and name.strip() else None
        if path is None:
            reading.skipped.append(Skip("data", f"{str(name)[:200]!r} ({reading.place(key)}) is not on this disk"))
        else:
            found[path] = key
    if found:
        reading.decide("data", tuple(found), next(iter(found.values())))
        if reading.start and "picture_folders" not in reading.layer:
            reading.decide("picture_folders", (reading.start,), next(iter(found.values())))


def datasets_in_keys(reading: Reading, folder: str) -> Datasets:
    for key in PATH_KEYS:
        given = reading.get(key)
        yield from ((key, name) for name in (given if isinstance(given, list) else [given]) if isinstance(name, str))
    for key in _LIST_KEYS:
        entries = reading.get(key)
        for entry in entries if isinstance(entries, list) else ():
            if isinstance(entry, Mapping):
                files = entry.get("data_files") or entry.get("path")
                yield from ((key, file) for file in (files if isinstance(files, list) else [files]))
