"""The one check behind the command, the API and the hook: gather, predict, judge."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Callable, Mapping, Sequence

from preflight.base.errors import InputError
from preflight.base.findings import Skip
from preflight.check.gather import Where, gather, gather_data
from preflight.check.replay import Seen, command_text, over_saved_asking, own_entries, seen_in
from preflight.data.length import with_data_length
from preflight.job.layer import Request
from preflight.job.remote_code import as_it_loads
from preflight.job.resolve import resolve_job
from preflight.job.saved import Asked, saved_asking
from preflight.machine.record import Machine
from preflight.matrix.load import load_matrix, with_own_entries
from preflight.matrix.record import Matrix
from preflight.matrix.setup import Setup
from preflight.memory.advice import with_advice
from preflight.memory.estimate import cards_that_fit, estimate_memory
from preflight.model.record import Model
from preflight.report.record import Report
from preflight.rules.facts import Facts
from preflight.rules.judge import finding_ids, judge

if TYPE_CHECKING:
    from preflight.data.record import Data
    from preflight.job.live import Live
    from preflight.rehearsal.record import Rehearsal
    from preflight.rehearsal.request import Rehearse


def run_check(
    flags: Mapping[str, object],
    configs: Sequence[str],
    where: Where,
    *,
    command: str | Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    strict: bool = False,
    matrix_files: Sequence[str] = (),
    rehearse: Rehearse | None = None,
) -> Report:
    if rehearse is not None and (where.machine_file is not None or where.assume_gpu is not None):
        raise InputError("--rehearse runs the job on this machine, so it can't go with --machine or --assume-gpu")
    matrix = load_matrix()
    if matrix_files:
        matrix = with_own_entries(matrix, matrix_files, finding_ids(matrix))
    where = where.open()
    asked = Asked(command_text(command), tuple(configs), tuple(ignore), strict)
    asked, matrix = over_saved_asking(asked, saved_asking(where.saved, where.file_name), matrix, where.file_name)
    ignore, strict = asked.ignore, asked.strict
    request, machine, model, planned_with, where = gather(flags, configs, where, command)
    data = gather_data(request, model, where)
    if isinstance(data, Skip):
        request, data = request._replace(skipped=(*request.skipped, data)), None
    running = where.own_interpreter and where.python is None
    changes_job = configs or command or where.assume_gpu or any(value is not None for value in flags.values())
    seen = seen_in(where.saved, where.file_name)
    if changes_job:
        request, seen = request._replace(skipped=(*request.skipped, *seen.as_skips())), Seen()
    report = assess(
        request,
        machine,
        model,
        data=data,
        live=seen.live,
        planned_with=planned_with,
        ignore=ignore,
        strict=strict,
        matrix=matrix,
        rehearse=partial(rehearse.run, python=where.python, running=running) if rehearse else seen.rehearse,
    )
    report.asked, report.outcome = asked, seen.outcome
    if asked.command is not None and report.verdict == "go":
        _qualify(report)
    return report


def rehearsal_asked(
    is_asked: bool, seconds: float | str | None, progress: Callable[[str], None] = lambda activity: None
) -> Rehearse | None:
    if not is_asked:
        if seconds is not None:
            raise InputError("--rehearse-timeout needs --rehearse")
        return None
    from preflight.rehearsal.request import Rehearse

    return Rehearse(seconds, progress)


def assess(
    request: Request,
    machine: Machine,
    model: Model | None,
    *,
    data: Data | None = None,
    live: Live | None = None,
    planned_with: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    strict: bool = False,
    matrix: Matrix | None = None,
    rehearse: Callable[[Setup], Rehearsal] | None = None,
) -> Report:
    """All that follows gathering."""
    judged_with = matrix or load_matrix()

    def facts_on(candidate: Machine) -> tuple[Facts, list[Skip]]:
        predicted, skipped = _facts(request, candidate, model, data, judged_with)
        return predicted._replace(live=live), skipped

    facts, unpredicted = facts_on(machine)
    if facts.model and facts.estimate:
        facts = facts._replace(estimate=with_advice(facts.estimate, machine, facts.model, facts.job))
    judgement = judge(facts, ignore)
    if rehearse is not None:  # after the rules, so that a mistyped id is refused before the wait
        facts = facts._replace(rehearsal=rehearse(facts.setup))
        judgement = judge(facts, ignore)
    if any(finding.wants for finding in judgement.findings):
        from preflight.remedy.apply import with_remedy

        judgement = with_remedy(judgement, facts, lambda changed: judge(facts_on(changed)[0], ignore).findings)
    if facts.rehearsal is not None:
        from preflight.rules.rehearsed import with_rehearsal

        judgement = with_rehearsal(judgement, facts, facts.rehearsal)

    judgement = judgement._replace(skipped=(*request.skipped, *unpredicted, *judgement.skipped))
    if strict and any(finding.severity == "warning" for finding in judgement.findings):
        judgement = judgement._replace(verdict="no-go")
    cards = None
    if facts.model and facts.estimate and not facts.setup.gpus:
        cards = cards_that_fit(machine, facts.model, facts.job)
    # The report keeps the whole model, since another transformers may run the code that this one passes over.
    report = Report(facts._replace(model=model), judgement, cards_that_fit=cards, planned_with=planned_with or {})
    report.request, report.asked = request, Asked(ignore=tuple(ignore), strict=strict, matrix=own_entries(judged_with))
    return report


def _facts(
    request: Request, machine: Machine, model: Model | None, data: Data | None, matrix: Matrix
) -> tuple[Facts, list[Skip]]:
    """The job's defaults, the code that loads and so the memory all follow the machine's libraries."""
    loaded = model and as_it_loads(model, machine, request)
    job = with_data_length(resolve_job(request, machine, loaded), request, data)
    predicted = estimate_memory(machine, loaded, job) if loaded else None
    if isinstance(predicted, Skip):
        return Facts(machine, loaded, job, None, matrix, data), [predicted]
    return Facts(machine, loaded, job, predicted, matrix, data), []


def _qualify(report: Report) -> None:
    """A command is the whole job, so a go that rests on anything else says so."""
    from preflight.memory.assumptions import risky_assumptions

    if report.model is None:
        report.verdict = "unknown"
        report.skipped += (Skip("model", "the command doesn't show which model it loads"),)
    elif report.memory is None or report.memory.fit != "no":  # else a warning says so already
        report.hinges = risky_assumptions(report.machine, report.model, report.job)
