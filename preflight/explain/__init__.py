"""From a crash log to its likely causes: excerpt -> streams -> tracebacks -> root -> ranking."""

from __future__ import annotations

from preflight.explain.knowledge import load_knowledge
from preflight.explain.ranking import explain_log
from preflight.explain.record import Cause


def causes_of(text: str) -> tuple[Cause, ...]:
    """Return the known causes of an exception, likeliest first. The text is its last line, or its whole traceback."""
    return explain_log(text, load_knowledge()).causes
