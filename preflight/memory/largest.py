"""The largest batch that fits."""

from __future__ import annotations

from typing import NamedTuple

from preflight.base.findings import Skip
from preflight.base.verdict import Verdict
from preflight.job.record import Job
from preflight.machine.record import Machine
from preflight.memory.estimate import estimate_memory
from preflight.memory.record import Estimate
from preflight.model.record import Model

LARGEST_TRIED = 1024


class LargestBatch(NamedTuple):
    job: Job
    batch_size: int  # 0 where none fits
    estimate: Estimate  # of that batch, or of a single row


class FitTable(NamedTuple):
    model: Model
    machine: Machine
    cells: tuple[LargestBatch, ...]
    skipped: tuple[Skip, ...]
    verdict: Verdict


def largest_batch(machine: Machine, model: Model, job: Job) -> LargestBatch | Skip:
    single = estimate_memory(machine, model, job._replace(batch_size=1))
    if isinstance(single, Skip):
        return single
    if single.fit == "unknown":
        return Skip("memory", "there is no GPU with known free memory; name one with --assume-gpu")
    best = LargestBatch(job, int(single.fit == "fits"), single)
    # The search doesn't stop where one row fails: alone, a row can take a slower attention kernel that needs more.
    fitting, too_large = 1, LARGEST_TRIED + 1
    while too_large - fitting > 1:
        size = min(2 * fitting, (fitting + too_large) // 2)
        estimate = estimate_memory(machine, model, job._replace(batch_size=size))
        if isinstance(estimate, Estimate) and estimate.fit == "fits":
            fitting, best = size, LargestBatch(job, size, estimate)
        else:
            too_large = size
    return best
