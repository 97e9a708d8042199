"""Ranking the causes whose symptoms a log shows."""

from __future__ import annotations

from enum import IntEnum
from typing import Iterable, Mapping, NamedTuple, Sequence

from preflight.explain.knowledge import Knowledge, Known
from preflight.explain.record import Cause, Confidence, Crash, Error, Explanation, Frame, HarmlessWarning
from preflight.explain.revealed import Evidence, evidence_for, versions_in
from preflight.explain.root import find_crash
from preflight.explain.streams import split_streams
from preflight.explain.symptoms import Haystack, Symptom, haystack

MOST_CAUSES = 4


class _Match(IntEnum):
    ELSEWHERE = 1  # its symptom is in the log, but isn't the error
    GENERIC = 2  # the error is one that many faults share
    BROAD = 3  # the error is of a kind, such as any failed import
    SPECIFIC = 4
    WARNED = 5  # the error is a generic one, and the cause's own symptom is in the log too


class _LogFacts(NamedTuple):
    log: Haystack
    errors: Sequence[Haystack]  # the root first; the whole log where there is no error
    frames: Sequence[Frame]
    versions: Mapping[str, str]


class _Closeness(NamedTuple):
    to_root: int = 0  # 0 in the root error, and lower in those chained to it
    is_exact: bool = False  # the numbers and names are the symptom's own
    length: int = 0


class _Candidate(NamedTuple):
    known: Known
    match: _Match
    evidence: Evidence
    closeness: _Closeness

    @property
    def strength(self) -> tuple[int, ...]:
        """Return the key by which causes are ranked.

        Among equals a row of symptoms.toml, which is the general fault, beats an entry, which is one case of it.
        """
        to_root, is_exact, length = self.closeness
        support, objections = self.evidence
        is_exact = is_exact and self.match is _Match.SPECIFIC
        is_general = self.match is _Match.SPECIFIC and self.known.entry is None
        return (not objections, self.match, to_root, is_exact, len(support), length, is_general)


def explain_log(log: str, knowledge: Knowledge) -> Explanation:
    streams = split_streams(log)
    text = "\n".join(stream.text for stream in streams)
    crash = find_crash(streams)
    facts = _log_facts(text, crash, knowledge)
    candidates = _ranked(filter(None, (_candidate(known, facts) for known in knowledge.causes)))
    causes = tuple(_cause(candidate, candidates) for candidate in candidates[:MOST_CAUSES])
    is_explained = any(candidate.match > _Match.ELSEWHERE for candidate in candidates)
    harmless = _harmless(knowledge, facts, {cause.id for cause in causes})
    return Explanation("explained" if is_explained else "unknown", crash, causes, harmless, facts.versions)


def _log_facts(text: str, crash: Crash | None, knowledge: Knowledge) -> _LogFacts:
    log = haystack(text)
    versions = versions_in(text, [known.entry for known in knowledge.causes if known.entry])
    if crash is None:
        return _LogFacts(log, [log], (), versions)
    errors = [haystack(_searched_text(error)) for error in (crash.root, *reversed(crash.chained))]
    return _LogFacts(log, errors, crash.root.frames, versions)


def _searched_text(error: Error) -> str:
    """Return what symptoms are sought in. A bare KeyError means something only with the file that raised it."""
    if error.is_signal:  # its message is ours, and not the log's
        return f"<{error.type}>"
    return " ".join([error.text, *(frame.path.rpartition("/")[2] for frame in error.frames[-1:])])


def _candidate(known: Known, facts: _LogFacts) -> _Candidate | None:
    own, generic = _nearest(known.symptoms, facts.errors), _nearest(known.possible, facts.errors)
    elsewhere = [] if own or known.broad else _found(known.symptoms, facts.log)
    if own:
        match = _Match.BROAD if known.broad else _Match.SPECIFIC
    elif generic:
        match = _Match.WARNED if elsewhere else _Match.GENERIC
    elif elsewhere:
        match = _Match.ELSEWHERE
    else:
        return None

    support, objections = evidence_for(known.entry, facts.versions, facts.frames) if known.entry else Evidence()
    if objections and match <= _Match.GENERIC:
        return None
    quotes = [f'the log has "{symptom.text}"' for symptom in (*elsewhere[:1], *_found(known.clues, facts.log))]
    return _Candidate(known, match, Evidence((*quotes, *support), objections), own or _Closeness())


def _found(symptoms: Sequence[Symptom], text: Haystack) -> list[Symptom]:
    return [symptom for symptom in symptoms if symptom.is_in(text)]


def _nearest(symptoms: Sequence[Symptom], errors: Sequence[Haystack]) -> _Closeness | None:
    for distance, error in enumerate(errors):
        found = _found(symptoms, error)
        if found:
            return max(_Closeness(-distance, symptom.is_exactly_in(error), symptom.length) for symptom in found)
    return None


def _ranked(candidates: Iterable[_Candidate]) -> list[_Candidate]:
    ranked = sorted(candidates, key=lambda candidate: candidate.strength, reverse=True)
    if ranked and ranked[0].match >= _Match.SPECIFIC:
        return [candidate for candidate in ranked if not (candidate.known.broad or _lacks_evidence(candidate))]
    return ranked


def _lacks_evidence(candidate: _Candidate) -> bool:
    """Return whether it is a matrix entry that matches only a generic error, with no evidence and no clues."""
    known = candidate.known
    return candidate.match is _Match.GENERIC and bool(known.entry) and not (candidate.evidence.support or known.clues)


def _cause(candidate: _Candidate, candidates: Sequence[_Candidate]) -> Cause:
    known, (support, objections) = candidate.known, candidate.evidence
    stands_out = all(candidate.strength > other.strength for other in candidates if other is not candidate)
    is_likely = stands_out and candidate.match >= _Match.BROAD and not objections
    confidence: Confidence = "likely" if is_likely else "possible"
    return Cause(known.id, confidence, known.cause, known.fix, (*support, *objections), known.sources)


def _harmless(knowledge: Knowledge, facts: _LogFacts, causes: set[str]) -> tuple[HarmlessWarning, ...]:
    warnings = []
    for known in knowledge.harmless:
        found = _found(known.symptoms, facts.log)
        if found and causes.isdisjoint(known.unless):
            warnings.append(HarmlessWarning(known.id, found[0].text, known.reason, known.sources))
    return tuple(warnings)
