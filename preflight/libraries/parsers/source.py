"""A package's source, in which a name is followed through imports and assignments to its definition."""

from __future__ import annotations

import ast
import posixpath
import re
from typing import Iterator, NamedTuple, Union

from preflight.libraries.parsers.outline import Statement, in_scope, outline
from preflight.libraries.readers import Read


class Definition(NamedTuple):
    """The class, function or assignment that gives a name its value."""

    path: str  # of its file, in the package
    name: str
    statement: Statement

    @property
    def is_class(self) -> bool:
        return self.statement.text.startswith("class ")

    @property
    def value(self) -> ast.expr | None:
        return getattr(self.statement.parse(), "value", None)


Found = Union[Definition, str, None]  # text is a name in another package, as in "transformers.TrainingArguments"


class Source:
    def __init__(self, package: str, read: Read) -> None:
        self.package = package  # as it is imported
        self.read = read
        self._outlines: dict[str, list[Statement]] = {}

    def python_files(self, folder: str) -> list[str]:
        return sorted(f"{folder}/{name}" for name in self.read(folder).split() if name.endswith(".py"))

    def define(self, name: str, *paths: str) -> Definition | None:
        """Return what the name stands for, in the first of these files that has it."""
        return next((found for path in paths if isinstance(found := self.find(path, name), Definition)), None)

    def find(self, path: str, name: str, seen: frozenset[tuple[str, str]] = frozenset()) -> Found:
        """Return what the name stands for in this file. Of several branches the last counts, which is the usual one."""
        if (path, name) in seen:
            return None
        seen |= {(path, name)}
        mention = re.compile(rf"\b{re.escape(name)}\b|import \*")
        statements = self._outline(path)
        # A function's own imports come last.
        imports = (one for one in in_scope(statements, enters_functions=True) if one.text.startswith("from "))
        for statement in (*reversed(list(in_scope(statements))), *imports):
            if mention.search(statement.text) and (found := self._bound_by(statement, path, name, seen)):
                return found
        return None

    def evaluate(self, path: str, node: ast.expr, seen: frozenset[tuple[str, str]] = frozenset()) -> Found:
        """Return what a name, or a name in another package such as `transformers.SchedulerType`, stands for."""
        if isinstance(node, ast.Name):
            return self.find(path, node.id, seen)
        if isinstance(node, ast.Attribute) and isinstance(owner := self.evaluate(path, node.value, seen), str):
            return f"{owner.partition('.')[0]}.{node.attr}"
        return None

    def module_path(self, module: str, start: str = "") -> str:
        """Return the file of a module, which is named from the folder `start`."""
        stem = posixpath.join(start, *module.split(".")).strip("/")
        return f"{stem}.py" if stem and self.read(f"{stem}.py") else posixpath.join(stem, "__init__.py")

    def _outline(self, path: str) -> list[Statement]:
        if path not in self._outlines:
            self._outlines[path] = outline(self.read(path))
        return self._outlines[path]

    def _bound_by(self, statement: Statement, path: str, name: str, seen: frozenset[tuple[str, str]]) -> Found:
        if re.match(rf"(?:class|def) {name}\b", statement.text):
            return Definition(path, name, statement)
        if re.match(rf"{name} *(?::[^=]+)?=", statement.text):
            definition = Definition(path, name, statement)
            value = definition.value
            if isinstance(value, ast.Constant) and value.value is None:  # a stand-in for a failed import
                return None
            return self.evaluate(path, value, seen) if isinstance(value, (ast.Name, ast.Attribute)) else definition
        node = statement.parse() if statement.text.startswith(("from ", "import ")) else None
        return next(filter(None, self._imported(node, path, name, seen)), None)

    def _imported(
        self, node: ast.stmt | None, path: str, name: str, seen: frozenset[tuple[str, str]]
    ) -> Iterator[Found]:
        if isinstance(node, ast.Import):
            others = (alias for alias in node.names if alias.name.partition(".")[0] != self.package)
            yield from (alias.name for alias in others if (alias.asname or alias.name) == name)
        if not isinstance(node, ast.ImportFrom):
            return
        package, _, rest = (node.module or "").partition(".")
        for alias in node.names:
            if (alias.asname or alias.name) not in (name, "*"):
                continue
            original = name if alias.name == "*" else alias.name
            if node.level:
                start = "/".join(path.split("/")[: -node.level])
                yield self.find(self.module_path(node.module or "", start), original, seen)
            elif package == self.package:
                yield self.find(self.module_path(rest), original, seen)
            elif alias.name != "*":
                yield f"{package}.{original}"
