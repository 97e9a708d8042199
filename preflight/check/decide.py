"""The one place that turns findings and gaps into a verdict."""

from __future__ import annotations

from typing import Sequence

from preflight.base.findings import Finding
from preflight.base.gaps import Gap
from preflight.base.verdict import Conclusion, Reason
from preflight.check.answers import answers_for
from preflight.rules.facts import Facts

_STRICT = Reason(
    "strict", "there is no error, but warnings fail a strict check", "Fix each warning, or leave it out with --ignore."
)


def decide(
    findings: Sequence[Finding], gaps: Sequence[Gap], *, strict: bool = False, facts: Facts | None = None
) -> Conclusion:
    """Return the verdict and its reasons, and given the facts of a job with a model, the load and train answers.

    An error makes it no-go. Otherwise a gap that can make the job fail makes it unknown, since go is a promise.
    """
    doubts = [gap for gap in gaps if gap.can_fail]
    answers = answers_for(facts, findings, doubts) if facts and facts.model else None
    if errors := [finding for finding in findings if finding.severity == "error"]:
        return Conclusion("no-go", tuple(Reason(error.id, error.message, error.fix) for error in errors), answers)
    if strict and any(finding.severity == "warning" for finding in findings):
        return Conclusion("no-go", (_STRICT,), answers)
    reasons = tuple(Reason(gap.id, gap.reason, gap.next_step) for gap in doubts)
    return Conclusion("unknown" if reasons else "go", reasons, answers)
