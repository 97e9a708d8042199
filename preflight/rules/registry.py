"""Declaring rules. A rule is a small function of the facts, and its docstring is its page in docs/rules.md."""

from __future__ import annotations

from typing import Callable, Iterable, NamedTuple, Sequence, Union

from preflight.base.findings import Finding, Phase, Skip
from preflight.rules.facts import Facts

Check = Callable[[Facts], Iterable[Union[Finding, Skip]]]


class Rule(NamedTuple):
    ids: tuple[str, ...]
    title: str
    check: Check
    applies: Callable[[Facts], bool]
    blocked_by: Sequence[str]
    about_stack: bool
    stops: Phase


RULES: list[Rule] = []


def rule(
    *ids: str,
    title: str,
    applies: Callable[[Facts], bool] = lambda facts: True,
    blocked_by: Sequence[str] = (),
    about_stack: bool = False,
    stops: Phase = "loading",
) -> Callable[[Check], Check]:
    """Register a rule, which passes by yielding nothing.

    ids: every id that its findings may have; the first names the rule when it passes or is skipped.
    title: the healthy state, in a few words.
    applies: where false, the rule neither passes nor is skipped.
    blocked_by: findings, of any rule or matrix entry, whose cause would make this rule's result meaningless.
    about_stack: an error from it makes the installed stack known-bad.
    stops: what its errors stop. Loading includes the imports.
    """

    def register(check: Check) -> Check:
        RULES.append(Rule(ids, title, check, applies, blocked_by, about_stack, stops))
        return check

    return register
