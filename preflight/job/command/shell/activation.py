"""Commands that choose a Python environment for the rest of a script."""

from __future__ import annotations

import os
import re
from typing import Sequence

from preflight.job.command.shell import CONDA_ENV, UNKNOWN, VIRTUAL_ENV
from preflight.job.command.shell.state import State

_CONDAS = ("conda", "mamba", "micromamba")
_ACTIVATE = re.compile(r"(?:(.*)/)?(?:bin|scripts)/activate(?:\.bat|\.ps1)?", re.IGNORECASE)
_PYTHON_MODULE = re.compile(r"python|conda|forge|torch", re.IGNORECASE)
# These prepare the shell or the machine, and say nothing of a job.
_SET_UP_FILE = re.compile(r"^/(?:etc|usr|opt)/|(?:shrc|profile|conda\.sh|mamba\.sh|/init/\w+|\.cargo/env)$")
_SET_UP_PROGRAM = re.compile(r"conda|mamba|pyenv|pixi|brew|modulecmd|ssh-agent")


def follow_activation(words: Sequence[str], state: State) -> bool:
    """Record the environment that a command activates, and return whether it is such a command."""
    if words[0] in _CONDAS and words[1:2] == ["activate"]:
        words = words[1:]
    name, rest = words[0].replace("\\", "/"), [word for word in words[1:] if not word.startswith("-")]
    if name in ("module", "ml"):
        if "unload" not in rest and _PYTHON_MODULE.search(" ".join(rest)):
            _activate(state, VIRTUAL_ENV, UNKNOWN)
        return True
    match = _ACTIVATE.fullmatch(name)
    if name == "activate" or (match and rest):
        _activate(state, CONDA_ENV, rest[0] if rest else "base")
    elif match:
        _activate(state, VIRTUAL_ENV, os.path.abspath(state.path(match[1] or "")))
    return name == "activate" or bool(match)


def _activate(state: State, variable: str, environment: str) -> None:
    state.set(CONDA_ENV if variable == VIRTUAL_ENV else VIRTUAL_ENV, ())
    state.export(variable, environment)


def is_set_up_file(path: str) -> bool:
    return bool(_SET_UP_FILE.search(path))


def prints_set_up(source: str) -> bool:
    """Return whether this command, whose output `eval` is given, only prepares the shell."""
    return bool(_SET_UP_PROGRAM.search(source))
