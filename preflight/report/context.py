"""The foot of the report: the stack, the interpreter, the job's settings, and what was not checked."""

from __future__ import annotations

from typing import TYPE_CHECKING, Mapping, Sequence

from preflight.base.libraries import CORE_LIBRARIES, LIBRARIES
from preflight.job.describe import setting_origin, setting_value, settings_in_effect
from preflight.job.record import Job
from preflight.job.settings import Setting
from preflight.machine.record import Machine
from preflight.report.skips import skips_in_words
from preflight.report.text import Console, listed
from preflight.tasks import DEFAULT_TASK

if TYPE_CHECKING:
    from preflight.report.record import Report

_IN_THE_SUBJECT = ("method", "quant")  # the first line would present a guess at these as what the script does
_ABSENCES = (
    ("grad_accum", 1),
    ("lora_dropout", 0),
    ("double_quant", False),
    ("dora", False),
    ("objective", DEFAULT_TASK),
    ("loss", "full"),
    ("offload", "none"),
    ("images", False),
)


def stack_lines(report: Report, console: Console) -> list[str]:
    by_notebook = _by_notebook(report.machine)
    if report.planned_with:
        planned = ["torch isn't installed; planned with:", *_versions(report.planned_with)]
        return console.row("Stack", planned, *by_notebook)
    packages, status, nearest = report.machine.packages, report.stack.status, report.stack.nearest_known_good
    installed = {name: packages[name] for name in CORE_LIBRARIES if name in packages}
    absent = "no training library is installed" if report.machine.packages_complete else "its libraries are unknown"
    paragraphs = [[f"{status.replace('-', ' ')}:", *(_versions(installed) or [absent])]]
    changes = {name: version for name, version in nearest.items() if _is_change(version, packages.get(name))}
    if status != "known-good" and changes and (console.verbose or not report.stack.command):
        paragraphs.append(["nearest known good:", *_versions(changes)])
    return console.row("Stack", *paragraphs, *by_notebook)


def _by_notebook(machine: Machine) -> list[list[str]]:
    """Return the paragraph on the libraries that were judged as the notebook's pip lines would leave them."""
    if not machine.planned_by_notebook:
        return []
    shown = {library.name for library in LIBRARIES}.intersection(machine.planned_by_notebook)
    versions = {name: machine.packages.get(name, "removed") or "(unpinned)" for name in sorted(shown)}
    return [["judged after the notebook's pip lines" + ":" * bool(versions), *_versions(versions)]]


def python_lines(report: Report, console: Console) -> list[str]:
    known = [fact for fact in (report.machine.python, report.machine.interpreter) if fact]
    return console.row("Python", listed(known))


def setting_lines(report: Report, console: Console) -> list[str]:
    if report.model is None:
        return []
    job = report.job
    if console.verbose:
        return console.row(
            "Job", *([_as_flag(job, setting), _source(job, setting)] for setting in settings_in_effect(job))
        )
    return assumed_lines([job], console)


def assumed_lines(jobs: Sequence[Job], console: Console, leaving_out: Sequence[str] = ()) -> list[str]:
    phrases_by_library: dict[str, dict[str, None]] = {}
    for job in jobs:
        for setting in settings_in_effect(job):
            origin = setting_origin(job, setting)
            unsaid = origin.kind in ("assumed", "library") and setting.name not in leaving_out
            is_unread = origin.kind == "assumed" and origin.where and setting.name in _IN_THE_SUBJECT
            if unsaid and (is_unread or not _is_obvious(job, setting)):
                library = origin.where if origin.kind == "library" else ""
                phrases_by_library.setdefault(library, {})[_as_phrase(job, setting)] = None
    pieces: list[str] = []
    for library, phrases in sorted(phrases_by_library.items()):
        if pieces:
            pieces[-1] += ";"
        pieces += [f"from {library}:", *listed(phrases)] if library else listed(phrases)
    return console.row("Assumed", pieces)


def skipped_lines(report: Report, console: Console) -> list[str]:
    if console.verbose:
        return (
            console.row("Skipped", *(f"{skip.id}: {skip.reason}" for skip in report.skipped))
            + console.row("Ignored", *(f"{finding.id}: {finding.message}" for finding in report.ignored))
            + console.row("Passed", *(passed.title for passed in report.passed))
        )
    in_headline = [reason.reason for reason in report.reasons]
    lines = console.row("Skipped", *skips_in_words(report.skipped, in_headline, "-v says which"))
    return lines + console.row("Ignored", listed(finding.id for finding in report.ignored))


def _versions(packages: Mapping[str, str]) -> list[str]:
    return listed(f"{name} {version}".strip() for name, version in packages.items())


def _is_change(wanted: str, installed: str | None) -> bool:
    return wanted.partition("+")[0] != (installed or "").partition("+")[0]


def _is_obvious(job: Job, setting: Setting) -> bool:
    """Return whether to leave a setting out: the first line already shows it, or it only says that something is off."""
    if setting.name in ("method", "quant", "trainer", "gpus"):
        return True
    return (setting.name, setting_value(job, setting)) in _ABSENCES


def _as_flag(job: Job, setting: Setting) -> str:
    value = setting_value(job, setting)
    if isinstance(value, bool):
        return setting.flag if value else setting.flag.replace("--", "--no-")
    return f"{setting.flag} {value}"


def _as_phrase(job: Job, setting: Setting) -> str:
    value = setting_value(job, setting)
    if setting.name == "quant":
        return "no quantization" if value == "none" else str(value)
    return f"no {setting.phrase}" if value is False else setting.phrase.format(value)


def _source(job: Job, setting: Setting) -> str:
    kind, where, key = setting_origin(job, setting)
    sources = {
        "flag": "given",
        "library": f"default of {where}",
        "assumed": f"assumed; {where} doesn't show it" if where else "assumed",
    }
    return f"({sources.get(kind, f'{key} in {where}')})"
