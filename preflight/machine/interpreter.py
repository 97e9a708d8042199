"""Choosing the interpreter under test, and learning its sys.path without starting it every time."""

from __future__ import annotations

import json
import os
from functools import lru_cache
from typing import Any, NamedTuple

from preflight.base.cache import cached, file_stamp
from preflight.base.errors import InputError
from preflight.base.text import one_line
from preflight.machine import self_report
from preflight.machine.system import ProbeError, find_program, names_in, output_of

_ANSWER_MARK = "\npreflight:"
_LAUNCH_VARIABLE_PREFIXES = (
    "PYTHON",
    "PYENV_",
    "HOME",
    "APPDATA",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "__PYVENV_LAUNCHER__",
)


class Interpreter(NamedTuple):
    executable: str
    version: str
    path: list[str]
    sites: list[str]
    markers: dict[str, str]


def find_interpreter(python: str | None, *, running: bool) -> Interpreter:
    if python is not None:
        return _named(python)
    if running:
        answer: dict[str, Any] = self_report.describe()
        return Interpreter(**answer)

    reason = "there is no python or python3 on PATH"
    for program in filter(None, map(find_program, ("python", "python3"))):
        try:
            return _described(program)
        except ProbeError as error:  # Python 2, a shim with no version behind it, or Windows' link to its store
            reason = str(error)
    raise ProbeError(f"{reason}; name the interpreter with --python")


def is_first_on_path(interpreter: Interpreter) -> bool:
    """Return whether this is the first Python on PATH.

    Folders are compared, since a virtual environment's python is a link to the one outside it.
    """
    program = find_program("python") or find_program("python3") or ""
    if pyenv_root := _pyenv_root(program):
        return interpreter.executable.startswith(pyenv_root)
    return os.path.realpath(os.path.dirname(program)) == os.path.realpath(os.path.dirname(interpreter.executable))


def _named(python: str) -> Interpreter:
    path = os.path.expanduser(python)
    in_environment = (os.path.join(path, name) for name in ("bin/python", "Scripts/python.exe", "python.exe"))
    program = next(filter(None, map(find_program, (path, *in_environment))), None) if python else None
    if program is None:
        raise InputError(f"can't find a Python interpreter at {python!r}")
    try:
        return _described(program)
    except ProbeError as error:
        raise InputError(one_line(f"not a working Python 3 interpreter: {error}")) from None


def _described(program: str) -> Interpreter:
    ask = lru_cache(maxsize=None)(lambda: _ask(program))
    launch = _launch_key(program)
    # Where the .pth files live depends only on the launch; what is on sys.path depends on those files too.
    executable, sites = cached("interpreter-sites", launch, lambda: (ask()["executable"], ask()["sites"]))
    if os.path.realpath(executable) != os.path.realpath(program) and _pyenv_root(program) is None:
        return Interpreter(**ask())  # a wrapper, which may choose another interpreter next time
    key = [launch, file_stamp(executable), [_site_key(site) for site in sites]]
    return Interpreter(**cached("interpreter", key, ask))


def _ask(program: str) -> dict[str, Any]:
    # -B: a check writes nothing into the environment that it judges.
    _, mark, rest = output_of(program, "-B", self_report.__file__).rpartition(_ANSWER_MARK)
    if not mark:
        raise ProbeError(f"{program} did not answer as Python does")
    answer: dict[str, Any] = json.loads(rest.partition("\n")[0])
    return answer


def _launch_key(program: str) -> object:
    folder = os.path.dirname(program)
    files = [program, os.path.join(folder, "pyvenv.cfg"), os.path.join(os.path.dirname(folder), "pyvenv.cfg")]
    pyenv_root = _pyenv_root(program)
    if pyenv_root:
        files += [os.path.join(pyenv_root, "version"), os.path.join(pyenv_root, "versions"), *_pyenv_local_files()]
    variables = {name: value for name, value in os.environ.items() if name.startswith(_LAUNCH_VARIABLE_PREFIXES)}
    python_path = [os.path.abspath(entry) for entry in variables.get("PYTHONPATH", os.sep).split(os.pathsep)]
    search_path = os.get_exec_path() if pyenv_root else None  # where pyenv looks for its "system" version
    stamps = {path: file_stamp(path) for path in files}
    return [{path: stamp for path, stamp in stamps.items() if stamp}, variables, python_path, search_path]


def _pyenv_root(program: str) -> str | None:
    root, folder = os.path.split(os.path.dirname(program))
    return root if folder == "shims" and os.path.isdir(os.path.join(root, "versions")) else None


def _pyenv_local_files() -> list[str]:
    files = []
    for start in {os.getcwd(), os.environ.get("PYENV_DIR") or os.getcwd()}:
        parts = start.split(os.sep)
        files += [os.sep.join([*parts[:depth], ".python-version"]) for depth in range(1, len(parts) + 1)]
    return files


def _site_key(site: str) -> object:
    steering = [name for name in names_in(site) if name.endswith((".pth", "customize.py"))]
    return [file_stamp(site), [file_stamp(os.path.join(site, name)) for name in steering]]
