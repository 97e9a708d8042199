"""Whether the parser has each key, and takes it as it is spelled."""

from __future__ import annotations

from typing import Iterator, Mapping

from preflight.base.privacy.secrets import HIDDEN
from preflight.job.invocation import Refusal
from preflight.libraries.parsers.record import Field
from preflight.trainers.parsing import history
from preflight.trainers.parsing.nearest import is_mistyped_key, similar_to, slip_of, synonym_of
from preflight.trainers.parsing.subject import Given, Subject
from preflight.trainers.parsing.words import misplaced_options

_MOST_REFUSED = 12
_CLOSE = 0.9  # the similarity at which a key that is silently ignored is worth a warning


def key_refusals(subject: Subject) -> Iterator[Refusal]:
    misplaced = {option.key for option in misplaced_options(subject)}
    unknown = [given for given in unknown_keys(subject) if given.key not in misplaced and HIDDEN not in given.key]
    for given in unknown[:_MOST_REFUSED]:
        yield from _unknown_key(subject, given)
    yield from _missing_keys(subject)


def unknown_keys(subject: Subject) -> list[Given]:
    if subject.has_unread_fields:
        return []
    names = subject.names
    flags = {flag: name for fields in subject.fields for flag, name in _flags(subject, fields).items()}

    def is_taken(given: Given) -> bool:
        if given.key in (subject.dialect.other_flags if given.option else subject.dialect.other_keys):
            return True
        if subject.is_flag(given):
            return _flag_of(given) in flags or len(_completions(_flag_of(given), flags)) == 1
        if given.option and subject.dialect.words == "click":
            is_dashed = given.spelling.startswith("--") and "_" not in given.spelling
            is_negated = given.key.startswith("no_") and given.key[len("no_") :] in names
            return is_dashed and (given.key.partition(".")[0] in names or is_negated)
        return (given.key.partition(".")[0] if given.option else given.key) in names

    return [given for given in subject.given if not is_taken(given)]


def is_ignored(subject: Subject, given: Given) -> bool:
    return subject.dialect.ignores_flags if given.option else subject.dialect.ignores_keys


def _flags(subject: Subject, fields: Mapping[str, Field]) -> dict[str, str]:
    """Return argparse's flags, each with its name in underscores."""
    names = [name for field in fields.values() for name in (field.name, *field.listed("alias"))]
    names += [f"no_{name}" for name, field in fields.items() if field.traits.get("default") in ("True", "unknown")]
    dashed = {f"--{name.replace('_', '-')}": name for name in names if subject.schema.may_do("dashes")}
    return {**dashed, **{f"--{name}": name for name in (*names, "help")}}


def _flag_of(given: Given) -> str:
    return given.spelling if given.option else f"--{given.key}"


def _completions(start: str, flags: Mapping[str, str]) -> list[str]:
    return sorted({name for flag, name in flags.items() if flag.startswith(start)})


def _unknown_key(subject: Subject, given: Given) -> Iterator[Refusal]:
    key, names, place = given.key.replace("-", "_"), subject.names, subject.place(given)
    slip = key if key in names else slip_of(key, names)
    synonym = None if key in names else synonym_of(key, names)
    home, other_fix = ("", "") if key in names else _home_of(subject, key, has_synonym=bool(synonym))
    is_slip = (key in names or is_mistyped_key(key, names)) and not home and not synonym

    if is_ignored(subject, given):
        right = synonym or slip or (None if home else similar_to(key, names, _CLOSE))
        is_empty = subject.start.invocation.values.get(given.key, True) is None
        if right and not is_empty and not subject.dialect.has_plugins:
            message = f"{subject.title} has no {place}, and would run without it.{home}"
            unless = f"the job relies on {given.spelling}, which is ignored"
            yield subject.refusal("ignored", given.key, message, _rename(subject, given, right), unless=unless)
        return

    completions = _completions(_flag_of(given), _flags(subject, subject.fields[-1])) if subject.is_flag(given) else []
    if len(completions) > 1 and not synonym:
        home, other_fix = f" It is the start of {len(completions)} flags.", f"Write it out, as in --{completions[0]}."
    if key.startswith("no_") and key[len("no_") :] in names:
        other_fix = f"Delete it, and set {key[len('no_') :]} to false."
    right = synonym or (None if other_fix else slip or (None if home else similar_to(key, names)))
    fix = _rename(subject, given, right) if right else other_fix or f"Delete {given.spelling}."
    message = f"{subject.title} doesn't take {place}.{home}"
    if subject.command and not subject.schema.unlisted:
        yield subject.refusal("key", given.key, message, fix)._replace(meant=right or "")
    elif not subject.dialect.is_extended and (is_slip or (subject.schema.has_versions and (home or synonym))):
        unless = "" if subject.command or is_slip else f"{subject.title} itself reads this config"
        yield subject.refusal("key", given.key, message, fix, is_slip=is_slip, unless=unless)


def _home_of(subject: Subject, key: str, *, has_synonym: bool) -> tuple[str, str]:
    """Return a sentence that says where the key does belong, and the fix that follows from that."""
    stack = subject.stack
    command = subject.command or stack.commands[0]
    earlier, later = history.releases_with_key(key, stack, command)
    if later:
        return f" It came with {later}.", f"Delete it, or upgrade to {later} or later."
    if earlier:
        return f" The last release that took it is {earlier}.", ""
    if commands := history.other_commands(key, stack):
        listed = " or ".join(f"`{command}`" for command in commands[:3])
        return f" It belongs to {listed}, not to `{command}`.", f"Delete it, or run {listed}."
    if not has_synonym and (section := history.section_with(key, stack, command)):
        return f" It belongs under {section}.", f"Move it under {section}."
    trainer = history.other_trainer(key, stack.packages[0].package) if has_synonym else None
    return f" That is its name in {trainer}." if trainer else "", ""


def _rename(subject: Subject, given: Given, right: str) -> str:
    if given.option and not given.option.spelling.endswith("="):
        right = f"--{right.replace('_', '-') if subject.dialect.words == 'click' else right}"
    return f"Rename {given.spelling} to {right}."


def _missing_keys(subject: Subject) -> Iterator[Refusal]:
    invocation = subject.start.invocation
    if not subject.command or invocation.is_open or subject.dialect.has_plugins:
        return
    keys = [given.key for given in subject.given]
    refused = [given.key for given in unknown_keys(subject) if not is_ignored(subject, given)]
    for name, field in subject.fields[-1].items():
        is_required = all("required" in fields.get(name, Field(name)).traits for fields in subject.fields)
        is_shortened = subject.dialect.words == "argparse" and any(map(name.startswith, keys))
        if not is_required or is_shortened or not {name, *field.listed("alias")}.isdisjoint(keys):
            continue
        meant = slip_of(name, keys) or synonym_of(name, keys)
        if meant not in refused:  # which has a finding of its own
            fix = f"Rename {meant} to {name}." if meant else f"Add {name} to {invocation.file or 'the command'}."
            message = f"{subject.title} needs {name}, and the job doesn't give it."
            yield subject.refusal("missing", meant or name, message, fix)
