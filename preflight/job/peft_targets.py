"""The modules that peft adapts when a LoraConfig names none."""

from __future__ import annotations

from preflight.libraries import facts
from preflight.machine.code import names
from preflight.machine.record import Machine


def default_targets(model_type: str | None, machine: Machine) -> tuple[str, ...] | None:
    """Return peft's default LoRA targets for the model, or None if it has none.

    An unknown peft counts as the newest.
    """
    defaults = names(machine, "peft", "lora_targets") or facts.names_in(
        "peft", "lora_targets", facts.versions("peft")[-1]
    )
    for default in defaults:
        its_type, _, targets = default.partition("=")
        if its_type == model_type:
            return tuple(targets.split(","))
    return None
