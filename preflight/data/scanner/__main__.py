"""Reads an order as JSON on standard input, and writes marked lines of JSON: progress, then one answer."""

from __future__ import annotations

import json
import sys
import time
from importlib import import_module
from typing import Any, Mapping

from .files import COLUMNAR, scan_files
from .rows import RefusedError

_MARK = "preflight:"
_PROGRESS_INTERVAL_S = 0.1


class _LackingError(Exception):
    """This interpreter can't do the scan. The message is the reason."""


class _MissingLibraryError(_LackingError):
    """Installing a library would let it do the scan."""


class _Progress:
    """It tells the parent how many bytes are done. Writing also ends this process once its parent is gone."""

    def __init__(self) -> None:
        self.due = 0.0

    def __call__(self, done: int) -> None:
        if time.monotonic() >= self.due:
            self.due = time.monotonic() + _PROGRESS_INTERVAL_S
            _send({"done": done})


def _send(message: Mapping[str, Any]) -> None:
    print(f"\n{_MARK}{json.dumps(message)}", flush=True)


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise _MissingLibraryError(f"{name} is missing or broken") from None


def _tokenizer(path: str) -> Any:
    library = _library("tokenizers")
    try:
        tokenizer = library.Tokenizer.from_file(path)
    except Exception:  # noqa: BLE001 - tokenizers raises no narrower class
        raise _LackingError(f"tokenizers {library.__version__} can't read the model's tokenizer.json") from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _answer(order: Mapping[str, Any]) -> dict[str, Any]:
    try:
        if any(form in COLUMNAR for form in order["files"].values()):
            _library("pyarrow")
        tokenizer = _tokenizer(order["tokenizer"]) if order["tokenizer"] else None
        return {"summary": scan_files(order, tokenizer, _Progress())}
    except _LackingError as error:
        return {"lacking": str(error), "is_missing": isinstance(error, _MissingLibraryError)}
    except RefusedError as error:
        return {"refused": str(error)}
    except OSError as error:
        return {"refused": f"can't read {error.filename or 'the data'}: {error.strerror}"}


if __name__ == "__main__":
    _send(_answer(json.load(sys.stdin)))
