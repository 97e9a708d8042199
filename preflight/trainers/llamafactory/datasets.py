"""LLaMA-Factory's datasets. `dataset` holds names, which dataset_info.json maps to files."""

from __future__ import annotations

import json
import os
from typing import Any, Mapping, Sequence

from preflight.base.errors import InputError
from preflight.base.files import parse_json_object, read_small_file
from preflight.base.findings import Skip
from preflight.job.formats.datasets import Datasets, find_named, names_in
from preflight.job.formats.reading import Reading, plain_word
from preflight.job.gaps import OTHER_MEDIA
from preflight.job.invocation import Refusal
from preflight.trainers.llamafactory import v1

INDEX = "dataset_info.json"
_USUAL_FOLDER = "data"
_REMOTE_KEYS = ("hf_hub_url", "ms_hub_url", "om_hub_url", "script_url", "cloud_file_name")


def dataset_files(reading: Reading, folder: str) -> Datasets:
    """Yield the files that the job trains on, and record what the loader would refuse."""
    tokenized = reading.get("tokenized_path")
    if isinstance(tokenized, str) and find_named(tokenized, folder, reading.start):
        yield "tokenized_path", tokenized
        return
    named = [(key, name) for key in ("dataset", "eval_dataset") for name in names_in(reading.get(key))]
    home = str(reading.get("dataset_dir") or _USUAL_FOLDER)
    if not named or v1.key_in(reading.config):
        return
    if home == "ONLINE" or home.startswith(("REMOTE:", "{")):
        reading.skipped.append(Skip("data", f"the datasets of {reading.place('dataset_dir')} are not on this disk"))
        return
    index_path = _find_index(reading, named[0][0], home, folder)
    index = _read_index(reading, index_path) if index_path else None
    if index_path is None or index is None:
        return
    entries = [index.get(name) for _, name in named]
    if all(isinstance(entry, dict) for entry in entries):
        _read_media(reading, named[0][0], entries, os.path.dirname(index_path))

    from preflight.trainers.llamafactory.entries import entry_refusals, undefined

    for (key, name), entry in zip(named, entries):
        if not isinstance(entry, dict):
            reading.refusals.append(undefined(name, reading.place(key), index))
            continue
        is_remote = any(each in entry for each in _REMOTE_KEYS)
        file = None if is_remote or "file_name" not in entry else str(entry["file_name"])
        path = file and os.path.join(os.path.dirname(index_path), file)
        reading.refusals += entry_refusals(reading, key, name, entry, path, is_remote=is_remote)
        if file:
            reading.expect_file(key, os.path.join(home, file), beside=os.path.join(home, INDEX))
        if key == "dataset" and path:
            yield key, os.path.abspath(path) if reading.start else path
        elif key == "dataset" and is_remote:
            reading.skipped.append(Skip("data", f"{plain_word(name)!r} ({reading.place(key)}) is on a hub"))


def _find_index(reading: Reading, key: str, home: str, folder: str) -> str | None:
    path = os.path.join(home, INDEX)
    key = "dataset_dir" if reading.is_set("dataset_dir") else key
    reading.expect_file(key, path, beside=os.path.join(_USUAL_FOLDER, INDEX) if key == "dataset_dir" else home)
    found = find_named(path, folder, reading.start)
    if found is None:
        reading.skipped.append(Skip("data", f"the {INDEX} for {reading.place(key)} is not here"))
    return found


def _read_index(reading: Reading, path: str) -> Mapping[str, Any] | None:
    content = read_small_file(path)
    try:
        index = parse_json_object(content, INDEX)
    except InputError as error:
        message = f"LLaMA-Factory can't read its datasets: {error}."
        reading.refusals.append(Refusal("dataset", message, f"Correct {INDEX}."))
        return None
    if json.detect_encoding(content) != "utf-8":
        message = f"{INDEX} is UTF-16, or starts with a byte-order mark, and LLaMA-Factory can't read that."
        reading.refusals.append(Refusal("dataset", message, "Save it as UTF-8 without a BOM."))
    return index


def _read_media(reading: Reading, key: str, entries: Sequence[Any], home: str) -> None:
    columns = {name for entry in entries if isinstance(entry.get("columns"), dict) for name in entry["columns"]}
    reading.decide("images", not columns.isdisjoint(("images", "videos", "audios")), key)
    if not columns.isdisjoint(("videos", "audios")):
        reading.leave_out(key, OTHER_MEDIA, saves_from="training")
    if "images" in columns:  # a path that is not in media_dir is taken as it is
        folder = os.path.join(reading.start, str(reading.get("media_dir"))) if reading.get("media_dir") else home
        reading.decide("picture_folders", (folder, reading.start), key)
