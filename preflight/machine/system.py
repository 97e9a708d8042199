"""The few ways in which probes touch the operating system."""

from __future__ import annotations

import os
import sys

ROOT = ""  # tests point this at a folder laid out like /proc, /sys and /etc
COMMAND_TIMEOUT_S = 5


class ProbeError(Exception):
    """The error raised when a probe gives up for an expected reason. The message is the reason."""


def system_text(path: str) -> str:
    """Return the text of a system file, or "" if this system has none or hides it."""
    try:
        with open(ROOT + path, "rb") as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""


def system_has(*paths: str) -> bool:
    return any(os.path.exists(ROOT + path) for path in paths)


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def find_program(name: str) -> str | None:
    """Return a program's path, as shutil.which does. Importing shutil would cost a tenth of the probes' time."""
    suffixes = (".exe", ".bat", ".cmd", "") if sys.platform == "win32" else ("",)
    for folder in [""] if os.path.dirname(name) else os.get_exec_path():
        for suffix in suffixes:
            path = os.path.join(folder, name + suffix)
            if os.path.isfile(path) and os.access(path, os.X_OK):
                return os.path.abspath(path)
    return None


def output_of(program: str, *arguments: str) -> str:
    """Return what a program prints. Raise ProbeError if it fails, and TimeoutError if it hangs."""
    import subprocess

    try:
        done = subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=COMMAND_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"{program} did not answer within {COMMAND_TIMEOUT_S} seconds") from None
    except OSError as error:
        raise ProbeError(f"{program} can't be run: {error.strerror}") from None
    if done.returncode:
        last_words = done.stderr.strip().rpartition("\n")[2][:200]
        raise ProbeError(f"{program} ended with status {done.returncode}: {last_words or 'no message'}")
    return done.stdout
