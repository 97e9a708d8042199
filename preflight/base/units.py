"""Sizes and counts, as a reader sees them."""

from __future__ import annotations


def size(mib: float) -> str:
    return f"{mib / 1024:,.1f} GiB" if mib >= 1000 else f"{mib:.0f} MiB"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
