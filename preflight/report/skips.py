"""What was not checked, in words."""

from __future__ import annotations

from typing import Iterable, Sequence

from preflight.base.findings import Skip
from preflight.base.gaps import NOT_MODELLED
from preflight.base.units import counted

# The user would otherwise believe that these were checked. The reason of each can stand alone.
_SKIPS_THAT_MATTER = (
    *(
        "command",
        "config-value",
        "script",
        "deepspeed-config",
        "unknown-key",
        "unknown-call",
        "data",
        "rehearsal",
        "hook",
    ),
    *("model", "model-files", "adapter-files", "missing-library", "torch-without-cuda", "no-kernels-for-gpu"),
    *("driver-too-old", "unsupported-gpu", "all-reduce", "nccl"),
)


def skips_in_words(skips: Iterable[Skip], already_shown: Sequence[str], where_listed: str) -> list[str]:
    """Return the reasons of the skips that matter, and a count of the others."""
    skips = [
        skip for skip in skips if skip.reason not in already_shown and skip.id != NOT_MODELLED
    ]  # the memory's lines name those
    reasons = dict.fromkeys(skip.reason for skip in skips if skip.id in _SKIPS_THAT_MATTER)
    others = len({skip.id for skip in skips if skip.reason not in reasons})
    rest = f"{counted(others, 'other check' if reasons else 'check')} that lacked facts ({where_listed})"
    return [*reasons, rest] if others else list(reasons)
