"""Check the allocator's model on real histories: `python -m tools.replay_allocator SNAPSHOTS.jsonl.xz...`.

The histories are those of tools.measure_trainers. After each allocation, the model must hold as much as torch did.
"""

from __future__ import annotations

import json
import lzma
from collections import defaultdict
from typing import Any, Mapping, NamedTuple

import click

from preflight.memory.allocator.caching import Allocator, Handle, free
from preflight.memory.allocator.settings import MIB, read_settings

_GROWTH, _RELEASES = ("segment_alloc", "segment_map"), ("segment_free", "segment_unmap")


class Agreement(NamedTuple):
    allocations: int
    agreed: int  # after so many of them, the model held exactly what torch did
    peak_reserved_mib: int
    replayed_mib: int


def agreement(snapshot: Mapping[str, Any]) -> Agreement:
    """Replay one history. From it come only the sizes, the new segments' addresses, and when the cache was freed."""
    settings = read_settings((snapshot["settings"] or {}).get("PYTORCH_CUDA_ALLOC_CONF", ""))
    streams: dict[int, Allocator] = defaultdict(lambda: Allocator(settings))  # no two share a block
    handles: list[Handle] = []
    reserved = peak = replayed = agreed = 0
    address = None
    for kind, value, *rest in snapshot["events"]:
        if kind == "a":
            handles.append(streams[rest[1] if rest else 0].allocate(value, address))
            held = sum(allocator.reserved for allocator in streams.values())
            agreed, replayed, address = agreed + (held == reserved), max(replayed, held), None
        elif kind == "f":
            free(handles[-value])
        elif kind in _GROWTH:
            reserved, address = reserved + value, rest[0]
            peak = max(peak, reserved)
        elif kind in _RELEASES:
            reserved -= value
            for allocator in streams.values():
                allocator.empty_cache()
    return Agreement(len(handles), agreed, peak // MIB, replayed // MIB)


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True))
def main(paths: tuple[str, ...]) -> None:
    for path in paths:
        with lzma.open(path) as file:
            for snapshot in map(json.loads, file):
                if snapshot["is_whole"]:
                    click.echo(json.dumps({"id": snapshot["id"], **agreement(snapshot)._asdict()}))


if __name__ == "__main__":
    main()
