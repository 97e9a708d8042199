"""The names in braces that an entry's text may use."""

from __future__ import annotations

import re

from preflight.base.versions import dotted
from preflight.matrix.conditions import JOB_CHOICES, JOB_COUNTS, MACHINE_RANGES
from preflight.matrix.derived import learned_positions
from preflight.matrix.setup import Setup

PLACEHOLDER = re.compile(r"\{([\w-]+)\}")
_JOB_FACTS = (*JOB_CHOICES, *JOB_COUNTS, "gpus")
_MACHINE_FACTS = (*MACHINE_RANGES, "shm_mib")
FACT_NAMES = ("model", "positions", "gpu", "capability", "cuda", *_JOB_FACTS, *_MACHINE_FACTS)


def fill(text: str, setup: Setup) -> str:
    """The text with its placeholders filled in. A name outside FACT_NAMES gives that package and its version."""
    return PLACEHOLDER.sub(lambda found: _value(found[1], setup), text)


def _value(name: str, setup: Setup) -> str:
    if name in _JOB_FACTS:
        return str(getattr(setup.job, name))
    if name in _MACHINE_FACTS:
        return str(getattr(setup.machine, name))
    if name == "model":
        return setup.model.name if setup.model else "the model"
    if name == "positions":
        return str(learned_positions(setup))
    if name == "cuda":
        return dotted(setup.torch_cuda or ())
    gpu = setup.oldest_gpu
    if name == "gpu":
        return (gpu and gpu.name) or "this GPU"
    if name == "capability":
        return dotted((gpu and gpu.compute_capability) or ())
    return f"{name} {setup.machine.packages.get(name, '')}".strip()
