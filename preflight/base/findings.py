"""What a check has to say: things that it found, and things that it could not look at."""

from __future__ import annotations

from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "info"]
Phase = Literal["loading", "training"]  # what an error stops; loading includes the imports


class Finding(NamedTuple):
    id: str
    severity: Severity
    message: str
    fix: str = ""
    sources: tuple[str, ...] = ()
    wants: tuple[str, ...] = ()  # requirements, such as "transformers>=4.51", where a change of versions is the fix
    fails_if: str = ""  # on a warning that is no error only because of a guess: what would make the failure certain


class Skip(NamedTuple):
    """A check that could not be made. It never counts as a pass."""

    id: str
    reason: str
