"""What a script's reader exchanges with a trainer that loads the model, and patches the class that trains it."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from preflight.job.invocation import Invocation
from preflight.job.script.values import Instance
from preflight.machine.record import Machine


class Calls(NamedTuple):
    """What the script has made when it starts to train."""

    model: Instance
    trainer: Instance | None
    arguments: Instance | None
    imported: Sequence[str]  # packages, in order
    variables: Instance  # of its environment
    machine: Machine


class Patched(NamedTuple):
    arguments: Instance | None = None  # without those that the patch overrules
    tolerated: frozenset[str] = frozenset()  # arguments that it takes, though the library has no such field
    invocation: Invocation = Invocation()
