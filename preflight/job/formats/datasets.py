"""The dataset files that a config names. A dataset on a hub is not looked at."""

from __future__ import annotations

import os
from typing import Iterator, Mapping, Tuple

from preflight.base.files import read_json_object
from preflight.base.findings import Skip
from preflight.job.formats.reading import Reading
from preflight.job.settings import SETTING_BY_KEY

Named = Iterator[Tuple[str, object]]  # a key, and the path or name that it gives

_KEYS = ("train_file", "train_data_path", "data_path", "dataset_path", "dataset_id_or_path", "dataset_name")
_LISTS = ("datasets", "pretraining_dataset")
_INDEX = "dataset_info.json"


def find_named(path: str, folder: str) -> str | None:
    """A trainer takes a path from where it starts. That is taken to be here, or else at or above the config."""
    if os.path.exists(os.path.expanduser(path)):
        return os.path.expanduser(path)
    start = os.path.abspath(folder)
    for _ in range(4 if folder else 0):
        if os.path.exists(os.path.join(start, path)):
            return os.path.normpath(os.path.join(start, path))
        start = os.path.dirname(start)
    return None


def read_data(reading: Reading, folder: str, trainer: str | None) -> None:
    found: dict[str, str] = {}  # the key that names each path
    for key, name in _registered(reading, folder) if trainer == "llamafactory" else _written(reading):
        path = find_named(name, folder) if isinstance(name, str) and name.strip() else None
        if path is None:
            reading.skipped.append(Skip("data", f"{str(name)[:200]!r} ({reading.place(key)}) is not on this disk"))
        else:
            found[path] = key
    if found:
        reading.decide("data", tuple(found), next(iter(found.values())))


def _written(reading: Reading) -> Named:
    for key in dict.fromkeys(("data", *SETTING_BY_KEY["data"].keys, *_KEYS)):
        given = reading.get(key)
        yield from ((key, name) for name in (given if isinstance(given, list) else [given]) if isinstance(name, str))
    for key in _LISTS:
        entries = reading.get(key)
        for entry in entries if isinstance(entries, list) else ():
            if isinstance(entry, Mapping):
                files = entry.get("data_files") or entry.get("path")
                yield from ((key, file) for file in (files if isinstance(files, list) else [files]))


def _registered(reading: Reading, folder: str) -> Named:
    """LLaMA-Factory's `dataset` holds names, which dataset_info.json maps to files."""
    tokenized = reading.get("tokenized_path")
    if isinstance(tokenized, str) and find_named(tokenized, folder):
        yield "tokenized_path", tokenized
        return
    given = reading.get("dataset")
    if given is None:
        return
    names = [str(name).strip() for name in (given if isinstance(given, list) else str(given).split(","))]
    index_path = find_named(os.path.join(str(reading.get("dataset_dir") or "data"), _INDEX), folder)
    if index_path is None:
        reading.skipped.append(Skip("data", f"the {_INDEX} for {reading.place('dataset')} is not here"))
        return
    index = read_json_object(index_path)
    for name in names:
        entry = index.get(name)
        if isinstance(entry, dict) and "file_name" in entry and not any(key.endswith("_url") for key in entry):
            yield "dataset", os.path.join(os.path.dirname(index_path), str(entry["file_name"]))
        else:
            reason = "is on a hub" if entry else f"is not in {_INDEX}, and LLaMA-Factory stops at such a name"
            reading.skipped.append(Skip("data", f"{name[:80]!r} ({reading.place('dataset')}) {reason}"))
