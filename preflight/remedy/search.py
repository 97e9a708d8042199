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
_ALIKE_TRIED = 2


class Clash(NamedTuple):
    """Versions that fail together."""

    ranges: Ranges
    exceptions: Sequence[Ranges] = ()

    def holds(self, versions: Mapping[str, Release]) -> bool:
        def all_within(ranges: Ranges) -> bool:
            return all(in_range(versions.get(name), span) for name, span in ranges)

        return all_within(self.ranges) and not any(map(all_within, self.exceptions))


class Puzzle(NamedTuple):
    installed: Mapping[str, Release]
    candidates: Callable[[str], Sequence[Release]]  # the best first; empty for a package that must stay
    clashes: Sequence[Clash]
    must_change: Sequence[str]  # or be installed, where it is missing
    limits: Ranges  # that they have to be in
    declaring: Sequence[str]  # the packages whose declared requirements a change must respect
    unmet: Sequence[str]  # those for which a requirement that is already unmet counts too


def solve(puzzle: Puzzle) -> Versions | None:
    """Best first: mend one conflict by moving one of its packages, then whatever that move breaks."""
    order = count()
    queue: list[tuple[int, int, int, Versions]] = [(0, 0, next(order), {})]
    for _ in range(_MOST_STEPS):
        if not queue:
            break
        _, distance, _, changes = heapq.heappop(queue)
        conflicts = _conflicts(puzzle, changes)
        if not conflicts:
            return changes
        narrowest = min(conflicts, key=lambda conflict: len(_movable(puzzle, conflict, changes)))
        for package in sorted(_movable(puzzle, narrowest, changes)):
            for rank, moved in _moves(puzzle, changes, package):
                least = len(moved) + _least_moves_left(puzzle, moved)
                heapq.heappush(queue, (least, distance + rank, next(order), moved))
    return None


def _moves(puzzle: Puzzle, changes: Versions, package: str) -> Iterator[tuple[int, Versions]]:
    """Of the versions that would drag the same other packages along, only the best few are worth trying."""
    tried: Counter[frozenset[frozenset[str]]] = Counter()
    for rank, version in enumerate(puzzle.candidates(package)):
        moved = {**changes, package: version}
        dragged = frozenset(_movable(puzzle, conflict, moved) for conflict in _conflicts(puzzle, moved, package))
        tried[dragged] += 1
        if frozenset() not in dragged and tried[dragged] <= _ALIKE_TRIED:
            yield rank, moved
        if not dragged:
            return


def _least_moves_left(puzzle: Puzzle, changes: Versions) -> int:
    choices = {_movable(puzzle, conflict, changes) for conflict in _conflicts(puzzle, changes)}
    return max(sum(len(packages) == 1 for packages in choices), bool(choices))


def _movable(puzzle: Puzzle, conflict: Conflict, changes: Versions) -> frozenset[str]:
    return frozenset(name for name in conflict if name not in changes and puzzle.candidates(name))


def _conflicts(puzzle: Puzzle, changes: Versions, touching: str | None = None) -> list[Conflict]:
    versions = {**puzzle.installed, **changes}
    found: list[Conflict] = [(name,) for name in puzzle.must_change if name not in changes]
    found += [(name,) for name, allowed in puzzle.limits if not in_range(versions.get(name), allowed)]
    for clash in puzzle.clashes:
        if clash.holds(versions):
            found.append(tuple(name for ranges in (clash.ranges, *clash.exceptions) for name, _ in ranges))
    for name in filter(versions.__contains__, puzzle.declaring):
        for needed, allowed in requirements(name, versions[name]).items():
            is_relevant = touching in (None, name, needed) and needed in versions
            counts = name in changes or needed in changes or needed in puzzle.unmet
            if is_relevant and counts and allowed and not in_range(versions[needed], allowed):
                found.append((needed, name))
    return [conflict for conflict in found if touching is None or touching in conflict]
