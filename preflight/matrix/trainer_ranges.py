"""The versions of the libraries that a job's trainer takes, so that plans and fixes stay inside them."""

from __future__ import annotations

from typing import Mapping

from preflight.base.libraries import CORE_LIBRARIES, libraries_with
from preflight.base.versions import dotted, release
from preflight.libraries.facts import by_name, releases, requirements, requires_python
from preflight.machine.code import names
from preflight.matrix.ranges import in_range, within
from preflight.matrix.setup import Setup


def framework_of(setup: Setup) -> str | None:
    """Return the package of the job's trainer, if it is built on the libraries and limits their versions."""
    package = setup.job.trainer_spec.package
    return package if package in libraries_with("framework") else None


def newest_release(setup: Setup, package: str) -> str | None:
    """Return the newest release that runs on this Python, or the newest of all where none does."""
    known = releases(package)
    running = [
        each for each in known if within(setup.machine.python, requires_python(package, each) or ">0") is not False
    ]
    return dotted((running or known)[-1]) if known else None


def checked_ranges(setup: Setup) -> Mapping[str, str]:
    """Return the ranges outside which the installed trainer refuses to start."""
    package, switch = framework_of(setup), setup.job.trainer_spec.skips_version_checks
    if package is None or setup.machine.env.get(switch, "").lower() in ("1", "true", "y"):
        return {}
    return by_name(names(setup.machine, package, "import_checks") or ())


def allowed_ranges(setup: Setup) -> Mapping[str, str]:
    """Return what the trainer declares and checks. One that is not installed counts as its newest release."""
    package = framework_of(setup)
    version = package and (setup.machine.packages.get(package) or newest_release(setup, package))
    if not package or not version:
        return {}
    with_it = setup._replace(machine=setup.machine._replace(packages={**setup.machine.packages, package: version}))
    declared, checked = requirements(package, version), checked_ranges(with_it)
    joined = {name: ",".join(filter(None, (declared.get(name), checked.get(name)))) for name in {*declared, *checked}}
    return {name: allowed for name, allowed in joined.items() if allowed}


def is_inside(packages: Mapping[str, str], setup: Setup) -> bool:
    return all(within(packages.get(name), allowed) is not False for name, allowed in allowed_ranges(setup).items())


def moved_inside(packages: Mapping[str, str], setup: Setup) -> Mapping[str, str]:
    """Return the set with the trainer and what it needs, and with each library at the nearest version that it takes."""
    package, ranges = framework_of(setup), allowed_ranges(setup)
    if package is None or not ranges:
        return packages
    moved = {**packages, package: setup.machine.packages.get(package) or newest_release(setup, package) or ""}
    for name in dict.fromkeys((*packages, *CORE_LIBRARIES, *setup.job.trainer_spec.needs)):
        if name in ranges and not in_range(packages.get(name), ranges[name]):
            taken = [version for version in releases(name) if in_range(version, ranges[name])]
            wanted = release(packages.get(name))
            older = [version for version in taken if wanted is None or version < wanted]
            moved[name] = dotted(older[-1] if older else taken[0]) if taken else ""
    return moved
