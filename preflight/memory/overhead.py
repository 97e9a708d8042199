"""Memory that torch's allocator holds and can't use.

A freed segment can't be given back once a small, longer-lived tensor is placed in it. Whether one is turns on a few
MiB, which no replay gets right each time. So a job must also have room to lose one of its largest blocks.
"""

from __future__ import annotations

from preflight.memory.device import Device
from preflight.memory.step import Cycle, Footprint
from preflight.memory.trace.ledger import Part

_BATCH_SIZED: tuple[Part, ...] = ("activations", "logits", "kv_cache")
_WEIGHT_SIZED: tuple[Part, ...] = ("weight_copies", "gradients", "optimizer")
_TRACE_ERROR = 0.01  # nine in ten measured peaks are nearer than this
_CONTEXT_ERROR = 0.11  # the largest context measured on one card is so much above the least, which we count
# A replay takes longer than the trace. It is made only where less is to spare than these, or than the blocks again.
_NEAR_SHARE, _NEAR_BYTES = 0.1, 256 * 2**20


def fragmentation(device: Device, footprint: Footprint, *, replays: bool = True) -> int:
    """The bytes that a step needs beyond its tensors. Without `replays`, the least that a replay could give."""
    peak, cycle, free = footprint.step.peak.size, footprint.cycle, device.free
    # Expandable segments give back the pages around a tensor, so no block is lost.
    blocks = footprint.step.largest_blocks if not device.allocator.expands else {}
    batch_sized, weight_sized = (max(blocks.get(part, 0) for part in kind) for kind in (_BATCH_SIZED, _WEIGHT_SIZED))
    error = int(_TRACE_ERROR * peak + _CONTEXT_ERROR * device.context)
    least, usual = max(batch_sized, weight_sized, error), batch_sized + weight_sized + error
    if cycle is None or free is None or free - peak >= usual + max(usual, _NEAR_SHARE * peak, _NEAR_BYTES):
        return usual
    if free - peak < least:
        return usual if replays else least
    if not replays:
        return least
    room = free - error - (peak - cycle.peak)
    return max(least, _replayed(device, cycle, room, batch_sized, weight_sized) - cycle.peak + error)


def _replayed(device: Device, cycle: Cycle, room: int, batch_sized: int, weight_sized: int) -> int:
    """The bytes that the allocator needs with a block to spare: the smaller one, if it never has to free its cache."""
    from preflight.memory.allocator.replay import Replay

    replay = Replay(cycle, device.allocator)
    at_ease = replay.peak_reserved() + weight_sized
    return at_ease if at_ease <= room else min(at_ease, replay.peak_reserved(room - batch_sized) + batch_sized)
