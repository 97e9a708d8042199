"""torch's caching allocator on one stream of a card. Sizes are in bytes."""

from __future__ import annotations

import math
from typing import Tuple

from preflight.memory.allocator.pools import ExpandablePool, Pool, segment_size
from preflight.memory.allocator.settings import LARGEST_SMALL_BLOCK, Settings

Handle = Tuple[Pool, int]


class Allocator:
    """Where torch would run out of memory this goes on, and `peak_reserved` ends above the limit."""

    def __init__(self, settings: Settings, limit: float = math.inf) -> None:
        kind = ExpandablePool if settings.expands else Pool
        self.small, self.large = kind(is_small=True), kind(is_small=False)
        self.settings, self.limit = settings, limit
        self._summed = self._summed_alive = 0  # the most and the present bytes of the blocks of `hold_small`
        self.peak_reserved = 0

    @property
    def reserved(self) -> int:
        return self.small.reserved + self.large.reserved + self._summed

    def allocate(self, asked: int, segment_address: int | None = None) -> Handle:
        """A block of this size. `segment_address` is where CUDA puts a new segment, where a history shows that."""
        size = self.settings.rounded(asked)
        pool = self.small if size <= LARGEST_SMALL_BLOCK else self.large
        address = pool.take(size)
        if address is None:
            if self.reserved + segment_size(size) > self.limit:
                self.empty_cache()
            address = pool.grow(size, segment_address)
            self._note_growth()
        return pool, address

    def hold_small(self, size: int) -> None:
        """Take it that small blocks of so many bytes are alive, and that they fill their segments."""
        self._summed_alive = size
        if size > self._summed:
            self._summed = size
            if self.reserved > self.limit:
                self.empty_cache()
            self._note_growth()

    def empty_cache(self) -> None:
        self.small.release()
        self.large.release()
        self._summed = self._summed_alive

    def _note_growth(self) -> None:
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        self.limit = max(self.limit, self.reserved)


def free(handle: Handle) -> None:
    handle[0].give(handle[1])
