"""Counts the bytes alive on one GPU, by part, and remembers the fullest moment."""

from __future__ import annotations

import math
from collections import Counter
from typing import Iterable, Literal, Mapping, NamedTuple, Tuple

Part = Literal[
    "weights",
    "buffers",
    "adapters",
    "gradients",
    "optimizer",
    "activations",
    "logits",
    "kv_cache",
    "weight_copies",
    "workspace",
    "vllm",
]

# One line of a ledger's journal: what happened, the block's number, its bytes, and how many blocks it stands for.
# A block may "enter" or "leave" a repeat. "open" has the repeat's times in place of a block's number.
Event = Literal["allocate", "free", "gradient", "enter", "leave", "open", "close", "workspace"]
Entry = Tuple[Event, int, int, int]

_SEGMENT_STEP = 2 * 2**20
_SMALLEST_OWN_SEGMENT = 10 * 2**20


def with_remainder(size: int) -> int:
    """The bytes that torch's allocator counts for a block of this size.

    It reserves a large block in steps of 2 MiB, and leaves a remainder of up to 1 MiB with the block.
    """
    remainder = -size % _SEGMENT_STEP
    return size + remainder if size >= _SMALLEST_OWN_SEGMENT and remainder <= _SEGMENT_STEP // 2 else size


class Peak(NamedTuple):
    size: int
    parts: Mapping[Part, int]
    moment: str


class _Repeat(NamedTuple):
    times: int
    change: Counter[Part]  # of one repetition
    peak_before: Peak


class Ledger:
    """The bytes alive on one GPU, and their peak.

    Identical layers are traced once, inside a repeat. Closing the repeat adds what the other repetitions leave behind.
    """

    def __init__(self) -> None:
        self.live: dict[Part, int] = {}
        self.size = 0
        self.moment = ""
        self.peak = Peak(0, {}, "")
        self.largest_blocks: dict[Part, int] = {}
        self.repeats: tuple[int, ...] = ()
        self.journal: list[Entry] = []  # of the blocks, for a replay through the allocator
        self.marks: list[int] = []  # where the parts of the journal end
        self.awaits_product = False  # the backward pass has begun, and has not yet got past the logits
        self._open: list[_Repeat] = []

    def change(self, part: Part, size: int, depth: int = 0) -> None:
        """Add `size` bytes to a part, or free them if it is negative.

        `depth` is how many of the open repeats do the same on every repetition.
        """
        self.live[part] = self.live.get(part, 0) + size
        self.size += size
        if depth:
            self._open[depth - 1].change[part] += size
        if self.size > self.peak.size:
            self.peak = Peak(self.size, dict(self.live), self.moment)

    def hold_briefly(self, part: Part, sizes: Iterable[int]) -> None:
        """Allocate blocks of these sizes, and free them all. It is quick for the many tensors of an optimizer."""
        blocks = [(len(self.journal) + index, *alike) for index, alike in enumerate(Counter(sizes).items())]
        total = sum(with_remainder(size) * count for _, size, count in blocks)
        largest = max((with_remainder(size) for _, size, _ in blocks), default=0)
        self.largest_blocks[part] = max(largest, self.largest_blocks.get(part, 0))
        self.change(part, total)
        self.change(part, -total)
        self.journal += [("allocate", *block) for block in blocks]
        self.journal += [("free", *block) for block in blocks]

    def mark(self) -> None:
        self.marks.append(len(self.journal))

    def keep_gradient(self, size: int, *, is_new: bool) -> None:
        """Count the block that was just freed as a weight's gradient. Unless it is new, it is added to one in place."""
        event, number, freed, count = self.journal[-1]
        if (event, freed, count) == ("free", size, 1):
            self.journal.pop()
        else:
            number = len(self.journal)
            self.journal.append(("allocate", number, size, 1))
        self.journal.append(("gradient", number, size, 1))
        if is_new:
            self.change("gradients", size, len(self.repeats))

    def open_repeat(self, times: int) -> None:
        self.journal.append(("open", times, 0, 0))
        self._open.append(_Repeat(times, Counter(), self.peak))
        self.repeats += (times,)
        self.peak = Peak(self.size, dict(self.live), self.moment)

    def close_repeat(self) -> None:
        self.journal.append(("close", 0, 0, 0))
        times, change, peak_before = self._open.pop()
        self.repeats = self.repeats[:-1]
        rest = {part: size * (times - 1) for part, size in change.items()}
        growth = sum(rest.values())
        if growth > 0:  # then the last repetition is the fullest, not the first
            parts = {part: self.peak.parts.get(part, 0) + rest.get(part, 0) for part in self.live}
            self.peak = Peak(self.peak.size + growth, parts, self.peak.moment)
        if peak_before.size >= self.peak.size:
            self.peak = peak_before
        self.size += growth
        for part, size in rest.items():
            self.live[part] += size
            if self._open:
                self._open[-1].change[part] += change[part] * times


class Block:
    """One allocation, freed with its last reference. Made inside a repeat, it stands for one per repetition."""

    __slots__ = ("ledger", "number", "part", "repeats", "requested", "size")

    def __init__(self, ledger: Ledger, size: int, part: Part) -> None:
        self.ledger, self.requested, self.part, self.repeats = ledger, size, part, ledger.repeats
        self.size = with_remainder(size)
        if self.size > ledger.largest_blocks.get(part, 0):
            ledger.largest_blocks[part] = self.size
        ledger.change(part, self.size, len(self.repeats))
        self.number = len(ledger.journal)
        ledger.journal.append(("allocate", self.number, size, 1))
        if ledger.awaits_product and part != "logits":  # backward's thread gets its own workspace from cuBLAS here
            ledger.awaits_product = False
            ledger.journal.append(("workspace", -1, 0, 0))

    def __del__(self) -> None:
        depth = min(len(self.repeats), len(self.ledger.repeats))
        count = math.prod(self.repeats[depth:])
        self.ledger.change(self.part, -self.size * count, depth)
        self.ledger.journal.append(("free", self.number, self.requested, count))

    def belong_to(self, repeats: tuple[int, ...]) -> None:
        """Count this block under other repeats.

        What one repetition passes to the next counts with the layer that keeps it, not the one that made it.
        """
        self.ledger.change(self.part, -self.size, len(self.repeats))
        self.repeats = repeats
        event: Event = "enter" if repeats == self.ledger.repeats else "leave"
        self.ledger.journal.append((event, self.number, self.requested, 1))
        self.ledger.change(self.part, self.size, len(repeats))
