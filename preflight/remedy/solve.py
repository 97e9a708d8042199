"""Finding one change of versions for all findings, and proving it by judging the changed machine."""

from __future__ import annotations

import re
from typing import Callable, Mapping, NamedTuple, Sequence

from preflight.base.findings import Finding
from preflight.base.versions import Release, dotted
from preflight.libraries.facts import releases
from preflight.machine.packages import build_in_version, presence
from preflight.machine.record import Machine
from preflight.matrix.platform import torch_build_for
from preflight.matrix.trainer_ranges import framework_of
from preflight.remedy.constraints import SearchScope, constraints_for, wanted_requirements
from preflight.remedy.search import Versions, solve
from preflight.rules.facts import Facts

Rejudge = Callable[[Machine], Sequence[Finding]]

_MOST_ROUNDS = 6
_BUILT_WITH_TORCH = ("torchvision", "torchaudio")  # they come from torch's index, in the same build
_SCOPES = (
    SearchScope(clears_warnings=True, moves_torch=False, checks_unused_packages=True),
    SearchScope(clears_warnings=False, moves_torch=False, checks_unused_packages=True),
    SearchScope(clears_warnings=True, moves_torch=True, checks_unused_packages=True),
    SearchScope(clears_warnings=False, moves_torch=False, checks_unused_packages=False),
    SearchScope(clears_warnings=False, moves_torch=True, checks_unused_packages=False),
    SearchScope(clears_warnings=False, moves_torch=False, checks_unused_packages=False, upgrades_trainer=True),
    SearchScope(clears_warnings=False, moves_torch=True, checks_unused_packages=False, upgrades_trainer=True),
)


class Remedy(NamedTuple):
    specifiers: Mapping[str, str]  # by package; "" for any version
    fixed_ids: Sequence[str]


def find_remedy(facts: Facts, findings: Sequence[Finding], rejudge: Rejudge) -> Remedy | None:
    """The version changes that fix the findings, or None where there are none.

    A machine without torch is offered a whole known-good set instead.
    """
    if presence(facts.machine, "torch") is False:
        return None
    for scope in _SCOPES:
        targets = _targets(findings, scope)
        if scope.upgrades_trainer and framework_of(facts.setup) is None:
            break
        if targets and (remedy := _attempt(facts, findings, targets, scope, rejudge)):
            return remedy
    return None


def changed_machine(machine: Machine, specifiers: Mapping[str, str]) -> Machine:
    versions = {name: wanted[2:] if wanted.startswith("==") else "" for name, wanted in specifiers.items()}
    return machine._replace(
        packages={**machine.packages, **versions},
        torch_build=build_in_version(versions["torch"]) if "torch" in versions else machine.torch_build,
        bitsandbytes_binaries=None if "bitsandbytes" in versions else machine.bitsandbytes_binaries,
        unmet_requirements=None,
    )


def _targets(findings: Sequence[Finding], scope: SearchScope) -> list[Finding]:
    severities = ("error", "warning") if scope.clears_warnings else ("error",)
    return [finding for finding in findings if finding.wants and finding.severity in severities]


def _attempt(
    facts: Facts, before: Sequence[Finding], targets: list[Finding], scope: SearchScope, rejudge: Rejudge
) -> Remedy | None:
    """A remedy within one scope, or None.

    The search knows only the matrix and what packages declare, so each result is judged by all the rules, and the
    search is repeated with what they find.
    """
    fixed_ids = [finding.id for finding in targets]
    old_errors = {finding.id for finding in before if finding.severity == "error"}
    failed: set[tuple[str, Release]] = set()
    for _ in range(_MOST_ROUNDS):
        # A package whose releases we don't know is installed just as the finding asks.
        as_asked = {each.package: each.specifier for each in wanted_requirements(targets) if not releases(each.package)}
        start = facts._replace(machine=changed_machine(facts.machine, as_asked))
        changes = solve(constraints_for(start, targets, scope, failed))
        if changes is None or not (changes or as_asked):
            return None
        specifiers = {**_pins(facts, changes), **as_asked}
        after = rejudge(changed_machine(facts.machine, specifiers))
        left = _targets(after, scope)
        broken = [finding for finding in after if finding.severity == "error" and finding.id not in old_errors]
        if not left and not broken:
            return Remedy(specifiers, fixed_ids)
        new_targets = [finding for finding in left if finding not in targets]
        targets = targets + new_targets
        if not new_targets:
            blamed = {each.package for each in wanted_requirements(left)}.intersection(changes) or changes
            failed.update((package, changes[package]) for package in blamed)
    return None


def _pins(facts: Facts, changes: Versions) -> dict[str, str]:
    """The specifier for each changed package. torchvision and torchaudio move with torch, even to another build."""
    installed = facts.machine.packages
    pins = {package: f"=={dotted(version)}" for package, version in sorted(changes.items())}
    tag = installed.get("torch", "").partition("+")[2]
    if "torch" in changes:
        tag = torch_build_for(facts.matrix, facts.setup, changes["torch"]) or ""
        kept = {name: f"=={installed[name].partition('+')[0]}" for name in _BUILT_WITH_TORCH if installed.get(name)}
        pins = {"torch": "", **kept, **pins}
    build = f"+{tag}" if re.fullmatch(r"cu\d+|cpu", tag) else ""
    return {name: pin + build if name in ("torch", *_BUILT_WITH_TORCH) else pin for name, pin in pins.items()}
