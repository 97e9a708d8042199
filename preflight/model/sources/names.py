"""Model names: when two are the same, and when one is a typo of another."""

from __future__ import annotations

import re
from typing import Iterable, NamedTuple

# ZhipuAI is the same publisher's name on ModelScope.
_SAME_OWNER = {"zai-org": "thudm", "zhipuai": "thudm"}
# Shorter words tell real siblings apart: -it and -pt, glm-4 and glm-4v.
_SHORTEST_MISTYPED_WORD = 4


class Key(NamedTuple):
    """A name in the form that is compared. The owner is empty where none was given."""

    owner: str
    repository: str


def key_of(name: str) -> Key:
    owner, _, repository = name.lower().rpartition("/")
    return Key(_SAME_OWNER.get(owner, owner), repository)


def refers_to(typed: Key, known: Key) -> bool:
    return typed.repository == known.repository and typed.owner in ("", known.owner)


def is_hub_id(name: str) -> bool:
    return re.fullmatch(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", name, re.ASCII) is not None


def suggestions(name: str, known_names: Iterable[str]) -> list[str]:
    """Up to three known names that look like this one, the likeliest first."""
    import difflib

    by_repository: dict[str, str] = {}
    for known in known_names:
        by_repository.setdefault(key_of(known).repository, known)
    close = difflib.get_close_matches(key_of(name).repository, by_repository, n=3, cutoff=0.7)
    return [by_repository[repository] for repository in close]


def is_typo(name: str, known_name: str) -> bool:
    """Whether the name is an obvious typo of the known one.

    Another size or another owner's copy can be a real model, so it is never a typo.
    """
    typed, known = key_of(name), key_of(known_name)
    if typed.owner not in ("", known.owner):
        return typed.repository == known.repository and _is_mistyped_word(typed.owner, known.owner)
    typed_words, known_words = _words(typed.repository), _words(known.repository)
    if known_words in (typed_words, [*typed_words, "b"]):
        return True
    if len(typed_words) != len(known_words):
        return False
    differing = [pair for pair in zip(typed_words, known_words) if pair[0] != pair[1]]
    return len(differing) == 1 and _is_mistyped_word(*differing[0])


def _words(repository: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+(?:\.\d+)?", repository)


def _is_mistyped_word(typed: str, known: str) -> bool:
    """Whether the words differ by one letter that was added, dropped, changed, or swapped with the next."""
    if len(known) < _SHORTEST_MISTYPED_WORD or not re.search("[a-z]", known):
        return False
    while typed and known and typed[0] == known[0]:
        typed, known = typed[1:], known[1:]
    swapped = typed[1:2] + typed[:1] + typed[2:]
    return known in (typed[1:], swapped) or known[1:] in (typed, typed[1:])
