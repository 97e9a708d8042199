"""The types of a record's fields, from annotations that the running Python may be too old to evaluate."""

from __future__ import annotations

import builtins
import sys
from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any, Dict, FrozenSet, List, Tuple, Union

_TYPING_FORMS: dict[object, object] = {tuple: Tuple, frozenset: FrozenSet, list: List, dict: Dict}


def field_type(record: Any, field: str) -> Any:
    """Return a field's type in the forms of `typing`.

    On every Python, `tuple[int] | None` is `Optional[Tuple[int]]`.
    """
    annotation = record.__annotations__[field]
    text = getattr(annotation, "__forward_arg__", annotation)
    return _evaluated(text, record.__module__) if isinstance(text, str) else annotation


@lru_cache(maxsize=None)
def _evaluated(annotation: str, module: str) -> Any:
    # The text is a record's own source code, and never input.
    return _unwrapped(eval(annotation, {}, _Names(sys.modules[module])))


class _Type:
    """A wrapper for a type while an annotation is evaluated. It adds the `|` and `[]` that Python 3.8 lacks."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind

    def __or__(self, other: object) -> _Type:
        return _Type(Union[self.kind, _unwrapped(other)])

    __ror__ = __or__

    def __getitem__(self, parts: object) -> _Type:
        generic: Any = _TYPING_FORMS.get(self.kind, self.kind)
        return _Type(generic[_unwrapped(parts)])

    def __getattr__(self, name: str) -> _Type:
        return _Type(getattr(self.kind, name))


def _unwrapped(part: object) -> Any:
    if isinstance(part, tuple):
        return tuple(map(_unwrapped, part))
    return part.kind if isinstance(part, _Type) else part


class _Names(Dict[str, _Type]):
    """The names that a module's annotations can use."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module

    def __missing__(self, name: str) -> _Type:
        for owner in (self.module, builtins):
            if hasattr(owner, name):
                return _Type(getattr(owner, name))
        return _Type(_imported_for_types(self.module, name))


def _imported_for_types(module: Any, name: str) -> object:
    """Import and return a name that the module imports only under TYPE_CHECKING, by reading its source."""
    import ast

    with open(module.__file__, "rb") as file:
        source = file.read()
    for statement in ast.walk(ast.parse(source)):
        if isinstance(statement, ast.ImportFrom) and statement.module:
            for alias in statement.names:
                if (alias.asname or alias.name) == name:
                    return getattr(import_module(statement.module), alias.name)
    raise NameError(f"an annotation in {module.__name__} uses {name}, which that module never imports")
