"""Reading a log of any length in little memory. Of a long one, only the ends and what is new in between are kept."""

from __future__ import annotations

import io
import json
import re
from collections import Counter, deque
from typing import Iterable, Iterator, Sequence

from preflight.explain.streams import without_escapes
from preflight.explain.symptoms import Symptom, haystack, words_of

BLOCK = 16 * 1024  # characters
_HEAD_BLOCKS = 8
_TAIL_BLOCKS = 32
_MOST_PASSAGES = 24  # around errors; the latest are kept
_MOST_REMEMBERED = 10_000
_MOST_FALSE_LEADS = 50  # a symptom made of words that fill this log is left to its ends
_OVERLAP = 512

_ERROR = re.compile(r"(?:rror|xception): [^\r\n]{0,40}")
_DIGITS = re.compile(r"\d+")

Passage = Sequence["tuple[int, str]"]  # blocks, each with its number


def blocks_of(stream: io.BufferedReader) -> Iterator[str]:
    text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), errors="replace", newline="")
    return iter(lambda: text.read(BLOCK), "")


def excerpt(blocks: Iterable[str], symptoms: Sequence[Symptom]) -> str:
    novelty = _Novelty(symptoms)
    kept: dict[int, str] = {}
    tail: deque[tuple[int, str]] = deque(maxlen=_TAIL_BLOCKS)
    around_errors: deque[Passage] = deque(maxlen=_MOST_PASSAGES)
    had_error = False
    for number, block in enumerate(blocks):
        window = without_escapes((tail[-1][1][-_OVERLAP:] if tail else "") + block)
        tail.append((number, block))
        if novelty.has_new_symptom(window) or number < _HEAD_BLOCKS:
            kept.update(list(tail)[-2:])
        if had_error:  # its traceback may start in the block before, and its message end in this one
            around_errors.append(list(tail)[-3:])
        had_error = novelty.has_new_error(window)
    for passage in (*around_errors, tail):
        kept.update(passage)
    return "".join(("\n\n" if number and number - 1 not in kept else "") + kept[number] for number in sorted(kept))


class _Novelty:
    """It tells whether a block holds something that no earlier block did."""

    def __init__(self, symptoms: Sequence[Symptom]) -> None:
        self._errors: set[str] = set()
        self._leads: Counter[Symptom] = Counter()
        # Looking up a block's words is far quicker than searching it for each symptom.
        self._unseen: dict[bytes, set[Symptom]] = {}
        for symptom in symptoms:
            longest_word = max(symptom.words, key=len, default=b"")
            self._unseen.setdefault(longest_word, set()).add(symptom)

    def has_new_error(self, window: str) -> bool:
        new = {_DIGITS.sub("", error) for error in set(_ERROR.findall(window))} - self._errors
        if len(self._errors) < _MOST_REMEMBERED:
            self._errors |= new
        return bool(new)

    def has_new_symptom(self, window: str) -> bool:
        words = set(words_of(window))
        keys = words.intersection(self._unseen)
        candidates = [(key, symptom) for key in keys for symptom in self._unseen[key] if symptom.words <= words]
        if not candidates:
            return False
        text = haystack(window)
        found = {symptom for _, symptom in candidates if symptom.is_in(text)}
        for key, symptom in candidates:
            self._leads[symptom] += 1
            if symptom in found or self._leads[symptom] > _MOST_FALSE_LEADS:
                self._unseen[key].remove(symptom)
        return bool(found)
