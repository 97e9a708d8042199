"""The largest batch that fits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable, NamedTuple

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


def largest_batch(machine: Machine, model: Model, job: Job, multiple: int = 1) -> LargestBatch | Skip:
    """The largest batch that fits and is a multiple of `multiple`."""

    def estimate(count: int, *, replays: bool = False) -> Estimate | Skip:
        return estimate_memory(machine, model, job._replace(batch_size=count * multiple), replays=replays)

    single = estimate(1)
    if isinstance(single, Skip):
        return single
    if single.fit == "unknown":
        return Skip("memory", "there is no GPU with known free memory; name one with --assume-gpu")
    count = _most_that_may_fit(estimate, single, LARGEST_TRIED // multiple)
    # The allocator is replayed only now, from that batch down in growing steps, and then between the last two.
    best, fitting, too_large, step = None, 0, count + 1, 1
    while too_large - fitting > 1:
        count = (fitting + too_large) // 2 if best else max(1, too_large - step)
        replayed = estimate(count, replays=True)
        if isinstance(replayed, Estimate) and replayed.fit == "fits":
            fitting, best = count, LargestBatch(job, count * multiple, replayed)
        else:
            too_large, step = count, 2 * step
            single = replayed if count == 1 and isinstance(replayed, Estimate) else single
    return best or LargestBatch(job, 0, single)


def _most_that_may_fit(estimate: Callable[[int], Estimate | Skip], single: Estimate, most: int) -> int:
    # The search doesn't stop where one row fails: alone, a row can take a slower attention kernel that needs more.
    fitting, too_large = 1, most + 1 if single.load_fit != "no" else 2
    spare = {1: _spare_mib(single)}
    while too_large - fitting > 1:
        count = max(fitting + 1, min(too_large - 1, _aimed(spare) or min(2 * fitting, (fitting + too_large) // 2)))
        tried = estimate(count)
        if isinstance(tried, Estimate):
            spare[count] = _spare_mib(tried)
        if isinstance(tried, Estimate) and tried.fit == "fits":
            fitting = count
        else:
            too_large = count
    return fitting if fitting > 1 or single.fit == "fits" else 0


def _spare_mib(estimate: Estimate) -> int:
    return (estimate.available_mib or 0) - estimate.required_mib


def _aimed(spare: dict[int, int]) -> int | None:
    """The batch at which the line through the last two tries leaves nothing to spare."""
    if not 2 <= len(spare) <= _MOST_AIMED:
        return None
    (size, left), (last_size, last_left) = list(spare.items())[-2:]
    per_row = (left - last_left) / (last_size - size)
    return max(1, int(last_size + last_left / per_row)) if per_row > 0 else None
