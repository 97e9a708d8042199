"""Which of TRL's classes do something, and in which releases. Each span was read from every minor release."""

from __future__ import annotations

from typing import Iterator, Mapping, Union

from preflight.base.versions import Release
from preflight.machine.record import Machine
from preflight.trainers.trl.classes import BASES

# Either one span for every class, or the names of some classes with their span.
# "0.29-1.13" includes both ends, "1.4-" has no end, and "-" is every release.
Scope = Union[str, Mapping[str, str]]

# What the scripts behind its commands parse, and then don't use.
DROPS_LAUNCHER_OPTIONS = {"DPO GRPO KTO Reward RLOO": "0.18-0.28"}
DROPS_MODEL_CONFIG = {"KTO": "-1.7", "GRPO": "-0.25", "Reward RLOO": "-1.4"}  # its dtype, attention and quantization
DROPS_LOADING_OPTIONS = {"SFT DPO KTO Distillation": "-1.13", "GRPO": "0.26-1.13", "Reward RLOO": "1.5-1.13"}

_NEWEST = (10**6,)


def spans_of(name: str, scope: Scope) -> Iterator[tuple[Release, Release]]:
    """Yield the first release of each span for this class, and the first after it. Either may be empty."""
    for names, span in ({name: scope} if isinstance(scope, str) else scope).items():
        if names == name or {name, BASES.get(name)}.intersection(names.split()):
            first, last = (tuple(map(int, end.split("."))) if end else () for end in span.split("-"))
            yield first, last and (*last[:-1], last[-1] + 1)


def is_in(machine: Machine, name: str, scope: Scope) -> bool:
    """Return whether this class, in the installed release, is in the scope. An unknown release counts as the newest."""
    installed = machine.release_of("trl") or _NEWEST
    return any(since <= installed and (not before or installed < before) for since, before in spans_of(name, scope))
