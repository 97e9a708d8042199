"""One GPU of a job."""

from __future__ import annotations

from typing import NamedTuple

from preflight.machine.record import Gpu
from preflight.memory.allocator.settings import Settings
from preflight.memory.resolved_job import ResolvedJob


class Device(NamedTuple):
    """One of the GPUs that a job asks for."""

    card: Gpu | None  # None where the machine has too few
    resolved: ResolvedJob
    context: int  # bytes that the CUDA context takes
    allocator: Settings = Settings()

    @property
    def free(self) -> int | None:
        """Bytes left for tensors, once CUDA has its context."""
        return self.card.free_mib * 2**20 - self.context if self.card and self.card.free_mib is not None else None
