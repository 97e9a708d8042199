"""Surveying the real model without its weights, and writing a smaller one with random weights."""

from __future__ import annotations

import glob
import json
import os
import re
import shutil
from contextlib import contextmanager
from typing import Any, Iterator, NamedTuple

import torch
import transformers

from .events import CannotRehearseError
from .plan import Plan
from .shrink import SIZE_KEYS, Config, depth_of, settings_by_layer, text_part, two_depths

TRANSFORMERS_RELEASE = tuple(map(int, re.findall(r"\d+", transformers.__version__)[:2]))

_NOISE_LENGTH = 2**20 + 1  # odd, so that no two rows of a tiled matrix are alike
_MIB = 2**20
_COPIES_IN_RAM = 2.5  # the weights, what safetensors makes of them, and room to spare
_COPIES_ON_DISK = 3  # with a full fine-tune saved in fp32


class Survey(NamedTuple):
    config: Config
    params: int
    layers: int
    depths: tuple[int, int]


def survey(plan: Plan, files: str) -> Survey:
    """Inspect the real model without its weights. Nothing is shrunk yet, so what fails here would fail in the job."""
    with open(os.path.join(files, "config.json"), encoding="utf-8") as file:
        config = json.load(file)
    loaded = _load_config(plan, files)
    in_full = text_part(loaded.to_dict())
    text_part(config).update({key: in_full[key] for key in SIZE_KEYS if in_full.get(key) is not None})
    model = _empty_model(plan, loaded)
    layers = depth_of(config)
    kinds: list[Any] = settings_by_layer({**in_full, **text_part(config)})
    for stack in layer_stacks(model, layers):
        kinds = [(kind, layer_signature(layer)) for kind, layer in zip(kinds, stack)]
    depths = (layers, layers) if plan.every_layer else two_depths(kinds)
    return Survey(config, sum(each.numel() for each in model.parameters()), layers, depths)


def write_checkpoint(plan: Plan, config: Config, folder: str, weight_scale: float) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    os.mkdir(folder)
    for code in glob.glob(os.path.join(glob.escape(str(plan.files)), "*.py")):
        shutil.copy(code, folder)
    _write_config(config, folder)
    model = _empty_model(plan, _load_config(plan, folder))
    _require_room(plan, sum(each.numel() for each in model.parameters()) * 2 // _MIB)
    fill_with_noise(model, torch.float16 if plan.dtype == "fp16" else torch.bfloat16, weight_scale)
    save_weights(model, folder)
    _write_config(config, folder)  # saving may have rewritten it


def fill_with_noise(model: Any, dtype: Any, scale: float) -> None:
    noise = (torch.randn(_NOISE_LENGTH) * scale).to(dtype)
    filled: dict[Any, Any] = {}  # tied weights stay one tensor
    for module in model.modules():
        for name, empty in list(module._parameters.items()):
            if empty is not None:
                if empty not in filled:
                    filled[empty] = _random_like(name, empty, noise)
                module._parameters[name] = filled[empty]


def auto_class(config: Any) -> Any:
    wanted = ["AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"]
    wanted += ["AutoModelForImageTextToText", "AutoModelForVision2Seq"]
    own_classes = getattr(config, "auto_map", None) or {}
    for name in wanted:
        found = getattr(transformers, name, None)
        # Where transformers can't use this torch, the class is a dummy that says so once it is called.
        configs = vars(found).get("_model_mapping") if found else None
        if found and (name in own_classes or configs is None or type(config) in configs):
            return found
    if "AutoModel" in own_classes:
        return transformers.AutoModel
    raise CannotRehearseError(f"transformers has no language model of the type {config.model_type}")


def layer_stacks(model: Any, layers: int) -> list[Any]:
    """Return the outermost lists of `layers` modules, except a vision or audio tower's, which text never reaches."""
    stacks: dict[str, Any] = {}
    for name, module in model.named_modules():
        is_elsewhere = any(word in name for word in ("vis", "audio")) or name.startswith(tuple(stacks))
        if isinstance(module, torch.nn.ModuleList) and len(module) == layers and not is_elsewhere:
            stacks[f"{name}."] = module
    return list(stacks.values())


def save_weights(model: Any, folder: str) -> None:
    """Save the model's weights as safetensors.

    `save_pretrained` imports parts of torch whose absence breaks some jobs, so it is used only where it must be.
    """
    if TRANSFORMERS_RELEASE >= (5,):  # the stored names and shapes may differ from the model's
        model.generation_config = transformers.GenerationConfig()
        model.save_pretrained(folder, max_shard_size="100GB")
        return
    from safetensors.torch import save_file

    first_names = {tensor: name for name, tensor in reversed(model.state_dict(keep_vars=True).items())}
    tensors = {name: tensor.detach().contiguous() for tensor, name in first_names.items()}
    save_file(tensors, os.path.join(folder, "model.safetensors"), metadata={"format": "pt"})


def _load_config(plan: Plan, folder: str) -> Any:
    return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=plan.trust_remote_code)


def _write_config(config: Config, folder: str) -> None:
    with open(os.path.join(folder, "config.json"), "w", encoding="utf-8") as file:
        json.dump(config, file)


def _empty_model(plan: Plan, config: Any) -> Any:
    with parameters_on_meta():
        return auto_class(config).from_config(config, trust_remote_code=plan.trust_remote_code)


@contextmanager
def parameters_on_meta() -> Iterator[None]:
    """Create parameters on the meta device while this context is open.

    Buffers stay real, since constructors compute them and no checkpoint need hold them.
    """
    module_class: Any = torch.nn.Module
    tensor_class: Any = torch.Tensor
    register, draw = module_class.register_parameter, tensor_class.normal_

    def register_on_meta(module: Any, name: str, parameter: Any) -> None:
        if parameter is not None and not parameter.is_meta:
            parameter = torch.nn.Parameter(parameter.to("meta"), parameter.requires_grad)
        register(module, name, parameter)

    def draw_unless_on_meta(tensor: Any, *arguments: Any, **options: Any) -> Any:
        """Call `normal_`, except on the meta device.

        There it would import torch's compiler, which is slow, and hides the lack of that import.
        """
        return tensor if tensor.is_meta else draw(tensor, *arguments, **options)

    module_class.register_parameter, tensor_class.normal_ = register_on_meta, draw_unless_on_meta
    try:
        yield
    finally:
        module_class.register_parameter, tensor_class.normal_ = register, draw


def layer_signature(layer: Any) -> tuple[object, ...]:
    windows = [getattr(module, "sliding_window", None) for module in layer.modules()]
    return (*((name, tuple(each.shape)) for name, each in layer.named_parameters()), *map(bool, windows))


def _random_like(name: str, empty: Any, noise: Any) -> Any:
    if not empty.is_floating_point():
        return torch.nn.Parameter(torch.zeros(empty.shape, dtype=empty.dtype), requires_grad=False)
    values = torch.empty(empty.shape, dtype=noise.dtype)
    if empty.ndim == 1 and name == "weight":  # a norm's
        values.fill_(1)
    else:
        for piece in values.view(-1).split(len(noise)):
            piece.copy_(noise[len(noise) - len(piece) :])
    return torch.nn.Parameter(values)


def _require_room(plan: Plan, weights_mib: int) -> None:
    if weights_mib * _COPIES_IN_RAM > plan.free_ram_mib:
        raise MemoryError(f"random weights of {weights_mib} MiB need more RAM than is free")
    if weights_mib * _COPIES_ON_DISK > shutil.disk_usage(plan.work).free // _MIB:
        raise MemoryError(f"random weights of {weights_mib} MiB need more room than the temporary folder has")
