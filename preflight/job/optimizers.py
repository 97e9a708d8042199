"""Telling a mistyped --optim from the name of an optimizer that is newer than preflight."""

from __future__ import annotations

from preflight.job.layer import Layer, bad_value
from preflight.job.settings import OPTIMIZER_EXAMPLES
from preflight.libraries.facts import names_in_any
from preflight.machine.code import names
from preflight.machine.record import Machine


def check_optimizer_flag(said: Layer, machine: Machine) -> None:
    """Raise InputError if --optim names no known optimizer.

    A name that some release has is left to the rules, and so is any name in a config, which transformers reads.
    """
    if "optim" not in said or said["optim"].origin.kind != "flag":
        return
    name, origin = said["optim"]
    installed = names(machine, "transformers", "optim")
    is_untested = installed is None and machine.release_of("transformers") is not None
    if not is_untested and name not in names_in_any("transformers", "optim").union(installed or ()):
        raise bad_value(name, OPTIMIZER_EXAMPLES, origin)
