"""list_options.py OUTPUT MODULE:NAME...: writes the fields of each class, and the names in each registry."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import json
import sys
import typing
from importlib import import_module
from pathlib import Path
from typing import Any, Iterator

SCALARS = (bool, int, float, str)


def leaves(annotation: Any) -> Iterator[Any]:
    """The types and the literal values that an annotation allows."""
    origin = typing.get_origin(annotation)
    if origin in (list, dict, tuple, set):
        yield origin
    elif origin:
        for part in typing.get_args(annotation):
            yield from leaves(part)
    elif isinstance(annotation, enum.EnumMeta):
        yield from (member.value for member in annotation.__members__.values())  # type: ignore[var-annotated]
    else:
        yield annotation


def option(annotation: Any, default: Any, listed: Any = None) -> dict[str, Any]:
    allowed = list(leaves(annotation))
    default = default.value if isinstance(default, enum.Enum) else default
    return {
        "types": [kind.__name__ for kind in (*SCALARS, list, dict) if kind in allowed],
        "choices": [value for value in listed or allowed if type(value) in SCALARS],
        "default": default if type(default) in SCALARS else None,
    }


def describe(thing: Any) -> Any:
    if isinstance(thing, dict):
        return sorted(map(str, thing))
    if hasattr(thing, "model_fields"):
        return {name: option(field.annotation, field.default) for name, field in thing.model_fields.items()}
    hints = {}
    with contextlib.suppress(NameError):  # a class may name a type that only a type checker imports
        hints = typing.get_type_hints(thing)
    return {
        field.name: option(hints.get(field.name, field.type), field.default, field.metadata.get("choices"))
        for field in dataclasses.fields(thing)
        if field.init
    }


if __name__ == "__main__":
    paths = {path: path.split(":") for path in sys.argv[2:]}
    found = {path: describe(getattr(import_module(module), name)) for path, (module, name) in paths.items()}
    Path(sys.argv[1]).write_text(json.dumps(found), encoding="utf-8")
