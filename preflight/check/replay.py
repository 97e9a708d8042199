"""What a saved report brings to a check besides its machine, its model and its job."""

from __future__ import annotations

import shlex
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Mapping, NamedTuple, Sequence

from preflight.base.codec import Node, from_json
from preflight.base.converters import FORGIVING, amount, line
from preflight.base.errors import InputError
from preflight.base.findings import Skip
from preflight.job.saved import CheckOptions
from preflight.matrix.load import build_matrix, load_matrix
from preflight.matrix.record import Matrix
from preflight.rules.judge import finding_ids, ignorable_ids

if TYPE_CHECKING:
    from preflight.job.live import Live
    from preflight.rehearsal.record import Rehearsal

_OWN_TABLES = ("bad", "good")


class SavedRun(NamedTuple):
    """What the report's author saw by running the job. It holds only for that very job."""

    rehearsal: Rehearsal | None = None
    live: Live | None = None
    outcome: Mapping[str, Any] = MappingProxyType({})

    def as_skips(self) -> list[Skip]:
        runs = {"rehearsal": self.rehearsal, "hook": self.live or self.outcome}
        return [Skip(name, f"what the {name} saw was of the job as it was saved") for name, run in runs.items() if run]


def command_text(command: str | Sequence[str] | None) -> str | None:
    if command is None or isinstance(command, str):
        return command
    return command[0] if len(command) == 1 else shlex.join(command)


def over_saved_options(
    now: CheckOptions, saved: CheckOptions, matrix: Matrix, file_name: str
) -> tuple[CheckOptions, Matrix]:
    """Return the options given now merged with the saved ones, and the matrix with the entries that were saved."""
    if saved.matrix:
        matrix = _with_saved_entries(matrix, saved.matrix, file_name)
    # Another release may have ids that this one lacks.
    still_known = [name for name in saved.ignore if name in ignorable_ids(matrix)]
    options = CheckOptions(
        command=now.command or saved.command,
        config_files=saved.config_files + now.config_files,
        ignore=tuple(dict.fromkeys((*still_known, *now.ignore))),
        strict=now.strict or saved.strict,
        matrix=own_entries(matrix),
    )
    return options, matrix


def own_entries(matrix: Matrix) -> dict[str, Any] | None:
    """Return the user's own entries, as a matrix file would hold them."""
    tables = {}
    for table in _OWN_TABLES:
        own = getattr(matrix, table)[len(getattr(load_matrix(), table)) :]
        if own:
            tables[table] = [
                {key: value for key, value in row._asdict().items() if value != row._field_defaults.get(key)}
                for row in own
            ]
    return {"format": 1, **tables} if tables else None


def _with_saved_entries(matrix: Matrix, saved: Mapping[str, Any], file_name: str) -> Matrix:
    """Return the matrix with the saved entries added.

    One whose id is already used is dropped, so that `--matrix` can supply a newer form of it.
    """
    from preflight.matrix.validate import validate

    tables = {key: saved[key] for key in ("format", *_OWN_TABLES) if key in saved}
    try:
        validate(tables)
    except ValueError as error:
        raise InputError(f"{file_name}: request.matrix: {error}") from None
    own, taken = build_matrix(tables), {*finding_ids(matrix), *(good.id for good in matrix.good)}
    return matrix._replace(
        bad=matrix.bad + tuple(entry for entry in own.bad if entry.id not in taken),
        good=matrix.good + tuple(entry for entry in own.good if entry.id not in taken),
    )


def planned_in(report: Mapping[str, Any], file_name: str) -> Mapping[str, str]:
    return {name: line(entry) for name, entry in Node(report, file_name)["stack"]["planned_with"].entries().items()}


def saved_run(report: Mapping[str, Any], file_name: str) -> SavedRun:
    node = Node(report, file_name)
    run = SavedRun(outcome=_outcome(node))
    if "live" in node:
        from preflight.job.live import Live

        run = run._replace(live=from_json(Live, node["live"], FORGIVING))
    if "rehearsal" in node:
        from preflight.rehearsal.saved import rehearsal_from_json

        run = run._replace(rehearsal=rehearsal_from_json(node["rehearsal"]))
    return run


def _outcome(report: Node) -> dict[str, Any]:
    """Return the saved `crash` and `measured` unchanged, after checking the types of what the Markdown shows."""
    for part in (report["crash"]["error"], *report["crash"]["causes"].items()):
        part.table()
    amount(report["measured"]["peak_allocated_mib"])
    return {key: report[key].value for key in ("crash", "measured") if key in report}
