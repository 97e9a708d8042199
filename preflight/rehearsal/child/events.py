"""Telling the parent what happens: one JSON object a line, written at once, so that a sudden death loses nothing."""

from __future__ import annotations

import json
import time
from contextlib import contextmanager
from typing import Any, Iterator

from .failure import describe

EVENTS_FILE = "events.jsonl"


class CannotRehearseError(Exception):
    """The error raised when a stage can't be tried here, through no fault of the job. The message is the reason."""


class StageError(Exception):
    """The error raised when a stage fails. It holds only the description, so that the model's tensors can be freed."""

    def __init__(self, failure: dict[str, Any]) -> None:
        super().__init__(failure["message"])
        self.failure = failure


class Events:
    def __init__(self, path: str) -> None:
        self._path = path

    def send(self, event: str, **content: object) -> None:
        with open(self._path, "a", encoding="utf-8") as file:
            file.write(json.dumps({"event": event, **content}) + "\n")

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Report a stage's start, result and end. On failure raise StageError; the caller decides whose fault it is."""
        self.send("begin", stage=name, at=time.time())
        try:
            yield
        except CannotRehearseError as reason:
            self.skip(name, str(reason))
        except (Exception, SystemExit) as error:  # noqa: BLE001 - what a library raises is the result
            raise StageError(describe(name, error)) from None
        else:
            self.send("ok", stage=name)
        finally:
            self.send("end", at=time.time())

    def skip(self, stage: str, reason: str) -> None:
        self.send("skipped", stage=stage, reason=reason)

    def fail(self, failure: dict[str, Any]) -> None:
        self.send("failed", **failure)

    def unproved(self, text: str) -> None:
        self.send("unproved", text=text)
