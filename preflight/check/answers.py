"""Will it load, and will it train? `decide` takes its answers from here."""

from __future__ import annotations

from typing import Sequence

from preflight.base.findings import Finding
from preflight.base.gaps import Gap
from preflight.base.units import counted, size
from preflight.base.verdict import Answer, Answers
from preflight.memory.context_size import context_mib
from preflight.memory.record import Estimate, Fit
from preflight.rules.facts import Facts
from preflight.rules.judge import ids_that_stop_loading
from preflight.rules.known_bad import MEMORY_IDS
from preflight.rules.rehearsal import OUT_OF_MEMORY as REHEARSAL_OUT_OF_MEMORY

_LOADING_STAGES = ("import", "cuda", "bitsandbytes", "tokenizer", "build", "load")


def answers_for(facts: Facts, findings: Sequence[Finding], doubts: Sequence[Gap]) -> Answers:
    """Return the load and train answers. Neither is yes while an error or a gap affects it."""
    errors = {finding.id for finding in findings if finding.severity == "error"}
    estimate = facts.estimate
    # Whether too little memory stops loading is for the estimate to say.
    loading_errors = errors.intersection(ids_that_stop_loading(facts.matrix)).difference(MEMORY_IDS)
    load = _by_rehearsal(facts, findings, loading_errors, is_loading=True)
    train = _by_rehearsal(facts, findings, errors, is_loading=False)
    load = load or _by_errors(loading_errors, estimate.load_fit if estimate else None)
    train = train or _by_errors(errors, estimate.fit if estimate else None)
    if estimate:
        least_mib = estimate.peak_allocated_mib + estimate.context_mib
        needed_mib = least_mib if estimate.fit in ("no", "tight") else estimate.required_mib
        load = load or _by_memory(estimate, estimate.load_fit, estimate.load_peak_mib + estimate.context_mib, errors)
        train = train or _by_memory(estimate, estimate.fit, needed_mib, errors)
    return Answers(_with_doubts(load, [gap for gap in doubts if gap.phase == "loading"]), _with_doubts(train, doubts))


def _with_doubts(answer: Answer | None, doubts: Sequence[Gap]) -> Answer:
    if doubts and (answer is None or answer.answer == "yes"):
        return Answer("unknown", doubts[0].reason)
    return answer or Answer("unknown", "its memory could not be predicted")


def _by_errors(errors: set[str], fit: Fit | None) -> Answer | None:
    """Return the answer "no" for these errors.

    If memory is short too, return None: its figures say more than a count.
    """
    return Answer("no", f"{counted(len(errors), 'error')} below") if errors and fit != "no" else None


def _by_memory(estimate: Estimate, fit: Fit, needed_mib: int, errors: set[str]) -> Answer:
    if estimate.available_mib is None or fit == "unknown":
        return Answer("no" if fit == "no" and errors else "unknown", f"needs {size(needed_mib)} on a GPU")
    figures = f"{size(needed_mib)}, and {size(estimate.available_mib)} is free"
    if fit == "fits":
        return Answer("yes", f"needs {figures}")
    return Answer("tight" if fit == "tight" else "no" if errors else "doubtful", f"needs at least {figures}")


def _by_rehearsal(facts: Facts, findings: Sequence[Finding], errors: set[str], *, is_loading: bool) -> Answer | None:
    """Return None where a rehearsal adds nothing to what the estimate would answer."""
    rehearsal, gpus = facts.rehearsal, facts.setup.gpus
    if rehearsal is None:
        return None
    has_errors = any(finding.severity == "error" for finding in findings)
    if failed := [one.stage for one in rehearsal.failures if not is_loading or one.stage in _LOADING_STAGES]:
        return Answer("no" if has_errors else "doubtful", f"the {rehearsal.noun} failed at {failed[0]}")
    is_modelled = facts.estimate is not None and not (facts.model and facts.model.shape_is_inferred)
    if rehearsal.overflowed_in and rehearsal.tried and (rehearsal.overflowed_in == "load" or not is_loading):
        return Answer("no" if has_errors else "doubtful", "the trial ran out of GPU memory")
    if is_modelled or rehearsal.tried or rehearsal.memory is None or not gpus or gpus[0].free_mib is None:
        return None
    peak_mib = rehearsal.memory.load_peak_mib if is_loading else rehearsal.memory.peak_allocated_mib
    needed_mib = peak_mib + context_mib(gpus[0])
    reason = f"needs {size(needed_mib)} by the rehearsal, and {size(gpus[0].free_mib)} is free"
    if needed_mib > gpus[0].free_mib:
        return Answer("no" if has_errors else "doubtful", reason)
    is_tight = not is_loading and any(finding.id == REHEARSAL_OUT_OF_MEMORY for finding in findings)
    return None if errors else Answer("tight" if is_tight else "yes", reason)
