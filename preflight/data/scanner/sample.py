"""Token lengths of text, from a sample of bounded size that holds the longest rows."""

from __future__ import annotations

import heapq
import math
import random
from typing import Any, NamedTuple

from .guess import guess_tokens

RANDOM_ROWS = 2000
LONGEST_ROWS = 64
# Only the start of a longer row is tokenized, and its count is scaled up.
_RANDOM_CHARACTERS = 2**13
_LONGEST_CHARACTERS = 2**17


class Kept(NamedTuple):
    size: int
    order: int
    place: str
    start: str
    characters: int
    extra_tokens: int


class Sample:
    def __init__(self) -> None:
        self.rows = 0
        self.fewest_words = _LONGEST_CHARACTERS  # in any row
        self.at_random: list[Kept] = []
        # Chinese takes more tokens a character than English does, and more bytes too.
        self.by_characters: list[Kept] = []
        self.by_bytes: list[Kept] = []
        self.dice = random.Random(0)

    def add(self, text: str, size_in_bytes: int, extra_tokens: int, place: str) -> None:
        self.rows += 1
        self.fewest_words = min(self.fewest_words, len(text.split(None, self.fewest_words)))
        for heap, size in ((self.by_characters, len(text)), (self.by_bytes, size_in_bytes)):
            if len(heap) < LONGEST_ROWS or size > heap[0].size:
                keep = heapq.heappush if len(heap) < LONGEST_ROWS else heapq.heapreplace
                keep(heap, Kept(size, self.rows, place, text[:_LONGEST_CHARACTERS], len(text), extra_tokens))
        slot = self.rows - 1 if self.rows <= RANDOM_ROWS else int(self.dice.random() * self.rows)
        if slot < RANDOM_ROWS:
            kept = Kept(0, self.rows, place, text[:_RANDOM_CHARACTERS], len(text), extra_tokens)
            self.at_random[slot : slot + 1] = [kept]

    def lengths(self, tokenizer: Any) -> dict[str, Any]:
        rows = {row.order: row for row in (*self.at_random, *self.by_characters, *self.by_bytes)}
        tokens = {order: _tokens(row, tokenizer) for order, row in sorted(rows.items())}
        longest = max(tokens, key=lambda order: tokens[order])
        typical = sorted(tokens[row.order] for row in self.at_random)
        return {
            "longest": tokens[longest],
            "longest_place": rows[longest].place,
            "median": typical[len(typical) // 2],
            "sampled": len(rows) < self.rows or any(len(row.start) < row.characters for row in rows.values()),
        }

    def rough_length(self) -> dict[str, Any]:
        guesses = [(_guessed(row), row) for row in {*self.by_characters, *self.by_bytes}]
        (_, likely, _), longest = max(guesses, key=lambda one: (one[0][1], -one[1].order))
        least, most = (max(guess[end] for guess, _ in guesses) for end in (0, 2))
        return {"least": least, "likely": likely, "most": most, "place": longest.place}


def _guessed(row: Kept) -> tuple[int, int, int]:
    least, likely, most = (tokens * row.characters // len(row.start) for tokens in guess_tokens(row.start))
    return least, likely + row.extra_tokens, most + row.extra_tokens


def _tokens(row: Kept, tokenizer: Any) -> int:
    counted = len(tokenizer.encode(row.start))
    return math.ceil(counted * row.characters / len(row.start)) + row.extra_tokens
