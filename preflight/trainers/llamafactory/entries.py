"""What LLaMA-Factory's loader refuses in an entry of dataset_info.json, before it converts the rows."""

from __future__ import annotations

import json
import os
from typing import Any, Iterator, Mapping

from preflight.job.formats.columns import Sample, listed, nearest, sample_of
from preflight.job.formats.reading import Reading, plain_word
from preflight.job.invocation import Refusal
from preflight.job.values import number_in
from preflight.trainers.llamafactory.converters import Dataset, conversion_refusals
from preflight.trainers.llamafactory.datasets import INDEX

_TYPE_BY_SUFFIX = {
    ".arrow": "arrow",
    ".csv": "csv",
    ".json": "json",
    ".jsonl": "json",
    ".parquet": "parquet",
    ".txt": "text",
}
_FORMATS = ("alpaca", "sharegpt", "openai")
_RANKING_STAGES = ("rm", "dpo", "orpo")
_STAGES = (*_RANKING_STAGES, "sft", "pt", "kto", "ppo")


def undefined(name: str, place: str, index: Mapping[str, Any]) -> Refusal:
    """Return the refusal of a name that the index lacks."""
    file = os.path.basename(name)
    with_that_file = (key for key, entry in index.items() if isinstance(entry, dict) and entry.get("file_name") == file)
    meant = next(with_that_file, "") or nearest(name, index)
    stem, suffix = os.path.splitext(plain_word(file))
    entry = json.dumps({stem: {"file_name": stem + (suffix or ".json")}}, ensure_ascii=False)[1:-1]
    fix = f"Did you mean {plain_word(meant)}?" if meant else f"Add `{entry}` to {INDEX}, and name the dataset {stem}."
    return Refusal("dataset", f"The dataset {plain_word(name)!r} ({place}) is not defined in {INDEX}.", fix)


def entry_refusals(
    reading: Reading, key: str, name: str, entry: Mapping[str, Any], path: str | None, *, is_remote: bool
) -> list[Refusal]:
    """Return the first thing that is wrong with a dataset, since the others often follow from it."""
    stage = reading.word("stage") or "sft"
    needs_answers = stage != "ppo" and not (key == "eval_dataset" and reading.is_set("predict_with_generate"))
    dataset = Dataset(f"the entry {plain_word(name)} in {INDEX}", entry, stage, needs_answers)
    sample = sample_of(path) if path else None
    found = [*_against_stage(dataset), *_of_source(dataset, path, is_remote)] if stage in _STAGES else []
    if not found and stage in _STAGES:
        found += conversion_refusals(dataset, sample)
    if not found and sample and sample.is_whole and key == "dataset" and reading.get(key) == name:
        found += _of_size(reading, sample, entry)
    return found[:1]


def _against_stage(dataset: Dataset) -> Iterator[Refusal]:
    is_ranking = dataset.entry.get("ranking", False)
    if dataset.stage in _RANKING_STAGES and is_ranking is False:
        message = f"Stage {dataset.stage} needs pairs of answers, and {dataset.place} is not marked as ranking data."
        fix = 'Add `"ranking": true` to it, with the columns chosen and rejected, or set the stage to sft.'
        yield Refusal("dataset", message, fix)
    elif dataset.stage not in _RANKING_STAGES and is_ranking is True:
        message = f"Stage {dataset.stage} doesn't take ranking data, and {dataset.place} is marked as that."
        yield Refusal("dataset", message, "Set the stage to dpo or rm, or name another dataset.")


def _of_source(dataset: Dataset, path: str | None, is_remote: bool) -> Iterator[Refusal]:
    if dataset.formatting not in _FORMATS:
        message = f"LLaMA-Factory has no formatting {plain_word(dataset.formatting)!r} ({dataset.place})."
        yield Refusal("dataset", message, "Set it to alpaca or sharegpt.", since=(0, 9, 2))
    if is_remote:
        return
    if path is None:
        yield Refusal("dataset", f"There is no file_name in {dataset.place}.", 'Add `"file_name"` or `"hf_hub_url"`.')
        return
    split = str(dataset.entry.get("split") or "train")
    if not split.startswith(("train", "all")):
        message = f"Local files have only the split train, and {dataset.place} asks for {plain_word(split)}."
        yield Refusal("dataset", message, 'Delete its `"split"`.', since=(0, 8, 3))
    if not (os.path.exists(path) and os.access(path, os.R_OK)):  # `access` raises for a name that no file can have
        return
    files = sorted(os.listdir(path)) if os.path.isdir(path) else [os.path.basename(path)]
    types = {_TYPE_BY_SUFFIX.get(os.path.splitext(file)[1]) for file in files}
    if len(types) != 1 or None in types:
        message = (
            f"LLaMA-Factory reads files of one type that it knows, and {dataset.place} has {listed(files) or 'none'}."
        )
        yield Refusal("dataset", message, f"Keep only files of one of these types: {listed(_TYPE_BY_SUFFIX)}.")
    elif types == {_TYPE_BY_SUFFIX[".txt"]} and (absent := [name for name in dataset.read_columns if name != "text"]):
        message = f"A .txt file has only the column text, and for {dataset.place} LLaMA-Factory reads {listed(absent)}."
        fix = 'If it holds JSON, rename it to end in .json or .jsonl. Else set `"columns": {"prompt": "text"}`.'
        yield Refusal("dataset", message, fix)


def _of_size(reading: Reading, sample: Sample, entry: Mapping[str, Any]) -> Iterator[Refusal]:
    """Yield what is wrong with the size of the job's only dataset."""
    if entry.get("num_samples") or not sample.has_typed_rows or reading.is_set("streaming"):
        return
    rows = min(len(sample.rows), number_in(reading.get("max_samples") or len(sample.rows)))
    if reading.exceeds("val_size", 1) and number_in(reading.get("val_size")) >= rows:
        message = f"{reading.place('val_size')} takes all {rows:g} rows of {sample.name} for evaluation."
        yield Refusal("dataset", message, "Give a fraction, such as 0.1.")
    is_packed = reading.word("stage") == "pt" and (reading.get("packing") is None or reading.is_set("packing"))
    size = os.path.getsize(sample.path)
    if is_packed and size < number_in(reading.get("cutoff_len") or 1024):  # a token takes at least a byte
        message = f"Stage pt packs text into rows of cutoff_len tokens, and {sample.name} has only {size:,} bytes."
        yield Refusal("dataset", message, "Add data, or lower cutoff_len.")
