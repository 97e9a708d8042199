"""The start that is being judged, with its parser: what the checks of keys and of values both ask."""

from __future__ import annotations

from typing import Mapping, NamedTuple

from preflight.job.invocation import Kind, Option, Refusal
from preflight.job.record import COMMAND
from preflight.libraries.parsers.record import UNKNOWN_CLASS, Field
from preflight.trainers.parsing.schema import Schema, Stack, schema_on
from preflight.trainers.parsing.spec import Dialect, Parser, parser_of
from preflight.trainers.start import Start, UnknownValueError


class Given(NamedTuple):
    """A key, and the option that gives it. A key of the config has none."""

    key: str
    option: Option | None = None

    @property
    def spelling(self) -> str:
        return self.option.spelling.rstrip("=") if self.option else self.key


class Subject(NamedTuple):
    start: Start
    parser: Parser
    schema: Schema
    dialect: Dialect
    fields: tuple[Mapping[str, Field], ...]  # one for each of the schema's stacks

    @property
    def stack(self) -> Stack:
        """Return the stack that advice is drawn from."""
        return self.schema.stacks[-1]

    @property
    def command(self) -> str:
        return self.start.invocation.program

    @property
    def title(self) -> str:
        trainer = self.start.job.trainer_spec
        return f"{trainer.title} {self.start.machine.packages.get(trainer.package, '')}".strip()

    @property
    def names(self) -> set[str]:
        fields = [field for each in self.fields for field in each.values()]
        return {name for field in fields for name in (field.name, *field.listed("alias"))}

    @property
    def has_unread_fields(self) -> bool:
        return any(UNKNOWN_CLASS in fields for fields in self.fields)

    @property
    def given(self) -> list[Given]:
        """Return the config's keys that the command leaves as they are, then the command's own."""
        invocation = self.start.invocation
        options = {option.key: option for option in invocation.options if option.key}
        in_file = [key for key in invocation.keys if key not in options and key not in invocation.typed]
        return [*map(Given, in_file), *(Given(key, option) for key, option in options.items())]

    def is_flag(self, given: Given) -> bool:
        """Return whether argparse gets this key as a flag."""
        return self.dialect.words == "argparse" if given.option else self.dialect.conversion == "flags"

    def place(self, given: Given) -> str:
        return f"{given.spelling} in {COMMAND if given.option else self.start.invocation.file}"

    def refusal(
        self, kind: Kind, key: str, message: str, fix: str, *, is_slip: bool = False, unless: str = ""
    ) -> Refusal:
        """Return the refusal. Where releases stand in for the installed one, only a slip of the hand is certain."""
        if self.schema.unlisted and not is_slip and not unless:
            unless = f"{self.schema.unlisted[0]} parses as the releases nearest to it do"
        return Refusal(kind, message, fix, fails_if=unless, key=key)


def subject_of(start: Start) -> Subject | None:
    """Return the start with its parser, or None where that is unknown."""
    trainer, program = start.job.trainer_spec, start.invocation.program
    parser = parser_of(trainer) if start.invocation.keys else None
    schema = parser and schema_on(start.machine, (trainer.package, *parser.builds_on))
    if parser is None or schema is None:
        return None
    schema = schema._replace(stacks=tuple(stack for stack in schema.stacks if not program or program in stack.commands))
    try:
        dialect = parser.dialect(start, schema) if schema.stacks else None
    except UnknownValueError:
        return None
    fields = tuple(stack.fields(program) if program else _of_any_command(stack) for stack in schema.stacks)
    return Subject(start, parser, schema, dialect, fields) if dialect and all(fields) else None


def _of_any_command(stack: Stack) -> Mapping[str, Field]:
    """Return the fields for a config whose command is unknown. One on which the commands differ takes any value."""
    fields: dict[str, Field] = {}
    for command in stack.commands:
        for name, field in stack.fields(command).items():
            fields[name] = field if fields.get(name, field) == field else Field(name)
    return fields
