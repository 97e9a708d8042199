"""The verdict on a job, with its reasons and its answers. Only `check/decide.py` makes one."""

from __future__ import annotations

from typing import Literal, NamedTuple

Verdict = Literal["go", "no-go", "unknown"]


class Reason(NamedTuple):
    """One error or gap that keeps the verdict from being go."""

    id: str
    reason: str
    next_step: str


class Answer(NamedTuple):
    answer: Literal["yes", "no", "tight", "doubtful", "unknown"]
    reason: str


class Answers(NamedTuple):
    """Whether the model will load, and whether it will then train or generate."""

    load: Answer
    train: Answer


class Conclusion(NamedTuple):
    verdict: Verdict
    reasons: tuple[Reason, ...] = ()
    answers: Answers | None = None  # None without a model
