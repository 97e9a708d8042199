"""What a trial of the user's own command settles: the job's gaps, and its memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from preflight.base.gaps import RUN_IT, TRY_IT, Gap
from preflight.job.gaps import GUESSED
from preflight.machine.record import PROBES
from preflight.matrix.setup import Setup
from preflight.memory.context_size import context_mib
from preflight.memory.estimate import fit_of
from preflight.memory.record import MEASURED, Estimate, GpuNeed, Phase
from preflight.rules.known_bad import MEMORY_IDS
from preflight.rules.memory import OUT_OF_MEMORY
from preflight.rules.rehearsal import EXTRAPOLATION_ERROR, FRAGMENTATION_SHARE

if TYPE_CHECKING:
    from preflight.rehearsal.record import Rehearsal

# The gaps that are about the machine, and not about the job.
_OF_THE_MACHINE = (
    "no-gpu",
    "gpu-memory",
    "rehearsal",
    "rehearsal-failed",
    "rehearsal-out-of-memory",
    "host-memory",
    "download-space",
    "checkpoint-space",
    *MEMORY_IDS,
)
_DECIDE_MEMORY = ("memory", GUESSED, "model", "command", "script")


def is_settled(gap: Gap, rehearsal: Rehearsal | None) -> bool:
    """Return whether a trial has run all that this gap is about."""
    if not (rehearsal and rehearsal.has_trained_for_real) or gap.id in _OF_THE_MACHINE or gap.is_after_training:
        return False
    return rehearsal.memory is not None or not (gap.leaves_out or gap.id in _DECIDE_MEMORY)


def with_try_named(gap: Gap) -> Gap:
    """Return the gap with `preflight try` in its next step, if a trial would settle it."""
    is_of_the_job = gap.id not in (*_OF_THE_MACHINE, *PROBES, "libraries") or gap.id == OUT_OF_MEMORY.id
    if not gap.can_fail or not is_of_the_job or gap.is_after_training or "preflight try" in gap.next_step:
        return gap
    return gap._replace(
        next_step=TRY_IT if gap.next_step == RUN_IT else f"{gap.next_step} Or run `preflight try -- COMMAND`."
    )


def measured_estimate(predicted: Estimate | None, setup: Setup, rehearsal: Rehearsal) -> Estimate | None:
    """Return the estimate that a trial measured. It keeps the prediction's parts and advice where the two agree."""
    memory, gpus = rehearsal.memory, setup.gpus
    if memory is None or not gpus:
        return predicted
    peak = memory.peak_allocated_mib
    agreed = predicted if predicted and abs(predicted.peak_allocated_mib - peak) <= EXTRAPOLATION_ERROR * peak else None
    fragmentation = agreed.fragmentation_mib if agreed else round(peak * FRAGMENTATION_SHARE)
    context = predicted.context_mib if predicted else context_mib(gpus[0])
    cards = [*gpus, *gpus[-1:] * len(memory.per_gpu_mib)]
    per_gpu = tuple(
        GpuNeed(
            gpu.name,
            mib,
            mib + context + fragmentation,
            gpu.free_mib,
            fit_of(round(mib * (1 - EXTRAPOLATION_ERROR)) + context, mib + context + fragmentation, gpu.free_mib),
        )
        for gpu, mib in zip(cards, memory.per_gpu_mib or (peak,))
    )
    fullest = min(per_gpu, key=lambda need: (need.available_mib or 0) - need.required_mib)
    phases: dict[Phase, int] = {
        "train": memory.train_peak_mib,
        "prepare": memory.prepare_peak_mib,
        "load": memory.load_peak_mib,
    }
    loading = memory.load_peak_mib + context
    breakdown = dict(agreed.breakdown) if agreed else {"tensors": 0}
    breakdown[max(breakdown, key=breakdown.__getitem__)] += peak - sum(breakdown.values())
    return Estimate(
        params=memory.params,
        trainable_params=memory.trainable_params,
        load_peak_mib=memory.load_peak_mib,
        prepare_peak_mib=memory.prepare_peak_mib,
        train_peak_mib=memory.train_peak_mib,
        peak_allocated_mib=peak,
        peak_phase=max(phases, key=phases.__getitem__),
        peak_moment=MEASURED,
        breakdown=breakdown,
        context_mib=context,
        fragmentation_mib=fragmentation,
        required_mib=peak + context + fragmentation,
        available_mib=fullest.available_mib,
        fit=fullest.fit,
        load_fit=fit_of(loading, loading, fullest.available_mib),
        advice=agreed.advice if agreed else (),
        per_gpu=per_gpu,
        host=predicted.host if predicted else None,
    )
