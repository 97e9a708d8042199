"""Rehearsing a job in a child process of the interpreter under test."""

from __future__ import annotations

import json
import os
import re
import tempfile
import time
from pathlib import Path
from typing import Callable, Mapping

from preflight.matrix.setup import Setup
from preflight.rehearsal.child.events import EVENTS_FILE
from preflight.rehearsal.child.plan import STAGES, Plan
from preflight.rehearsal.files import collect_files
from preflight.rehearsal.planning import child_environment, left_unproved, make_plan
from preflight.rehearsal.process import run_contained, termination_as_interrupt
from preflight.rehearsal.record import Rehearsal, Stage
from preflight.rehearsal.transcript import current_stage, read_events, rehearsal_from

Progress = Callable[[str], None]  # called again and again, with what is going on

LAUNCH = os.path.join(os.path.dirname(__file__), "launch.py")
_REPORTED_LATE = r"CUDA error|CUBLAS_STATUS|CUDNN_STATUS"


def rehearse(setup: Setup, python: str, seconds: float, progress: Progress, env: Mapping[str, str]) -> Rehearsal:
    """Rehearse the job in a child process.

    Ctrl-C ends it with `interrupted` set. No process and no file is left, however it ends.
    """
    with termination_as_interrupt(), tempfile.TemporaryDirectory(prefix="preflight-") as work:
        try:
            progress("the model's files")
            plan = make_plan(setup, work, collect_files(setup.model, setup.job, work, env))
            rehearsal = _with_synchronous_rerun(plan, python, child_environment(setup, work, env), seconds, progress)
        except KeyboardInterrupt:
            return Rehearsal(tuple(Stage(name, "skipped", reason="interrupted") for name in STAGES), interrupted=True)
    unproved = [*left_unproved(setup), *rehearsal.unproved]
    if rehearsal.device == "cpu":
        unproved.insert(0, "anything on a GPU: its kernels and its memory")
    if not setup.job.trainer_spec.is_rehearsed:
        unproved.append(f"{setup.job.trainer}'s own code: the libraries under it ran")
    if plan.described_params and rehearsal.passed("build"):
        unproved.append("the model's own config: one made from the catalogue's figures stood in")
    return rehearsal._replace(unproved=tuple(unproved))


def run_plan(plan: Plan, python: str, env: Mapping[str, str], seconds: float, progress: Progress) -> Rehearsal:
    plan_path = Path(plan.work, "plan.json")
    plan_path.write_text(json.dumps(plan._asdict(), default=dict), encoding="utf-8")
    Path(plan.work, EVENTS_FILE).write_bytes(b"")
    command = [python, LAUNCH, str(plan_path)]
    ending = run_contained(command, plan.work, env, seconds, lambda: progress(current_stage(read_events(plan.work))))
    return rehearsal_from(plan.work, ending)


def _with_synchronous_rerun(
    plan: Plan, python: str, env: Mapping[str, str], seconds: float, progress: Progress
) -> Rehearsal:
    """Run the plan, and after a CUDA error run it again with CUDA_LAUNCH_BLOCKING.

    CUDA reports an error at some later call, unless each kernel is waited for.
    """
    deadline = time.monotonic() + seconds
    first = run_plan(plan, python, env, seconds, progress)
    if not (first.failures and re.search(_REPORTED_LATE, first.failures[-1].message)):
        return first
    blocking = {**env, "CUDA_LAUNCH_BLOCKING": "1"}
    again = run_plan(plan, python, blocking, deadline - time.monotonic(), lambda stage: progress(f"{stage}, again"))
    if not (again.failures and re.search(_REPORTED_LATE, again.failures[-1].message)):
        return first._replace(interrupted=again.interrupted)
    return again._replace(failures=(*again.failures[:-1], again.failures[-1]._replace(synchronous=True)))
