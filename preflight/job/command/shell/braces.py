"""Brace expansion: `{a,b}` and `{1..3}`."""

from __future__ import annotations

import re
from itertools import islice
from typing import Iterator

from preflight.job.command.shell import UNKNOWN
from preflight.job.command.shell.syntax import Text, Word, bare_text

_RANGE = re.compile(r"(-?\d{1,9})\.\.(-?\d{1,9})(?:\.\.-?([1-9]\d{0,8}))?", re.ASCII)
_MOST_WORDS = 256
_MOST_PARTS = 200


def with_braces_expanded(word: Word) -> list[Word]:
    """Return the words that this one stands for. Too many of them are unknown."""
    if not any("{" in bare_text((part,)) for part in word):
        return [word]
    parts = tuple(piece for part in word for piece in _split((part,)))
    words = list(islice(_expanded(parts), _MOST_WORDS + 1)) if len(parts) < _MOST_PARTS else []
    return words if 0 < len(words) <= _MOST_WORDS else [(Text(UNKNOWN),)]


def _split(word: Word) -> Word:
    return tuple(Text(text) for text in re.split(r"([{,}])", bare_text(word)) if text) or word


def _expanded(word: Word) -> Iterator[Word]:
    for start, part in enumerate(word):
        choices, end = _choices(word, start) if bare_text((part,)) == "{" else (None, start)
        if choices is not None:
            for choice in choices:
                yield from (word[:start] + rest for rest in _expanded(choice + word[end + 1 :]))
            return
    yield word


def _choices(word: Word, start: int) -> tuple[Iterator[Word] | None, int]:
    """Return the choices in the braces that open at `start`, and where they close."""
    depth, cuts = 0, [start]
    for end in range(start, len(word)):
        mark = bare_text(word[end : end + 1])
        depth += (mark == "{") - (mark == "}")
        if depth == 0 and len(cuts) == 1:
            return _numbers(bare_text(word[start + 1 : end])), end
        if depth == 0:
            return (word[left + 1 : right] for left, right in zip(cuts, [*cuts[1:], end])), end
        if mark == "," and depth == 1:
            cuts.append(end)
    return None, start


def _numbers(text: str) -> Iterator[Word] | None:
    match = _RANGE.fullmatch(text)
    if match is None:
        return None
    first, last, step = int(match[1]), int(match[2]), int(match[3] or 1)
    width = max(len(match[1]), len(match[2])) if re.search(r"(?:^|\.)-?0\d", text) else 0
    numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    return ((Text(str(number).zfill(width)),) for number in numbers)
