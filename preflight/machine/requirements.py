"""Declared requirements that the installed training stack does not meet."""

from __future__ import annotations

from typing import TYPE_CHECKING, Mapping

from preflight.base.cache import cached
from preflight.base.libraries import libraries_with
from preflight.machine.distributions import Distribution, declared_requirements
from preflight.machine.packages import normalized
from preflight.machine.record import UnmetRequirement

if TYPE_CHECKING:
    from packaging.requirements import Requirement

TRAINING_STACK = sorted(libraries_with("trains"))


def unmet_requirements(
    installed: Mapping[str, Distribution], markers: Mapping[str, str]
) -> tuple[UnmetRequirement, ...]:
    rows = cached("requirements", [installed, markers], lambda: _find_unmet(installed, markers))
    return tuple(UnmetRequirement(*row) for row in rows)


def _find_unmet(installed: Mapping[str, Distribution], markers: Mapping[str, str]) -> list[UnmetRequirement]:
    unmet = []
    reached = [name for name in TRAINING_STACK if name in installed]
    for package in reached:  # grows as requirements are followed
        for requirement in _requirements(installed[package], markers):
            needs = normalized(requirement.name)
            if needs not in installed:
                unmet.append(UnmetRequirement(package, needs, str(requirement.specifier), None))
                continue
            if not _allows(requirement, installed[needs].version):
                unmet.append(UnmetRequirement(package, needs, str(requirement.specifier), installed[needs].version))
            if needs not in reached:
                reached.append(needs)
    return list(dict.fromkeys(unmet))


def _requirements(distribution: Distribution, markers: Mapping[str, str]) -> list[Requirement]:
    from packaging.requirements import Requirement

    applicable = []
    for line in declared_requirements(distribution):
        if "extra ==" in line and " or extra" not in line:  # most lines, and parsing them is the slow part
            continue
        try:
            requirement = Requirement(line)
            if requirement.marker is None or requirement.marker.evaluate({**markers, "extra": ""}):
                applicable.append(requirement)
        except ValueError:  # old packages declare things like ">=1.4.*" that today's rules give no meaning
            continue
    return applicable


def _allows(requirement: Requirement, installed: str) -> bool:
    from packaging.version import InvalidVersion, Version

    try:
        version = Version(installed)
    except InvalidVersion:
        return True
    # A build from source, 4.45.0.dev0 or 2.1.0a0, counts as the release that it leads to.
    spellings = (version, Version(version.base_version))
    return any(requirement.specifier.contains(spelling, prereleases=True) for spelling in spellings)
