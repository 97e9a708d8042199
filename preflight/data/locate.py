"""From a path to the files of its training split."""

from __future__ import annotations

import glob
import os
import re
from typing import Sequence

from preflight.base.errors import InputError
from preflight.base.files import read_json_object

FILE_LIMIT = 10_000
# A folder with several formats is read as the first of them.
_FORMATS = {
    ".arrow": "arrow",
    ".feather": "arrow",
    ".parquet": "parquet",
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".txt": "text",
}
_NOT_DATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "config.json")
_TRAINING_SPLIT = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)
_KNOWN = "JSON, JSON Lines, CSV, TSV, text, Parquet or Arrow"


def locate(path: str) -> dict[str, str]:
    """Return each file's format, by its absolute path."""
    if os.path.isdir(path):
        found = _in_folder(path)
    elif os.path.isfile(path):
        found = [path]
    elif os.path.exists(path):
        raise InputError(f"{path} is a pipe or a device; the data must be a file or a folder")
    else:
        found = sorted(filter(os.path.isfile, glob.glob(path)))
        if not found:
            raise InputError(f"there is no file or folder {path}")
    formats = {_format(name) for name in found}
    chosen = next((form for form in _FORMATS.values() if form in formats), None)
    if chosen is None:
        raise InputError(f"{path} is not named as {_KNOWN} is, and holds no such file")
    return {os.path.abspath(name): chosen for name in found if _format(name) == chosen}


def _format(path: str) -> str | None:
    return _FORMATS.get(os.path.splitext(re.sub(r"\.gz$", "", path.lower()))[1])


def _in_folder(folder: str) -> Sequence[str]:
    state = os.path.join(folder, "state.json")
    if os.path.isfile(state):  # `save_to_disk` lists its shards; later `map` calls leave other files beside them
        shards = read_json_object(state).get("_data_files")
        if isinstance(shards, list) and all(isinstance(shard, dict) for shard in shards):
            return [os.path.join(folder, os.path.basename(str(shard.get("filename")))) for shard in shards]
    training = os.path.join(folder, "train")
    if os.path.isfile(os.path.join(training, "state.json")):
        return _in_folder(training)

    found = [path for path in _walk(folder) if _format(path) and os.path.basename(path) not in _NOT_DATA]
    caches = [path for path in found if os.path.basename(path).startswith("cache-")]
    loaded = sorted(set(found).difference(caches))
    return ([path for path in loaded if _TRAINING_SPLIT.search(os.path.relpath(path, folder))] or loaded) + caches


def _walk(folder: str) -> list[str]:
    paths: list[str] = []
    entries = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "downloads")
        paths += [os.path.join(parent, name) for name in sorted(names) if not name.startswith(".")]
        entries += len(folders) + len(names)
        if entries > FILE_LIMIT:
            raise InputError(f"{folder} holds more than the limit of {FILE_LIMIT:,} files")
    return [path for path in paths if os.path.isfile(path)]
