"""Memory that torch's allocator holds and can't use."""

from __future__ import annotations

from preflight.memory.allocator.settings import Settings
from preflight.memory.device import Device
from preflight.memory.step import Footprint
from preflight.memory.trace.ledger import Ledger, Part

_BATCH_SIZED: tuple[Part, ...] = ("activations", "logits", "kv_cache")
_WEIGHT_SIZED: tuple[Part, ...] = ("weight_copies", "gradients", "optimizer")
_TRACE_ERROR = 0.01  # nine in ten measured peaks are nearer than this
# A replay takes longer than the trace, so it is made only where less is to spare than these, or than the lost blocks.
_NEAR_SHARE, _NEAR_BYTES = 0.1, 256 * 2**20


def fragmentation(device: Device, footprint: Footprint, *, replays: bool = True) -> int:
    """The bytes that a step needs beyond its tensors: its largest blocks, or what a replay loses if that is more."""
    step, cycle, free = footprint.step, footprint.cycle, device.free
    error, lost = int(_TRACE_ERROR * step.peak.size), _pinned(step, device.allocator)
    if not replays or cycle is None or free is None:
        return error + lost
    spare = free - step.peak.size - error - lost
    if not 0 <= spare < max(lost, _NEAR_SHARE * step.peak.size, _NEAR_BYTES):
        return error + lost
    from preflight.memory.allocator.replay import peak_reserved

    limit = free - error - (step.peak.size - cycle.peak)
    reserved = peak_reserved(cycle, device.allocator, limit)
    return error + (reserved - cycle.peak if reserved > limit else lost)


def _pinned(step: Ledger, settings: Settings) -> int:
    """The bytes of the largest block of each kind.

    A freed segment can't be given back once a small, longer-lived tensor is placed in it. Whether one is turns on a
    few MiB, which no replay gets right each time. Expandable segments give back the pages around that tensor.
    """
    if settings.expands:
        return 0
    return sum(max(step.largest_blocks.get(part, 0) for part in kind) for kind in (_BATCH_SIZED, _WEIGHT_SIZED))
