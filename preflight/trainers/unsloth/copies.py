"""The copy of a model that Unsloth loads in its place: a 4-bit one, or for any other job a 16-bit one."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from preflight.job.layer import Request
from preflight.machine.record import Machine
from preflight.trainers.unsloth.facts import OWNER, SAME_NAME, names

_QUANTIZED = "-bnb-4bit"


class Copies(NamedTuple):
    plain: str
    quantized: str


def copies_of(model: str, rows: Iterable[str]) -> Copies | None:
    """Return the copies in the mapper's row for this model."""
    for row in rows:
        plain, _, rest = row.partition("=")
        spelled = (plain, *rest.replace(SAME_NAME, plain.rpartition("/")[2]).split(","))
        in_row = [OWNER + name if name.startswith("/") else name for name in spelled]
        if model.lower() in map(str.lower, in_row):
            return Copies(*in_row[:2])
    return None


def copy_to_load(model: str, request: Request, machine: Machine) -> str | None:
    """Return the name that Unsloth loads, or None where it is the given one, or is unknown."""
    said = {name: decision.value for name, decision in request.layer.items()}
    invocation = request.invocation
    is_exact = "use_exact_model_name" in invocation.unread or invocation.values.get("use_exact_model_name")
    if is_exact or invocation.values.get("load_in_fp8") or ("quant" in request.unread and "quant" not in said):
        return None
    loaded, copies = model, copies_of(model, names(machine, "copies"))
    if copies and said.get("quant", "none" if said.get("method") == "full" else "4bit") != "4bit":
        loaded = copies.plain
    elif copies and not model.lower().endswith(_QUANTIZED):
        loaded = copies.quantized
    replaced = dict(pair.split("=") for pair in names(machine, "replaced"))
    loaded = replaced.get(loaded.lower(), loaded)
    return None if loaded.lower() == model.lower() else loaded
