"""A text's tokens without a tokenizer, from its kinds of character."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

_LETTERS_PER_TOKEN = 4  # with the spaces between them
_MOST_LETTERS_PER_TOKEN = 8
_SMALL_VOCABULARY = 1.5  # such a tokenizer takes this many times the tokens of a large one
_LETTERS = re.compile(r"[A-Za-z\s]+", re.ASCII)
_TWO_BYTES = re.compile("[\u0080-\u07ff]+")  # accented, Greek, Cyrillic, Hebrew and Arabic letters


class Guess(NamedTuple):
    least: int
    likely: int
    most: int


def guess_tokens(text: str) -> Guess:
    """Return the range of the count. A digit, a mark or a Chinese character is taken as one token."""
    rest = _LETTERS.sub("", text)
    single = len(_TWO_BYTES.sub("", rest))
    words = text.split()
    least = max(len(words), sum(map(len, words)) // _MOST_LETTERS_PER_TOKEN)
    likely = max(least, math.ceil((len(text) - len(rest)) / _LETTERS_PER_TOKEN + (len(rest) - single) / 2 + single))
    return Guess(least, likely, math.ceil(likely * _SMALL_VOCABULARY))
