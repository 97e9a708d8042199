"""Version numbers as tuples, which compare as releases do."""

from __future__ import annotations

import re
from typing import Tuple

Release = Tuple[int, ...]

_LEADING_NUMBERS = re.compile(r"v?(\d{1,9}(?:\.\d{1,9})*)")


def release(text: str | None) -> Release | None:
    """Return the leading numbers, padded to three: "4.45.0.dev0" and "4.45" are both (4, 45, 0)."""
    found = _LEADING_NUMBERS.match(text or "")
    if not found:
        return None
    numbers = tuple(int(part) for part in found.group(1).split("."))
    return numbers + (0,) * (3 - len(numbers))


def dotted(numbers: Release) -> str:
    return ".".join(map(str, numbers))
