"""The programs that run training jobs. Each is one module with a `SPEC`, loaded when it is first needed."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Iterator

if TYPE_CHECKING:
    from preflight.trainers.spec import Trainer

# By the value of the job's `trainer`. A config file belongs to the last one that recognizes it.
TRAINERS = {
    "transformers": "preflight.trainers.transformers",
    "trl": "preflight.trainers.trl",
    "llamafactory": "preflight.trainers.llamafactory",
    "axolotl": "preflight.trainers.axolotl",
    "swift": "preflight.trainers.swift",
    "unsloth": "preflight.trainers.unsloth",
    "verl": "preflight.trainers.verl",
    "openrlhf": "preflight.trainers.openrlhf",
}
PLAIN_TRAINER = "transformers"  # what a job has where nothing names another


def trainer_named(name: str) -> Trainer:
    spec: Trainer = import_module(TRAINERS[name]).SPEC
    return spec


def all_trainers() -> Iterator[tuple[str, Trainer]]:
    return ((name, trainer_named(name)) for name in TRAINERS)


def trainer_of_package(package: str) -> str | None:
    """Return the trainer whose classes a script imports from this package."""
    return next((name for name, spec in all_trainers() if spec.classes and spec.package == package), None)
