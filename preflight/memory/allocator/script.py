"""A ledger's journal as the plain sequence of allocations and frees that it stands for."""

from __future__ import annotations

from collections import defaultdict
from typing import Iterator, List, Literal, NamedTuple, Sequence, Tuple, Union

from preflight.memory.allocator.settings import LARGEST_SMALL_BLOCK, SMALLEST_BLOCK
from preflight.memory.trace.ledger import Entry

# "allocate" has a size; "free" and "gradient" have the number of an allocation. Then come the bytes of the small
# blocks that are alive, and of the small gradients so far.
Action = Tuple[Literal["allocate", "free", "gradient", "workspace"], int, int, int]


class Script:
    """The allocations and frees of large blocks, in order. They are numbered from 0.

    Small blocks have a pool of their own, which loses little. They are only summed, and numbered by minus their size.
    """

    def __init__(self) -> None:
        self.actions: list[Action] = []
        self.small = self.small_gradients = 0
        self.alive = self.gradients = 0  # bytes of any size
        self._sizes: list[int] = []

    def allocate(self, size: int) -> int:
        size = size + -size % SMALLEST_BLOCK or SMALLEST_BLOCK
        self.alive += size
        if size <= LARGEST_SMALL_BLOCK:
            self.small += size
            return -size
        self.actions.append(("allocate", size, self.small, self.small_gradients))
        self._sizes.append(size)
        return len(self._sizes) - 1

    def allocate_all(self, size: int, count: int) -> list[int]:
        """Allocate so many blocks. Small ones share one number."""
        if size > LARGEST_SMALL_BLOCK:
            return [self.allocate(size) for _ in range(count)]
        size = -self.allocate(size)
        self.alive += size * (count - 1)
        self.small += size * (count - 1)
        return [-size * count]

    def free(self, number: int, action: Literal["free", "gradient"] = "free") -> None:
        size = -number if number < 0 else self._sizes[number]
        kept = size if action == "gradient" else 0
        self.alive -= size
        self.gradients += kept
        if number >= 0:
            self.actions.append((action, number, 0, 0))
        else:
            self.small -= size
            self.small_gradients += kept


class _Repeat(NamedTuple):
    times: int
    body: _Body


_Body = List[Union[Entry, _Repeat]]


def script_of(journal: Sequence[Entry]) -> Script:
    """The script of a part of a journal. It ends by freeing all that it made, except the gradients.

    Between the first and the last of identical layers it has only the tensors that outlive a layer.
    """
    writer = _Writer()
    writer.write(_nested(iter(journal)))
    for numbers in writer.alive.values():
        for number in numbers:
            writer.script.free(number)
    return writer.script


def _nested(entries: Iterator[Entry]) -> _Body:
    body: _Body = []
    for entry in entries:
        if entry[0] == "close":
            break
        body.append(_Repeat(entry[1], _nested(entries)) if entry[0] == "open" else entry)
    return body


class _Writer:
    def __init__(self) -> None:
        self.script = Script()
        self.has_workspace = False
        self.alive: dict[int, list[int]] = defaultdict(list)  # the allocations that each traced block stands for

    def write(self, body: _Body) -> None:
        script, alive = self.script, self.alive
        for item in body:
            if isinstance(item, _Repeat):
                self._repeat(item)
                continue
            event, block, size, count = item
            if event == "allocate" and count > 1:
                alive[block] += script.allocate_all(size, count)
            elif event == "allocate":
                alive[block].append(script.allocate(size))
            elif event in ("free", "gradient"):
                numbers = alive[block]
                while count and numbers:
                    script.free(numbers.pop(), "free" if event == "free" else "gradient")
                    count -= 1
            elif event == "workspace" and not self.has_workspace:
                self.has_workspace = True
                script.actions.append(("workspace", 0, 0, 0))

    def _repeat(self, repeat: _Repeat) -> None:
        middle = repeat.body if repeat.times < 3 else _without(repeat.body, _temporaries(repeat.body))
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
    inputs = {block: size for event, block, size, _ in entries if event in ("enter", "free") and block not in made}
    for event, block, size, _ in entries:
        if event == "leave" and block in made:
            following = next((other for other in inputs if inputs[other] == size), None)
            yield block, following
            inputs = {other: size for other, size in inputs.items() if other != following}


def _temporaries(body: _Body) -> set[int]:
    entries = list(_entries(body))
    made, freed = ({entry[1] for entry in entries if entry[0] == event} for event in ("allocate", "free"))
    return made & freed


def _entries(body: _Body) -> Iterator[Entry]:
    for item in body:
        if isinstance(item, _Repeat):
            yield from _entries(item.body)
        else:
            yield item


def _without(body: _Body, blocks: set[int]) -> _Body:
    kept: _Body = []
    for item in body:
        if isinstance(item, _Repeat):
            inner = _without(item.body, blocks)
            kept += [_Repeat(item.times, inner)] if inner else []
        elif item[1] not in blocks:
            kept.append(item)
    return kept
