"""How the hook judges, and its first check: the environment, before the script has said anything about its job."""

from __future__ import annotations

from typing import TYPE_CHECKING, Collection, Iterator, NamedTuple, Sequence

from preflight.check.gather import Where, gather_machine
from preflight.check.run import assess
from preflight.job.layer import Request, read_flags
from preflight.machine.record import Machine
from preflight.machine.visible import VARIABLE
from preflight.matrix.load import load_matrix, with_own_entries
from preflight.matrix.record import Matrix
from preflight.model.record import Model
from preflight.report.record import Report
from preflight.rules.gpus import DRIVER_FAULTS
from preflight.rules.judge import finding_ids, known_ids

if TYPE_CHECKING:
    from preflight.data.record import Data
    from preflight.job.live import Live

_ASKS_FOR_CPU = ("", "-1")


class Criteria(NamedTuple):
    matrix: Matrix
    strict: bool = False
    ignore: frozenset[str] = frozenset()

    def ignoring(self, name: str) -> Criteria:
        return self._replace(ignore=self.ignore | known_ids([name], self.matrix))

    def judge(
        self,
        request: Request,
        machine: Machine,
        model: Model | None = None,
        *,
        moot: Collection[str] = (),
        data: Data | None = None,
        live: Live | None = None,
    ) -> Report:
        """`moot` are the findings that can't be told yet, or that the script has already got past."""
        if machine.env.get(VARIABLE, "0").strip() in _ASKS_FOR_CPU:
            moot = {*moot, *DRIVER_FAULTS}
        ignore = sorted(self.ignore.union(moot))
        report = assess(
            request, machine, model, data=data, live=live, ignore=ignore, strict=self.strict, matrix=self.matrix
        )
        report.ignored = tuple(finding for finding in report.ignored if finding.id not in moot)
        report.passed = tuple(passed for passed in report.passed if passed.id not in moot)
        return report


def read_criteria(matrix_files: Sequence[str], *, strict: bool) -> Criteria:
    matrix = load_matrix()
    return Criteria(with_own_entries(matrix, matrix_files, finding_ids(matrix)) if matrix_files else matrix, strict)


def check_environment(criteria: Criteria) -> Report:
    """An error stays one only if no job and no choice of card escapes it. The others become warnings."""
    machine = gather_machine(Where())
    report = criteria.judge(Request({}), machine)
    lightest_job = read_flags({"method": "inference", "dtype": "fp32"})
    if "missing-library" in _ids(report, "warning"):
        is_needed = any(finding.id == "missing-library" for finding in criteria.judge(lightest_job, machine).findings)
        report = report if is_needed else criteria.judge(Request({}), machine, moot=["missing-library"])

    certain = _ids(report, "error")
    for choice in _choices_of_card(machine):
        if certain:
            certain &= _ids(criteria.judge(lightest_job, choice), "error")
    if certain == _ids(report, "error"):
        return report
    report.findings = tuple(
        finding._replace(severity="warning") if finding.severity == "error" and finding.id not in certain else finding
        for finding in report.findings
    )
    if not certain and not criteria.strict:
        report.verdict = "unknown"
    return report


def _ids(report: Report, severity: str) -> set[str]:
    return {finding.id for finding in report.findings if finding.severity == severity}


def _choices_of_card(machine: Machine) -> Iterator[Machine]:
    """The script may still set CUDA_VISIBLE_DEVICES, to any one of the cards."""
    for index in range(len(machine.gpus or ()) or 1):
        yield machine._replace(env={**machine.env, VARIABLE: str(index)})
