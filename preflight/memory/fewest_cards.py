"""How many of each common card a job needs."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from preflight.job.record import Job
from preflight.job.settings import DEVICE_MAP
from preflight.machine.cards import common_cards
from preflight.machine.record import Gpu, Machine
from preflight.memory.estimate import estimate_memory
from preflight.memory.record import Estimate
from preflight.model.record import Model

COUNTS = (1, 2, 4, 8)  # of one machine

_SHARDED = ("zero3", "fsdp")
_SPREAD_PARTS = ("weights", "adapters", "gradients", "optimizer")


class FewestCards(NamedTuple):
    card: Gpu
    job: Job  # with its number of GPUs, and its way of using them
    estimate: Estimate | None  # None where no number of these cards will do


def fewest_cards(machine: Machine, model: Model, job: Job) -> Iterator[FewestCards]:
    for card in common_cards():
        yield _fewest(machine, model, job, card)


def _fewest(machine: Machine, model: Model, job: Job, card: Gpu) -> FewestCards:
    spread_mib = 0
    for tried in _on_more_cards(job, model):
        if spread_mib > tried.gpus * (card.free_mib or 0):
            continue
        planned = machine._replace(gpus=(card,) * tried.gpus, gpu_assumed=True, env={})
        estimate = estimate_memory(planned, model, tried)
        if not isinstance(estimate, Estimate):
            continue
        if estimate.fit == "fits":
            return FewestCards(card, tried, estimate)
        if tried.gpus == 1 and job.offload == "none":
            spread_mib = sum(estimate.breakdown.get(part, 0) for part in _SPREAD_PARTS)
    return FewestCards(card, job, None)


def _on_more_cards(job: Job, model: Model) -> Iterator[Job]:
    """The job on each number of cards. A job that says how many it takes is left as it is."""
    if job.origins["gpus"].is_given and job.gpus > 1:
        yield job
        return
    yield job
    way = "zero3" if job.method == "full" or (job.generation and job.quant == "none") else DEVICE_MAP
    takes_map = not (job.deepspeed or job.generation) and "labels-not-moved" not in model.traits
    if job.strategy in _SHARDED or job.device_map:
        spread = job
    elif job.trainer_spec.takes_change(job, {"parallel": way}) and (way != DEVICE_MAP or takes_map):
        spread = job._replace(strategy=None, device_map=True) if way == DEVICE_MAP else job._replace(strategy="zero3")
    else:
        return
    yield from (spread._replace(gpus=count) for count in COUNTS if count > job.gpus)
