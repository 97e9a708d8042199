"""Standing noise in for weights that are not on this disk."""

from __future__ import annotations

import copy
import json
import os
import re
import time
import zlib
from typing import Any, Callable

import torch
import transformers

from ..checkpoint import fill_with_noise, parameters_on_meta, save_weights
from ..shrink import depth_of, text_section
from .network import is_weight_file
from .ride import Ride

_HUB_OPTIONS = ("cache_dir", "revision", "token", "subfolder", "local_files_only")
_WEIGHT_SCALE = 0.02  # transformers' own for a new model
_DTYPES = {
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "I64": "int64",
    "I32": "int32",
    "I16": "int16",
    "I8": "int8",
    "U8": "uint8",
    "BOOL": "bool",
}


def load_with_any_weights(ride: Ride, load: Any, cls: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Call `from_pretrained`, with a checkpoint of noise if the model's own weights are not here."""
    name = arguments[0]
    folder = None if name is None or keywords.get("gguf_file") else _folder_of(str(name), keywords)
    if folder is None or _has_weights(folder):
        return load(cls, *arguments, **keywords)

    ride.send("noise", is_a_folder=os.path.isdir(str(name)) and not any(map(is_weight_file, os.listdir(folder))))
    config: Any = keywords.get("config")
    config = copy.deepcopy(config) if hasattr(config, "to_dict") else cls.config_class.from_pretrained(folder)
    keywords = {key: value for key, value in keywords.items() if key not in ("subfolder", "variant", "use_safetensors")}
    tensors = _packed_tensors(ride, str(name), config, keywords)
    layers = depth_of(text_section(config.to_dict()))
    target = os.path.join(ride.orders.work, f"noise-{zlib.crc32(f'{folder} {cls.__name__} {layers}'.encode())}")
    _write_once(target, lambda: _write(cls, config, tensors, folder, target))
    loaded = load(cls, target, *arguments[1:], **{**keywords, "config": config})
    model = loaded[0] if isinstance(loaded, tuple) else loaded
    model.name_or_path = model.config._name_or_path = str(name)  # trainers load more by this name
    return loaded


def _folder_of(name: str, keywords: dict[str, Any]) -> str | None:
    """Return the folder with the model's config, or None, so that the loader itself says what is wrong."""
    try:
        path = transformers.utils.hub.cached_file(
            name, "config.json", **{k: keywords[k] for k in _HUB_OPTIONS if keywords.get(k)}
        )
    except (OSError, ValueError):
        return None
    return os.path.dirname(path) if path else None


def _has_weights(folder: str) -> bool:
    """Return whether the loader would find weights. A download that was held back is an empty file."""
    names = os.listdir(folder)
    here = {name for name in names if is_weight_file(name) and _size(os.path.join(folder, name))}
    for index in sorted((name for name in names if re.fullmatch(r".*model.*\.index.*\.json", name)), reverse=True):
        with open(os.path.join(folder, index), encoding="utf-8") as file:
            shards = set(json.load(file).get("weight_map", {}).values())
        is_in_a_cache = os.path.basename(os.path.dirname(folder)) == "snapshots"
        if shards & here:  # a folder of the user's with a shard missing must fail as it would
            return shards <= here or not is_in_a_cache
    return any(name.startswith(("model", "pytorch_model")) and "-of-" not in name for name in here)


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.exists(path) else 0


def _packed_tensors(ride: Ride, name: str, config: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the shapes and types of a quantized checkpoint's tensors, from its headers on the hub.

    It is empty where plain weights are written: the config then no longer says that they are packed.
    """
    packing = getattr(config, "quantization_config", None)
    if not packing:
        return {}
    packing = packing if isinstance(packing, dict) else packing.to_dict()
    method = str(packing.get("quant_method", "bitsandbytes"))
    if "bitsandbytes" in method.lower().replace("_", ""):  # which packs them as it loads
        keywords["quantization_config"] = transformers.BitsAndBytesConfig.from_dict(packing)
    else:
        try:
            from huggingface_hub import get_safetensors_metadata

            files = get_safetensors_metadata(name, revision=keywords.get("revision")).files_metadata.values()
            return {key: tensor for file in files for key, tensor in file.tensors.items()}
        except Exception:  # noqa: BLE001 - whatever keeps the headers away, plain weights stand in
            keywords.pop("quantization_config", None)
            ride.unproved(f"the checkpoint's {method} quantization: plain weights stood in", spoils_memory=True)
    del config.quantization_config
    return {}


def _write_once(target: str, write: Callable[[], None]) -> None:
    """Write the checkpoint in the first rank to come, while the others wait."""
    try:
        os.mkdir(target)
    except FileExistsError:
        while not os.path.exists(f"{target}.done"):
            time.sleep(0.1)
    else:
        write()
        os.mkdir(f"{target}.done")


def _write(cls: Any, config: Any, packed: dict[str, Any], folder: str, target: str) -> None:
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        if packed:
            _save_packed(packed, depth_of(text_section(config.to_dict())), target)
        else:
            plain = copy.deepcopy(config)
            plain._attn_implementation = "eager"  # whether the job's own works is for its loader to say
            with parameters_on_meta():
                model = cls(plain)
            stored = str(plain.to_dict().get("dtype") or plain.to_dict().get("torch_dtype") or "float32")
            fill_with_noise(model, getattr(torch, stored), _WEIGHT_SCALE)
            save_weights(model, target)
    for name in os.listdir(folder):
        if not is_weight_file(name) and ".index." not in name:
            if os.path.lexists(os.path.join(target, name)):
                os.remove(os.path.join(target, name))
            os.symlink(os.path.realpath(os.path.join(folder, name)), os.path.join(target, name))


def _save_packed(packed: dict[str, Any], layers: int, target: str) -> None:
    from safetensors.torch import save_file

    tensors = {}
    for name, tensor in packed.items():
        layer = re.search(r"\.(\d+)\.", name)
        if layer is None or int(layer[1]) < layers or any(word in name for word in ("vis", "audio")):
            dtype = getattr(torch, _DTYPES[tensor.dtype])
            if dtype.is_floating_point:
                values = torch.ones(tensor.shape) if "norm" in name else torch.rand(tensor.shape) * _WEIGHT_SCALE
                tensors[name] = values.to(dtype)
            else:
                tensors[name] = torch.zeros(tensor.shape, dtype=dtype)
    save_file(tensors, os.path.join(target, "model.safetensors"), metadata={"format": "pt"})
