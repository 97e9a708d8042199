"""The largest batch that fits."""

from __future__ import annotations

from bisect import bisect_right
from functools import lru_cache, partial
from math import gcd
from typing import TYPE_CHECKING, Callable, NamedTuple, Sequence, cast

from preflight.base.findings import Skip
from preflight.base.verdict import Verdict
from preflight.job.record import Job
from preflight.machine.record import Machine
from preflight.memory.estimate import estimator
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


def largest_batch(machine: Machine, model: Model, job: Job, hint: int = 0) -> LargestBatch | Skip:
    """The largest batch that fits, of those that the job can take. The search starts near `hint`."""
    sizes = _batch_sizes(job)
    traced = lru_cache(maxsize=None)(lambda count: estimator(machine, model, job._replace(batch_size=sizes[count - 1])))

    def estimate(count: int, *, replays: bool = False) -> Estimate | Skip:
        return traced(count)(replays)

    single = estimate(1)
    if isinstance(single, Skip):
        return single
    if single.fit == "unknown":
        return Skip("memory", "there is no GPU with known free memory; name one with --assume-gpu")
    # The search doesn't stop where one row fails: alone, a row can take a slower attention kernel that needs more.
    tried = {1: single}
    most = len(sizes) if single.load_fit != "no" else 1
    count = _search(estimate, tried, 1, most + 1, first=max(2, min(most, bisect_right(sizes, hint))))
    if tried[count].fit != "fits":
        return LargestBatch(job, 0, cast(Estimate, estimate(1, replays=True)))
    # Replays take longer, so they start from the most that may fit.
    tried = {1: single} if count > 1 else {}
    count = _search(partial(estimate, replays=True), tried, 0, count + 1, first=count)
    return LargestBatch(job, sizes[count - 1] if count else 0, tried[max(1, count)])


def _batch_sizes(job: Job) -> Sequence[int]:
    """The sizes to try. What a job generates at once must be whole groups of completions, and whole batches."""
    generation = job.generation
    if generation and generation.rows:
        return [size for size in range(1, LARGEST_TRIED + 1) if generation.rows % size == 0]
    step = (
        generation.group // gcd(generation.group, job.gpus * (generation.steps or job.grad_accum)) if generation else 1
    )
    return range(step, max(step, LARGEST_TRIED) + 1, step)


def _search(
    estimate: Callable[[int], Estimate | Skip], tried: dict[int, Estimate], fitting: int, too_large: int, first: int
) -> int:
    """A count between these two that fits where the next doesn't, or else `fitting`. It adds its tries to `tried`."""
    count = first
    while too_large - fitting > 1:
        result = estimate(count)
        if isinstance(result, Estimate):
            tried[count] = result
        if isinstance(result, Estimate) and result.fit == "fits":
            fitting = count
        else:
            too_large = count
        aim = _aimed(tried, count) or min(max(1, 2 * fitting), (fitting + too_large) // 2)
        count = max(fitting + 1, min(too_large - 1, aim))
    return fitting


def _aimed(tried: dict[int, Estimate], last: int) -> int | None:
    """The count that leaves nothing to spare, if each row takes what it did up to the last try."""
    if last == 1 or last not in tried or len(tried) > _MOST_AIMED:
        return None
    other = max((count for count in tried if count < last), key=lambda count: (2 * count <= last, count))
    left, spare = ((tried[count].available_mib or 0) - tried[count].required_mib for count in (other, last))
    per_row = (left - spare) / (last - other)
    return max(1, int(last + spare / per_row)) if per_row > 0 else None
