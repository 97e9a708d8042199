"""Results that are slow to compute, kept between runs in the user's cache folder."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from typing import Any, Callable, TypeVar, cast

from preflight import __version__

T = TypeVar("T")
Remember = Callable[[str, object, Callable[[], Any]], Any]  # `cached`, or anything with its signature


def cached(name: str, key: object, compute: Callable[[], T]) -> T:
    """Return what `compute` gave for this key last time, else what it gives now.

    The key and the value must be JSON-able, and the value comes back as JSON reads it (tuples as lists), hit or miss.
    Each name keeps only its latest key.
    """
    path = os.path.join(cache_folder(), f"{name}.json")
    full_key = json.dumps([__version__, key], sort_keys=True)
    with suppress(OSError, ValueError), open(path, "rb") as file:
        entry = json.load(file)
        if isinstance(entry, dict) and entry.get("key") == full_key and "value" in entry:
            return cast(T, entry["value"])

    text = json.dumps({"key": full_key, "value": compute()})
    _write(path, text)
    return cast(T, json.loads(text)["value"])


def file_stamp(path: str) -> tuple[int, ...] | None:
    """Return a stamp for cache keys.

    It changes when the file is written or replaced, or a folder gains or loses an entry.
    """
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)


def cache_folder() -> str:
    if os.environ.get("PREFLIGHT_CACHE"):
        return os.path.expanduser(os.environ["PREFLIGHT_CACHE"])
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.join(os.path.expanduser(base), "preflight")


def _write(path: str, text: str) -> None:
    # Ranks on several nodes may share the folder, so a process id would not be unique.
    draft = f"{path}.{os.urandom(6).hex()}"
    try:
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        with open(draft, "w", encoding="ascii") as file:
            file.write(text)
        os.replace(draft, path)
    except OSError:
        with suppress(OSError):
            os.remove(draft)


def crash_path() -> str:
    """Return where to save the report of a crash, if the user has named no file."""
    import time

    return os.path.join(cache_folder(), "crashes", f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.json")
