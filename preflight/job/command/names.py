"""A script's arguments, taken by the names that scripts usually give them."""

from __future__ import annotations

import re
from typing import Any, Iterable, Mapping

from preflight.base.errors import InputError
from preflight.job.configs import read_arguments
from preflight.job.layer import Request
from preflight.job.record import Origin
from preflight.trainers.transformers import KEY_BY_USUAL_NAME

# To a script, these may mean anything.
_NO_SETTINGS = ("gpus", "parallel", "trainer", "loss", "objective", "offload")
# These may be a total, or meant for something else, so they count only where the script itself tells nothing.
LOOSE_NAMES = ("batch_size", "train_batch_size", "dtype", "method", "model", "quant", "attn", "bits", "model_name")
_FLASH_SWITCHES = ("use_flash_attn", "use_flash_attention", "use_flash_attention_2", "flash_attn")
_CONFIG_ARGUMENT = re.compile(r"(?:.*_)?(?:config|cfg|args|recipe)(?:_(?:file|path|json|yaml))?")
_OTHER_CONFIGS = re.compile(r"model_config|generation|tokenizer|data|fsdp|accelerator")
CONFIG_SUFFIXES = (".json", ".yaml", ".yml")


def read_by_name(
    arguments: Mapping[str, Any], source: Origin, trainer: str | None, taken: Iterable[str] = ()
) -> Request:
    """Return what the arguments say. One that no table has is a gap, unless the script is seen to have `taken` it."""
    keys = {name: value for name, value in arguments.items() if name not in _NO_SETTINGS}
    name_by_key = {}
    for name, key in KEY_BY_USUAL_NAME.items():
        if arguments.get(name) not in (None, "") and arguments.get(key) in (None, "") and key not in name_by_key:
            keys[key], name_by_key[key] = arguments[name], name
    for name in _FLASH_SWITCHES:
        if arguments.get(name) is True:
            keys["attn_implementation"], name_by_key["attn_implementation"] = "flash_attention_2", name
    if keys.get("quantization_bit") in (0, 16, 32, "fp16", "bf16", "fp32"):
        keys["quantization_bit"] = "none"
    request = read_arguments(keys, source, trainer, taken=(*taken, *KEY_BY_USUAL_NAME, *_FLASH_SWITCHES))
    for setting, said in request.layer.items():
        name = name_by_key.get(argument_in(said.origin), "")
        if name:
            request.layer[setting] = said._replace(origin=said.origin._replace(key=f"--{name}"))
    return request


def read_defaults(defaults: Mapping[str, Any], script_name: str, trainer: str | None) -> Request:
    """Return the settings in a script's default arguments.

    A default such as -1 or "" means "not set", and is not an error.
    """
    known = {name: list(value) if isinstance(value, tuple) else value for name, value in defaults.items()}
    try:
        layer = read_by_name(known, Origin("script", script_name, "--"), trainer).layer
    except InputError:
        return Request({})
    return Request(layer)


def argument_in(origin: Origin) -> str:
    return origin.key[2:] if origin.key.startswith("--") else ""


def names_config(name: str, value: object) -> bool:
    is_file = isinstance(value, str) and value.lower().endswith(CONFIG_SUFFIXES)
    return is_file and bool(_CONFIG_ARGUMENT.fullmatch(name)) and not _OTHER_CONFIGS.search(name)
