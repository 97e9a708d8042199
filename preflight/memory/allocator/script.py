"""A ledger's journal as the plain sequence of allocations and frees that it stands for."""

from __future__ import annotations

from collections import defaultdict
from typing import Iterator, List, Literal, NamedTuple, Sequence, Tuple, Union

from preflight.memory.trace.ledger import Entry

# "allocate" has a size. The others have the number of an allocation; "gradient" keeps it, or adds it to one that is kept.
Action = Tuple[Literal["allocate", "free", "gradient"], int]


class Script:
    """Allocations and frees, in order. Allocations are numbered from 0."""

    def __init__(self) -> None:
        self.actions: list[Action] = []
        self.count = 0

    def allocate(self, size: int) -> int:
        self.actions.append(("allocate", size))
        self.count += 1
        return self.count - 1

    def free(self, *numbers: int) -> None:
        self.actions += [("free", number) for number in numbers]


class _Repeat(NamedTuple):
    times: int
    body: _Body


_Body = List[Union[Entry, _Repeat]]


def script_of(journal: Sequence[Entry], *, in_full: bool = False) -> Script:
    """The script of a part of a journal. It ends by freeing all that it made, except the gradients.

    Between the first and the last of identical layers it has only the tensors that outlive a layer, unless `in_full`.
    """
    writer = _Writer(in_full)
    writer.write(_nested(iter(journal)))
    for numbers in writer.alive.values():
        writer.script.free(*numbers)
    return writer.script


def _nested(entries: Iterator[Entry]) -> _Body:
    body: _Body = []
    for entry in entries:
        if entry[0] == "close":
            break
        body.append(_Repeat(entry[1], _nested(entries)) if entry[0] == "open" else entry)
    return body


class _Writer:
    def __init__(self, in_full: bool) -> None:
        self.script, self.in_full = Script(), in_full
        self.alive: dict[int, list[int]] = defaultdict(list)  # the allocations that each traced block stands for

    def write(self, body: _Body) -> None:
        script, alive = self.script, self.alive
        for item in body:
            if isinstance(item, _Repeat):
                self._repeat(item)
                continue
            kind, block, size, count = item
            if kind == "allocate":
                alive[block].append(script.allocate(size))
            elif kind in ("free", "gradient"):
                numbers = alive[block]
                for _ in range(min(count, len(numbers))):
                    script.actions.append((kind, numbers.pop()))  # type: ignore[arg-type]

    def _repeat(self, repeat: _Repeat) -> None:
        middle = repeat.body if self.in_full or repeat.times < 3 else _without(repeat.body, _temporaries(repeat.body))
        handed_on = list(_handed_on(repeat.body))
        for number in range(repeat.times):
            for output, following in handed_on if number else ():
                if self.alive[output] and following is None:
                    self.script.free(self.alive[output].pop())
                elif self.alive[output] and following is not None:
                    self.alive[following].append(self.alive[output].pop())
            self.write(middle if 0 < number < repeat.times - 1 else repeat.body)


def _handed_on(body: _Body) -> Iterator[tuple[int, int | None]]:
    """Each block that a repetition leaves to the next, with the block that it is there, or None if it is dropped."""
    entries = [item for item in body if not isinstance(item, _Repeat)]
    made = {entry[1] for entry in _entries(body) if entry[0] == "allocate"}
    inputs = {block: size for kind, block, size, _ in entries if kind in ("enter", "free") and block not in made}
    for kind, block, size, _ in entries:
        if kind == "leave" and block in made:
            following = next((other for other in inputs if inputs[other] == size), None)
            yield block, following
            inputs.pop(following or -1, None)


def _temporaries(body: _Body) -> set[int]:
    made, freed = ({entry[1] for entry in _entries(body) if entry[0] == kind} for kind in ("allocate", "free"))
    return made & freed


def _entries(body: _Body) -> Iterator[Entry]:
    for item in body:
        yield from _entries(item.body) if isinstance(item, _Repeat) else (item,)


def _without(body: _Body, blocks: set[int]) -> _Body:
    kept: _Body = []
    for item in body:
        if not isinstance(item, _Repeat):
            kept += [] if item[1] in blocks else [item]
        elif inner := _without(item.body, blocks):
            kept.append(_Repeat(item.times, inner))
    return kept
