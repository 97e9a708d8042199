"""Values out of a job's TrainingArguments, for the rules that judge them."""

from __future__ import annotations

from math import isfinite
from typing import Any, Mapping

from preflight.job.values import Expected, Switch, number_in
from preflight.rules.facts import Facts

Arguments = Mapping[str, Any]

SOURCES = ("https://pypi.org/project/transformers/",)


def has_arguments(facts: Facts) -> bool:
    """Return whether the job has TrainingArguments to judge.

    axolotl's config has keys of its own, which it translates.
    """
    return bool(facts.job.train_args) and facts.job.trainer != "axolotl"


def is_on(arguments: Arguments, key: str) -> bool:
    try:
        return Switch().parse(arguments.get(key))
    except Expected:
        return False


def number(arguments: Arguments, key: str, default: float) -> float:
    value = number_in(arguments.get(key))
    return value if isfinite(value) else default


def choice(value: object) -> str:
    """Return an enum's value, also as a log prints it: `IntervalStrategy.NO`."""
    member = str(value).partition(".")[2]
    return member.lower() if member.isupper() else str(value)


def strategy(arguments: Arguments, action: str) -> str:
    """Return the Trainer's strategy for "eval", "save" or "logging"."""
    older = arguments.get("evaluation_strategy") if action == "eval" else None
    return choice(older or arguments.get(f"{action}_strategy") or ("no" if action == "eval" else "steps"))


def library(facts: Facts, package: str) -> str:
    return f"{package} {facts.machine.packages.get(package, '')}".strip()
