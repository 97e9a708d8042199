"""The allocator's history in a small form: what is alive at the peak, and every allocation and free of the process.

    places    each a list of Python frames, the innermost first; an operator's backward has none
    alive     [place, bytes of each, count] at the peak, the oldest first
    peak      {"bytes": asked for at the peak, "event": its position in `events`}
    steps     the position in `events` at which each step of the optimizer ended
    events    ["a", bytes, place, stream]          an allocation, with the size that was asked for
              ["f", back]                          the free of the allocation so many allocations ago; 1 is the last
              ["segment_alloc", bytes, address]    and likewise segment_free, segment_map, segment_unmap and oom

The history starts with CUDA, so the allocator can be replayed from empty, and checked by its segments.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import Any, Mapping, Sequence

Event = Mapping[str, Any]

_FRAMES, _FRAMES_SEARCHED = 6, 48
_PLUMBING = re.compile(
    r"/torch/(nn/modules/module|utils/_|_ops|_library|library|_dynamo|_compile|autograd/function|amp/)"
    r"|/utils/(generic|deprecation|output_capturing)|/measure_trainers/"
)
_LIBRARY_FOLDER = re.compile(r".*/(site-packages|site/[^/]+|jobs/\d+/job)/")


def compact(history: Sequence[Event], allocations_by_step: Sequence[int]) -> dict[str, Any]:
    """Return the small form of one device's history. Each step is given by the count of allocations up to its end."""
    places, streams = _Places(), {0: 0}
    events: list[list[Any]] = []
    positions: list[int] = []  # in `events`, of each allocation
    live: dict[int, int] = {}  # by address, the allocation's number
    size = most = fullest = 0
    for event in history:
        if event["action"] == "alloc":
            live[event["addr"]] = len(positions)
            positions.append(len(events))
            stream = streams.setdefault(event["stream"], len(streams))
            events.append(["a", event["size"], places.number(event.get("frames", ())), stream])
            size += event["size"]
            if size > most:
                most, fullest = size, len(events) - 1
        elif event["action"] == "free_completed" and event["addr"] in live:
            number = live.pop(event["addr"])
            events.append(["f", len(positions) - number])
            size -= events[positions[number]][1]
        elif event["action"].startswith(("segment", "oom")):
            events.append([event["action"], event["size"], event.get("addr", 0)])
    return {
        "places": list(places.numbers),
        "alive": alive_after(events[: fullest + 1]),
        "peak": {"bytes": most, "event": fullest},
        "steps": [positions[count] if count < len(positions) else len(events) for count in allocations_by_step],
        "events": events,
    }


def alive_after(events: Sequence[Sequence[Any]]) -> list[list[int]]:
    """Return [place, bytes of each, count] for what these events, from the first of a process, leave allocated."""
    alive: dict[int, tuple[int, int]] = {}
    count = 0
    for event in events:
        if event[0] == "a":
            alive[count] = (event[2], event[1])
            count += 1
        elif event[0] == "f":
            del alive[count - event[1]]
    return [[*kind, alike] for kind, alike in Counter(alive.values()).items()]


class _Places:
    def __init__(self) -> None:
        self.numbers: dict[tuple[str, ...], int] = {}
        self._by_identity: dict[tuple[int, ...], int] = {}  # torch shares one object among all uses of a frame

    def number(self, frames: Sequence[Event]) -> int:
        key = tuple(map(id, frames[:_FRAMES_SEARCHED]))
        if key not in self._by_identity:
            own = [frame for frame in frames[:_FRAMES_SEARCHED] if not _PLUMBING.search(frame["filename"])]
            place = tuple(
                f"{_LIBRARY_FOLDER.sub('', frame['filename'])}:{frame['line']} {frame['name']}"
                for frame in own[:_FRAMES]
            )
            self._by_identity[key] = self.numbers.setdefault(place, len(self.numbers))
        return self._by_identity[key]
