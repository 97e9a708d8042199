"""A script's file, and the modules beside it that it imports."""

from __future__ import annotations

import ast
import os
import warnings
from typing import Sequence

from preflight.base.errors import InputError
from preflight.base.files import read_small_file
from preflight.base.libraries import libraries_with, module_of

SIZE_LIMIT_KIB = 512  # for the script and its modules together
# A checkout of one of these beside the script is still the library.
_LIBRARIES = tuple(map(module_of, libraries_with("core", "optional")))


class Sources:
    def __init__(self, folders: Sequence[str]) -> None:
        self.folders = folders
        self.trees: list[ast.Module] = []
        self._room = SIZE_LIMIT_KIB * 1024

    def parse(self, path: str) -> ast.Module:
        content, name = read_small_file(path), os.path.basename(path)
        if len(content) > self._room:
            raise InputError(f"{name} is larger than the limit of {SIZE_LIMIT_KIB} KiB")
        self._room -= len(content)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about the script's escapes, say
                tree = ast.parse(content)
        except SyntaxError as error:
            raise InputError(f"{name} can't be parsed at line {error.lineno or 1}: {error.msg}") from None
        except (ValueError, RecursionError, MemoryError) as error:
            raise InputError(f"{name} can't be parsed: {str(error) or 'it is nested too deeply'}") from None
        self.trees.append(tree)
        return tree

    def find(self, dotted: str, folder: str | None = None) -> str | None:
        """Return the file of one of the script's own modules. `folder` is where a relative import starts."""
        parts = dotted.split(".")
        if folder is None and parts[0] in _LIBRARIES:
            return None
        stems = [os.path.join(start, *parts) for start in (self.folders if folder is None else [folder])]
        paths = (path for stem in stems for path in (f"{stem}.py", os.path.join(stem, "__init__.py")))
        return next(filter(os.path.isfile, paths), None)
