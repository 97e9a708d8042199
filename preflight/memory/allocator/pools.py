"""The pools of torch's caching allocator, by the rules of c10/cuda/CUDACachingAllocator.cpp. Sizes are in bytes."""

from __future__ import annotations

from bisect import bisect_left, insort

from preflight.memory.allocator.settings import LARGEST_SMALL_BLOCK, MIB, SMALLEST_BLOCK

_SMALL_SEGMENT, _SHARED_SEGMENT = 2 * MIB, 20 * MIB
_SMALLEST_OWN_SEGMENT = 10 * MIB
_ENDLESS = 2**60


def segment_size(size: int) -> int:
    """The bytes that the allocator asks CUDA for when no cached block holds this size."""
    if size <= LARGEST_SMALL_BLOCK:
        return _SMALL_SEGMENT
    return _SHARED_SEGMENT if size < _SMALLEST_OWN_SEGMENT else size + -size % _SMALL_SEGMENT


class Pool:
    """Segments from cudaMalloc, cut into blocks. A segment can be given back only when all of it is free."""

    def __init__(self, *, is_small: bool) -> None:
        self.reserved = self.growths = 0
        self._least_rest = SMALLEST_BLOCK if is_small else LARGEST_SMALL_BLOCK + 1  # less stays with the block
        self._free: list[tuple[int, int]] = []  # size and address, in order
        self._free_sizes: dict[int, int] = {}  # by address
        self._free_starts: dict[int, int] = {}  # by the address that follows
        self._used: dict[int, int] = {}
        self._segments: dict[int, int] = {}
        self._last_address = _ENDLESS

    def take(self, size: int) -> int | None:
        """The address of the smallest cached block that holds this size, which is then in use."""
        index = bisect_left(self._free, (size, 0))
        return None if index == len(self._free) else self._use(self._free[self._preferred(index)][1], size)

    def grow(self, size: int, address: int | None = None) -> int:
        """The address of a block in a new segment. CUDA usually places each below the last."""
        whole = segment_size(size)
        self._last_address = address = self._last_address - whole - MIB if address is None else address
        self._segments[address] = whole
        self.reserved += whole
        self.growths += 1
        self._add(address, whole)
        return self._use(address, size)

    def give(self, address: int) -> None:
        self._join(address, self._used.pop(address))

    def release(self) -> None:
        """Give back to CUDA all that can be."""
        for address in [address for size, address in self._free if self._segments.get(address) == size]:
            self._remove(address)
            self.reserved -= self._segments.pop(address)

    def _preferred(self, index: int) -> int:
        return index

    def _use(self, address: int, size: int) -> int:
        whole = self._remove(address)
        if whole - size >= self._least_rest:
            self._add(address + size, whole - size)
            whole = size
        self._used[address] = whole
        return address

    def _join(self, address: int, size: int) -> None:
        if address + size in self._free_sizes and address + size not in self._segments:
            size += self._remove(address + size)
        if address in self._free_starts and address not in self._segments:
            address = self._free_starts[address]
            size += self._remove(address)
        self._add(address, size)

    def _add(self, address: int, size: int) -> None:
        insort(self._free, (size, address))
        self._free_sizes[address], self._free_starts[address + size] = size, address

    def _remove(self, address: int) -> int:
        size = self._free_sizes.pop(address)
        del self._free_starts[address + size], self._free[bisect_left(self._free, (size, address))]
        return size


class ExpandablePool(Pool):
    """One range of addresses, whose pages are mapped as needed. Any page that is all free can be given back."""

    def __init__(self, *, is_small: bool) -> None:
        super().__init__(is_small=True)
        self._page = _SMALL_SEGMENT if is_small else _SHARED_SEGMENT
        self._unmapped = {0: _ENDLESS}  # sizes, by address

    def grow(self, size: int, address: int | None = None) -> int:
        """The address of a block in the lowest run of free and unmapped pages that holds it."""
        self.growths += 1
        starts = (self._free_starts.get(hole, hole) for hole in sorted(self._unmapped))
        start = next(start for start in starts if self._run_holds(start, size))
        while (mapped := self._free_sizes.get(start, 0)) < size:
            hole, wanted = start + mapped, size - mapped
            whole = self._unmapped.pop(hole)
            pages = min(whole, wanted + -wanted % self._page)
            if pages < whole:
                self._unmapped[hole + pages] = whole - pages
            self.reserved += pages
            self._join(hole, pages)
        return self._use(start, size)

    def release(self) -> None:
        for size, address in list(self._free):
            first, end = address + -address % self._page, (address + size) // self._page * self._page
            if first < end:
                self._remove(address)
                for start, rest in ((address, first - address), (end, address + size - end)):
                    if rest:
                        self._add(start, rest)
                self._unmapped[first] = end - first
                self.reserved -= end - first
        for hole in sorted(self._unmapped, reverse=True):
            self._unmapped[hole] += self._unmapped.pop(hole + self._unmapped[hole], 0)

    def _preferred(self, index: int) -> int:
        """A block counts with the unmapped pages that follow it, so that one which can grow is used last."""
        while index + 1 < len(self._free) and self._reach(index + 1) < self._reach(index):
            index += 1
        return index

    def _reach(self, index: int) -> int:
        size, address = self._free[index]
        return size + self._unmapped.get(address + size, 0)

    def _run_holds(self, start: int, size: int) -> bool:
        end = start
        while end < start + size and (step := self._free_sizes.get(end) or self._unmapped.get(end)):
            end += step
        return end >= start + size
