"""What several rules about transformers and its arguments share."""

from __future__ import annotations

from preflight.rules.facts import Facts

SOURCES = ("https://pypi.org/project/transformers/",)


def has_arguments(facts: Facts) -> bool:
    """Return whether the job has keys that reach TrainingArguments as they are."""
    return bool(facts.job.arguments.keys) and facts.job.trainer_spec.takes_training_arguments


def or_default(number: float | None, default: float) -> float:
    return default if number is None else number


def library(facts: Facts, package: str) -> str:
    return f"{package} {facts.machine.packages.get(package, '')}".strip()
