"""Many ranks or nodes in a few words."""

from __future__ import annotations

from typing import Iterable

_MOST_RUNS = 6


def named(noun: str, numbers: Iterable[int]) -> str:
    """Return a noun with its numbers, as in `node 3`, `ranks 0-7, 16`, or `ranks 0, 2, 4, 6, 8, 10 and 494 more`."""
    ordered = sorted(numbers)
    runs: list[list[int]] = []
    for number in ordered:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    shown = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_MOST_RUNS])
    rest = sum(map(len, runs[_MOST_RUNS:]))
    return f"{noun}{'' if len(ordered) == 1 else 's'} {shown}" + (f" and {rest:,} more" if rest else "")
