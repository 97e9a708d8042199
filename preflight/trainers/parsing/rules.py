"""All that a trainer's parser refuses, and what the other stages ask of it."""

from __future__ import annotations

from typing import Iterator

from preflight.job.invocation import Refusal
from preflight.trainers.parsing.keys import is_ignored, key_refusals, unknown_keys
from preflight.trainers.parsing.settings import value_refusals
from preflight.trainers.parsing.subject import subject_of
from preflight.trainers.parsing.words import word_refusals
from preflight.trainers.start import Start


def parser_refusals(start: Start) -> Iterator[Refusal]:
    if subject := subject_of(start):
        yield from word_refusals(subject)
        yield from key_refusals(subject)
        yield from value_refusals(subject)


def tolerated_keys(start: Start) -> set[str]:
    """Return the job's keys at which the parser doesn't stop: it takes them, or passes over them."""
    subject = subject_of(start)
    if subject is None or subject.has_unread_fields or not subject.schema.has_versions:
        return set()
    refused = {given.key for given in unknown_keys(subject) if not is_ignored(subject, given)}
    return {given.key for given in subject.given} - refused
