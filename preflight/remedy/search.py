"""Searching for the fewest changes of version that break no known rule."""

from __future__ import annotations

import heapq
from collections import Counter
from itertools import count
from typing import Callable, Dict, Iterator, Mapping, NamedTuple, Sequence, Tuple

from preflight.base.versions import Release
from preflight.libraries.facts import requirements
from preflight.matrix.ranges import in_range

Versions = Dict[str, Release]
Conflict = Tuple[str, ...]  # the packages of one broken rule
Ranges = Sequence[Tuple[str, str]]  # packages, each with a range of its versions

_MOST_STEPS = 200
_SIMILAR_VERSIONS_TRIED = 2


class Incompatibility(NamedTuple):
    """Versions that fail together."""

    ranges: Ranges
    exceptions: Sequence[Ranges] = ()

    def holds(self, versions: Mapping[str, Release]) -> bool:
        def all_within(ranges: Ranges) -> bool:
            return all(in_range(versions.get(name), span) for name, span in ranges)

        return all_within(self.ranges) and not any(map(all_within, self.exceptions))


class Constraints(NamedTuple):
    installed: Mapping[str, Release]
    candidates: Callable[[str], Sequence[Release]]  # the best first; empty for a package that must stay
    incompatibilities: Sequence[Incompatibility]
    must_change: Sequence[str]  # or be installed, where it is missing
    limits: Ranges  # that they have to be in
    declaring: Sequence[str]  # the packages whose declared requirements a change must respect
    unmet: Sequence[str]  # those for which a requirement that is already unmet counts too


def solve(constraints: Constraints) -> Versions | None:
    """The fewest version changes that meet the constraints, or None if none are found.

    The search is best-first: it fixes one conflict by moving one of its packages, then whatever that move breaks.
    """
    order = count()
    queue: list[tuple[int, int, int, Versions]] = [(0, 0, next(order), {})]
    for _ in range(_MOST_STEPS):
        if not queue:
            break
        _, distance, _, changes = heapq.heappop(queue)
        conflicts = _conflicts(constraints, changes)
        if not conflicts:
            return changes
        narrowest = min(conflicts, key=lambda conflict: len(_movable(constraints, conflict, changes)))
        for package in sorted(_movable(constraints, narrowest, changes)):
            for rank, moved in _moves(constraints, changes, package):
                least = len(moved) + _least_moves_left(constraints, moved)
                heapq.heappush(queue, (least, distance + rank, next(order), moved))
    return None


def _moves(constraints: Constraints, changes: Versions, package: str) -> Iterator[tuple[int, Versions]]:
    """The changes to try for one package, each with its rank.

    Of the versions that would force the same other packages to move, only the best few are tried.
    """
    tried: Counter[frozenset[frozenset[str]]] = Counter()
    for rank, version in enumerate(constraints.candidates(package)):
        moved = {**changes, package: version}
        affected = frozenset(
            _movable(constraints, conflict, moved) for conflict in _conflicts(constraints, moved, package)
        )
        tried[affected] += 1
        if frozenset() not in affected and tried[affected] <= _SIMILAR_VERSIONS_TRIED:
            yield rank, moved
        if not affected:
            return


def _least_moves_left(constraints: Constraints, changes: Versions) -> int:
    choices = {_movable(constraints, conflict, changes) for conflict in _conflicts(constraints, changes)}
    return max(sum(len(packages) == 1 for packages in choices), bool(choices))


def _movable(constraints: Constraints, conflict: Conflict, changes: Versions) -> frozenset[str]:
    return frozenset(name for name in conflict if name not in changes and constraints.candidates(name))


def _conflicts(constraints: Constraints, changes: Versions, touching: str | None = None) -> list[Conflict]:
    versions = {**constraints.installed, **changes}
    found: list[Conflict] = [(name,) for name in constraints.must_change if name not in changes]
    found += [(name,) for name, allowed in constraints.limits if not in_range(versions.get(name), allowed)]
    for incompatibility in constraints.incompatibilities:
        if incompatibility.holds(versions):
            found.append(
                tuple(name for ranges in (incompatibility.ranges, *incompatibility.exceptions) for name, _ in ranges)
            )
    for name in filter(versions.__contains__, constraints.declaring):
        for needed, allowed in requirements(name, versions[name]).items():
            is_relevant = touching in (None, name, needed) and needed in versions
            counts = name in changes or needed in changes or needed in constraints.unmet
            if is_relevant and counts and allowed and not in_range(versions[needed], allowed):
                found.append((needed, name))
    return [conflict for conflict in found if touching is None or touching in conflict]
