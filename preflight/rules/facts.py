"""Everything that a rule may look at."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from preflight.job.record import Job
from preflight.machine.record import Machine
from preflight.matrix.record import Matrix
from preflight.matrix.setup import Setup
from preflight.memory.record import Estimate
from preflight.model.record import Model

if TYPE_CHECKING:
    from preflight.rehearsal.record import Rehearsal

if TYPE_CHECKING:
    from preflight.data.record import Data
    from preflight.job.live import Live


class Facts(NamedTuple):
    """It holds everything that a rule may look at.

    With no model, the environment alone is judged, and the job holds defaults.
    """

    machine: Machine
    model: Model | None
    job: Job
    estimate: Estimate | None
    matrix: Matrix
    data: Data | None = None
    live: Live | None = None
    rehearsal: Rehearsal | None = None

    @property
    def setup(self) -> Setup:
        return Setup(self.machine, self.model, self.job)
