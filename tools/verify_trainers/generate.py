"""Makes a stack's commands from a seed: its bases, hand-written mutations of them, and drawn ones."""

from __future__ import annotations

import hashlib
import json
import random
from pathlib import Path
from typing import Container, Iterator, Mapping, Sequence

from tools.verify_trainers.commands import write_command
from tools.verify_trainers.drawn import KINDS, Pool
from tools.verify_trainers.mutations import Mutation, is_setting, read_trainer
from tools.verify_trainers.options import Declared, declared
from tools.verify_trainers.rows import Row
from tools.verify_trainers.stacks import STACKS, Stack

MOST_DRAWS = 20_000  # a kind may have fewer mutations than were asked for, or none


class Generator:
    def __init__(self, stack: Stack, seed: int) -> None:
        self.stack, self.seed = stack, seed
        self.trainer = read_trainer(stack.trainer)

    def bases(self) -> Iterator[Row]:
        """Every base as it is, in each style that needs no mutation."""
        for base in self.trainer.bases:
            for style in self.trainer.styles:
                if style != "mixed":
                    yield self.case("base", {"_on": base, "_style": style})

    def drawn(self, everyone: Mapping[str, Declared], kinds: Sequence[str]) -> Iterator[Row]:
        """Drawn rows, with repeats. `everyone` holds what each stack declares, this one included."""
        rng = random.Random(f"{self.seed} {self.stack.name}")
        own = everyone[self.stack.name]
        others = [STACKS[name] for name in everyone if name != self.stack.name]
        releases = [everyone[other.name] for other in others if other.trainer == self.stack.trainer]
        trainers = [everyone[other.name] for other in others if other.trainer != self.stack.trainer]
        bases = list(self.trainer.bases)
        for _ in range(MOST_DRAWS):
            base = bases[0] if rng.random() < 0.4 else rng.choice(bases)
            foreign = {
                "task": own.of_all_bases(),
                "release": rng.choice(releases).options[base] if releases else {},
                "trainer": rng.choice(trainers).of_all_bases() if trainers else {},
            }
            settings = {**self.trainer.common, **self.trainer.bases[base]}
            pool = Pool(rng, settings, own.options[base], own.registries, foreign)
            (kind,) = rng.choices(kinds, [KINDS[kind][1] for kind in kinds])
            if mutation := KINDS[kind][0](pool):
                yield self.case(kind, {**mutation, "_on": base})

    def case(self, kind: str, mutation: Mutation) -> Row:
        """A row with no outcome yet. Its id follows from its content, so a command is never run twice."""
        rng = random.Random(f"{self.seed} {self.stack.name} {mutation}")  # a new mutation changes no other row
        base = rng.choice(_as_list(mutation.get("_on", next(iter(self.trainer.bases)))))
        style = rng.choice(_as_list(mutation.get("_style", self.trainer.styles)))
        written = write_command(self.stack, self.trainer, base, mutation, style)
        digest = hashlib.sha256(json.dumps(written).encode()).hexdigest()[:8]
        keys = [*filter(is_setting, mutation), *mutation.get("_drop", ())]
        name = "-".join([self.stack.name, base, *keys[:1], digest])
        return {"id": name, "trainer": self.stack.trainer, "stack": self.stack.name, "kind": kind, **written}


def generate(
    envs: Path,
    stack: Stack,
    seed: int,
    written: Sequence[tuple[str, Mutation]],
    drawn: int,
    known: Container[str] = (),
    kinds: Sequence[str] = tuple(KINDS),
) -> list[Row]:
    """The bases, the written mutations and so many drawn ones, less those whose digest is known."""
    generator = Generator(stack, seed)
    fixed = [*generator.bases(), *(generator.case(kind, mutation) for kind, mutation in written)]
    cases = {digest_of(case): case for case in fixed if digest_of(case) not in known}
    wanted = len(cases) + drawn
    made = [each for each in STACKS.values() if each == stack or (envs / each.name).exists()]
    for case in generator.drawn({each.name: declared(envs, each) for each in made}, kinds):
        if len(cases) == wanted:
            break
        if digest_of(case) not in known:
            cases.setdefault(digest_of(case), case)
    return list(cases.values())


def digest_of(row: Row) -> str:
    """What is equal for two rows with the same stack, command and files."""
    return f"{row['stack']} {row['id'].rpartition('-')[2]}"


def _as_list(value: str | Sequence[str]) -> Sequence[str]:
    return [value] if isinstance(value, str) else value
