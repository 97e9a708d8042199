"""The assumed settings that decide whether a job fits in memory."""

from __future__ import annotations

from typing import Any, Iterator

from preflight.job.bounds import Bound
from preflight.job.record import ALL_LINEAR, Job
from preflight.machine.record import Machine
from preflight.memory.estimate import estimate_memory
from preflight.memory.record import Estimate
from preflight.model.record import Model

_USUAL_LENGTH = 2048


def risky_assumptions(machine: Machine, model: Model, job: Job) -> dict[str, Any]:
    """Each assumed setting of a job that fits, with a usual value at which the job would not fit."""
    found = {}
    for name, value in _costlier_values(job, model):
        if job.is_assumed(name) and getattr(job, name) != value:
            estimate = estimate_memory(machine, model, job._replace(**{name: value}), replays=False)
            if isinstance(estimate, Estimate) and estimate.fit == "no":
                found[name] = value
    return found


def exceeded_bounds(machine: Machine, model: Model, job: Job) -> tuple[Bound, ...]:
    """The sizes of a job that fits which are only estimated, and at whose most it would not fit."""
    tried = (
        (bound, estimate_memory(machine, model, job._replace(**bound.most), replays=False))
        for bound in job.bounds
        if bound.most
    )
    return tuple(bound for bound, estimate in tried if isinstance(estimate, Estimate) and estimate.fit == "no")


def _costlier_values(job: Job, model: Model) -> Iterator[tuple[str, Any]]:
    if job.method == "lora" and job.quant == "none" and not model.quantization:
        yield "method", "full"
    yield "dtype", "fp32"
    yield "batch_size", 8
    yield "seq_len", min(_USUAL_LENGTH, (model.shape and model.shape.positions) or _USUAL_LENGTH)
    yield "gradient_checkpointing", False
    if job.method == "lora":
        yield "lora_rank", 64
        yield "lora_targets", (ALL_LINEAR,)
