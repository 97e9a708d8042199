"""Starting the hook in a process of `preflight run`, once it imports transformers. A launcher never does."""

from __future__ import annotations

import importlib
import importlib.machinery
import json
import sys
from types import ModuleType
from typing import Any, Mapping


def start(orders: str) -> None:
    folders = json.loads(orders)
    own = {"preflight": folders.pop("preflight")}
    sys.meta_path.insert(0, _Starter(own, folders))


class _Lender:
    """An import finder for some packages of preflight's own interpreter, each in its folder."""

    def __init__(self, folders: Mapping[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> Any:
        folder = self._folders.get(name)
        return importlib.machinery.PathFinder.find_spec(name, [folder]) if folder else None


class _Starter:
    """An import finder that finds nothing, and starts the hook before transformers is imported."""

    def __init__(self, own: Mapping[str, str], dependencies: Mapping[str, str]) -> None:
        self._own, self._dependencies = own, dependencies
        self._has_started = False

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> None:
        if name != "transformers" or self._has_started:
            return
        self._has_started = True
        # The job's own copy of a dependency wins, and our preflight wins over any other release.
        sys.meta_path.append(_Lender(self._dependencies))
        sys.meta_path.insert(1, _Lender(self._own))
        importlib.import_module("preflight.hook")
