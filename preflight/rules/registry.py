"""Declaring rules. A rule is a small function of the facts, which yields findings of its problems."""

from __future__ import annotations

from typing import Callable, Iterable, Literal, NamedTuple, Sequence, Union

from preflight.base.findings import Finding, Phase, Skip
from preflight.rules.facts import Facts
from preflight.rules.problem import Problem

Check = Callable[[Facts], Iterable[Union[Finding, Skip]]]
Tag = Literal[
    "gpu",  # the driver, and which GPUs the job can see
    "torch-build",  # after an error, torch can't use the GPU
    "stack",  # an error makes the installed versions known-bad
    "arguments",  # what TrainingArguments and the Trainer's constructor refuse
    "trainer",  # what a trainer's own code refuses
    "lora",  # what peft refuses when it adds the adapters
    "gpu-memory",  # whether the whole job fits on the GPU
    "sizes",  # its messages give amounts of memory or disk, which vary between ranks with the same problem
]


class Rule(NamedTuple):
    problems: tuple[Problem, ...]
    title: str
    check: Check
    applies: Callable[[Facts], bool]
    blocked_by: Sequence[str]
    tags: frozenset[Tag]
    stops: Phase

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(problem.id for problem in self.problems)

    def results(self, facts: Facts) -> Iterable[Finding | Skip]:
        return self.check(facts) if self.applies(facts) else ()


RULES: list[Rule] = []  # in import order, so read it through `index.all_rules`


def rule(
    *problems: Problem,
    title: str,
    applies: Callable[[Facts], bool] = lambda facts: True,
    blocked_by: Sequence[str] = (),
    tags: Sequence[Tag] = (),
    stops: Phase = "loading",
) -> Callable[[Check], Check]:
    """Register a rule, which passes by yielding nothing. Its docstring says in docs/rules.md how severe a finding is.

    problems: all that it may find; the first names the rule when it passes or is skipped.
    title: the healthy state, in a few words.
    applies: where false, the rule neither passes nor is skipped.
    blocked_by: findings, of any rule or matrix entry, whose cause would make this rule's result meaningless.
    tags: the groups in which other code selects it, with `index.ids_tagged`.
    stops: what its errors stop. Loading includes the imports.
    """

    def register(check: Check) -> Check:
        RULES.append(Rule(problems, title, check, applies, blocked_by, frozenset(tags), stops))
        return check

    return register
