"""The interpreter that would run a command."""

from __future__ import annotations

import os
import re

from preflight.base.errors import InputError
from preflight.job.command.prefixes import PREFIXES
from preflight.job.command.record import PYTHON, Launch, program_name
from preflight.job.command.shell import CONDA_ENV, UNKNOWN, VIRTUAL_ENV
from preflight.machine.system import find_program

_ACTIVATED = "the job's own environment"
_LAUNCHER_HEAD = 1024  # bytes, enough for the first two lines of an installed script


def environment_chooser(launch: Launch) -> str | None:
    """Return what gives the command an environment of its own, if anything does."""
    if any(option.startswith("container_image") for option in launch.prefixes.get("srun", ())):
        return "the container"
    if launch.variables.get(VIRTUAL_ENV) == UNKNOWN:
        return _ACTIVATED
    managers = [name for name in launch.prefixes if name in PREFIXES and PREFIXES[name].chooses_environment]
    return managers[-1] if managers else _ACTIVATED if {VIRTUAL_ENV, CONDA_ENV} & launch.variables.keys() else None


def runner_of(launch: Launch) -> str:
    """Return the name of what chooses the interpreter."""
    return environment_chooser(launch) or program_name(launch.program.replace(UNKNOWN, "") or "python")


def interpreter_of(launch: Launch) -> str | None:
    """Return the command's Python or its environment's folder, or None if its program is not installed."""
    program, chooser = launch.program or "python", environment_chooser(launch)
    is_contained = chooser is not None and chooser.endswith(("container", " exec"))
    if os.path.dirname(program) and UNKNOWN not in program and not is_contained:
        return None if launch.may_get(program) else _python_of(launch.path(program))
    if chooser:
        folder = _environment(chooser, launch)
        return folder if folder and os.path.isdir(folder) else None
    folders = os.get_exec_path(launch.environment)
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


def _environment(chooser: str, launch: Launch) -> str | None:
    options, variables = launch.prefixes.get(chooser, {}), launch.environment
    if chooser == _ACTIVATED:
        return launch.variables.get(VIRTUAL_ENV) or _conda_environment(launch.variables.get(CONDA_ENV, ""), launch)
    if chooser.endswith(("conda run", "mamba run")):
        named = next(filter(None, map(options.get, ("n", "name", "p", "prefix"))), None)
        return _conda_environment(named, launch) if named else variables.get("CONDA_PREFIX")
    if chooser == "pixi run":
        name = options.get("e") or options.get("environment") or "default"
        return _in_project(launch.path(""), os.path.join(".pixi", "envs", name))
    if not chooser.endswith(" run"):
        return None
    if variables.get(VIRTUAL_ENV) and (chooser != "uv run" or "active" in options):
        return variables[VIRTUAL_ENV]
    own = variables.get("UV_PROJECT_ENVIRONMENT") if chooser == "uv run" else None
    return _in_project(launch.path(options.get("project", "")), own or ".venv")


def _in_project(start: str, name: str) -> str | None:
    """Return the folder of this name in the project that holds `start`."""
    folder = os.path.abspath(start.replace(UNKNOWN, os.curdir))
    while not os.path.isdir(os.path.join(folder, name)):
        if os.path.isfile(os.path.join(folder, "pyproject.toml")) or folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)
    return os.path.join(folder, name)


def _conda_environment(name: str, launch: Launch) -> str | None:
    if os.path.dirname(name):
        return launch.path(name)
    variables = launch.environment
    root = os.path.dirname(os.path.dirname(variables.get("CONDA_EXE", ""))) or variables.get("MAMBA_ROOT_PREFIX", "")
    places = [root] if name == "base" else [os.path.join(start, "envs", name) for start in (root, "~/.conda")]
    return next(filter(os.path.isdir, map(os.path.expanduser, places)), None)
