"""What one release of a package parses, from its file in releases/, which tools/extract_facts writes.

The files have the form of facts.txt, and each is loaded only for the jobs that need it.
"""

from __future__ import annotations

import os
import re
from functools import lru_cache
from typing import NamedTuple

from preflight.base.versions import release
from preflight.libraries.record import InstalledCode

FOLDER = os.path.join(os.path.dirname(__file__), "releases")


class PackageFacts(NamedTuple):
    """A release in the facts, with whatever the installed source has changed in it."""

    package: str
    version: str
    added: tuple[tuple[str, str], ...] = ()  # each a topic and a word
    removed: tuple[tuple[str, str], ...] = ()

    def words(self, topic: str) -> frozenset[str]:
        return _words(self, topic)

    def listed(self, topic: str, name: str) -> tuple[str, ...] | None:
        """Return the list in the topic's word `name=first,second`."""
        word = next((word for word in self.words(topic) if word.startswith(f"{name}=")), None)
        return None if word is None else tuple(filter(None, word.partition("=")[2].split(",")))


def facts_file(package: str) -> str:
    return os.path.join(FOLDER, f"{package}.txt")


@lru_cache(maxsize=None)
def versions(package: str) -> tuple[str, ...]:
    return tuple(_sections(package)["releases"].split())


def topics(package: str) -> list[str]:
    return [topic for topic in _sections(package) if topic != "releases"]


def facts_of(package: str, code: InstalledCode) -> PackageFacts | None:
    """Return the facts of installed source, or None if it was compared with a release that these facts lack."""
    if code.like is None or code.like not in versions(package):
        return None
    added, removed = (
        tuple((topic, word) for topic, words in side.items() for word in words) for side in (code.added, code.removed)
    )
    return PackageFacts(package, code.like, added, removed)


@lru_cache(maxsize=None)
def neighbours(package: str, version: str | None) -> tuple[str, ...]:
    """Return the releases around a version: itself alone if the facts have it, and none if it is older than they are.

    An unknown version counts as newer than the facts.
    """
    known, numbers = versions(package), release(version)
    if version in known or numbers is None:
        return (version if version in known else known[-1],)
    earlier = [one for one in known if (release(one) or ()) < numbers]
    later = known[len(earlier) :]
    if not earlier and numbers != release(later[0]):
        return ()
    # The work towards a release starts from the first of the series before it, and not from that one's last patch.
    series = [one for one in earlier if (release(one) or ())[:2] == (release(earlier[-1]) or ())[:2]]
    return tuple(dict.fromkeys((*series[: numbers[2] == 0], *earlier[-1:], *later[:1])))


def versions_mentioning(package: str, topics: tuple[str, ...], word: str) -> set[str]:
    """Return the releases that have the word, or a field such as `name:`, in a topic with such a start."""
    having = (name for name, text in _sections(package).items() if name.startswith(topics) and f" {word}" in text)
    lines = (line for name in having for line in _lines(package, name))
    is_it = (lambda one: one.startswith(word)) if word.endswith(":") else word.__eq__
    spans = (span for spans, words in lines if any(map(is_it, words)) for span in spans)
    return {versions(package)[position] for span in spans for position in span}


@lru_cache(maxsize=None)
def _words(facts: PackageFacts, topic: str) -> frozenset[str]:
    position = versions(facts.package).index(facts.version)
    lines = _lines(facts.package, topic)
    words = {word for spans, words in lines if any(position in span for span in spans) for word in words}
    words.difference_update(word for its_topic, word in facts.removed if its_topic == topic)
    return frozenset(words.union(word for its_topic, word in facts.added if its_topic == topic))


@lru_cache(maxsize=None)
def _lines(package: str, topic: str) -> list[tuple[list[range], list[str]]]:
    position = {version: number for number, version in enumerate(versions(package))}
    position[""] = len(position) - 1  # an open span
    lines = []
    for line in _sections(package).get(topic, "").splitlines():
        spans, *words = line.split()
        ends = [span.split("-") for span in spans.split(",")]
        lines.append(([range(position[first], position[last] + 1) for first, last in ends], words))
    return lines


@lru_cache(maxsize=None)
def _sections(package: str) -> dict[str, str]:
    with open(facts_file(package), encoding="utf-8") as file:
        _, *parts = re.split(r"\n\n\[\S+ (\S+)\]\n", file.read())
    return dict(zip(parts[::2], parts[1::2]))
