"""The interpreter that would run a command."""

from __future__ import annotations

import os
import re
from typing import Mapping

from preflight.base.errors import InputError
from preflight.job.command.launch import PYTHON, Launch, program_name
from preflight.job.command.shell import UNKNOWN
from preflight.machine.system import find_program

_LAUNCHER_HEAD = 1024  # bytes, enough for the first two lines of an installed script


def interpreter_of(launch: Launch) -> str | None:
    """Return the command's Python or its environment's folder, or None if its program is not installed."""
    program = launch.program or "python"
    if os.path.dirname(program) and UNKNOWN not in program:
        return _python_of(launch.path(program))
    if "uv run" in launch.prefixes:
        return _uv_environment(launch)
    if "conda run" in launch.prefixes:
        return _conda_environment(launch.prefixes["conda run"])
    folders = os.get_exec_path({**os.environ, **launch.variables})
    paths = (os.path.join(folder or os.curdir, program) for folder in folders if UNKNOWN not in folder + program)
    found = next(filter(None, map(find_program, paths)), None)
    return found and _python_of(found)


def _python_of(program: str) -> str | None:
    if PYTHON.fullmatch(program_name(program)):
        return program
    try:
        with open(program, "rb") as file:
            head = os.fsdecode(file.read(_LAUNCHER_HEAD)) if file.peek(2).startswith(b"#!") else ""
    except OSError as error:
        raise InputError(f"can't read {program}: {error.strerror}") from None
    # Installers write the interpreter on the first line, or quoted on the second where its path is long or has spaces.
    named = re.match(r"""#!(/\S+)\s*\n(?:'''exec' ["']?(.+?)["']? "\$0")?""", head)
    beside = os.path.dirname(program)
    candidates = [*(reversed(named.groups()) if named else ()), os.path.join(beside, "python")]
    candidates.append(os.path.join(os.path.dirname(beside), "python"))  # above Scripts, on Windows
    pythons = (path for path in candidates if path and PYTHON.fullmatch(program_name(path)))
    return next(filter(None, map(find_program, pythons)), None)


def _uv_environment(launch: Launch) -> str | None:
    options, variables = launch.prefixes["uv run"], {**os.environ, **launch.variables}
    if "active" in options and variables.get("VIRTUAL_ENV"):
        return variables["VIRTUAL_ENV"]
    folder = os.path.abspath(launch.path(options.get("project", "")))
    while True:
        environment = os.path.join(folder, variables.get("UV_PROJECT_ENVIRONMENT") or ".venv")
        if os.path.isdir(environment):
            return environment
        if os.path.isfile(os.path.join(folder, "pyproject.toml")) or folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)


def _conda_environment(options: Mapping[str, str]) -> str | None:
    prefix, name = options.get("p") or options.get("prefix"), options.get("n") or options.get("name")
    if not name:
        return prefix or os.environ.get("CONDA_PREFIX")
    root = os.path.dirname(os.path.dirname(os.environ.get("CONDA_EXE", "")))
    places = [root] if name == "base" else [os.path.join(start, "envs", name) for start in (root, "~/.conda")]
    return next(filter(os.path.isdir, map(os.path.expanduser, places)), None)
