"""Every known cause: the rules' problems and the matrix's entries, joined with symptoms.toml."""

from __future__ import annotations

import os
import re
import sys
from functools import lru_cache
from typing import Any, Mapping, NamedTuple, Sequence

from preflight.explain.symptoms import Haystack, Symptom, haystack, symptom
from preflight.matrix.conditions import as_list
from preflight.matrix.load import load_matrix, with_own_entries
from preflight.matrix.placeholders import PLACEHOLDER
from preflight.matrix.record import BadEntry
from preflight.rules.index import all_rules
from preflight.rules.judge import finding_ids
from preflight.rules.problem import Problem

DATA_FILE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "symptoms.toml")

# What stands in a fix for a value that only the machine knows.
_PLAIN_NAMES = {
    "model": "the model",
    "gpu": "GPU",
    "cuda": "<torch's CUDA version>",
    "nvcc": "<nvcc's version>",
    "positions": "<the table's length>",
}


class Row(NamedTuple):
    """A [[cause]] of symptoms.toml, which describes each key."""

    id: str
    symptom: Sequence[str] = ()
    possible: Sequence[str] = ()
    clues: Sequence[str] = ()
    broad: bool = False
    cause: str = ""
    fix: str = ""
    sources: Sequence[str] = ()


class Known(NamedTuple):
    id: str
    cause: str
    fix: str
    sources: tuple[str, ...]
    symptoms: tuple[Symptom, ...]
    possible: tuple[Symptom, ...]
    clues: tuple[Symptom, ...]
    broad: bool
    entry: BadEntry | None


class Harmless(NamedTuple):
    id: str
    symptoms: tuple[Symptom, ...]
    reason: str
    sources: tuple[str, ...]
    unless: Sequence[str]


class Knowledge(NamedTuple):
    causes: tuple[Known, ...]  # in the order that settles ties
    harmless: tuple[Harmless, ...]

    @property
    def texts(self) -> list[Symptom]:
        """Return every symptom that is worth finding in a long log."""
        of_causes = [text for known in self.causes for text in (*known.symptoms, *known.possible, *known.clues)]
        return of_causes + [text for warning in self.harmless for text in warning.symptoms]


@lru_cache(maxsize=None)
def load_knowledge(matrix_files: tuple[str, ...] = ()) -> Knowledge:
    tables, matrix = read_tables(), load_matrix()
    taken = [*finding_ids(matrix), *(row["id"] for row in tables["cause"] + tables["harmless"])]
    return build_knowledge(tables, with_own_entries(matrix, matrix_files, taken).bad)


def read_tables() -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    with open(DATA_FILE, "rb") as file:
        return tomllib.load(file)


def build_knowledge(tables: Mapping[str, Any], entries: Sequence[BadEntry]) -> Knowledge:
    rows = {row["id"]: Row(**row) for row in tables["cause"]}
    problems = [problem for rule in all_rules() for problem in rule.problems]
    rows.update({problem.id: _with_words(rows[problem.id], problem) for problem in problems if problem.id in rows})
    by_id = {entry.id: entry for entry in entries}
    generic = [haystack(text) for text in tables["generic"]]
    causes = [
        _from_entry(by_id[name], rows.get(name, Row(name)), generic) if name in by_id else _from_row(rows[name])
        for name in {**rows, **by_id}
    ]
    harmless = [
        Harmless(row["id"], _symptoms(row["symptom"]), row["reason"], tuple(row["sources"]), row.get("unless", ()))
        for row in tables["harmless"]
    ]
    return Knowledge(tuple(causes), tuple(harmless))


def _with_words(row: Row, problem: Problem) -> Row:
    fix = "\n".join(filter(None, (problem.fix, problem.log_advice)))
    return row._replace(cause=problem.cause, fix=fix, sources=row.sources or problem.sources)


def _from_row(row: Row) -> Known:
    texts = (_symptoms(row.symptom), _symptoms(row.possible), _symptoms(row.clues))
    return Known(row.id, row.cause, row.fix, tuple(row.sources), *texts, row.broad, None)


def _from_entry(entry: BadEntry, row: Row, generic: Sequence[Haystack]) -> Known:
    own = _symptoms(as_list(entry.symptom), entry.title)
    shared = tuple(text for text in own if any(map(text.is_in, generic)))
    fix = PLACEHOLDER.sub(lambda name: _PLAIN_NAMES.get(name[1], name[1]), entry.fix)
    return Known(
        id=entry.id,
        cause=f"{entry.title}.",
        fix=_pip_install(entry.install) if entry.install else fix,
        sources=tuple(entry.sources),
        symptoms=tuple(text for text in own if text not in shared) + _symptoms(row.symptom),
        possible=shared + _symptoms(row.possible),
        clues=_symptoms(row.clues),
        broad=False,
        entry=entry,
    )


def _pip_install(requirements: Sequence[str]) -> str:
    """Return a pip command for these requirements.

    A log doesn't say which installer or shell its machine has. Double quotes suit them all.
    """
    words = [word if re.fullmatch(r"[\w.=+-]+", word) else f'"{word}"' for word in requirements]
    return " ".join(["pip install", *words])


def _symptoms(texts: Sequence[str], title: str = "") -> tuple[Symptom, ...]:
    return tuple(symptom(text, title) for text in texts)
