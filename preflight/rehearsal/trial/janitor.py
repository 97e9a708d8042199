"""Ending every process of a trial. Run as a script, `janitor.py SCRATCH`, it cleans up after a killed preflight."""

from __future__ import annotations

import os
import shutil
import sys
import time
from contextlib import suppress
from typing import Iterable

import psutil

MARK = "_PREFLIGHT_TRY"  # the variable with a run's orders, which all its processes inherit
_SECONDS_TO_DIE = 10  # freeing a GPU's memory takes a while


def processes_of(folder: str) -> list[psutil.Process]:
    """Return the processes of the runs in this folder. A launcher's workers leave their group and their session."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(MARK, "").startswith(folder + os.sep):
                found += [process, *process.children(recursive=True)]
    return list(dict.fromkeys(found))


def end_processes(folder: str) -> None:
    for _ in range(3):  # one may start another meanwhile
        _kill(processes_of(folder))


def _kill(processes: Iterable[psutil.Process]) -> None:
    killed = []
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
            killed.append(process)
    deadline = time.monotonic() + _SECONDS_TO_DIE
    while any(map(_is_alive, killed)) and time.monotonic() < deadline:
        time.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False


if __name__ == "__main__":
    sys.stdin.read()  # which ends when preflight does
    end_processes(sys.argv[1])
    shutil.rmtree(sys.argv[1], ignore_errors=True)
