"""Running a process so that nothing of it outlives the call."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from typing import Callable, Iterator, Literal, Mapping, NamedTuple, Sequence

LOG_FILE = "log.txt"
_POLL_SECONDS = 0.1


class Ending(NamedTuple):
    how: Literal["exited", "timeout", "interrupted", "unreached"]  # the last: a trial's process ran without our code
    status: int = 0  # minus the signal's number, where one ended it


def run_contained(
    command: Sequence[str], work: str, env: Mapping[str, str], seconds: float, meanwhile: Callable[[], None]
) -> Ending:
    """Run a command, and leave none of its processes running.

    Its output goes to LOG_FILE in `work`. Its standard input stays open and empty.
    """
    with open(os.path.join(work, LOG_FILE), "wb") as log:
        child = subprocess.Popen(
            command, cwd=work, env=env, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        )
    deadline = time.monotonic() + seconds
    with child:
        try:
            while child.poll() is None:
                if time.monotonic() > deadline:
                    return Ending("timeout")
                meanwhile()
                time.sleep(_POLL_SECONDS)
            return Ending("exited", child.returncode)
        except KeyboardInterrupt:
            return Ending("interrupted")
        finally:
            kill_with_descendants(child.pid)


@contextlib.contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, so that a scheduler's signal also cleans up.

    A handler of the caller's own is left alone.
    """
    is_ours = (
        threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    )
    if is_ours:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def kill_with_descendants(pid: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a dead group
            os.killpg(pid, signal.SIGKILL)
