"""Writes a mutated base as a command with its files."""

from __future__ import annotations

import json
from pathlib import PurePosixPath
from typing import Any, Mapping

import yaml

from tools.verify_trainers.mutations import Mutation, Trainer, is_setting
from tools.verify_trainers.rows import Row, data_text
from tools.verify_trainers.stacks import Stack

CONFIG = "train.yaml"


def write_command(stack: Stack, trainer: Trainer, base: str, mutation: Mutation, style: str) -> Row:
    whole = {**trainer.common, **trainer.bases[base], **mutation}
    dropped = [*trainer.bases[base].get("_drop", ()), *mutation.get("_drop", ())]
    kept = {key: value for key, value in whole.items() if key not in dropped or key in mutation}
    settings = {stack.spell(key): value for key, value in kept.items() if is_setting(key)}
    files = {key: _file(key, value) for key, value in kept.items() if "/" in key and value is not None}
    command = whole["_command"].split()
    if style == "flags":
        command += [word for key, value in settings.items() for word in _flag(key, value)]
    else:
        changed = [stack.spell(key) for key, value in mutation.items() if isinstance(value, (str, int, float))]
        overrides = {key: settings.pop(key) for key in changed if style == "mixed" and key in settings}
        files[CONFIG] = yaml.safe_dump(settings, sort_keys=False) + whole.get("_text", "")
        command += stack.spell(trainer.config_word).split()
        command += [word for key, value in overrides.items() for word in _override(trainer.override, key, value)]
    return {"command": command + whole.get("_words", []), "files": files}


def _file(name: str, content: Any) -> str | Mapping[str, str]:
    if isinstance(content, str):
        return {"shared": content[1:]} if content.startswith("@") else content
    return data_text(content["_rows"], PurePosixPath(name).suffix) if "_rows" in content else json.dumps(content)


def _word(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _flag(key: str, value: Any) -> list[str]:
    return [f"--{key}", *map(_word, value if isinstance(value, list) else [value])]


def _override(form: str, key: str, value: Any) -> list[str]:
    if form == "equals":
        return [f"{key}={_word(value)}"]
    if form == "flag":
        return _flag(key, value)
    dashed = key.replace("_", "-")
    return [f"--{dashed}" if value else f"--no-{dashed}"] if isinstance(value, bool) else _flag(dashed, value)
