"""The file that `--machine` names: JSON, a comment that holds a report's Markdown, or any other text."""

from __future__ import annotations

import os
import re
from typing import Any, Mapping, NamedTuple

from preflight.base.errors import InputError
from preflight.base.files import as_text, parse_json_object, read_small_file, read_standard_input

_JSON_FENCE = r'(?m)^ {0,3}`{3,}(?:json)?[ \r]*\n\s*(?=\{\s*"schema")'


class MachineFile(NamedTuple):
    name: str
    content: bytes
    parsed: Mapping[str, Any] | None  # None where it holds no JSON

    @property
    def report(self) -> Mapping[str, Any]:
        """Return the file's JSON if it is a whole report, and otherwise {}."""
        return self.parsed if self.parsed and "verdict" in self.parsed else {}


def open_machine_file(path: str | os.PathLike[str]) -> MachineFile:
    """Read the file that `--machine` names. `-` is standard input."""
    name, content = (
        ("standard input", read_standard_input()) if path == "-" else (os.fspath(path), read_small_file(path))
    )
    text = as_text(content)
    if text.lstrip().startswith("{"):
        return MachineFile(name, content, parse_json_object(content, name))
    return MachineFile(name, content, _fenced_json(text, name))


def _fenced_json(text: str, name: str) -> dict[str, Any] | None:
    fence = re.search(_JSON_FENCE, text)
    if fence:
        body = re.split(r"\n *```", text[fence.end() :], maxsplit=1)[0]
        return parse_json_object(body.encode(errors="replace"), f"the report in {name}")
    if "<summary>preflight:" in text:
        raise InputError(f"the report in {name} lacks its JSON; ask for the file that `--output report.json` writes")
    return None
