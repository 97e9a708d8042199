"""What `--rehearse` asks for, and the one call that the pipeline makes."""

from __future__ import annotations

import math
import os
from typing import NamedTuple

from preflight.base.errors import InputError
from preflight.machine.interpreter import find_interpreter
from preflight.machine.system import ProbeError
from preflight.matrix.setup import Setup
from preflight.rehearsal.record import Rehearsal
from preflight.rehearsal.run import Progress, rehearse

DEFAULT_SECONDS = 600


class Rehearse(NamedTuple):
    seconds: float | str | None = None
    progress: Progress = lambda activity: None

    def run(self, setup: Setup, python: str | None, *, running: bool) -> Rehearsal:
        try:
            executable = find_interpreter(python, running=running).executable
        except ProbeError as error:
            raise InputError(f"can't rehearse: {error}") from None
        try:
            return rehearse(
                setup, executable, seconds_in(self.seconds, "--rehearse-timeout"), self.progress, os.environ
            )
        except OSError as error:
            raise InputError(f"can't rehearse: {error}") from None


def seconds_in(given: float | str | None, flag: str) -> float:
    try:
        seconds = DEFAULT_SECONDS if given is None else float(given)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise InputError(f"{flag} takes a number of seconds above 0, not {given!r:.40}")
    return seconds
