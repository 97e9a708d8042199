"""The code of a notebook, cell by cell: from its own file, or from the script that it was exported to."""

from __future__ import annotations

import ast
import os
import re
import warnings
from typing import Any, Iterator, Mapping, NamedTuple

from preflight.base.errors import InputError
from preflight.base.files import parse_json_object, read_small_file
from preflight.job.notebook.magics import PYTHON_MAGICS, as_python

SUFFIX = ".ipynb"
SIZE_LIMIT_MIB = 64  # with its outputs and pictures

_CELL_MARK = re.compile(r"(?m)^# ?(?:In\[[ \d]*\]:|%%.*)\s*$")
_SIGN_OF_EXPORT = re.compile(r"(?m)^# In\[[ \d]*\]:|^[ \t]*(?:![a-z]|%[%a-z]\w+ |get_ipython\(\))")


class Cell(NamedTuple):
    number: int  # among all the notebook's cells, from 1; 0 for one that has no number
    source: str


def read_cells(path: str, parameters: Mapping[str, Any]) -> list[Cell]:
    """Return a notebook's code cells. `parameters` follow the cell with that tag, where papermill puts them."""
    name = os.path.basename(path)
    notebook = parse_json_object(read_small_file(path, SIZE_LIMIT_MIB), name)
    if not isinstance(notebook.get("cells"), list):
        raise InputError(f"{name} has no list of cells, so it is no notebook of format 4")
    cells, after_tagged = [], 0
    for number, cell in enumerate(notebook["cells"], 1):
        if isinstance(cell, dict) and cell.get("cell_type") == "code":
            source, metadata = cell.get("source") or "", cell.get("metadata")
            cells.append(Cell(number, "".join(map(str, source)) if isinstance(source, list) else str(source)))
            tags = metadata.get("tags") if isinstance(metadata, dict) else None
            if not after_tagged and isinstance(tags, list) and "parameters" in tags:
                after_tagged = len(cells)
    given = "\n".join(f"{key} = {value!r}" for key, value in parameters.items())
    return [*cells[:after_tagged], Cell(0, given), *cells[after_tagged:]]


def is_export(text: str) -> bool:
    return bool(_SIGN_OF_EXPORT.search(text))


def exported_cells(text: str) -> list[Cell]:
    return [Cell(0, source) for source in _CELL_MARK.split(text)]


def statements_of(cell: Cell) -> Iterator[ast.stmt]:
    """Yield a cell's statements. One that can't be parsed becomes a call that says so, in case it is reached."""
    try:
        statements = parsed(as_python(cell.source)).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        why = getattr(error, "msg", "") or "it is not Python"
        statements = parsed(f"get_ipython().unparsed({cell.number}, {why!r}, {'pip ' in cell.source})").body
    for statement in statements:
        body = _python_of_magic(statement)
        yield from [statement] if body is None else statements_of(cell._replace(source=body))


def parsed(source: str | bytes) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the script's escapes, say
        return ast.parse(source)


def _python_of_magic(statement: ast.stmt) -> str | None:
    """Return the body of an exported cell magic that runs it as Python."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call) or getattr(call.func, "attr", "") != "run_cell_magic":
        return None
    texts = [getattr(argument, "value", None) for argument in call.args]
    return texts[2] if len(texts) == 3 and texts[0] in PYTHON_MAGICS and isinstance(texts[2], str) else None


def without_marimo_cells(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Return a module's statements with each of marimo's cells, which are functions, replaced by its body."""
    flat: list[ast.stmt] = []
    for statement in statements:
        if isinstance(statement, ast.FunctionDef) and _has_decorator(statement, "cell"):
            flat += [inner for inner in statement.body if not isinstance(inner, ast.Return)]
        else:
            flat.append(statement)
    return flat


def _has_decorator(function: ast.FunctionDef, name: str) -> bool:
    decorators = (node.func if isinstance(node, ast.Call) else node for node in function.decorator_list)
    return any(getattr(node, "attr", "") == name for node in decorators)
