"""Patching a library's modules as they are imported, without importing any."""

from __future__ import annotations

import sys
import threading
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any, Callable, Iterator, Mapping

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

Patch = Callable[[ModuleType], None]

_running = threading.local()


def patch_after_import(patches: Mapping[str, Patch]) -> None:
    """Call each patch with the module of its name, once that has run."""
    sys.meta_path.insert(0, _Finder(patches))
    for name, patch in patches.items():
        if name in sys.modules:
            patch(sys.modules[name])


@contextmanager
def entered(activity: str) -> Iterator[bool]:
    """Yield whether this is the thread's outermost entry into the activity."""
    is_outermost = not getattr(_running, activity, False)
    setattr(_running, activity, True)
    try:
        yield is_outermost
    finally:
        setattr(_running, activity, not is_outermost)


class _Finder:
    """An import finder that lets the other finders find a module, and patches the module once it has run."""

    def __init__(self, patches: Mapping[str, Patch]) -> None:
        self._patches = patches

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._patches:
            return None
        from importlib.util import find_spec

        with entered(f"{name} by {id(self)}") as is_outermost:
            # A module that is being reloaded would be answered with its old spec.
            spec = find_spec(name) if is_outermost and name not in sys.modules else None
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self._patches[name])  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, patch: Patch) -> None:
        self._loader = loader
        self._patch = patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._patch(module)
