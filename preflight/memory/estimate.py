"""A job's peak memory, and whether it fits."""

from __future__ import annotations

from typing import Mapping, Sequence

from preflight.base.findings import Skip
from preflight.job.record import Job
from preflight.machine.cards import common_cards
from preflight.machine.record import Gpu, Machine
from preflight.machine.visible import visible_gpus
from preflight.memory.caveats import INFERRED_MARGIN, caveats_for
from preflight.memory.context_size import context_mib
from preflight.memory.host import host_need
from preflight.memory.loading import MIB, load_and_prepare
from preflight.memory.optimizers import optimizer_memory
from preflight.memory.overhead import fragmentation
from preflight.memory.record import Estimate, Fit, GpuNeed, Phase
from preflight.memory.setup import AMPERE, set_up
from preflight.memory.share import Seat, whole_model
from preflight.memory.step import HOPPER, Footprint, Spread, footprint
from preflight.memory.trace.ledger import Part, Peak
from preflight.model.architecture.layout import count_params
from preflight.model.record import Model

_WORST_FIRST: tuple[Fit, ...] = ("no", "unknown", "tight", "fits")


def estimate_memory(machine: Machine, model: Model, job: Job) -> Estimate | Skip:
    cards: list[Gpu | None] = list((visible_gpus(machine) or ())[: job.gpus])
    missing = cards[0] if cards and machine.gpu_assumed else None
    cards += [missing] * (job.gpus - len(cards))
    seats = _seats(cards, machine, model, job)
    return seats if isinstance(seats, Skip) else _estimate(seats, _trace(seats), model)


def cards_that_fit(machine: Machine, model: Model, job: Job) -> tuple[Gpu, ...]:
    """The common cards on which the job fits, given as many of one kind as it asks for."""
    traces: dict[object, Spread] = {}
    fitting = []
    for card in common_cards():
        seats = _seats([card] * job.gpus, machine, model, job)
        if isinstance(seats, Skip):
            return ()
        capability = seats[0].setup.capability
        # Tensors differ only between these generations, unless the card's size decides where they go.
        behaviour = card if job.device_map else (capability >= AMPERE, capability >= HOPPER)
        if behaviour not in traces:
            traces[behaviour] = _trace(seats)
        if _estimate(seats, traces[behaviour], model).fit == "fits":
            fitting.append(card)
    return tuple(fitting)


def _seats(cards: Sequence[Gpu | None], machine: Machine, model: Model, job: Job) -> list[Seat] | Skip:
    if not model.shape:
        return Skip("memory", f"the {model.model_type or 'unknown'} architecture isn't modelled")
    if job.device_map and job.strategy:
        return Skip("memory", f"a device map and {job.strategy} can't be used together")
    seats = []
    for card in cards:
        setup = set_up(machine, model, model.shape, job, card)
        seats.append(Seat(card, setup, context_mib(card) * MIB))
    if job.trains and not optimizer_memory(job.optim, (), seats[0].setup.behaviour):
        return Skip("memory", f"the optimizer {job.optim} isn't modelled")
    return seats


def _trace(seats: Sequence[Seat]) -> Spread:
    setup = seats[0].setup
    if len(seats) > 1 or setup.job.strategy or setup.job.device_map:
        from preflight.memory.parallel.spread import spread_over

        return spread_over(seats)
    share = whole_model(setup.shape)
    return Spread([footprint(setup, share, load_and_prepare(setup, share, seats[0].free))])


def _estimate(seats: Sequence[Seat], spread: Spread, model: Model) -> Estimate:
    setup = seats[0].setup
    resident = load_and_prepare(setup, whole_model(setup.shape), None)
    margin = INFERRED_MARGIN if model.shape_is_inferred else 0.0
    each = [_on_one_gpu(seat, held, margin) for seat, held in zip(seats, spread.footprints)]
    fullest = min(each, key=_room)
    if fullest.available_mib is None:  # a card that is there says more than one that isn't
        fullest = min((one for one in each if one.available_mib is not None), key=_room, default=fullest)
    paged_out = sum(
        min(held.paged, max(0, held.paged + (one.required_mib - one.available_mib) * MIB))
        for one, held in zip(each, spread.footprints)
        if one.available_mib is not None
    )
    local_ranks = sum(seat.card is not None for seat in seats) or len(seats)
    return fullest._replace(
        params=count_params(setup.shape),
        trainable_params=sum(tensor.numel for tensor in resident.trainable),
        fit="no" if spread.refused else min((one.fit for one in each), key=_WORST_FIRST.index),
        load_fit="no" if spread.refused else min((one.load_fit for one in each), key=_WORST_FIRST.index),
        caveats=caveats_for(setup, spread, model),
        per_gpu=tuple(one.per_gpu[0] for one in each),
        host=host_need(setup, model, spread, paged_out, local_ranks),
        spilled_mib=-(-spread.spilled // MIB),
    )


def _room(estimate: Estimate) -> tuple[bool, int]:
    return estimate.fit != "no", (estimate.available_mib or 0) - estimate.required_mib


def _on_one_gpu(seat: Seat, held: Footprint, margin: float) -> Estimate:
    """Without the figures that belong to the whole job."""
    peaks: dict[Phase, Peak] = {"load": held.load_peak, "prepare": held.prepare_peak, "train": held.step.peak}
    phase = max(peaks, key=lambda name: peaks[name].size)
    peak, context = peaks[phase], seat.context
    with_gaps = max(peak.size, held.step.peak.size + fragmentation(held.step))
    doubt = int(margin * peak.size)
    with_gaps += doubt
    need = GpuNeed(
        name=seat.card.name if seat.card else None,
        peak_allocated_mib=round(peak.size / MIB),
        required_mib=round((with_gaps + context) / MIB),
        available_mib=seat.card.free_mib if seat.card else None,
        fit=_fit(peak.size - doubt, with_gaps, seat.free),
    )
    return Estimate(
        params=0,
        trainable_params=0,
        load_peak_mib=round(held.load_peak.size / MIB),
        prepare_peak_mib=round(held.prepare_peak.size / MIB),
        train_peak_mib=round(held.step.peak.size / MIB),
        peak_allocated_mib=need.peak_allocated_mib,
        peak_phase=phase,
        peak_moment=peak.moment,
        breakdown=_breakdown(peak.parts, need.peak_allocated_mib),
        context_mib=context // MIB,
        fragmentation_mib=need.required_mib - need.peak_allocated_mib - context // MIB,
        required_mib=need.required_mib,
        available_mib=need.available_mib,
        fit=need.fit,
        load_fit=_fit(held.load_peak.size, held.load_peak.size, seat.free),
        per_gpu=(need,),
    )


def _breakdown(parts: Mapping[Part, int], total_mib: int) -> dict[str, int]:
    """The largest part takes up what rounding leaves over."""
    rounded: dict[str, int] = {part: round(size / MIB) for part, size in parts.items()}
    if rounded:
        rounded[max(parts, key=lambda part: parts[part])] += total_mib - sum(rounded.values())
    return {part: mib for part, mib in rounded.items() if mib}


def _fit(least: int, with_gaps: int, free: int | None) -> Fit:
    if free is None:
        return "unknown"
    return "no" if least > free else "fits" if with_gaps <= free else "tight"
