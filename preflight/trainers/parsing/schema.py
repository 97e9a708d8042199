"""The fields and names that a machine's trainer takes."""

from __future__ import annotations

from functools import lru_cache
from itertools import product
from typing import Iterator, Mapping, NamedTuple, Sequence

from preflight.libraries.facts import ANY_NAME
from preflight.libraries.parsers import facts
from preflight.libraries.parsers.facts import PackageFacts
from preflight.libraries.parsers.record import (
    BEHAVIOURS,
    COMMANDS,
    FIELDS,
    LINEAGES,
    NAMES,
    UNKNOWN_CLASS,
    Field,
    field_from,
)
from preflight.machine.record import Machine
from preflight.trainers.start import UnknownValueError


class Stack(NamedTuple):
    """One release of a trainer, and one of each package that it builds on."""

    packages: tuple[PackageFacts, ...]  # the trainer's first

    @property
    def commands(self) -> list[str]:
        return sorted(word.partition("=")[0].replace("/", " ") for word in self.packages[0].words(COMMANDS))

    def fields(self, command: str) -> Mapping[str, Field]:
        """Return the command's fields by name. A base that wasn't read adds UNKNOWN_CLASS to the names."""
        return _fields(self, self.packages[0].listed(COMMANDS, command.replace(" ", "/")) or ())

    def section(self, name: str) -> Mapping[str, Field] | None:
        """Return the fields of the class of this name, or None if the facts lack it."""
        package, own_name = self._home_of(name)
        return None if package is None or package.listed(LINEAGES, own_name) is None else _fields(self, (name,))

    def names(self, topic: str) -> frozenset[str] | None:
        """Return the names in an enum or a registry, or None if they are unknown."""
        package, own_name = self._home_of(topic)
        names = package.words(NAMES + own_name) if package else frozenset()
        return names if names and ANY_NAME not in names else None

    def lineage(self, name: str) -> Iterator[Field]:
        """Yield the fields of a class and of its bases, the class's own first."""
        package, own_name = self._home_of(name)
        bases = package and package.listed(LINEAGES, own_name)
        if package is None or bases is None:
            yield Field(UNKNOWN_CLASS)
            return
        home = name[: -len(own_name)]
        for base in bases:
            if base == UNKNOWN_CLASS or ("." in base and home):
                yield Field(UNKNOWN_CLASS)
            elif "." in base:
                yield from self.lineage(base)
            else:
                yield from (field_from(word.replace("@", f"@{home}")) for word in sorted(package.words(FIELDS + base)))

    def _home_of(self, name: str) -> tuple[PackageFacts | None, str]:
        package, _, own_name = name.rpartition(".")
        return next((one for one in self.packages if package in ("", one.package)), None), own_name


class Schema(NamedTuple):
    """The stacks that the machine's may be: exactly one, unless a version is not among the facts."""

    stacks: tuple[Stack, ...]
    unlisted: tuple[str, ...]  # each package and version that the facts lack, and that its neighbours stand in for
    has_versions: bool  # false where a package is absent, or its version is unknown

    def does(self, behaviour: str) -> bool:
        """Return whether the parser does one of the things that only some releases do."""
        answers = {any(behaviour in one.words(BEHAVIOURS) for one in stack.packages) for stack in self.stacks}
        if len(answers) > 1:
            raise UnknownValueError(behaviour)
        return answers.pop()

    def may_do(self, behaviour: str) -> bool:
        return any(behaviour in one.words(BEHAVIOURS) for stack in self.stacks for one in stack.packages)

    def names(self, *topics: str) -> frozenset[str] | None:
        """Return the names that any of the stacks has in these topics, or None if some are unknown."""
        each = [stack.names(topic) for stack in self.stacks for topic in topics]
        return None if None in each else frozenset(name for names in each for name in names or ())


def schema_on(machine: Machine, packages: Sequence[str]) -> Schema | None:
    """Return the schema of the first package's parser, or None if a package is older than the facts."""
    choices, unlisted = [], []
    for package in packages:
        version, code = machine.packages.get(package), machine.parsers.get(package)
        installed = facts.facts_of(package, code) if code and code.version == version else None
        choices.append(
            [installed] if installed else [PackageFacts(package, one) for one in facts.neighbours(package, version)]
        )
        if not installed and version not in facts.versions(package):
            unlisted.append(f"{package} {version or ''}".strip())
    stacks = tuple(map(Stack, product(*choices)))
    return Schema(stacks, tuple(unlisted), all(map(machine.release_of, packages))) if stacks else None


@lru_cache(maxsize=256)
def _fields(stack: Stack, classes: tuple[str, ...]) -> Mapping[str, Field]:
    fields: dict[str, Field] = {}
    for field in (field for name in classes for field in stack.lineage(name)):
        first = fields.setdefault(field.name, field)
        if "required" in first.traits and "required" not in field.traits:  # it may inherit the default
            fields[field.name] = first._replace(traits={k: v for k, v in first.traits.items() if k != "required"})
    return {name: field for name, field in fields.items() if "hidden" not in field.traits}
