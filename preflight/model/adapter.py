"""A saved peft adapter, and whether it fits a model."""

from __future__ import annotations

import os
from typing import Any, Iterator, Mapping

from preflight.base.errors import InputError
from preflight.base.files import read_json_object
from preflight.base.findings import Skip
from preflight.model.architecture.layout import Weight, output_weights
from preflight.model.architecture.shape import Shape
from preflight.model.files.damage import read_weight_file
from preflight.model.files.safetensors import StoredTensor
from preflight.model.files.tensors import expected_weights, layer_count, module_of, size_text, weights_for
from preflight.model.find import find_model
from preflight.model.record import Adapter, Fault, Model
from preflight.model.sources.names import is_hub_id

CONFIG_NAME = "adapter_config.json"

_WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")  # in peft's order


def find_base(folder: str, env: Mapping[str, str]) -> Model:
    """The model that the adapter's config names."""
    base = _base_of(read_json_object(os.path.join(folder, CONFIG_NAME)))
    advice = "give the model with --model, and the adapter with --adapter"
    if not base:
        raise InputError(f"the adapter in {folder} doesn't name its base model; {advice}")
    try:
        return find_model(base, env)
    except InputError as error:
        raise InputError(f"the adapter's base: {error}; {advice}") from None


def with_adapter(model: Model, folder: str) -> Model:
    config = read_json_object(os.path.join(folder, CONFIG_NAME))
    base = _base_of(config)
    adapter = Adapter(_last_part(os.path.abspath(folder)), (base if is_hub_id(base) else _last_part(base)) or None)
    file_name = next((name for name in _WEIGHT_FILES if os.path.isfile(os.path.join(folder, name))), None)
    if file_name is None:
        skip = Skip("adapter-files", f"no weights beside {CONFIG_NAME}, so they were not checked")
        return model._replace(adapter=adapter, skipped=(*model.skipped, skip))
    tensors, fault = read_weight_file(os.path.join(folder, file_name))
    if fault:
        adapter = adapter._replace(faults=(fault,))
    elif tensors and model.shape and not model.shape_is_inferred:
        adapter = _compared(adapter, file_name, tensors, model.shape, repeats=bool(config.get("layer_replication")))
    return model._replace(adapter=adapter)


def _base_of(config: Mapping[str, Any]) -> str:
    base = config.get("base_model_name_or_path")
    return base.strip() if isinstance(base, str) and "\0" not in base else ""


def _last_part(path: str) -> str:
    return path.replace("\\", "/").rstrip("/").rpartition("/")[2]


def _compared(
    adapter: Adapter, file_name: str, tensors: Mapping[str, StoredTensor], shape: Shape, *, repeats: bool
) -> Adapter:
    head = output_weights(shape)["head"]
    expected = {**expected_weights(shape), **({} if shape.labels else {head.name: (head,)})}
    faults: dict[str, Fault] = {}
    modules = []
    for name, tensor in tensors.items():
        module, part = _split(module_of(name))
        weights = weights_for(module, expected)
        if weights and len(tensor.shape) == 2:
            modules.append(module)
            for fault in _size_mismatches(file_name, module, part, tensor, weights):
                faults.setdefault(fault.kind, fault)
    layers = max(shape.layers, shape.encoder_layers)
    if layer_count(modules) > layers and not repeats:
        faults["layers"] = Fault("layers", file_name, f"it has {layer_count(modules)} layers, and the model {layers}")
    return adapter._replace(compared=bool(modules), faults=tuple(faults.values()))


def _split(name: str) -> tuple[str, str]:
    """The model's own module, and which part of its adapter this is; none for a module that was saved whole."""
    module, _, part = name.rpartition(".")
    if part in ("lora_A", "lora_B"):
        return module, part
    return module if part == "base_layer" else name, ""


def _size_mismatches(
    file_name: str, module: str, part: str, tensor: StoredTensor, weights: tuple[Weight, ...]
) -> Iterator[Fault]:
    """A fault if the adapter's tensor doesn't fit the model's weight.

    LoRA's A is rank x inputs, and its B outputs x rank.
    """
    rows, cols = tensor.shape
    inputs_fit = part == "lora_B" or any(cols == weight.cols for weight in weights)
    outputs_fit = part == "lora_A" or any(rows == weight.rows for weight in weights)
    weight = weights[0]
    if (inputs_fit and outputs_fit) or (weight.kind == "linear" and not part):
        return
    short_name = ".".join(module.split(".")[-2:])
    if inputs_fit and weight.kind != "linear":
        yield Fault("rows", file_name, f"its {short_name} has {rows:,} rows, and the model's {weight.rows:,}")
    else:
        needed = (rows if part == "lora_A" else weight.rows, cols if part == "lora_B" else weight.cols)
        sizes = f"{size_text(tensor.shape)}, where the model takes {size_text(needed)}"
        yield Fault("shape", file_name, f"its {part or 'weight'} of {short_name} is {sizes}")
