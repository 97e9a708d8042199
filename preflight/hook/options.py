"""The hook's options: its variables, over `[tool.preflight]` in the nearest pyproject.toml."""

from __future__ import annotations

import os
import re
import sys
from typing import Any, Mapping, NamedTuple

from preflight.base.errors import InputError
from preflight.base.files import as_text, read_small_file

_MODES = {
    **dict.fromkeys(("on", "1", "true", "yes"), "on"),
    **dict.fromkeys(("off", "0", "false", "no"), "off"),
    "warn": "warn",
    "strict": "strict",
}
_KEYS = ("mode", "ignore", "matrix", "report")
_TABLE = r"""tool["']?\s*\.\s*["']?preflight|\[\s*tool\s*\]"""


class Options(NamedTuple):
    mode: str = "on"
    ignore: tuple[str, ...] = ()
    matrix: tuple[str, ...] = ()
    report: str | None = None
    complaints: tuple[str, ...] = ()  # about what was set and can't be used


def read_options() -> Options:
    asked = os.environ.get("PREFLIGHT", "").strip().lower()
    if _MODES.get(asked) == "off":
        return Options("off")
    try:
        options = _from_project()
    except (InputError, OSError) as error:
        options = Options(complaints=(f"[tool.preflight] is left out: {error}",))
    ignored = os.environ.get("PREFLIGHT_IGNORE", "").replace(",", " ").split()
    options = options._replace(
        ignore=(*options.ignore, *ignored), report=os.environ.get("PREFLIGHT_REPORT") or options.report
    )
    if asked and asked not in _MODES:
        complaint = f"PREFLIGHT must be on, warn, strict or off, not {asked!r}; using on instead"
        return options._replace(mode="on", complaints=(*options.complaints, complaint))
    return options._replace(mode=_MODES[asked]) if asked else options


def script_path() -> str | None:
    """Return the running script's path, or None in a notebook or a shell."""
    return getattr(sys.modules.get("__main__"), "__file__", None)


def _from_project() -> Options:
    path = _nearest_project(os.path.dirname(script_path() or "")) or _nearest_project(os.curdir)
    if path is None:
        return Options()
    text = as_text(read_small_file(path))
    if not re.search(_TABLE, text):  # importing a TOML parser is slow
        return Options()
    tools = _parse(text).get("tool")
    table = tools.get("preflight", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise InputError("it must be a table")
    return _from_table(table, os.path.dirname(path))


def _parse(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"pyproject.toml is not valid TOML: {error}") from None


def _nearest_project(start: str) -> str | None:
    folder = os.path.abspath(start)
    while not os.path.isfile(path := os.path.join(folder, "pyproject.toml")):
        if os.path.dirname(folder) == folder:
            return None
        folder = os.path.dirname(folder)
    return path


def _from_table(table: Mapping[str, Any], folder: str) -> Options:
    """Return the options in `[tool.preflight]`. An invalid key doesn't affect the others."""
    complaints = [f"has no key {key!r}, only {', '.join(_KEYS)}" for key in table if key not in _KEYS]
    mode = str(table.get("mode", "on")).strip().lower()
    if mode not in _MODES:
        complaints.append(f"needs on, warn, strict or off as its mode, not {mode!r}")

    def texts(key: str) -> list[str]:
        given = table.get(key, [])
        listed = given if isinstance(given, list) else [given]
        if not all(isinstance(text, str) for text in listed):
            complaints.append(f"needs text in quotes for {key}")
        return [text for text in listed if isinstance(text, str) and text]

    def paths(key: str) -> tuple[str, ...]:
        return tuple(os.path.join(folder, os.path.expanduser(text)) for text in texts(key))

    ignore = tuple(name for text in texts("ignore") for name in text.replace(",", " ").split())
    matrix, report = paths("matrix"), next(iter(paths("report")), None)
    return Options(_MODES.get(mode, "on"), ignore, matrix, report, tuple(f"[tool.preflight] {c}" for c in complaints))
