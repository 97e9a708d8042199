"""The weight files that transformers would load from a folder, and what is wrong with them."""

from __future__ import annotations

import json
import os
import re
import zlib
from typing import Any, Collection, Iterator, Mapping

from preflight.base.cache import cached, file_stamp
from preflight.model.architecture.families import FAMILIES
from preflight.model.files.damage import placeholder_fault, read_weight_file, read_whole
from preflight.model.files.safetensors import DamagedFileError, StoredTensor
from preflight.model.files.tensors import (
    embedding_rows,
    expected_weights,
    has_size,
    layer_count,
    module_of,
    size_text,
    weights_for,
)
from preflight.model.record import Fault, Model, StoredWeights
from preflight.model.sources.caches import file_size, unfinished_bytes

INDEX_LIMIT_MIB = 64
MIB = 2**20

# In transformers' order: it takes the first that exists, and never falls back to a later one.
_ENTRIES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_SHARD = r"(model|pytorch_model)-[0-9]+-of-[0-9]+\.(safetensors|bin)"
_READERS = [
    os.path.join(os.path.dirname(__file__), f"{name}.py")
    for name in ("weights", "damage", "tensors", "../architecture/layout")
]


def read_weights(
    model: Model, folder: str, config: Mapping[str, Any], file_names: Collection[str]
) -> StoredWeights | None:
    """The folder's weight files and their faults, or None if it has none.

    Raises InputError for a file that can't be read.
    """
    entry = next((name for name in (str(config.get("transformers_weights")), *_ENTRIES) if name in file_names), None)
    weights = _read_cached(model, folder, entry, file_names) if entry else _without_entry(folder, file_names)
    return weights if model.found_in == "folder" else _as_download(weights, folder)


def listed_weights(sizes: Mapping[str, int]) -> StoredWeights | None:
    """The weights of a repository on the hub, from its files' sizes."""
    for pattern in (r"model(-[0-9]+-of-[0-9]+)?\.safetensors", r"pytorch_model(-[0-9]+-of-[0-9]+)?\.bin"):
        total = sum(size for name, size in sizes.items() if re.fullmatch(pattern, name))
        if total:
            return StoredWeights(total_mib=total // MIB)
    return None


def _as_download(weights: StoredWeights | None, snapshot: str) -> StoredWeights | None:
    """The weights as a download in progress: a file that a cache lacks is unfinished, not missing."""
    partial_bytes = unfinished_bytes(snapshot)
    if weights is None:
        if partial_bytes is None:
            return None
        weights = StoredWeights(faults=(Fault("missing", "the weights"),))
    faults = tuple(fault._replace(kind="unfinished") if fault.kind == "missing" else fault for fault in weights.faults)
    return weights._replace(stored_mib=weights.stored_mib + (partial_bytes or 0) // MIB, faults=faults)


def _without_entry(folder: str, file_names: Collection[str]) -> StoredWeights | None:
    shards = sorted(name for name in file_names if re.fullmatch(_SHARD, name))
    if not shards:
        return None
    index = _ENTRIES[1] if shards[0].endswith(".safetensors") else _ENTRIES[3]
    return StoredWeights(_size_of(folder, shards) // MIB, faults=(Fault("missing", index),))


def _read_cached(model: Model, folder: str, entry: str, file_names: Collection[str]) -> StoredWeights:
    paths = [os.path.join(folder, name) for name in sorted(file_names)]
    key = [entry, model.shape, model.quantization, model.custom_code, paths, list(map(file_stamp, paths + _READERS))]
    name = f"weights-{zlib.crc32(os.fsencode(os.path.abspath(folder)))}"
    stored, total, rows, faults = cached(name, key, lambda: _read(model, folder, entry))
    return StoredWeights(stored, total, rows, tuple(Fault(*fault) for fault in faults))


def _read(model: Model, folder: str, entry: str) -> StoredWeights:
    listed: Mapping[str, str] = {}
    total = None
    if entry.endswith(".json"):
        fault = placeholder_fault(os.path.join(folder, entry))
        if fault:
            return StoredWeights(faults=(fault,))
        try:
            listed, total = _read_index(os.path.join(folder, entry))
        except DamagedFileError as error:
            return StoredWeights(faults=(Fault("damaged", entry, str(error)),))

    shards = sorted(set(listed.values())) or [entry]
    present = [name for name in shards if os.path.isfile(os.path.join(folder, name))]
    files = [read_weight_file(os.path.join(folder, name)) for name in present]
    faults = [file.fault for file in files if file.fault]
    faults += [Fault("missing", os.path.basename(name)) for name in sorted(set(shards).difference(present))]
    tensors = {name: tensor for file in files for name, tensor in (file.tensors or {}).items()}
    if not faults and all(file.tensors is not None for file in files):
        faults += [*_absent_tensors(model, entry, listed, tensors)] or _config_mismatches(model, tensors)
    stored = _size_of(folder, present)
    total = stored if present == shards else total
    return StoredWeights(stored // MIB, total and total // MIB, embedding_rows(tensors), tuple(faults))


def _read_index(path: str) -> tuple[Mapping[str, str], int | None]:
    """Each tensor's file, and the size of them all."""
    try:
        index = json.loads(read_whole(path, INDEX_LIMIT_MIB))
    except (ValueError, RecursionError):
        raise DamagedFileError("is not valid JSON") from None
    for key in ("weight_map", "metadata"):
        if not (isinstance(index, dict) and isinstance(index.get(key), dict)):
            raise DamagedFileError(f"has no {key}")
    listed, total = index["weight_map"], index["metadata"].get("total_size")
    if not listed or not all(isinstance(name, str) for name in listed.values()):
        raise DamagedFileError("names no files in its weight_map")
    return listed, total if type(total) is int and 0 < total < 2**50 else None


def _absent_tensors(
    model: Model, entry: str, listed: Mapping[str, str], tensors: Mapping[str, StoredTensor]
) -> Iterator[Fault]:
    """A fault if the index lists tensors that no shard holds.

    A tensor in another shard than the index says is still found. A tied head and buffers need no file.
    """
    absent = [name for name in listed if name not in tensors and module_of(name)]
    expected = expected_weights(model.shape) if model.shape else {}
    needed = [name for name in absent if any(each.kind == "linear" for each in weights_for(module_of(name), expected))]
    may_be_tied = model.shape is None or model.shape.tied or bool(model.shape.encoder_layers)
    absent = [name for name in absent if not (may_be_tied and re.search("lm_head|embed_tokens", name))]
    if absent:
        more = f" and {len(absent) - 1:,} more" if len(absent) > 1 else ""
        yield Fault("index", entry, f"{(needed or absent)[0]}{more}", certain=bool(needed))


def _config_mismatches(model: Model, tensors: Mapping[str, StoredTensor]) -> Iterator[Fault]:
    shape = model.shape
    if shape is None or model.shape_is_inferred:
        return
    # Code of its own under a built-in model type may size its layers in its own way.
    certain = not model.custom_code or FAMILIES[shape.family].custom_code
    expected = expected_weights(shape)
    known = {name: weights for name in tensors for weights in [weights_for(module_of(name), expected)] if weights}
    for name, weights in known.items():
        tensor = tensors[name]
        is_packed = "F" not in tensor.dtype or (model.quantization and weights[0].kind != "embedding")
        if not is_packed and not any(has_size(weight, tensor.shape) for weight in weights):
            wanted = size_text((weights[0].rows, weights[0].cols))
            detail = f"{name} is {size_text(tensor.shape)} in the weights, and {wanted} by the config"
            yield Fault("shape", "config.json", detail, certain)
            return
    stored_layers, layers = layer_count(known), max(shape.layers, shape.encoder_layers)
    if 0 < stored_layers < layers and not model.quantization:
        yield Fault("layers", "config.json", f"it has {layers} layers, and the weights {stored_layers}", certain)


def _size_of(folder: str, file_names: Collection[str]) -> int:
    return sum(file_size(os.path.join(folder, name)) for name in file_names)
