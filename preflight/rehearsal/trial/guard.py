"""Having the kernel refuse every write outside the scratch folder."""

from __future__ import annotations

import ctypes
import os
import shutil
import struct
import subprocess
import sys
from functools import lru_cache, partial
from typing import Any, Sequence

from preflight.rehearsal.child.rider.writes import DEVICES
from preflight.rehearsal.record import Guard

# From linux/landlock.h and linux/prctl.h. The calls have these numbers on every architecture but Alpha.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_NO_NEW_PRIVILEGES = 38
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0b1_1111_1111 << 4, 1 << 13, 1 << 14
# Before its second version, Landlock refuses to move a file to another folder, even inside the scratch folder.
_FIRST_USABLE, _FIRST_WITH_TRUNCATE = 2, 3


def best_guard() -> Guard:
    if sys.platform != "linux":
        return "none"
    if _landlock_version() >= _FIRST_WITH_TRUNCATE:
        return "landlock"
    if (
        shutil.which("bwrap")
        and not subprocess.run(_in_bubblewrap(["true"], ()), capture_output=True, check=False).returncode
    ):
        return "bubblewrap"
    return "landlock" if _landlock_version() >= _FIRST_USABLE else "none"


def start_guarded(command: Sequence[str], guard: Guard, scratch: str, **options: Any) -> subprocess.Popen[bytes]:
    if guard == "bubblewrap":
        command = _in_bubblewrap(command, [scratch])
    restrict = partial(_restrict_writes, scratch) if guard == "landlock" else None
    return subprocess.Popen(command, preexec_fn=restrict, start_new_session=True, **options)


def _in_bubblewrap(command: Sequence[str], writable: Sequence[str]) -> list[str]:
    binds = [word for folder in writable for word in ("--bind", folder, folder)]
    devices = [word for folder in DEVICES for word in ("--dev-bind", folder, folder)]
    return ["bwrap", "--ro-bind", "/", "/", *devices, *binds, "--", *command]


def _restrict_writes(scratch: str) -> None:
    """Let this process, and all that it starts, write only in the scratch folder and to devices."""
    access = _WRITE_FILE | _REMOVE_AND_MAKE | _REFER | (_TRUNCATE if _landlock_version() >= _FIRST_WITH_TRUNCATE else 0)
    ruleset = _checked(_syscall(_CREATE_RULESET, struct.pack("Q", access), 8, 0))
    for folder in (scratch, *DEVICES):
        handle = os.open(folder, os.O_PATH)
        _checked(_syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, handle), 0))
    _checked(_libc().prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _checked(_syscall(_RESTRICT_SELF, ruleset, 0))


def _landlock_version() -> int:
    return _syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)


def _syscall(*arguments: int | bytes | None) -> int:
    return int(_libc().syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))


@lru_cache(maxsize=None)
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "Landlock refused its rules")
    return result
