"""Memory that torch's allocator holds and can't use."""

from __future__ import annotations

from preflight.memory.trace.ledger import Ledger, Part

_BATCH_SIZED: tuple[Part, ...] = ("activations", "logits", "kv_cache")
_WEIGHT_SIZED: tuple[Part, ...] = ("weight_copies", "gradients", "optimizer")
_SMALL_BLOCKS: tuple[Part, ...] = ("activations", "kv_cache", "adapters", "gradients", "optimizer")
_LOST_BETWEEN_SMALL_BLOCKS = 0.04


def fragmentation(step: Ledger) -> int:
    """The bytes lost to fragmentation: the largest block of each kind, and the gaps between small blocks.

    A freed block can't be returned once a small, longer-lived tensor is placed in it.
    """
    largest = (max(step.largest_blocks.get(part, 0) for part in kind) for kind in (_BATCH_SIZED, _WEIGHT_SIZED))
    small_blocks = sum(step.peak.parts.get(part, 0) for part in _SMALL_BLOCKS)
    return sum(largest) + int(_LOST_BETWEEN_SMALL_BLOCKS * small_blocks)
