"""The constraints of the version search, built from findings and the matrix."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Collection, Iterator, Mapping, NamedTuple, Sequence

from preflight.base.findings import Finding
from preflight.base.versions import Release, dotted, release
from preflight.libraries.facts import releases, requirements, requires_python
from preflight.machine.packages import normalized
from preflight.matrix.conditions import Truth
from preflight.matrix.match import clause_truth
from preflight.matrix.platform import torch_build_for
from preflight.matrix.ranges import in_range
from preflight.matrix.record import BadEntry, Clause
from preflight.matrix.trainer_ranges import checked_ranges, framework_of, newest_release
from preflight.remedy.search import Constraints, Incompatibility, Ranges
from preflight.rules.facts import Facts

_PLAIN_RANGE = r"(?:(?:[<>]=?|[=!]=)\d+(?:\.\d+){0,3}(?:,|$))+"


class Requirement(NamedTuple):
    package: str
    specifier: str

    @property
    def pin(self) -> str:
        """The one version that it names, if it names one."""
        is_exact = re.fullmatch(r"==[\w.+]+", self.specifier)
        return self.specifier[2:] if is_exact else ""


class SearchScope(NamedTuple):
    """What a solution must fix, and which packages it may change."""

    clears_warnings: bool
    moves_torch: bool
    checks_unused_packages: bool  # also respects the requirements of packages that the job doesn't import
    upgrades_trainer: bool = False


def wanted_requirements(findings: Sequence[Finding]) -> list[Requirement]:
    parts = (re.match(r"([\w.-]+)(.*)", text) for finding in findings for text in finding.wants)
    return [Requirement(normalized(part[1]), part[2].strip()) for part in parts if part]


def constraints_for(
    facts: Facts, targets: Sequence[Finding], scope: SearchScope, failed: Collection[tuple[str, Release]]
) -> Constraints:
    """The constraints for fixing `targets`. `failed` holds versions that were tried and didn't fix them."""
    known = ((name, release(version)) for name, version in facts.machine.packages.items() if releases(name))
    installed = {name: version for name, version in known if version}
    declaring = [
        name for name in sorted(installed) if scope.checks_unused_packages or facts.setup.import_of(name) != "none"
    ]
    incompatibilities = _incompatibilities(facts, {finding.id for finding in targets}, installed, scope)

    checked = checked_ranges(facts.setup)
    must_change, limits, unmet = [], [], []
    for finding in targets:
        if any(each.holds(installed) for each in incompatibilities.get(finding.id, ())):
            continue  # its wants are only a suggestion
        for package, specifier in (each for each in wanted_requirements([finding]) if releases(each.package)):
            if _is_unmet(package, specifier, installed) or checked.get(package) == specifier:
                unmet.append(package)
            elif re.fullmatch(_PLAIN_RANGE, specifier) and not Requirement(package, specifier).pin:
                limits.append((package, specifier))
            else:
                must_change.append(package)

    pins = {each.package: each.pin for each in reversed(wanted_requirements(targets)) if each.pin}
    framework, wanted = framework_of(facts.setup), {*dict(limits), *must_change}
    if not scope.upgrades_trainer and framework not in wanted:
        limits += checked.items()

    @lru_cache(maxsize=None)
    def candidates(package: str) -> list[Release]:
        if package == "torch" and not scope.moves_torch:
            return []
        offered = _by_preference(package, installed.get(package), pins.get(package, ""))
        if package == framework and package not in installed:
            offered = [
                each for each in offered if dotted(each) == (pins.get(package) or newest_release(facts.setup, package))
            ]
        elif package == framework and package not in wanted:
            # An older one may lack the job's keys, and so a trainer only moves up, and only where nothing else helps.
            offered = [each for each in offered if scope.upgrades_trainer and each > installed[package]]
        return [version for version in offered if (package, version) not in failed and _runs(facts, package, version)]

    combined = [each for group in incompatibilities.values() for each in group]
    return Constraints(installed, candidates, combined, must_change, limits, [*declaring, *must_change], unmet)


def _is_unmet(package: str, specifier: str, installed: Mapping[str, Release]) -> bool:
    """Whether this is what another installed package declares. Then either of the two may move."""
    declared = (requirements(name, version).get(package) for name, version in installed.items())
    return package in installed and any(
        allowed and set(allowed.split(",")) == set(specifier.split(",")) and not in_range(installed[package], allowed)
        for allowed in declared
    )


def _incompatibilities(
    facts: Facts, targets: Collection[str], installed: Mapping[str, Release], scope: SearchScope
) -> dict[str, list[Incompatibility]]:
    """The versions that fail together, by matrix entry.

    An entry that already matches is left out, unless it is one of the targets.
    """
    by_entry = {}
    for entry in facts.matrix.bad:
        if entry.is_about_versions and (entry.id in targets or _matters(facts, entry, scope)):
            least = Truth.SOME_REVISIONS if scope.clears_warnings or entry.id in targets else Truth.GUESSED
            incompatibilities = list(_incompatibilities_of(facts, entry, least))
            if entry.id in targets or not any(each.holds(installed) for each in incompatibilities):
                by_entry[entry.id] = incompatibilities
    return by_entry


def _matters(facts: Facts, entry: BadEntry, scope: SearchScope) -> bool:
    if scope.clears_warnings:
        return entry.severity != "info"
    return entry.severity == "error" and (not entry.library or facts.setup.import_of(entry.library) != "none")


def _incompatibilities_of(facts: Facts, entry: BadEntry, least: Truth) -> Iterator[Incompatibility]:
    exceptions = [_movable_ranges(facts, [clause], Truth.GUESSED) for clause in entry.unless]
    for alternative in entry.any or ({},):
        if ranges := _movable_ranges(facts, [entry.when, alternative], least):
            yield Incompatibility(ranges, [exception for exception in exceptions if exception is not None])


def _movable_ranges(facts: Facts, clauses: Sequence[Clause], least: Truth) -> Ranges | None:
    """What the clauses ask of the packages that can move, or None where something else in them doesn't hold."""
    ranges = []
    for clause in clauses:
        packages = clause.get("packages", {})
        ranges += [(name, span) for name, span in packages.items() if releases(name)]
        settled = {name: wanted for name, wanted in clause.items() if name != "packages"}
        if fixed := {name: span for name, span in packages.items() if not releases(name)}:
            settled["packages"] = fixed
        if clause_truth(settled, facts.setup) < least:
            return None
    return ranges


def _by_preference(package: str, installed: Release | None, pin: str) -> list[Release]:
    """The versions to try, best first.

    The order is the suggested version, the last patch of each series from the nearest outwards, then other patches.
    """
    known = releases(package)
    series = list(dict.fromkeys(version[:2] for version in known))
    last_patches = {version[:2]: version for version in known}
    here = sum(each < installed[:2] for each in series) if installed else len(series)

    def distance(version: Release) -> tuple[bool, int, Release]:
        newest_first = tuple(-number for number in version)
        return version != last_patches[version[:2]], abs(series.index(version[:2]) - here), newest_first

    suggested = release(pin)
    is_other_build = "+" in pin
    first = [suggested] if suggested and (suggested != installed or is_other_build) else []
    return first + sorted((version for version in known if version not in (installed, suggested)), key=distance)


def _runs(facts: Facts, package: str, version: Release) -> bool:
    python, allowed = facts.machine.python, requires_python(package, version)
    if python and allowed and not in_range(python, allowed):
        return False
    return package != "torch" or torch_build_for(facts.matrix, facts.setup, version) is not None
