"""Settling between the rules and a rehearsal: one cause is one finding, and a measurement beats a rough guess."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from preflight.base.findings import Finding, Skip
from preflight.rules.facts import Facts
from preflight.rules.index import ids_tagged
from preflight.rules.judge import SEVERITY_ORDER, Judgement, ids_that_stop_loading
from preflight.rules.known_bad import MEMORY_IDS
from preflight.rules.rehearsal import OUT_OF_MEMORY, failure_finding, has_measured

if TYPE_CHECKING:
    from preflight.rehearsal.record import Failure, Rehearsal

_SILENT_CAUSES = {"nothing-quantized": {"quantization-skipped"}}


def with_rehearsal(judgement: Judgement, facts: Facts, rehearsal: Rehearsal) -> Judgement:
    findings = _with_one_memory_finding(list(judgement.findings), facts)
    for failure in rehearsal.failures:
        findings = _with_one_finding(findings, failure, facts)
    if rehearsal.has_trained_for_real:
        findings = _without_disproved(findings, facts, rehearsal)
    findings.sort(key=lambda finding: SEVERITY_ORDER[finding.severity])

    skipped = list(judgement.skipped)
    if not (rehearsal.failures or rehearsal.size or rehearsal.tried) and facts.model is not None:
        reasons = [stage.reason for stage in rehearsal.stages if stage.outcome == "skipped" and stage.seconds]
        skipped.append(Skip("rehearsal", reasons[-1] if reasons else rehearsal.stages[-1].reason))

    return judgement._replace(findings=tuple(findings), skipped=tuple(skipped))


def _without_disproved(findings: list[Finding], facts: Facts, rehearsal: Rehearsal) -> list[Finding]:
    """Return the findings, where an error that would have stopped the trial too is only a warning."""
    disproved = ids_tagged("arguments", "stack", "lora", "trainer") - {"trainer-setting-ignored"}
    if rehearsal.device == "cuda":
        disproved |= ids_that_stop_loading(facts.matrix) - ids_tagged("sizes", "gpu") - set(MEMORY_IDS)
    return [
        finding._replace(severity="warning", message=f"{finding.message} But the trial trained.")
        if finding.severity == "error" and finding.id in disproved
        else finding
        for finding in findings
    ]


def _with_one_memory_finding(findings: list[Finding], facts: Facts) -> list[Finding]:
    if not has_measured(facts):
        return findings
    if facts.model and facts.model.shape_is_inferred:
        return [finding for finding in findings if finding.id not in MEMORY_IDS]
    predicted = next((finding for finding in findings if finding.id in MEMORY_IDS), None)
    measured = next((finding for finding in findings if finding.id == OUT_OF_MEMORY), None)
    if measured is None:
        return findings
    if predicted is None:  # the estimate counts fragmentation better than the rehearsal's flat margin
        is_only_close = measured.severity == "warning" and facts.estimate and not _exceeds_estimate(facts)
        return [finding for finding in findings if not (is_only_close and finding is measured)]
    lesser = predicted if SEVERITY_ORDER[measured.severity] < SEVERITY_ORDER[predicted.severity] else measured
    return [finding for finding in findings if finding is not lesser]


def _exceeds_estimate(facts: Facts) -> bool:
    memory = facts.rehearsal and facts.rehearsal.memory
    if not (memory and facts.estimate):
        return True
    return memory.peak_allocated_mib + facts.estimate.context_mib > facts.estimate.required_mib


def _with_one_finding(findings: list[Finding], failure: Failure, facts: Facts) -> list[Finding]:
    own = failure_finding(failure, facts)
    causes = {cause.id for cause in failure.causes} | _SILENT_CAUSES.get(failure.kind, set())
    if failure.type in ("ImportError", "ModuleNotFoundError"):  # a package's absence has an id named after it
        causes |= {f"{word}-missing" for word in re.findall(r"[a-z_]+", failure.message.lower())}
    if failure.stage == "import" and failure.type == "ModuleNotFoundError" and failure.frame is None:
        causes = {"missing-library"}  # no library's frame: one of the job's own imports
    # A warning is only a risk, so a cause that is merely possible doesn't turn it into this error.
    likely = causes - {cause.id for cause in failure.causes if failure.frame and cause.confidence != "likely"}
    same = next((one for one in findings if one.id in (causes if one.severity == "error" else likely)), None)
    if same is None or own not in findings:
        return findings
    severity = min(same.severity, own.severity, key=SEVERITY_ORDER.__getitem__)
    noun = facts.rehearsal.noun if facts.rehearsal else "rehearsal"
    message = f"{same.message} The {noun} confirmed this, at its {failure.stage} stage."
    confirmed = same._replace(severity=severity, message=message)
    return [confirmed if finding is same else finding for finding in findings if finding != own]
