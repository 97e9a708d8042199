"""Trying a command: one run with few layers, and a deeper one for its memory or to confirm its failure."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from typing import Callable, NamedTuple, Sequence

from preflight.base.errors import InputError
from preflight.job.record import Job
from preflight.matrix.setup import Setup
from preflight.rehearsal.child.rider.orders import Orders
from preflight.rehearsal.process import Ending, termination_as_interrupt
from preflight.rehearsal.record import Guard, Rehearsal
from preflight.rehearsal.request import seconds_in
from preflight.rehearsal.transcript import current_stage
from preflight.rehearsal.trial import janitor
from preflight.rehearsal.trial.command import Started, as_started, refuse_what_escapes
from preflight.rehearsal.trial.guard import best_guard
from preflight.rehearsal.trial.outcome import Outcome, outcome_of
from preflight.rehearsal.trial.running import Run
from preflight.rehearsal.trial.summary import needs_deeper_run, trial_from

UNGUARDED = (
    "This system has neither Landlock nor bubblewrap. The trainer's outputs go to a scratch folder, "
    "but what a script writes by itself is real."
)
_POLL_SECONDS = 0.1
_STEPS_OF_ROWS = 8  # as many steps as are timed at most
_CHARACTERS_PER_TOKEN = 4


class Try(NamedTuple):
    """What `preflight try` asks for. The pipeline calls it as it does a rehearsal."""

    command: Sequence[str]
    seconds: float | str | None = None
    progress: Callable[[str], None] = lambda activity: None
    warn: Callable[[str], None] = lambda text: None

    def run(self, setup: Setup, python: str | None, *, running: bool) -> Rehearsal:
        started, deadline = as_started(self.command), time.monotonic() + seconds_in(self.seconds, "--timeout")
        refuse_what_escapes(started)
        guard, has_gpu = best_guard(), bool(setup.gpus)
        if guard == "none":
            self.warn(UNGUARDED)
        try:
            with termination_as_interrupt(), ExitStack() as stack:
                trial = _Trial(started, setup.job, guard, stack, deadline, self.progress)
                return trial_from(trial.outcomes(has_gpu=has_gpu), guard, setup.job, has_gpu=has_gpu)
        except OSError as error:
            raise InputError(f"can't try the command: {error}") from None


class _Trial:
    def __init__(
        self,
        started: Started,
        job: Job,
        guard: Guard,
        stack: ExitStack,
        deadline: float,
        progress: Callable[[str], None],
    ) -> None:
        self._started, self._job, self._guard = started, job, guard
        self._stack, self._deadline, self._progress = stack, deadline, progress
        self._scratch = os.path.realpath(stack.enter_context(tempfile.TemporaryDirectory(prefix="preflight-")))
        # It cleans up if this process is killed outright, and ends its standard input.
        command = [sys.executable, janitor.__file__, self._scratch]
        keeper = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True))
        stack.callback(keeper.kill)

    def outcomes(self, *, has_gpu: bool) -> list[Outcome]:
        shallow = self._start(is_deeper=False)
        # The deeper run does its imports meanwhile. Two launchers would both ask for one port.
        is_beside = has_gpu and self._job.strategy in (None, "dp") and not _has_launcher(self._started.words)
        deeper = self._start(is_deeper=True) if is_beside else None
        outcomes = [self._follow(shallow, "")]
        if needs_deeper_run(outcomes[0], has_gpu=has_gpu):
            outcomes.append(self._follow(deeper or self._start(is_deeper=True), ", with more layers"))
        return outcomes

    def _start(self, *, is_deeper: bool) -> Run:
        job, work = self._job, os.path.join(self._scratch, "2" if is_deeper else "1")
        rows = job.batch_size * job.grad_accum * job.gpus
        orders = Orders(self._scratch, work, os.path.join(work, "root"), is_deeper)
        orders = orders._replace(rows=max(orders.rows, min(rows * _STEPS_OF_ROWS, 4 * rows + orders.rows)))
        if job.arguments.fills_rows or job.fixed_length:
            orders = orders._replace(characters=3 * rows * job.seq_len * _CHARACTERS_PER_TOKEN)
        run = Run(self._started, orders, self._guard, os.environ, job.output_dir)
        self._stack.callback(run.end)
        return run

    def _follow(self, run: Run, remark: str) -> Outcome:
        run.take_turn()
        try:
            while (ending := run.ending()) is None:
                if time.monotonic() > self._deadline:
                    ending = Ending("timeout")
                    break
                self._progress(current_stage(run.events()) + remark)
                time.sleep(_POLL_SECONDS)
        except KeyboardInterrupt:
            ending = Ending("interrupted")
        run.end()
        return outcome_of(run.work, run.began, ending)


def _has_launcher(words: Sequence[str]) -> bool:
    return any(name in word for word in words for name in ("torchrun", "torch.distributed", "deepspeed", "mpirun"))
