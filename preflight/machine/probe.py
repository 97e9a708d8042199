"""This machine, as a record. Each probe has a thread of its own, so that one which hangs holds up no other."""

from __future__ import annotations

import os
import threading
import time
from typing import Any, Iterator, Sequence

from preflight.base.errors import InputError
from preflight.base.findings import Skip
from preflight.base.privacy.names import without_private_names
from preflight.base.privacy.variables import recorded_variables
from preflight.base.text import one_line
from preflight.machine.cudart import each_path_once, probe_runtimes
from preflight.machine.gpus import probe_gpus
from preflight.machine.host import probe_host, probe_nvcc
from preflight.machine.record import PROBES, Machine
from preflight.machine.stack import probe_stack
from preflight.machine.system import ProbeError
from preflight.machine.visible import without_real_uuids

# Longer than a command's own timeout, so that a child process is ended rather than left behind.
DEADLINE_S = 8


def probe_machine(python: str | None, *, running: bool = False) -> Machine:
    """Return this machine and its packages.

    They are those of `python`, else of the running interpreter if `running`, else of the one on PATH.
    """
    steps = (probe_gpus(), probe_host(), probe_nvcc(), probe_runtimes(), probe_stack(python, running))
    probes = list(map(_Probe, PROBES, steps))
    for probe in probes:
        probe.start()
    deadline = time.monotonic() + DEADLINE_S
    machine = _merged([part for probe in probes for part in probe.results(deadline)])

    if any(skip.id == "libcudart" for skip in machine.skipped):
        machine = machine._replace(libcudart=None)  # the wheels' copies alone would look like the whole list
    elif machine.libcudart:
        machine = machine._replace(libcudart=each_path_once(machine.libcudart))
    return without_real_uuids(machine._replace(env=recorded_variables(os.environ)))


class _Probe(threading.Thread):
    """A thread that collects the parts of a Machine that a probe yields, so that a failure loses none of them."""

    def __init__(self, name: str, steps: Iterator[Machine]) -> None:
        super().__init__(name=name, daemon=True)
        self.steps = steps
        self.parts: list[Machine] = []
        self.error: Exception | None = None

    def run(self) -> None:
        try:
            for part in self.steps:
                self.parts.append(part)
        except Exception as error:  # noqa: BLE001 - whatever breaks one probe is reported, and the rest go on
            self.error = error

    def results(self, deadline: float) -> list[Machine]:
        self.join(max(deadline - time.monotonic(), 0))
        if self.is_alive():
            reason = f"the {self.name} probe did not finish within {DEADLINE_S} seconds"
        elif self.error is None:
            return self.parts
        elif isinstance(self.error, InputError):
            raise self.error
        elif isinstance(self.error, (ProbeError, TimeoutError)):
            reason = str(self.error)
        else:
            reason = f"the {self.name} probe failed with {type(self.error).__name__}: {self.error}"
        return [*self.parts, Machine(skipped=(Skip(self.name, without_private_names(one_line(reason))),))]


def _merged(parts: Sequence[Machine]) -> Machine:
    known: dict[str, Any] = {}
    for part in parts:
        for field, value, default in zip(Machine._fields, part, Machine()):
            if value is default:
                continue
            if field in ("libcudart", "skipped"):  # the only fields that several probes add to
                value = known.get(field, ()) + value
            known[field] = value
    return Machine(**known)
