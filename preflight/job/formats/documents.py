"""A config as plain JSON values, whether it was written as JSON or as YAML."""

from __future__ import annotations

from typing import Any

from preflight.base.errors import InputError
from preflight.base.files import DEPTH_LIMIT, as_text, parse_json_object, read_small_file


def read_document(path: str) -> dict[str, Any]:
    content = read_small_file(path)
    start = as_text(content).lstrip()[:1]
    if not start:
        raise InputError(f"{path} is empty")
    if path.lower().endswith(".json") or (start == "{" and not path.lower().endswith((".yaml", ".yml"))):
        return _shallow(parse_json_object(content, path), path)

    from preflight.job.formats.yaml_text import parse_yaml

    document = parse_yaml(content, path)
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold settings, one `key: value` to a line")
    return _shallow(document, path)


def _shallow(document: dict[str, Any], path: str) -> dict[str, Any]:
    level: list[Any] = [document]
    for _ in range(DEPTH_LIMIT):
        members = (member for parent in level for member in (parent.values() if isinstance(parent, dict) else parent))
        level = [member for member in members if isinstance(member, (dict, list))]
    if level:
        raise InputError(f"{path} is nested deeper than the limit of {DEPTH_LIMIT} levels")
    return document
