"""When `llamafactory-cli` starts torchrun, and with what."""

from __future__ import annotations

from typing import Mapping


def is_enabled(variables: Mapping[str, str], name: str) -> bool:
    return variables.get(name, "").lower() in ("true", "y", "1")


def torchrun_options(variables: Mapping[str, str], cards: int) -> Mapping[str, str] | None:
    """Return torchrun's options, or None where the command trains in its own process.

    With one card NPROC_PER_NODE and NNODES do nothing, unless FORCE_TORCHRUN is on.
    """
    is_forced = any(is_enabled(variables, name) for name in ("FORCE_TORCHRUN", "USE_MCA", "USE_MEGATRON_BRIDGE"))
    is_planned = not cards and "NPROC_PER_NODE" in variables
    has_own_workers = is_enabled(variables, "USE_RAY") or is_enabled(variables, "USE_KT")
    if not (is_forced or is_planned or (cards > 1 and not has_own_workers)):
        return None
    return {"nproc_per_node": variables.get("NPROC_PER_NODE", "gpu"), "nnodes": variables.get("NNODES", "1")}
