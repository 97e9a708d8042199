"""Whether the training data can be loaded, and has the columns and rows that the job needs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterator

from preflight.base.findings import Finding, Skip
from preflight.rules.facts import Facts
from preflight.rules.registry import rule

if TYPE_CHECKING:
    from preflight.data.record import Data, Fault

LOADER_SOURCES = ("https://github.com/huggingface/datasets/tree/main/src/datasets/packaged_modules",)
COLUMN_SOURCES = ("https://github.com/simplescaling/s1/issues/39",)

_FIRST_TO_READ_MARKED_ARRAYS = (5, 0, 1)


def has_rows(facts: Facts) -> bool:
    return facts.data is not None and facts.data.rows > 0


def data_of(facts: Facts) -> Data:
    assert facts.data is not None  # every rule here applies only with data
    return facts.data


@rule(
    "data-unreadable",
    "data-dialect",
    "data-empty",
    title="The data can be loaded",
    applies=lambda facts: facts.data is not None,
    stops="training",
)
def data_loads(facts: Facts) -> Iterator[Finding | Skip]:
    """The data is damaged, has no rows, or is saved in a way that `datasets` doesn't read.

    Invalid JSON, a table row with too many fields, a cut-off file, a Git LFS pointer and text that isn't UTF-8 are
    errors. Another delimiter than the file's name promises, column names with capitals or spaces, lists in the place of
    all rows, and `NaN` in JSON Lines are warnings: a script may allow for them.
    """
    data, datasets = data_of(facts), facts.machine.release_of("datasets")
    if fault := data.faults.get("unreadable"):
        message = f"{data.name} can't be loaded: {fault.detail}, at {places_of(fault)}."
        yield Finding("data-unreadable", "error", message, _mending(fault), LOADER_SOURCES)
    elif fault := data.faults.get("encoding"):
        message = (
            f"{fault.places[0]} is saved as {fault.detail}, as a PowerShell redirect saves text. "
            "datasets reads UTF-8, and would fail on it."
        )
        yield Finding("data-unreadable", "error", message, "Save it as UTF-8.", LOADER_SOURCES)
    elif "marked-array" in data.faults and datasets is not None and datasets < _FIRST_TO_READ_MARKED_ARRAYS:
        message = f"{data.name} is a JSON array with a byte-order mark, which datasets can't load before 5.0.1."
        yield Finding("data-unreadable", "error", message, "Save it as UTF-8 without a BOM.", LOADER_SOURCES)
    elif (fault := data.faults.get("not-object")) and data.rows:
        message = f"{data.name} can't be loaded: a row is not a JSON object, in braces, at {places_of(fault)}."
        yield Finding("data-unreadable", "error", message, "Mend or remove those rows.", LOADER_SOURCES)
    elif "not-object" in data.faults:
        message = f"The rows of {data.name} are not JSON objects, so only a script's own loader can read it."
        yield Finding("data-dialect", "warning", message, "For datasets, put each row in braces.", LOADER_SOURCES)
    elif not data.rows:
        yield Finding("data-empty", "error", f"{data.name} has no rows.", "Export the data again.", LOADER_SOURCES)
    if fault := data.faults.get("delimiter"):
        message = f"The columns of {data.name} are parted by {fault.detail}, so datasets would see only one column."
        fix = "Pass `delimiter` to load_dataset, or save it as a CSV with commas."
        yield Finding("data-dialect", "warning", message, fix, LOADER_SOURCES)
    if "spelling" in data.faults:
        message = f"The columns of {data.name} are those of {data.layout} only if capitals and spaces are ignored."
        fix = "Write the names in lower case, with no spaces around them: datasets keeps them as they are."
        yield Finding("data-dialect", "warning", message, fix, LOADER_SOURCES)
    if fault := data.faults.get("constant"):
        message = f"{data.name} holds {fault.detail}, which isn't JSON, at {places_of(fault)}. datasets may refuse it."
        yield Finding("data-dialect", "warning", message, "Write null in its place.", LOADER_SOURCES)


def _mending(fault: Fault) -> str:
    if "UTF-8" in fault.detail:
        return "Save it as UTF-8."
    if "LFS" in fault.detail:
        return "Run `git lfs pull` in its repository."
    return "Download or export it again." if "cut short" in fault.detail else "Mend or remove those rows."


@rule("data-missing-column", title="The data has the columns that the job reads", applies=has_rows, stops="training")
def data_columns(facts: Facts) -> Iterator[Finding | Skip]:
    """A column that the job names is in no row, or the data has none of the layouts that its trainer reads.

    The first is an error. The second is a warning, since a script may map the columns first.
    """
    data, job = data_of(facts), facts.job
    has = f"Its columns are {', '.join(data.columns)}." if data.columns else "It seems to have no header."
    if data.missing_columns:
        message = f"The job reads {' and '.join(data.missing_columns)}, which {data.name} doesn't have. {has}"
        yield Finding("data-missing-column", "error", message, "Name a column that is there.", COLUMN_SOURCES)
    elif job.objective == "dpo" and not data.tokenized and not {"chosen", "rejected"}.issubset(data.columns):
        message = f"DPO needs a chosen and a rejected answer in each row, and {data.name} has no such columns. {has}"
        yield Finding("data-missing-column", "warning", message, "Name them chosen and rejected.", COLUMN_SOURCES)
    elif data.layout is None and job.trainer == "trl":
        message = f"TRL reads text, messages, or prompt and completion, and {data.name} has none of them. {has}"
        fix = "Set dataset_text_field, or rename the columns."
        yield Finding("data-missing-column", "warning", message, fix, COLUMN_SOURCES)
    elif data.layout is None:
        yield Skip("data-missing-column", "the data has no known layout, and the job names no column")


@rule(
    "data-malformed-rows",
    "data-empty-rows",
    title="Every row has something to train on",
    applies=lambda facts: has_rows(facts) and data_of(facts).layout is not None,
    stops="training",
)
def data_rows(facts: Facts) -> Iterator[Finding | Skip]:
    """Some rows lack a column that the others have, hold the wrong kind of value, or have a blank answer.

    These are warnings: some trainers stop at such a row, and others drop it or learn from it.
    """
    data = data_of(facts)
    if fault := data.faults.get("malformed"):
        message = f"{share_of_rows(fault, data)} can't be read as {data.layout}: {fault.detail}, at {places_of(fault)}."
        yield Finding("data-malformed-rows", "warning", message, "Mend or remove those rows.", COLUMN_SOURCES)
    if (fault := data.faults.get("empty")) and facts.job.trains:
        message = f"{fault.detail} is empty in {share_of_rows(fault, data)}, at {places_of(fault)}."
        yield Finding("data-empty-rows", "warning", message, "Fill in or remove those rows.", COLUMN_SOURCES)


def share_of_rows(fault: Fault, data: Data) -> str:
    return f"{fault.rows:,} of {data.rows:,} rows"


def places_of(fault: Fault) -> str:
    first, *others = fault.places
    unnamed = fault.rows - len(fault.places)
    also = ", ".join(others) + (f" and {unnamed:,} more" if unnamed > 0 else "")
    return f"{first} (also {also})" if others else first
