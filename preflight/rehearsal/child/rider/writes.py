"""Keeping Python's writes in the scratch folder. The kernel's guard, where there is one, covers all other code."""

from __future__ import annotations

import errno
import os
import sys
from typing import Any

from ..after_import import entered
from ..shadow import is_within, leads_out, open_folder, own_copy
from .ride import Ride, wrap

REFUSED = "preflight try allows no write outside its scratch folder"
DEVICES = ("/dev", "/proc")  # CUDA and NCCL write in both

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# By audit event: where its paths are among its arguments, each with that of the folder that it is relative to.
_CHANGES_AN_ENTRY = {
    "os.mkdir": ((0, 2),),
    "os.remove": ((0, 1),),
    "os.rmdir": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.link": ((1, 3),),
    "os.symlink": ((1, 2),),
    "shutil.rmtree": ((0, None),),
}
_CHANGES_A_FILE = {
    "open": ((0, None),),
    "os.truncate": ((0, None),),
    "os.chmod": ((0, 2),),
    "os.chown": ((0, 3),),
    "os.utime": ((0, 3),),
    "sqlite3.connect": ((0, None),),
}
_PATHS = {**_CHANGES_AN_ENTRY, **_CHANGES_A_FILE}


def keep_writes_in_scratch(ride: Ride) -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _PATHS or (event == "open" and not arguments[2] & _WRITING):
            return
        with entered("writing") as is_outermost:
            for position, folder in _PATHS[event] if is_outermost else ():
                is_by_name = folder is None or arguments[folder] in (None, -1)
                if is_by_name and isinstance(arguments[position], (str, bytes, os.PathLike)):
                    _prepare(ride, os.path.abspath(os.fsdecode(arguments[position])), event, arguments)

    sys.addaudithook(audit)


def announce_native_writes(ride: Ride, module: Any) -> None:
    """Treat a save by torch or safetensors, whose code is not Python's, as the `open` that it is."""

    def save(original: Any, *arguments: Any, **keywords: Any) -> Any:
        sys.audit(
            "open", arguments[1] if len(arguments) > 1 else keywords.get("f") or keywords.get("filename"), "w", _WRITING
        )
        return original(*arguments, **keywords)

    wrap(module, "save_file" if hasattr(module, "save_file") else "save")(save)


def _prepare(ride: Ride, path: str, event: str, arguments: tuple[Any, ...]) -> None:
    """Make the path the shadow's own, or raise PermissionError if it is in no shadow."""
    scratch = ride.orders.scratch
    if not is_within(path, scratch):
        is_harmless = event == "sqlite3.connect" or (event == "os.mkdir" and os.path.lexists(path))
        if not is_harmless and path != os.path.abspath(os.devnull) and not any(is_within(path, one) for one in DEVICES):
            raise PermissionError(errno.EACCES, REFUSED, path)
    elif event in ("os.mkdir", "shutil.rmtree"):
        open_folder(path, scratch, copies=event == "os.mkdir")
    else:
        open_folder(os.path.dirname(path), scratch)
        if event in _CHANGES_A_FILE and leads_out(path, scratch):
            if os.path.isdir(path):
                open_folder(path, scratch)
            elif not any(is_within(os.path.realpath(path), one) for one in DEVICES):
                is_emptied = event == "open" and arguments[2] & os.O_TRUNC
                own_copy(path, keeps_content=os.path.isfile(path) and not is_emptied)
