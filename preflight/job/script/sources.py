"""A script's file, and the modules beside it that it imports."""

from __future__ import annotations

import ast
import os
from types import MappingProxyType
from typing import Any, Mapping, Sequence

from preflight.base.errors import InputError
from preflight.base.files import as_text, read_small_file
from preflight.base.libraries import libraries_with, module_of
from preflight.job.notebook.cells import (
    SUFFIX,
    Cell,
    exported_cells,
    is_export,
    parsed,
    read_cells,
    statements_of,
    without_marimo_cells,
)

SIZE_LIMIT_KIB = 512  # for the script and its modules together
# A checkout of one of these beside the script is still the library.
_LIBRARIES = tuple(map(module_of, libraries_with("core", "optional")))


class Sources:
    def __init__(self, folders: Sequence[str], parameters: Mapping[str, Any] = MappingProxyType({})) -> None:
        self.folders = folders
        self.parameters = parameters  # of a notebook
        self.trees: list[ast.Module] = []
        self.cell_of_call: dict[ast.AST, int] = {}
        self._room = SIZE_LIMIT_KIB * 1024

    def parse(self, path: str) -> ast.Module:
        name = os.path.basename(path)
        if path.lower().endswith(SUFFIX):
            cells = read_cells(path, self.parameters)
            self._take_room(sum(len(cell.source) for cell in cells), f"the code in {name}")
            statements = self._of_cells(cells)
        else:
            content = read_small_file(path)
            self._take_room(len(content), name)
            text = as_text(content)
            statements = self._of_cells(exported_cells(text)) if is_export(text) else _of_script(content, name)
        self.trees.append(ast.Module(statements, []))
        return self.trees[-1]

    def _take_room(self, size: int, name: str) -> None:
        if size > self._room:
            raise InputError(f"{name} is larger than the limit of {SIZE_LIMIT_KIB} KiB")
        self._room -= size

    def _of_cells(self, cells: Sequence[Cell]) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for cell in cells:
            own = list(statements_of(cell))
            nodes = (node for statement in own for node in ast.walk(statement)) if cell.number else ()
            self.cell_of_call.update((node, cell.number) for node in nodes if isinstance(node, ast.Call))
            statements += own
        return statements

    def find(self, dotted: str, folder: str | None = None) -> str | None:
        """Return the file of one of the script's own modules. `folder` is where a relative import starts."""
        parts = dotted.split(".")
        if folder is None and parts[0] in _LIBRARIES:
            return None
        stems = [os.path.join(start, *parts) for start in (self.folders if folder is None else [folder])]
        paths = (path for stem in stems for path in (f"{stem}.py", os.path.join(stem, "__init__.py")))
        return next(filter(os.path.isfile, paths), None)


def _of_script(content: bytes, name: str) -> list[ast.stmt]:
    try:
        statements = parsed(content).body
    except SyntaxError as error:
        raise InputError(f"{name} can't be parsed at line {error.lineno or 1}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{name} can't be parsed: {str(error) or 'it is nested too deeply'}") from None
    return without_marimo_cells(statements) if b"marimo.App(" in content else statements
