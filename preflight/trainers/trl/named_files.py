"""The files besides the data that TRL's commands open, and the names that must be found in them."""

from __future__ import annotations

import json
import os
from contextlib import suppress

from preflight.base.findings import Skip
from preflight.job.command.record import Launch
from preflight.job.formats.reading import Reading, plain_word
from preflight.job.invocation import Refusal
from preflight.machine.packages import presence
from preflight.machine.record import Machine
from preflight.model.sources.caches import cached_models, files_folder
from preflight.trainers.training_rules import expect_checkpoint, expect_deepspeed_file
from preflight.trainers.trl.classes import class_of
from preflight.trainers.trl.releases import is_in

_LOOKS_UP_TOKENS = {
    "eos_token": {"SFT": "0.17-", "Reward": "0.24-"},
    "pad_token": {"SFT": "0.16-", "DPO Reward": "0.24-"},
}
_VOCABULARY = "tokenizer.json"
_MORE_TOKENS = ("tokenizer_config.json", "added_tokens.json", "special_tokens_map.json")
_MOST_BYTES = 2**26


def look_at_files(reading: Reading, launch: Launch, machine: Machine) -> None:
    """Note in the reading which files must be there, and what the command would not find in them."""
    name = class_of(launch.command)
    expect_deepspeed_file(reading)
    if is_in(machine, name, "1.14-"):
        expect_checkpoint(reading, launch.path)
    template = reading.get("chat_template_path")
    if isinstance(template, str) and template.endswith((".jinja", ".j2")):
        reading.expect_file("chat_template_path", template)
    functions = reading.get("reward_funcs")
    for dotted in functions if isinstance(functions, list) else [functions]:
        if isinstance(dotted, str) and "." in dotted:
            _look_for_function(reading, dotted, launch, machine)
    for key, scope in _LOOKS_UP_TOKENS.items():
        # A template from another tokenizer brings that one's tokens.
        if isinstance(reading.get(key), str) and is_in(machine, name, scope) and not template:
            _look_for_token(reading, key, launch)


def _content(path: str) -> bytes | None:
    with suppress(OSError, ValueError):
        if os.path.isfile(path) and os.path.getsize(path) <= _MOST_BYTES:
            with open(path, "rb") as file:
                return file.read()
    return None


def _look_for_function(reading: Reading, dotted: str, launch: Launch, machine: Machine) -> None:
    module, _, function = dotted.rpartition(".")
    path = f"{module.replace('.', '/')}.py"
    source = _content(launch.path(path))
    may_be_elsewhere = presence(machine, module) is not False or "PYTHONPATH" in {**os.environ, **launch.variables}
    if source is None:
        if module.isidentifier() and not os.path.isdir(launch.path(module)) and not may_be_elsewhere:
            reading.expect_file("reward_funcs", path)
    elif not any(sign in source for sign in (function.encode(errors="replace"), b"import *", b"__getattr__")):
        message = f"{reading.place('reward_funcs')} names {dotted:.200}, and {path} has no such function."
        reading.refusals.append(Refusal("value", message, "Name it as MODULE.FUNCTION."))


def _look_for_token(reading: Reading, key: str, launch: Launch) -> None:
    model, token = str(reading.get("model_name_or_path")), reading.get(key)
    in_caches = (cached.folder for cached in cached_models({**os.environ, **launch.variables}) if cached.name == model)
    folder = next(filter(None, map(files_folder, (launch.path(model), *in_caches))), None)
    vocabulary = _content(os.path.join(folder, _VOCABULARY)) if folder else None
    if not (folder and vocabulary and b'"vocab"' in vocabulary):
        reading.skipped.append(Skip("config-value", f"the tokenizer is not here, so {reading.place(key)} is unchecked"))
        return
    texts = [vocabulary, *(_content(os.path.join(folder, name)) or b"" for name in _MORE_TOKENS)]
    spellings = [json.dumps(token, ensure_ascii=is_ascii).encode(errors="replace") for is_ascii in (True, False)]
    if not any(spelling in text for spelling in spellings for text in texts):
        message = f"{reading.place(key)} is {plain_word(token)!r}, which is not in the model's vocabulary."
        reading.refusals.append(Refusal("value", message, f"Give one of its tokens, or delete {key}."))
