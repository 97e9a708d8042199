"""The names that a piece of source lists: an enum's values, a registry's keys, a field's choices."""

from __future__ import annotations

import ast
import re
from typing import Iterable

from preflight.libraries.facts import ANY_NAME
from preflight.libraries.parsers.source import Definition, Source

_WORD = re.compile(r"[\w.+/-]*")


def words_of(nodes: Iterable[ast.expr | None]) -> list[str] | None:
    """Return the literals as text, or None if any is not a literal that the facts can hold."""
    words = [str(node.value) if isinstance(node, ast.Constant) else " " for node in nodes]
    return words if all(map(_WORD.fullmatch, words)) else None


def items_of(node: ast.AST | None) -> list[str] | None:
    """Return the literals in a list, a tuple or a set, or the keys of a dict."""
    if isinstance(node, ast.Dict):
        return words_of(node.keys)
    return words_of(node.elts) if isinstance(node, (ast.List, ast.Tuple, ast.Set)) else None


def constants_of(definition: Definition) -> set[str]:
    """Return the values of a class's constants, with ANY_NAME if any of them is computed."""
    assignments = (one for one in definition.statement.body if re.match(r"[A-Za-z]\w* *(?::[^=]+)?=", one.text))
    return set(words_of(getattr(one.parse(), "value", None) for one in assignments) or [ANY_NAME])


def registry(source: Source, name: str, *paths: str) -> set[str]:
    """Return the keys of a dict or the items of a list, with those that its file adds later. Empty if there is none."""
    definition = source.define(name, *paths)
    if definition is None:
        return set()
    text = source.read(definition.path)
    added = re.findall(rf"""^{name}\[(?:['"]([^'" ]+)['"]|[^]]*)\] *=|^{name}\.update\(""", text, re.MULTILINE)
    return {*(items_of(definition.value) or [ANY_NAME]), *(key or ANY_NAME for key in added)}
