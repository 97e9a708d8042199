"""A program's options, without its parser."""

from __future__ import annotations

import json
import re
from typing import Any, Collection, Mapping, NamedTuple, Sequence

from preflight.job.command.shell import UNKNOWN as UNKNOWN_TEXT
from preflight.job.script.parsers import UNKNOWN

_OPTION = re.compile(r"--?[A-Za-z_][\w.-]*(?:=|$)")
_NUMBER = re.compile(r"[-+]?(?:\d{1,18}\.?\d{0,18}|\.\d{1,18})(?:[eE][-+]?\d{1,2})?", re.ASCII)
_WORDS = {"true": True, "false": False, "null": None}


class Arguments(NamedTuple):
    texts: Mapping[str, tuple[str, ...]]  # by the option's name, with underscores
    positional: tuple[str, ...]

    @property
    def values(self) -> dict[str, Any]:
        return {name: _value(texts) for name, texts in self.texts.items()}


def leading_options(
    words: Sequence[str], takes_value: Collection[str] = (), switches: Collection[str] | None = None
) -> tuple[dict[str, str], list[str]]:
    """Return a launcher's own options, and the words after them.

    Pass either the options that take a value, or those that don't.
    """
    options: dict[str, str] = {}
    position = 0
    while position < len(words) and words[position].startswith(("-", UNKNOWN_TEXT)):
        word = words[position]
        if word.startswith(UNKNOWN_TEXT) and word != UNKNOWN_TEXT:  # a path in an unknown folder
            break
        position += 1
        if word == "--":
            break
        name, equals, value = word.partition("=")
        name = _name(name)
        wants_value = name in takes_value if switches is None else name not in (*switches, UNKNOWN_TEXT)
        following = words[position] if position < len(words) else "-"
        if wants_value and not equals and not _OPTION.match(following) and not following.endswith((".py", "-")):
            value, position = following, position + 1
        options[name] = value
    return options, list(words[position:])


def read_arguments(words: Sequence[str]) -> Arguments:
    """Parse `--name value`, `--name=value` and `name=value`. A later one replaces an earlier one."""
    texts: dict[str, list[str]] = {}
    positional: list[str] = []
    current = positional
    for word in words:
        is_override = re.match(r"[A-Za-z_][\w.]*=", word) and (current is positional or current)
        if _OPTION.match(word) or is_override:
            name, equals, value = word.partition("=")
            texts[_name(name)] = [value] if equals else []
            current = positional if equals else texts[_name(name)]
        elif word == "--":  # the options after it are a launcher's
            current = positional
        else:
            current.append(word)
    return Arguments({name: tuple(values) for name, values in texts.items()}, tuple(positional))


def _name(option: str) -> str:
    return option.lstrip("-").replace("-", "_")


def _value(texts: tuple[str, ...]) -> Any:
    if any(UNKNOWN_TEXT in text for text in texts):
        return UNKNOWN
    if len(texts) != 1:
        return [_typed(text) for text in texts] or True
    return _typed(texts[0])


def _typed(text: str) -> Any:
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    if text.startswith(("{", "[")):
        try:
            return json.loads(text.replace("'", '"'))
        except (ValueError, RecursionError):
            return text
    return None if text == "None" else _WORDS.get(text.lower(), text)
