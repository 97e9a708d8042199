"""What a log shows about the set-up, and what that says of a matrix entry."""

from __future__ import annotations

import re
from typing import Any, Iterable, Mapping, NamedTuple, Sequence

from preflight.explain.record import Frame
from preflight.matrix.ranges import within
from preflight.matrix.record import BadEntry, Clause

_ALIASES = {"pytorch": "torch"}
_SEPARATOR = r"""(?:==|-|[`'"]?:? {1,40}|(?:[_ `]{1,2}| info: )version['"]?[:=]? ?['"]?)"""
_VERSION = r"v?(\d{1,4}\.\d{1,3}\.\d{1,3})"
_ADVICE = re.compile(r"\b(?:(?:un)?install(?:ing)?|requires?|required|upgrade|use|since|before|until|in|from|to)\b")
_ADVICE_REACH = 30
_OTHER_FACTS = {
    "python": re.compile(r"[/\\][Pp]ython(3)\.?(\d\d?)[/\\]"),
    "capability": re.compile(r"(?:compute capability among GPUs detected: |CUDA capability sm_)(\d\d?)\.?(\d)\b"),
}
_CUSTOM_CODE_TRAITS = ("-code", "labels-not-moved", "nested-head")
_LIBRARY_FRAME = re.compile(r"(?:site|dist)-packages/(\w+)/")
_BUILT_IN_MODEL = re.compile(r"transformers/models/(?!auto/)\w+/modeling_")


class Evidence(NamedTuple):
    support: tuple[str, ...] = ()
    objections: tuple[str, ...] = ()


def versions_in(text: str, entries: Iterable[BadEntry]) -> dict[str, str]:
    """Return the versions that the log shows, for the packages that the entries name.

    One that the log shows in two versions stays unknown.
    """
    packages = {name for entry in entries for clause in _clauses(entry) for name in clause.get("packages", ())}
    names = "|".join(re.escape(name).replace(r"\-", "[-_]") for name in sorted({*packages, *_ALIASES}))
    lowered = text.lower()
    seen: dict[str, set[str]] = {}
    for found in re.finditer(rf"(?<![\w-])({names}){_SEPARATOR}{_VERSION}", lowered):
        lead = lowered[max(found.start() - _ADVICE_REACH, 0) : found.start()].rpartition("\n")[2]
        if not _ADVICE.search(lead):
            seen.setdefault(_ALIASES.get(found[1], found[1].replace("_", "-")), set()).add(found[2])
    for name, pattern in _OTHER_FACTS.items():
        seen[name] = {".".join(parts) for parts in pattern.findall(text)}
    return {name: versions.pop() for name, versions in sorted(seen.items()) if len(versions) == 1}


def evidence_for(entry: BadEntry, versions: Mapping[str, str], frames: Sequence[Frame]) -> Evidence:
    by_versions = [_by_versions(clause, versions) for clause in _clauses(entry)]
    required, *alternatives = by_versions
    best = min(alternatives, key=lambda one: (len(one.objections), -len(one.support)), default=Evidence())
    parts = (required, best, _by_frames(entry, frames))
    return Evidence(
        support=tuple(dict.fromkeys(text for part in parts for text in part.support)),
        objections=tuple(dict.fromkeys(text for part in parts for text in part.objections)),
    )


def _clauses(entry: BadEntry) -> list[Clause]:
    return [entry.when, *entry.any]


def _by_versions(clause: Clause, versions: Mapping[str, str]) -> Evidence:
    wanted: dict[str, Any] = {name: clause[name] for name in _OTHER_FACTS if name in clause}
    wanted.update(clause.get("packages", {}))
    holds = {f"{name} {versions[name]}": within(versions[name], wanted[name]) for name in wanted if name in versions}
    return Evidence(
        support=tuple(f"the log shows {fact}" for fact in holds if holds[fact]),
        objections=tuple(f"but the log shows {fact}" for fact in holds if not holds[fact]),
    )


def _by_frames(entry: BadEntry, frames: Sequence[Frame]) -> Evidence:
    paths = [frame.path for frame in frames]
    if _is_about_custom_code(entry):
        if any("transformers_modules/" in path for path in paths):
            return Evidence(support=("the traceback runs through the model's own code",))
        if any(map(_BUILT_IN_MODEL.search, paths)):
            return Evidence(objections=("but the model is built into transformers",))
        return Evidence()
    library = _LIBRARY_FRAME.search(paths[-1]) if paths else None
    subject = entry.library or next(iter(entry.when.get("packages", ())), "")
    if library and library[1] == subject.replace("-", "_"):
        return Evidence(support=(f"it was raised in {subject}",))
    return Evidence()


def _is_about_custom_code(entry: BadEntry) -> bool:
    trait = str(entry.when.get("trait", ""))
    return entry.when.get("checkpoint") == "vendor" or any(part in trait for part in _CUSTOM_CODE_TRAITS)
