"""Sizes that only the run will show: memory is predicted at one value, and the real one may be less, or more."""

from __future__ import annotations

from types import MappingProxyType
from typing import Any, Mapping, NamedTuple


class Bound(NamedTuple):
    """One size that isn't known. A shortage of memory is an error only if it remains at `least`."""

    holds_if: str  # when the figure is reached, as in "it fails if its rows are as long as the cut-off"
    least: Mapping[str, Any]  # fields of the Job, at the values that need the least memory
    next_step: str = ""  # a sentence that says how to make the size known
    most: Mapping[str, Any] = MappingProxyType({})  # likewise; empty where the figure is an upper bound
