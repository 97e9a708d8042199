"""What a check returns."""

from __future__ import annotations

from typing import Any, Mapping

from preflight.base.findings import Finding
from preflight.job.layer import Request
from preflight.job.saved import Asked
from preflight.machine.record import Gpu
from preflight.rules.facts import Facts
from preflight.rules.judge import Judgement, ids_that_stop_loading


class Report:
    """The verdict on one job on one machine.

    Attributes hold the records, `to_dict()` and `report[key]` the JSON, and `str(report)` the terminal's text.
    """

    def __init__(
        self,
        facts: Facts,
        judgement: Judgement,
        *,
        cards_that_fit: tuple[Gpu, ...] | None,
        planned_with: Mapping[str, str],
    ) -> None:
        self.verdict = judgement.verdict
        self.findings = judgement.findings
        self.skipped = judgement.skipped
        self.passed = judgement.passed
        self.ignored = judgement.ignored
        self.stack = judgement.stack
        self.memory = facts.estimate
        self.rehearsal = facts.rehearsal
        self.live = facts.live
        self.outcome: Mapping[str, Any] = {}  # of a hooked run: the JSON's `measured` and `crash`
        self.job = facts.job
        self.model = facts.model
        self.data = facts.data
        self.machine = facts.machine
        self._matrix = facts.matrix
        self.gpus = facts.setup.gpus  # the cards that the job would use
        self.cards_that_fit = cards_that_fit  # None unless there is an estimate and no card to hold it against
        self.planned_with = planned_with  # the known-good set that stood in for a missing torch
        self.hinges: Mapping[str, Any] = {}  # assumed settings, each with a usual value at which the job wouldn't fit
        self.request, self.asked = Request({}), Asked()  # what a replay starts from

    @property
    def loading_errors(self) -> tuple[Finding, ...]:
        """The errors that would strike before the model is loaded, imports included."""
        ids = ids_that_stop_loading(self._matrix)
        return tuple(finding for finding in self.findings if finding.severity == "error" and finding.id in ids)

    def to_dict(self) -> dict[str, Any]:
        from preflight.report.as_json import report_to_json

        return report_to_json(self)

    def to_markdown(self) -> str:
        """A folded block to paste in an issue. `--machine` reads it back."""
        from preflight.report.markdown import report_markdown

        return report_markdown(self.to_dict())

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def __str__(self) -> str:
        from preflight.report.terminal import report_text
        from preflight.report.text import Console

        return report_text(self, Console())

    __repr__ = __str__  # what a notebook shows
