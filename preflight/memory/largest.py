"""The largest batch that fits."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from preflight.base.findings import Skip
from preflight.base.verdict import Verdict
from preflight.job.record import Job
from preflight.machine.record import Machine
from preflight.memory.estimate import estimate_memory
from preflight.memory.record import Estimate
from preflight.model.record import Model

if TYPE_CHECKING:
    from preflight.memory.fewest_cards import FewestCards

LARGEST_TRIED = 1024

_MOST_AIMED = 6  # tries, after which the search halves what is left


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
    cards: tuple[FewestCards, ...] = ()  # where there is no card to find the largest batch for


def largest_batch(machine: Machine, model: Model, job: Job) -> LargestBatch | Skip:
    single = estimate_memory(machine, model, job._replace(batch_size=1))
    if isinstance(single, Skip):
        return single
    if single.fit == "unknown":
        return Skip("memory", "there is no GPU with known free memory; name one with --assume-gpu")
    best = LargestBatch(job, int(single.fit == "fits"), single)
    # The search doesn't stop where one row fails: alone, a row can take a slower attention kernel that needs more.
    fitting, too_large = 1, LARGEST_TRIED + 1 if single.load_fit != "no" else 2
    spare = {1: _spare_mib(single)}
    while too_large - fitting > 1:
        size = max(fitting + 1, min(too_large - 1, _aimed(spare) or min(2 * fitting, (fitting + too_large) // 2)))
        estimate = estimate_memory(machine, model, job._replace(batch_size=size))
        if isinstance(estimate, Estimate):
            spare[size] = _spare_mib(estimate)
        if isinstance(estimate, Estimate) and estimate.fit == "fits":
            fitting, best = size, LargestBatch(job, size, estimate)
        else:
            too_large = size
    return best


def _spare_mib(estimate: Estimate) -> int:
    return (estimate.available_mib or 0) - estimate.required_mib


def _aimed(spare: dict[int, int]) -> int | None:
    """The batch at which the line through the last two tries leaves nothing to spare."""
    if not 2 <= len(spare) <= _MOST_AIMED:
        return None
    (size, left), (last_size, last_left) = list(spare.items())[-2:]
    per_row = (left - last_left) / (last_size - size)
    return max(1, int(last_size + last_left / per_row)) if per_row > 0 else None
