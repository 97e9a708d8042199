"""What each release of Unsloth has, from facts.txt, which tools/extract_unsloth.py writes.

A release that is unknown, or newer than the facts, counts as the newest.
"""

from __future__ import annotations

import os
from functools import lru_cache

from preflight.base.versions import Release, release
from preflight.machine.record import Machine

FACTS_FILE = os.path.join(os.path.dirname(__file__), "facts.txt")
PACKAGE = OWNER = "unsloth"  # a name that starts with a slash has this owner
SAME_NAME = "*"  # in a row of copies, the name of the 16-bit one without its owner
_OPEN_END = (10**9,)


def names(machine: Machine, topic: str) -> list[str]:
    installed = machine.release_of(PACKAGE) or _OPEN_END
    return [name for first, last, held in _spans(topic) if first <= installed <= last for name in held]


def does(machine: Machine, behaviour: str) -> bool:
    return behaviour in names(machine, "behaviours")


def later_names(machine: Machine, topic: str) -> dict[str, Release]:
    """Return the names that only later releases have, each with the first of those."""
    installed, present = machine.release_of(PACKAGE) or _OPEN_END, set(names(machine, topic))
    later = sorted((span for span in _spans(topic) if span[0] > installed >= _releases()[0]), reverse=True)
    return {name: first for first, _, held in later for name in held if name not in present}


def is_covered(machine: Machine) -> bool:
    """Return whether the installed release is one whose source was read."""
    return machine.release_of(PACKAGE) in _releases()


@lru_cache(maxsize=None)
def _releases() -> list[Release]:
    return [release(version) or () for version in _section("releases").split()]


@lru_cache(maxsize=None)
def _spans(topic: str) -> list[tuple[Release, Release, list[str]]]:
    found = []
    for line in _section(topic).splitlines():
        spans, *held = line.split()
        for first, last in (span.split("-") for span in spans.split(",")):
            found.append((release(first) or (), release(last) or _OPEN_END, held))
    return found


def _section(topic: str) -> str:
    with open(FACTS_FILE, encoding="utf-8") as file:
        return file.read().partition(f"[{PACKAGE} {topic}]\n")[2].partition("\n\n")[0]
