"""Where else a key or a name that this parser lacks is at home."""

from __future__ import annotations

from itertools import product
from typing import Callable, Iterator, Sequence

from preflight.libraries.parsers import facts
from preflight.libraries.parsers.facts import PackageFacts
from preflight.libraries.parsers.record import COMMANDS, FIELDS, LINEAGES, NAMES, split_types
from preflight.trainers import all_trainers
from preflight.trainers.parsing.schema import Stack


def other_commands(key: str, stack: Stack) -> list[str]:
    return [command for command in stack.commands if key in stack.fields(command)]


def section_with(key: str, stack: Stack, command: str) -> str | None:
    """Return the command's section that has this key."""
    for name, field in stack.fields(command).items():
        types = (inner for one in field.types for inner in split_types(one.strip("[]")) if inner.startswith("@"))
        if any(key in (stack.section(one[1:]) or ()) for one in types):
            return name
    return None


def other_trainer(key: str, package: str) -> str | None:
    """Return the title of the first other trainer whose table has this key."""
    others = (trainer for _, trainer in all_trainers() if trainer.package != package and trainer.commands)
    return next((trainer.title for trainer in others if any(row.name == key for row in trainer.keys)), None)


def releases_with_key(key: str, stack: Stack, command: str) -> tuple[str, str]:
    """Return the last earlier and the first later release in which the command has this key, each "" if none."""
    trainer = stack.packages[0]
    classes = trainer.listed(COMMANDS, command.replace(" ", "/")) or ()
    own = tuple(FIELDS + base for name in classes for base in trainer.listed(LINEAGES, name) or ())
    # Other commands' classes may have kept it for longer, so the command's own are tried first.
    return _around(stack, (own, (FIELDS,)), f"{key}:", lambda other: key in other.fields(command))


def releases_with_name(name: str, stack: Stack, topic: str) -> tuple[str, str]:
    return _around(stack, [(NAMES + topic.rpartition(".")[2],)], name, lambda other: name in (other.names(topic) or ()))


def _around(
    stack: Stack, searches: Sequence[tuple[str, ...]], word: str, has_it: Callable[[Stack], bool]
) -> tuple[str, str]:
    """Return the nearest releases that have it. Each search tries only the nearest that has the word in its topics."""

    def nearest(step: int) -> Iterator[str]:
        for own, topics in product(stack.packages, searches):
            known, mentions = facts.versions(own.package), facts.versions_mentioning(own.package, topics, word)
            for version in [one for one in known[known.index(own.version) :: step][1:] if one in mentions][:1]:
                other = PackageFacts(own.package, version)
                if has_it(Stack(tuple(other if one is own else one for one in stack.packages))):
                    yield f"{own.package} {version}"

    return next(nearest(-1), ""), next(nearest(1), "")
