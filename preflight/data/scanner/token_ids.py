"""The figures of one row's token ids or labels."""

from __future__ import annotations

from typing import Any, NamedTuple

from .rows import IGNORED_LABEL


class Span(NamedTuple):
    """It holds the length and the range of one row's ids or labels.

    A masked label counts as 0 in `lowest` and `highest`.
    """

    length: int
    kept: int  # labels that aren't masked
    lowest: int
    highest: int


def span_of(ids: Any, *, are_labels: bool = False) -> Span | None:
    """Return the span of a list of whole numbers, or None for anything else."""
    if isinstance(ids, Span):
        return ids
    if not isinstance(ids, list):
        return None
    if len(ids) == 1 and isinstance(ids[0], list):  # as `return_tensors` leaves it: a batch of one
        ids = ids[0]
    try:
        if not isinstance(sum(ids), int):
            return None
    except (TypeError, OverflowError):
        return None
    kept = [label for label in ids if label != IGNORED_LABEL] if are_labels else ids
    masked = [0] if len(kept) < len(ids) or not ids else []
    return Span(len(ids), len(kept), min(kept + masked), max(kept + masked))
