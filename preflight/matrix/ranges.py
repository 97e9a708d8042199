"""Version ranges such as ">=4.34,<4.45 or ==4.49.*". packaging's specifiers are too slow to import."""

from __future__ import annotations

import operator
from functools import lru_cache
from typing import Callable, Tuple

from preflight.base.versions import Release, release

Bound = Tuple[Callable[[Release, Release], bool], Release]  # a comparison, and the numbers to compare with

_WIDTH = 4  # versions are padded to this many numbers; a bound that ends in `.*` is not
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}


@lru_cache(maxsize=None)
def parse_range(text: str) -> list[list[Bound]]:
    """The range's alternatives, each a list of bounds. Raises ValueError."""
    return [[_parse_bound(bound.strip()) for bound in alternative.split(",")] for alternative in text.split(" or ")]


def _parse_bound(text: str) -> Bound:
    version = text.lstrip("<>=!")
    sign = text[: len(text) - len(version)]
    parts = version.strip().split(".")
    is_prefix = sign in ("==", "!=") and len(parts) > 1 and parts[-1] == "*"
    if is_prefix:
        parts.pop()
    if sign not in _COMPARISONS or len(parts) > _WIDTH or not all(map(str.isdecimal, parts)):
        raise ValueError(f"{text!r} is not a version bound such as '>=4.34'")
    numbers = tuple(map(int, parts))
    return _COMPARISONS[sign], numbers if is_prefix else (numbers + (0,) * _WIDTH)[:_WIDTH]


@lru_cache(maxsize=None)
def _padded(version: str | Release | None) -> Release | None:
    numbers = release(version) if isinstance(version, str) else version
    return None if numbers is None else (numbers + (0,) * _WIDTH)[:_WIDTH]


def within(version: str | Release | None, allowed: str) -> bool | None:
    """Whether the version is in the range, or None where it is unknown. Only its leading numbers count."""
    numbers = _padded(version)
    if numbers is None:
        return None
    for bounds in parse_range(allowed):
        for compare, bound in bounds:
            if not compare(numbers[: len(bound)], bound):
                break
        else:
            return True
    return False


def in_range(version: str | Release | None, allowed: str) -> bool:
    """Whether the version is known and within the range."""
    return bool(within(version, allowed))
