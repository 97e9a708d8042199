"""Cutting each dataset to a sample of every length, with the longest rows, in a time that doesn't grow with it."""

from __future__ import annotations

import inspect
import os
import random
import time
from contextlib import suppress
from typing import Any, Iterable, Sequence

from ..after_import import entered
from ..shadow import open_folder, shadow_of
from .large_files import sampled_copy
from .ride import Ride, wrap

_LARGEST_READ_WHOLE = 64 * 2**20  # bytes
_SCAN_SECONDS = 3.0
_MOST_STREAMED = 64 * 2**20  # characters
_BLOCK_ROWS = 500
_MOST_ROWS = 20_000
_NOT_FOR_THE_BUILDER = ("split", "verification_mode", "keep_in_memory", "save_infos", "streaming", "num_proc")


def sample_datasets(ride: Ride, module: Any) -> None:
    @wrap(module, "load_dataset")
    def load_dataset(original: Any, *arguments: Any, **keywords: Any) -> Any:
        given = dict(inspect.signature(original).bind(*arguments, **keywords).arguments)
        given.update(given.pop("config_kwargs", {}))
        if given.get("cache_dir"):
            given["cache_dir"] = shadow_of(os.fspath(given["cache_dir"]), ride.orders.root)
            open_folder(given["cache_dir"], ride.orders.scratch)
        with entered("data") as is_outermost:
            if not is_outermost:
                return original(**given)
            with ride.during("data"):
                if given.get("streaming"):
                    return original(**given)  # the loader's first batches are all that is read
                return _load(ride, module, original, given)

    @wrap(module, "load_from_disk")
    def load_from_disk(original: Any, *arguments: Any, **keywords: Any) -> Any:
        with ride.during("data"):
            return _each_split(original(*arguments, **keywords), lambda split: _sample(ride, split))


def forgive_sizes(ride: Ride, module: Any) -> None:
    """Let a script take its first 5,000 rows, or a test set of 1,000, from a sample that has fewer."""

    @wrap(module.Dataset, "select")
    def select(original: Any, dataset: Any, indices: Any, *arguments: Any, **keywords: Any) -> Any:
        if (
            _real_rows
            and isinstance(indices, (range, list))
            and len(dataset) <= max(indices, default=0) < max(_real_rows)
        ):
            indices = range(len(dataset))
        return original(dataset, indices, *arguments, **keywords)

    @wrap(module.Dataset, "train_test_split")
    def split(
        original: Any, dataset: Any, test_size: Any = None, train_size: Any = None, *more: Any, **keywords: Any
    ) -> Any:
        counts = [size for size in (test_size, train_size) if isinstance(size, int)]
        if _real_rows and len(dataset) / 2 < sum(counts) <= max(_real_rows):
            test_size, train_size = 0.1, None
        return original(dataset, test_size, train_size, *more, **keywords)


_real_rows: list[float] = []  # of each split that was cut


def _load(ride: Ride, module: Any, load: Any, given: dict[str, Any]) -> Any:
    builder = _builder(module, given)
    if builder is None:  # the job's own call says whether anything is wrong
        return _each_split(load(**given), lambda split: _sample(ride, split))
    files = {str(split): list(map(str, paths)) for split, paths in (builder.config.data_files or {}).items()}
    paths = [path for listed in files.values() for path in listed]
    is_local = bool(paths) and all(map(os.path.isfile, paths))
    is_prepared = os.path.exists(os.path.join(builder.cache_dir, "dataset_info.json"))
    if is_prepared or (is_local and sum(map(os.path.getsize, paths)) <= _LARGEST_READ_WHOLE):
        return _each_split(load(**given), lambda split: _sample(ride, split))

    asked = given.get("split")
    whole_split = asked.partition("[")[0].partition("+")[0] if isinstance(asked, str) else asked
    copies = {split: sampled_copy(listed, ride.orders.work) for split, listed in files.items()} if is_local else {}
    if copies and all(copies.values()):
        data_files = {split: copy.path for split, copy in copies.items() if copy}
        smaller = {**given, "path": builder.name, "name": None, "data_dir": None, "data_files": data_files}
        share = min(copy.share for copy in copies.values() if copy)
        return _each_split(load(**{**smaller, "split": whole_split}), lambda split: _sample(ride, split, share))
    stream = load(**{**given, "split": whole_split, "streaming": True, "num_proc": None})
    return _each_split(stream, lambda split: _from_stream(ride, module, split))


def _builder(module: Any, given: dict[str, Any]) -> Any:
    """Return the builder that these arguments of `load_dataset` make, or None if it can't be made."""
    # From datasets 4, `load_dataset` drops this argument, and the builder refuses it.
    left_out = {"trust_remote_code"} - set(inspect.signature(module.load_dataset_builder).parameters)
    left_out.update(_NOT_FOR_THE_BUILDER)
    with suppress(TypeError):
        return module.load_dataset_builder(**{key: value for key, value in given.items() if key not in left_out})
    return None


def _each_split(loaded: Any, change: Any) -> Any:
    import datasets

    if isinstance(loaded, dict):
        return datasets.DatasetDict({name: change(split) for name, split in loaded.items()})
    return list(map(change, loaded)) if isinstance(loaded, list) else change(loaded)


def _from_stream(ride: Ride, module: Any, stream: Any) -> Any:
    rows, characters, deadline, share = [], 0, None, 1.0
    for row in stream:
        rows.append(row)
        characters += _length(row)
        deadline = deadline or time.monotonic() + _SCAN_SECONDS
        if (time.monotonic() > deadline and len(rows) >= ride.orders.rows) or characters > _MOST_STREAMED:
            splits = stream.info.splits or {}
            total = splits[str(stream.split)].num_examples if str(stream.split) in splits else 0
            share = len(rows) / total if total else 0.0
            break
    return _sample(ride, module.Dataset.from_list(rows, features=stream.features), share)


def _sample(ride: Ride, dataset: Any, share: float = 1.0) -> Any:
    """Return the sample of a split. `share` is how much of the real split it is already, or 0 if that is unknown."""
    lengths = (
        {}
        if len(dataset) <= ride.orders.rows
        else _lengths(dataset.data.table if dataset._indices is None else dataset)
    )
    chosen = _choose(lengths, ride.orders.rows, ride.orders.characters) if lengths else range(len(dataset))
    is_cut = len(chosen) < len(dataset) or share < 1
    rows = round(len(dataset) / share) if share else None
    if is_cut:
        _real_rows.append(rows or float("inf"))
        ride.send("sampled", rows=rows, kept=len(chosen), is_scanned=share == 1 and len(lengths) == len(dataset))
    # In memory, what the job makes of it is cached nowhere.
    return dataset.select(chosen, keep_in_memory=True).flatten_indices(keep_in_memory=True) if is_cut else dataset


def _lengths(table: Any) -> dict[int, int]:
    """Return the length of each row, or of as many blocks of rows, from all over, as there is time for."""
    starts = list(range(0, len(table), _BLOCK_ROWS))
    random.Random(0).shuffle(starts)
    lengths: dict[int, int] = {}
    deadline = time.monotonic() + _SCAN_SECONDS
    for start in starts:
        if hasattr(table, "slice"):
            block = table.slice(start, _BLOCK_ROWS)
        else:
            block = table.with_format("arrow")[start : start + _BLOCK_ROWS]
        lengths.update(enumerate(map(_length, block.to_pylist()), start))
        if time.monotonic() > deadline:
            break
    return lengths


def _length(value: Any) -> int:
    """Return about how many characters a value stands for: a token id counts as four, and an image by its size."""
    if isinstance(value, (str, bytes)):
        return len(value)
    if isinstance(value, dict):
        return sum(map(_length, value.values()))
    if isinstance(value, list):
        return 4 * len(value) if value and isinstance(value[0], (int, float)) else sum(map(_length, value))
    return int(getattr(value, "width", 0) * getattr(value, "height", 0))


def _choose(lengths: dict[int, int], rows: int, characters: int) -> Sequence[int]:
    """Return the longest rows, and others of every length, since some trainers drop those past their cut-off."""
    by_length = sorted(lengths, key=lengths.__getitem__, reverse=True)
    mean = max(sum(lengths.values()) / len(lengths), 1)
    count = max(rows, min(int(characters / mean), _MOST_ROWS))
    if count >= len(by_length):
        return sorted(by_length)
    longest, rest = by_length[: rows // 8], by_length[rows // 8 :]
    return sorted([*longest, *_evenly(rest, count - len(longest))])


def _evenly(items: Sequence[int], count: int) -> Iterable[int]:
    return (items[position * len(items) // count] for position in range(count))
