"""Whether a command's words have the form that its parser reads."""

from __future__ import annotations

from typing import Iterator

from preflight.job.invocation import CONFIG_WORD, STRAY_WORD, Option, Refusal
from preflight.libraries.parsers.record import Field
from preflight.trainers.parsing.subject import Subject
from preflight.trainers.parsing.values import takes_many

_CONFIG_FLAG = "--config"


def word_refusals(subject: Subject) -> Iterator[Refusal]:
    dialect, options = subject.dialect, subject.start.invocation.options
    unless = "the job relies on what is ignored there" if dialect.ignores_flags else ""
    outcome = "ignores" if dialect.ignores_flags else "refuses"
    spellings = [option.spelling for option in options]

    is_first = spellings[:1] == [CONFIG_WORD]
    form = "CONFIG" if is_first else f"{_CONFIG_FLAG} CONFIG" if _CONFIG_FLAG in spellings else ""
    if subject.start.invocation.file and options and dialect.config_form not in ("", form):
        right = dialect.config_form.replace("CONFIG", subject.start.invocation.file)
        message = f"{subject.title} doesn't read a config that is named in this way."
        yield subject.refusal("key", "config", message, f"Start the command with `{subject.command} {right}`.")
        return

    for option in misplaced_options(subject):
        name = option.spelling.rstrip("=")
        if dialect.words == "nothing":
            problem, fix = "nothing may follow the config", f"Set {option.key} in {subject.start.invocation.file}."
        elif dialect.words == "overrides":
            problem, fix = "after a config it takes only key=value", f"Write {option.key}=VALUE."
        else:
            flag = option.key.replace("_", "-") if dialect.words == "click" else option.key
            problem, fix = "here it takes only flags", f"Write --{flag} VALUE."
        message = f"{subject.title} {outcome} {name} in the command: {problem}."
        yield subject.refusal("key", option.key, message, fix, unless=unless)

    if STRAY_WORD in spellings and not subject.start.invocation.is_open and not unless:
        before = options[spellings.index(STRAY_WORD) - 1] if spellings[0] != STRAY_WORD else None
        after = f" after {before.spelling}" if before and before.key else ""
        message = f"The command has a word{after} that belongs to no key, and {subject.title} refuses it."
        yield subject.refusal("key", "", message, "Delete it. Look for a space after a backslash, or for lost quotes.")


def misplaced_options(subject: Subject) -> Iterator[Option]:
    """Yield the options that are flags where the parser wants `key=value`, or the other way round."""
    words, takes_more = subject.dialect.words, False
    for option in subject.start.invocation.options:
        is_override = option.spelling.endswith("=")
        if option.key and not is_override:
            takes_more = any(takes_many(fields.get(option.key, Field(option.key))) for fields in subject.fields)
        if not option.key or option.spelling == _CONFIG_FLAG or (is_override and takes_more and words == "argparse"):
            continue
        if words == "nothing" or is_override != (words == "overrides"):
            yield option
