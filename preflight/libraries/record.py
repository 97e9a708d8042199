"""What was read from an installed library."""

from __future__ import annotations

from types import MappingProxyType
from typing import Mapping, NamedTuple


class InstalledCode(NamedTuple):
    """An installed library's code, as its differences from a release in the facts.

    An unchanged release therefore takes almost no room.
    """

    version: str  # it says nothing of any other version
    like: str | None = None
    added: Mapping[str, tuple[str, ...]] = MappingProxyType({})  # names by topic
    removed: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    unread: tuple[str, ...] = ()  # topics that the readers could not find in it
    present: tuple[str, ...] = ()  # each "topic:name" that was looked up for the job's model and found
    absent: tuple[str, ...] = ()
    folder: str | None = None  # never leaves the machine
