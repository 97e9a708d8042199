"""Reading compat_matrix.toml. A warm check takes it from the cache, already validated, and parses no TOML."""

from __future__ import annotations

import os
import sys
import zlib
from functools import lru_cache
from typing import Any, Collection, Sequence

from preflight import __version__
from preflight.base.cache import cached
from preflight.base.errors import InputError
from preflight.base.files import read_small_file
from preflight.matrix.record import ROW_TYPES, Matrix

FILE_NAME = "compat_matrix.toml"


def matrix_path() -> str:
    """The path of the matrix file: beside this module in a wheel, and at the top level of a checkout."""
    here = os.path.dirname(os.path.abspath(__file__))
    in_wheel = os.path.join(here, FILE_NAME)
    return in_wheel if os.path.exists(in_wheel) else os.path.join(os.path.dirname(os.path.dirname(here)), FILE_NAME)


@lru_cache(maxsize=None)
def load_matrix() -> Matrix:
    content = read_small_file(matrix_path())
    key = f"{__version__} {len(content)} {zlib.crc32(content)}"
    return build_matrix(cached("matrix", key, lambda: parse_matrix(content, FILE_NAME)))


def with_own_entries(matrix: Matrix, paths: Sequence[str], taken_ids: Collection[str]) -> Matrix:
    """The matrix with the [[bad]] and [[good]] entries of a user's files after its own."""
    taken = {*taken_ids, *(good.id for good in matrix.good)}
    for path in paths:
        tables = parse_matrix(read_small_file(path), path)
        others = sorted(set(tables) - {"format", "bad", "good"})
        if others:
            raise InputError(f"{path}: {others[0]} can't be added to; only [[bad]] and [[good]] entries can")
        own = build_matrix(tables)
        for entry_id in [*(entry.id for entry in own.bad), *(good.id for good in own.good)]:
            if entry_id in taken:
                raise InputError(f"{path}: the id {entry_id} is taken; choose another")
            taken.add(entry_id)
        matrix = matrix._replace(bad=matrix.bad + own.bad, good=matrix.good + own.good)
    return matrix


def parse_matrix(content: bytes, name: str) -> dict[str, Any]:
    """The file's tables, validated."""
    from preflight.matrix.validate import validate

    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))  # as PowerShell saves text
        tables: dict[str, Any] = tomllib.loads(content.decode("utf-16" if is_utf16 else "utf-8-sig"))
        validate(tables)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    except RecursionError:
        raise InputError(f"{name} is nested too deeply") from None
    return tables


def build_matrix(tables: dict[str, Any]) -> Matrix:
    rows = {name: tuple(row_type(**row) for row in tables.get(name, ())) for name, row_type in ROW_TYPES.items()}
    return Matrix(sources=tables.get("sources", {}), **rows)
