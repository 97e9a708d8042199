"""Cutting each model short, as transformers reads its config. Every trainer then sees the same few layers."""

from __future__ import annotations

import copy
import re
from contextlib import suppress
from typing import Any

from ..after_import import entered
from ..shrink import Config, cut_section, depth_of, settings_by_layer, text_path, two_depths
from .ride import Ride, wrap

REAL_LAYERS: dict[tuple[str, int], int] = {}  # by the model's type and its layers after the cut

_LAYERS_BETWEEN = 4  # a step's time is noisy, and a longer base makes its slope firmer
# Keys that may make layers differ in ways that only the model's code knows.
_UNEVEN = r"dense|sparse|moe|expert|interval|period|freq|pattern|attn_layer|cross|hybrid|block"


def cut_configs(ride: Ride, module: Any) -> None:
    @wrap(getattr(module, "PreTrainedConfig", None) or module.PretrainedConfig, "from_dict")
    def from_dict(original: Any, cls: Any, config_dict: Config, **keywords: Any) -> Any:
        with entered("config") as is_outermost:
            if is_outermost and not str(cls.model_type).endswith(("vision_model", "_vision", "audio_encoder")):
                whole = original(cls, copy.deepcopy(config_dict), **{**keywords, "return_unused_kwargs": False})
                config_dict = _cut(ride, config_dict, whole, keywords)
            return original(cls, config_dict, **keywords)


def _cut(ride: Ride, given: Config, whole: Any, keywords: dict[str, Any]) -> Config:
    in_full = whole.to_dict()
    path = text_path(in_full)
    text = _section(in_full, path)
    depth = depth_of(text)
    if not depth or (whole.model_type, depth) in REAL_LAYERS or any("layers" in key for key in keywords):
        return given
    # Qwen3-VL adds the tower's features to its first layers.
    fewest = len((in_full.get("vision_config") or {}).get("deepstack_visual_indexes") or ())
    layers = two_depths(_kinds(whole, text, depth), fewest, _LAYERS_BETWEEN)[ride.orders.is_deeper]
    REAL_LAYERS[whole.model_type, layers] = depth
    ride.send("cut", layers=layers, real_layers=depth)

    config = copy.deepcopy(given)
    cut_section(config, depth, layers)  # older files have the text model's keys at the top
    if path and (_section(config, path) or not depth_of(given)):
        section = config
        for key in path:
            section = section.setdefault(key, {})
        section.update(_changes(text, depth, layers))
    else:
        config.update(_changes(text, depth, layers, only=given))
    return config


def _changes(text: Config, depth: int, layers: int, only: Config | None = None) -> Config:
    """Return the keys that the cut changes, the class's defaults among them.

    A list that the file leaves out is worked out by the class, which may not take it as an argument.
    """
    shorter = copy.deepcopy(text)
    cut_section(shorter, depth, layers)
    changed = {key: value for key, value in shorter.items() if value != text[key]}
    return {key: value for key, value in changed.items() if only is None or key in only or isinstance(value, int)}


def _section(config: Config, path: tuple[str, ...]) -> Config:
    for key in path:
        config = config.get(key) or {}
    return config


def _kinds(whole: Any, text: Config, depth: int) -> list[Any]:
    kinds: list[Any] = settings_by_layer(text)
    if any(re.search(_UNEVEN, key) and value for key, value in text.items()):
        with suppress(Exception):  # if the model can't be built, the job will say why
            import transformers

            from ..checkpoint import layer_signature, layer_stacks, parameters_on_meta

            is_custom = type(whole).__module__.startswith("transformers_modules")  # so it is trusted already
            with parameters_on_meta(), entered("loading"):
                model = transformers.AutoModel.from_config(copy.deepcopy(whole), trust_remote_code=is_custom)
            for stack in layer_stacks(model, depth):
                kinds = [(kind, layer_signature(layer)) for kind, layer in zip(kinds, stack)]
    return kinds
