"""An exception as plain values: its root, and the library frame that raised it."""

from __future__ import annotations

import glob
import linecache
import os
import sys
import traceback
from types import FrameType
from typing import Any

_OWN_PACKAGE = __name__.rpartition(".")[0]
_LONGEST_MESSAGE = 600
_LONGEST_TRACEBACK = 20_000
_LONGEST_CHAIN = 20
_GENERATED = ("transformers_modules", "unsloth_compiled", "Unsloth")
_WRAPPER_MODULES = ("importlib", "contextlib", "_frozen_importlib")


class SilentFailureError(Exception):
    """The error for a job that raised nothing, but didn't do what was asked."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class ReloadError(Exception):
    """The error raised when what was saved doesn't load again. Its cause is the library's error."""


def describe(stage: str, error: BaseException) -> dict[str, Any]:
    root = _root(error)
    kind = error.kind if isinstance(error, SilentFailureError) else "exception"
    frames = [(frame, line) for frame, line in traceback.walk_tb(root.__traceback__) if _is_of_a_library(frame)]
    # torch's own frames only run an operation that another library chose.
    chosen = [(frame, line) for frame, line in frames if _module(frame).partition(".")[0] != "torch"] or frames
    innermost = list(traceback.walk_tb(root.__traceback__))[-1:]
    own = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if _is_the_users(frame)]
    return {
        "stage": stage,
        "kind": "reload" if isinstance(error, ReloadError) else kind,
        "type": "" if isinstance(root, SilentFailureError) else type(root).__name__,
        "message": " ".join(str(root).split())[:_LONGEST_MESSAGE],
        "frame": _frame(*chosen[-1]) if chosen else None,
        "own_frame": _frame(*own[-1]) if own else None,
        "is_ours": kind == "exception" and bool(innermost) and _module(innermost[0][0]).startswith(_OWN_PACKAGE),
        "traceback": "".join(traceback.format_exception(type(error), error, error.__traceback__))[-_LONGEST_TRACEBACK:],
    }


def _root(error: BaseException) -> BaseException:
    """Return the root cause of an error. The libraries' lazy imports wrap the real error in one of their own."""
    for _ in range(_LONGEST_CHAIN):
        error = error.__cause__ or error
    return error


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_of_a_library(frame: FrameType) -> bool:
    return not _module(frame).startswith((_OWN_PACKAGE, *_WRAPPER_MODULES)) and frame.f_code.co_filename.endswith(".py")


def _is_the_users(frame: FrameType) -> bool:
    """Return whether the frame is in a file that is no part of an installed package, such as the script."""
    path = frame.f_code.co_filename
    is_installed = "-packages" in path or path.startswith(
        (sys.base_prefix + os.sep + "lib", sys.prefix + os.sep + "bin")
    )
    is_installed = is_installed or _is_in_a_distribution(path)
    return _is_of_a_library(frame) and not is_installed and not _module(frame).startswith(_GENERATED)


def _is_in_a_distribution(path: str) -> bool:
    """Return whether the file is in a package of a folder that `pip install --target` has filled."""
    folders = (folder for folder in sys.path if folder and os.path.dirname(path).startswith(folder + os.sep))
    return any(glob.glob(os.path.join(glob.escape(folder), "*.dist-info")) for folder in folders)


def _frame(frame: FrameType, line: int) -> dict[str, Any]:
    """Return a stack frame as plain values.

    The path starts at the package, since what comes before it can be private.
    """
    path = frame.f_code.co_filename
    package = str(frame.f_globals.get("__package__") or "")
    folders = [] if package.startswith("transformers_modules") else package.split(".")
    return {
        "path": "/".join(filter(None, [*folders, os.path.basename(path)])),
        "line": line,
        "function": frame.f_code.co_name,
        "code": linecache.getline(path, line).strip()[:_LONGEST_MESSAGE],
    }
