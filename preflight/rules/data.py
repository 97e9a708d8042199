"""Whether the training data can be loaded, and has the columns and rows that the job needs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterator

from preflight.base.findings import Finding, Skip
from preflight.rules.facts import Facts
from preflight.rules.problem import Problem
from preflight.rules.registry import rule

if TYPE_CHECKING:
    from preflight.data.record import Data, Fault

LOADER_SOURCES = ("https://github.com/huggingface/datasets/tree/main/src/datasets/packaged_modules",)
COLUMN_SOURCES = ("https://github.com/simplescaling/s1/issues/39",)

_FIRST_TO_READ_MARKED_ARRAYS = (5, 0, 1)
_FIX_ROWS = "Fix or remove those rows."
_FIX_BY_CAUSE = {
    "not-utf8": "Save it as UTF-8.",
    "lfs-pointer": "Run `git lfs pull` in its repository.",
    "cut-short": "Download or export it again.",
    "bad-row": _FIX_ROWS,
}
_CHECK_NAMES_THEM = "`preflight check --data FILE` names the lines."


def has_rows(facts: Facts) -> bool:
    return facts.data is not None and facts.data.rows > 0


def data_of(facts: Facts) -> Data:
    assert facts.data is not None  # every rule here applies only with data
    return facts.data


DATA_UNREADABLE = Problem(
    "data-unreadable",
    cause="A data file is damaged or cut off, or isn't in the format that its name promises.",
    fix="Correct the file, or download or export it again.",
    log_advice=_CHECK_NAMES_THEM,
    sources=LOADER_SOURCES,
)
DATA_DIALECT = Problem(
    "data-dialect",
    cause="The data is saved in a way that `datasets` doesn't read by default.",
    fix="Save it as standard JSON Lines or CSV, or load it with your own code.",
    sources=LOADER_SOURCES,
)
DATA_EMPTY = Problem(
    "data-empty",
    cause="The data has no rows.",
    fix="Export the data again.",
    sources=LOADER_SOURCES,
)


@rule(
    DATA_UNREADABLE,
    DATA_DIALECT,
    DATA_EMPTY,
    title="The data can be loaded",
    applies=lambda facts: facts.data is not None,
    stops="training",
)
def data_loads(facts: Facts) -> Iterator[Finding | Skip]:
    """`data-unreadable` and `data-empty` are errors, and `data-dialect` is a warning, since a script may allow for it.

    Unreadable are invalid JSON, a table row with too many fields, a Git LFS pointer and text that isn't UTF-8. Dialects
    are another delimiter than the file's name promises, column names with capitals or spaces, lists in the place of all
    rows, and `NaN` in JSON Lines.
    """
    data, datasets = data_of(facts), facts.machine.release_of("datasets")
    if fault := data.faults.get("unreadable"):
        message = f"{data.name} can't be loaded: {fault.detail}, at {places_of(fault)}."
        yield DATA_UNREADABLE.finding("error", message, _FIX_BY_CAUSE.get(fault.cause))
    elif fault := data.faults.get("encoding"):
        message = (
            f"{fault.places[0]} is saved as {fault.detail}, as a PowerShell redirect saves text. "
            "datasets reads UTF-8, and would fail on it."
        )
        yield DATA_UNREADABLE.finding("error", message, _FIX_BY_CAUSE["not-utf8"])
    elif "marked-array" in data.faults and datasets is not None and datasets < _FIRST_TO_READ_MARKED_ARRAYS:
        message = f"{data.name} is a JSON array with a byte-order mark, which datasets can't load before 5.0.1."
        yield DATA_UNREADABLE.finding("error", message, "Save it as UTF-8 without a BOM.")
    elif (fault := data.faults.get("not-object")) and data.rows:
        message = f"{data.name} can't be loaded: a row is not a JSON object, in braces, at {places_of(fault)}."
        yield DATA_UNREADABLE.finding("error", message, _FIX_ROWS)
    elif "not-object" in data.faults:
        message = f"The rows of {data.name} are not JSON objects, so only a script's own loader can read it."
        yield DATA_DIALECT.finding("warning", message, "For datasets, put each row in braces.")
    elif not data.rows:
        yield DATA_EMPTY.finding("error", f"{data.name} has no rows.")
    if fault := data.faults.get("delimiter"):
        message = f"The columns of {data.name} are separated by {fault.detail}, so datasets would see only one column."
        fix = "Pass `delimiter` to load_dataset, or save it as a CSV with commas."
        yield DATA_DIALECT.finding("warning", message, fix)
    if "spelling" in data.faults:
        message = f"The columns of {data.name} are those of {data.layout} only if capitals and spaces are ignored."
        fix = "Write the names in lower case, with no spaces around them: datasets keeps them as they are."
        yield DATA_DIALECT.finding("warning", message, fix)
    if fault := data.faults.get("constant"):
        message = f"{data.name} holds {fault.detail}, which isn't JSON, at {places_of(fault)}. datasets may refuse it."
        yield DATA_DIALECT.finding("warning", message, "Write null in its place.")


def _is_judged_by_its_trainer(facts: Facts) -> bool:
    """Return whether the trainer's own rules have seen the columns of this data."""
    return any(split.columns for split in facts.job.invocation.splits) and facts.job.origins["data"].kind != "flag"


DATA_MISSING_COLUMN = Problem(
    "data-missing-column",
    cause="The job reads a column that the data doesn't have.",
    fix="Name a column that is there.",
    log_advice="dataset.column_names lists them, and TRL takes the name as dataset_text_field.",
    sources=COLUMN_SOURCES,
)


@rule(
    DATA_MISSING_COLUMN,
    title="The data has the columns that the job reads",
    applies=lambda facts: has_rows(facts) and not _is_judged_by_its_trainer(facts),
    stops="training",
)
def data_columns(facts: Facts) -> Iterator[Finding | Skip]:
    """This is an error where the job names the column.

    Where the data only has none of the layouts that its trainer reads, it is a warning, since a script may map the
    columns first.
    """
    data, job = data_of(facts), facts.job
    has = f"Its columns are {', '.join(data.columns)}." if data.columns else "It seems to have no header."
    if data.missing_columns:
        message = f"The job reads {' and '.join(data.missing_columns)}, which {data.name} doesn't have. {has}"
        yield DATA_MISSING_COLUMN.finding("error", message)
    elif job.trainer_spec.judges_columns and job.invocation.samples:
        return
    elif not data.tokenized and not set(job.task.columns).issubset(data.columns):
        needed = " and ".join(job.task.columns)
        message = f"{job.task.title} needs the columns {needed}, and {data.name} doesn't have them. {has}"
        yield DATA_MISSING_COLUMN.finding("warning", message, f"Name them {needed}.")
    elif data.layout is None and job.trainer_spec.needs_known_layout and job.task.is_modelled:
        title = job.trainer_spec.title
        message = f"{title} reads text, messages, or prompt and completion, and {data.name} has none of them. {has}"
        yield DATA_MISSING_COLUMN.finding("warning", message, "Set dataset_text_field, or rename the columns.")
    elif data.layout is None:
        yield DATA_MISSING_COLUMN.skip("the data has no known layout, and the job names no column")


DATA_MALFORMED_ROWS = Problem(
    "data-malformed-rows",
    cause="Some rows lack a column that the others have, or hold something other than text, such as None.",
    fix=_FIX_ROWS,
    log_advice=_CHECK_NAMES_THEM,
    sources=COLUMN_SOURCES,
)
DATA_EMPTY_ROWS = Problem(
    "data-empty-rows",
    cause="Some rows have a blank answer.",
    fix="Fill in or remove those rows.",
    sources=COLUMN_SOURCES,
)


@rule(
    DATA_MALFORMED_ROWS,
    DATA_EMPTY_ROWS,
    title="Every row has something to train on",
    applies=lambda facts: has_rows(facts) and data_of(facts).layout is not None,
    stops="training",
)
def data_rows(facts: Facts) -> Iterator[Finding | Skip]:
    """Both are warnings: some trainers stop at such a row, and others drop it or learn from it."""
    data = data_of(facts)
    if fault := data.faults.get("malformed"):
        message = f"{share_of_rows(fault, data)} can't be read as {data.layout}: {fault.detail}, at {places_of(fault)}."
        yield DATA_MALFORMED_ROWS.finding("warning", message)
    if (fault := data.faults.get("empty")) and facts.job.trains:
        message = f"{fault.detail} is empty in {share_of_rows(fault, data)}, at {places_of(fault)}."
        yield DATA_EMPTY_ROWS.finding("warning", message)


def share_of_rows(fault: Fault, data: Data) -> str:
    return f"{fault.rows:,} of {data.rows:,} rows"


def places_of(fault: Fault) -> str:
    first, *others = fault.places
    unnamed = fault.rows - len(fault.places)
    also = ", ".join(others) + (f" and {unnamed:,} more" if unnamed > 0 else "")
    return f"{first} (also {also})" if others else first
